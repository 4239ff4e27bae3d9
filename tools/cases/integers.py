#!/usr/bin/env python3
"""Build products and convolutions of bytes, with the exact sums of ONNX's reference evaluator: integers.py OUT"""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from case import save_tensors
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

random = np.random.default_rng(0)
OPSETS = [helper.make_opsetid("", 21)]
SIGNS = list(itertools.product([np.uint8, np.int8], repeat=2))


def codes(dtype: type, *shape: int) -> np.ndarray:
    return np.asarray(random.integers(0, 256, shape)).astype(dtype)


def write(name: str, op: str, operands: list[np.ndarray], fed: int = 1, **attributes: Any) -> None:
    """The first `fed` operands are inputs, and the rest are constants. The first axis is symbolic."""
    given = {f"x{place}": array for place, array in enumerate(operands)}
    feeds = dict(list(given.items())[:fed])
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(array.dtype), [key, *array.shape[1:]])
        for key, array in feeds.items()
    ]
    constants = [numpy_helper.from_array(array, key) for key, array in given.items() if key not in feeds]
    node = helper.make_node(op, list(given), ["y"], **attributes)
    graph = helper.make_graph([node], name, inputs, [onnx.ValueInfoProto(name="y")], constants)
    model = helper.make_model(graph, opset_imports=OPSETS, ir_version=10)
    folder = Path(sys.argv[1]) / name
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    [sums] = ReferenceEvaluator(model).run(None, feeds)
    outputs = {"y": np.asarray(sums)}
    tensors = {"inputs": save_tensors(folder, "input", feeds), "outputs": save_tensors(folder, "output", outputs)}
    (folder / "case.json").write_text(json.dumps({**tensors, "rtol": 0, "atol": 0}))


def product(name: str, left: np.ndarray, right: np.ndarray, fed: int = 1) -> None:
    zeros = [codes(left.dtype.type), codes(right.dtype.type, right.shape[-1])]
    write(name, "MatMulInteger", [left, right, *zeros], fed)


def products() -> None:
    for number, (left, right) in enumerate(SIGNS):
        product(f"signs-{number}", codes(left, 2, 9, 68 + number), codes(right, 68 + number, 12 + number))
    write("no-zeros", "MatMulInteger", [codes(np.uint8, 70, 32), codes(np.int8, 32, 65)])
    write("row-zeros", "MatMulInteger", [codes(np.uint8, 7, 9), codes(np.uint8, 9, 5), codes(np.uint8, 7, 1)])
    product("both-fed", codes(np.uint8, 3, 6, 21), codes(np.int8, 3, 21, 10), fed=2)
    product("both-fed-symbolic-depth", codes(np.int8, 6, 3), codes(np.uint8, 3, 8), fed=2)
    product("one-row", codes(np.uint8, 1, 50), codes(np.int8, 50, 18))
    product("split-depth", codes(np.uint8, 6, 1301), codes(np.uint8, 1301, 9))
    product("large-tiles", codes(np.uint8, 1270, 20), codes(np.int8, 20, 1277))


def convolutions() -> None:
    for number, (left, right) in enumerate(SIGNS):
        channels, group = [(8, 1), (3, 1), (8, 2), (6, 6)][number]
        operands = [
            codes(left, 2, channels, 7, 6),
            codes(right, 12, channels // group, 3, 3),
            codes(left),
            codes(right),
        ]
        write(f"convolution-{number}", "ConvInteger", operands, group=group, pads=[1, 0, 2, 1], strides=[1, 2])
    pointwise = [codes(np.uint8, 1, 12, 4, 5), codes(np.int8, 6, 12, 1, 1), codes(np.uint8)]
    write("padded-pointwise", "ConvInteger", pointwise, pads=[1, 1, 1, 1])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    products()
    convolutions()
