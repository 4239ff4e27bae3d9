#!/usr/bin/env python3
"""Build a case of opset 9, with external data, that holds one of everything for an optimiser to mend: wasteful.py OUT"""

import sys
from pathlib import Path

import numpy as np
import onnx
from case import write_case
from edges import ints, noise

MODEL = """
    <ir_version: 4, opset_import: ["" : 9]>
    wasteful (float[batch, 16, 6, 6] x) => (float[batch, 40] y) {
        dead = Sigmoid(x)
        convolved = Conv<pads = [1, 1, 1, 1]>(x, filters)
        normed = BatchNormalization(convolved, scale, shift, mean, variance)
        clipped = Clip<min = 0.0, max = 6.0>(normed)
        cut = Slice<starts = [1], ends = [5], axes = [3]>(clipped)
        weighed = Softmax<axis = 2>(cut)
        mixed = Mul(weighed, cut)
        pooled = ReduceMean<axes = [2, 3], keepdims = 0>(mixed)
        turned = Transpose(weights)
        first = MatMul(pooled, turned)
        second = MatMul(pooled, twin)
        sum = Add(first, second)
        size = Shape(x)
        rows = Gather(size, front)
        shape = Concat<axis = 0>(rows, rest)
        y = Reshape(sum, shape)
    }"""

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out, model = Path(sys.argv[1]), onnx.parser.parse_model(MODEL)
    scale, shift, mean, spread = noise(4, 48)
    constants = {
        "filters": noise(48, 16, 3, 3) / 12,
        "scale": scale,
        "shift": shift,
        "mean": mean,
        "variance": np.abs(spread) + 0.1,
    }
    constants |= {"weights": noise(40, 48), "twin": noise(40, 48).T.copy(), "front": ints(0), "rest": ints(-1)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    out.mkdir(parents=True, exist_ok=True)
    onnx.save(model, out / "model.onnx", save_as_external_data=True, location="weights.bin")
    write_case(out, {"x": noise(2, 16, 6, 6)}, 1e-5)
