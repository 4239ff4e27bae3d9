#!/usr/bin/env python3
"""Build benchmark cases whose time goes to large outputs or long sequences: seeded.py OUT [NAME...] (default: all)."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from case import Feeds
from models import FLOAT, Builder, build, noise
from onnx import helper, numpy_helper


class Chain:
    """A graph in which each node reads the one before it, and constants."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def weights(self, *shape: int, depth: int) -> np.ndarray:
        return self.random.standard_normal(shape, dtype=np.float32) / np.float32(depth**0.5)

    def add(self, op: str, *operands: np.ndarray | None, **attributes: object) -> None:
        names = [f"x{len(self.nodes)}"]
        for operand in operands:
            names.append("" if operand is None else f"c{len(self.constants)}")
            if operand is not None:
                self.constants.append(numpy_helper.from_array(operand, names[-1]))
        node = helper.make_node(op, names, [f"x{len(self.nodes) + 1}"])
        node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
        self.nodes.append(node)

    def convolve(self, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        filters = self.weights(outputs, inputs, side, side, depth=inputs * side * side)
        self.add("Conv", filters, self.weights(outputs, depth=100), pads=[side // 2] * 4, strides=[stride] * 2)

    def save(self, path: Path) -> Feeds:
        first = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, self.shape)
        last = helper.make_tensor_value_info(self.nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "chain", [first], [last], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return {"x0": noise(*self.shape)}


def upscaler(path: Path) -> Feeds:
    """Sub-pixel convolution by four, with 12 MB of output."""
    chain = Chain(1, 3, 256, 256)
    for inputs, outputs, side in [(3, 64, 5), (64, 32, 3)]:
        chain.convolve(inputs, outputs, side)
        chain.add("Relu")
    chain.convolve(32, 48, 3)
    chain.add("DepthToSpace", blocksize=4, mode="CRD")
    return chain.save(path)


def segmenter(path: Path) -> Feeds:
    """Scores of 21 classes at an eighth of the size, enlarged to 22 MB of output."""
    chain = Chain(1, 3, 512, 512)
    for inputs, outputs, stride in [(3, 32, 2), (32, 64, 2), (64, 128, 2), (128, 128, 1)]:
        chain.convolve(inputs, outputs, 3, stride)
        chain.add("Relu")
    chain.convolve(128, 21, 1)
    chain.add("Resize", None, np.array([1, 1, 8, 8], np.float32), mode="linear")
    return chain.save(path)


def lstm(width: int, path: Path) -> Feeds:
    """Two bidirectional layers over 200 time steps."""
    chain = Chain(200, 1, width)
    for inputs in (width, 2 * width):
        from_inputs = chain.weights(2, 4 * width, inputs, depth=inputs)
        from_states = chain.weights(2, 4 * width, width, depth=width)
        biases = chain.weights(2, 8 * width, depth=100)
        chain.add("LSTM", from_inputs, from_states, biases, hidden_size=width, direction="bidirectional")
        chain.add("Transpose", perm=[0, 2, 1, 3])
        chain.add("Reshape", np.array([200, 1, 2 * width]))
    return chain.save(path)


CASES: dict[str, tuple[Builder, float]] = {
    "upscaler": (upscaler, FLOAT),
    "segmenter": (segmenter, FLOAT),
    "lstm-128": (partial(lstm, 128), FLOAT),
    "lstm-256": (partial(lstm, 256), FLOAT),
}

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(f"{__doc__}\nNames: {' '.join(CASES)}")
    build(CASES, Path(sys.argv[1]), sys.argv[2:])
