#!/usr/bin/env python3
"""Build small cases at sizes that no tile divides, on which tests force each schedule: schedules.py OUT"""

import sys
from pathlib import Path

import numpy as np
import onnx
from case import Feeds, write_case
from onnx import helper, numpy_helper

random = np.random.default_rng(0)


def noise(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return random.standard_normal(shape).astype(dtype)


def write(
    name: str, nodes: str, feeds: Feeds, constants: Feeds, symbols: dict[str, int], tolerance: float = 1e-5
) -> None:
    """`nodes` are in ONNX's text form, and each result whose name starts with y is an output.

    An input's axis becomes a symbol if its size is one of `symbols`.
    """
    names = {size: symbol for symbol, size in symbols.items()}
    inputs = [
        helper.make_tensor_value_info(
            key, helper.np_dtype_to_tensor_dtype(array.dtype), [names.get(size, size) for size in array.shape]
        )
        for key, array in feeds.items()
    ]
    parsed = onnx.parser.parse_graph(f"nodes () => () {{ {nodes} }}").node
    outputs = [onnx.ValueInfoProto(name=output) for node in parsed for output in node.output if output.startswith("y")]
    initialisers = [numpy_helper.from_array(array, key) for key, array in constants.items()]
    graph = helper.make_graph(parsed, name, inputs, outputs, initialisers)

    folder = Path(sys.argv[1]) / name
    folder.mkdir(parents=True, exist_ok=True)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    write_case(folder, feeds, tolerance)


def block_matmul(name: str, x: str, depth: int, columns: int, bits: int, dtype: type) -> tuple[str, Feeds]:
    """A MatMulNBits node and its constants. Eight bits come with zero points."""
    blocks = -(-depth // 32)
    constants = {
        f"codes_{name}": random.integers(0, 256, (columns, blocks, 4 * bits), np.uint8),
        f"scales_{name}": (random.uniform(0.5, 1.5, (columns, blocks)) / 2**bits / 4).astype(dtype),
    }
    if bits == 8:
        constants[f"zeros_{name}"] = random.integers(100, 156, (columns, blocks), np.uint8)
    sizes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = 32"
    return f"{name} = com.microsoft.MatMulNBits<{sizes}>({x}, {', '.join(constants)})", constants


def matmuls() -> None:
    dense = "a = MatMul(x, w)  b = Add(a, bias)  y = Tanh(b)"
    write("matmul-dense", dense, {"x": noise(131, 203) / 9}, {"w": noise(203, 133), "bias": noise(133)}, {"rows": 131})
    write("matmul-batched", "y = MatMul(x, w)", {"x": noise(2, 7, 70), "w": noise(2, 70, 19)}, {}, {"m": 7, "k": 70})
    filters = {"w": noise(12, 20, 3, 3)}
    write(
        "matmul-im2col", "y = Conv<pads = [1, 0, 1, 2], strides = [2, 1]>(x, w)", {"x": noise(1, 20, 7, 6)}, filters, {}
    )

    codes = {"w": random.integers(-128, 128, (533, 10), np.int8), "zero": np.array(7, np.uint8)}
    x = random.integers(0, 256, (5, 533), np.uint8)
    write("matmul-bytes", "y = MatMulInteger(x, w, zero)", {"x": x}, codes, {"rows": 5})

    halves = {"w": noise(204, 36, dtype=np.float16), "bias": noise(36, dtype=np.float16)}
    write("matmul-halves", dense, {"x": noise(9, 204, dtype=np.float16) / 9}, halves, {"rows": 9}, 3e-3)

    for bits, depth in [(4, 2144), (8, 75)]:
        node, constants = block_matmul("y", "x", depth, 22, bits, np.float32)
        write(f"matmul-{bits}-bits", node, {"x": noise(3, depth)}, constants, {"rows": 3})


def gated_layers() -> None:
    """A norm, two siblings that read it, and the matmul of their product."""
    for name, norm, dtype, tolerance in [
        ("rms", "SimplifiedLayerNormalization", np.float16, 5e-3),
        ("layer", "LayerNormalization", np.float32, 1e-5),
    ]:
        gate, gate_constants = block_matmul("gate", "normed", 96, 160, 4, dtype)
        up, up_constants = block_matmul("up", "normed", 96, 160, 4, dtype)
        down, down_constants = block_matmul("down", "mixed", 160, 96, 4, dtype)
        nodes = f"""
            normed = {norm}<axis = -1>(x, gain)  {gate}  {up}
            opening = Sigmoid(gate)  opened = Mul(gate, opening)  mixed = Mul(opened, up)  {down}  y = Add(x, down)"""
        constants = {"gain": noise(96, dtype=dtype), **gate_constants, **up_constants, **down_constants}
        write(f"matmul-{name}-norm", nodes, {"x": noise(1, 3, 96, dtype=dtype) + 1}, constants, {"rows": 3}, tolerance)


def narrow_activations() -> None:
    """float16 layers whose results only other matmuls read."""

    def weights(**shapes: tuple[int, ...]) -> Feeds:
        return {name: noise(*shape, dtype=np.float16) / 5 for name, shape in shapes.items()}

    nodes = """
        a = Conv(x, first)  b = Relu(a)  c = Conv<pads = [1, 1, 0, 1]>(b, padded)
        d = Conv<group = 20, pads = [1, 1, 1, 1]>(c, depthwise)  y = Conv(d, last)"""
    filters = weights(first=(12, 3, 1, 1), padded=(20, 12, 3, 3), depthwise=(20, 1, 3, 3), last=(6, 20, 1, 1))
    write("matmul-narrow-filters", nodes, {"x": noise(1, 3, 9, 7, dtype=np.float16)}, filters, {"width": 7}, 3e-3)

    nodes = """
        flipped = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(x, flipped)  shares = Softmax(scores)
        mixed = MatMul(shares, x)  projected = MatMul(mixed, projection)  normed = LayerNormalization(projected, gain)
        hidden = MatMul(normed, up)  active = Tanh(hidden)  y = MatMul(active, down)"""
    layer = weights(projection=(24, 28), gain=(28,), up=(28, 76), down=(76, 10))
    for family, rows in [("matmul", 37), ("attention", 37), ("rows", 6)]:
        write(f"{family}-narrow-layer", nodes, {"x": noise(2, rows, 24, dtype=np.float16) / 3}, layer, {}, 3e-3)


def attentions() -> None:
    nodes = "a = MatMul(q, k)  b = Add(a, mask)  c = Softmax(b)  y = MatMul(c, v)"
    feeds = {"q": noise(2, 37, 20), "k": noise(2, 20, 71), "v": noise(2, 71, 12), "mask": noise(37, 71)}
    write("attention-masked", nodes, feeds, {}, {"queries": 37, "keys": 71})

    for name, heads, width, tokens, past, window, dtype in [
        ("grouped", 7, 64, 3, 330, -1, np.float16),
        ("sliding", 2, 80, 35, 101, 45, np.float32),
        ("wide", 1, 256, 5, 66, -1, np.float32),
    ]:
        settings = f"num_heads = {2 * heads}, kv_num_heads = 2, local_window_size = {window}"
        nodes = (
            f"y, y_keys, y_values = com.microsoft.GroupQueryAttention<{settings}>(q, k, v, keys, values, last, total)"
        )
        feeds = {
            "q": noise(1, tokens, 2 * heads * width, dtype=dtype),
            **{part: noise(1, tokens, 2 * width, dtype=dtype) for part in ("k", "v")},
            **{part: noise(1, 2, past, width, dtype=dtype) for part in ("keys", "values")},
            "last": np.array([past + tokens - 1], np.int32),
            "total": np.array(past + tokens, np.int32),
        }
        tolerance = 3e-3 if dtype is np.float16 else 1e-5
        write(f"attention-{name}", nodes, feeds, {}, {"tokens": tokens, "past": past}, tolerance)


def rows() -> None:
    nodes = """
        y_sum = ReduceSum(x, last)  y_greatest = ReduceMax(x, first)  y_shares = Softmax(x)
        y_running = CumSum(x, axis)  y_best, y_places = TopK(x, count)"""
    constants = {"first": np.array([0]), "last": np.array([1]), "axis": np.array(1), "count": np.array([7])}
    write("rows-long", nodes, {"x": noise(3, 301)}, constants, {"length": 301})
    write("rows-short", nodes, {"x": noise(5, 12)}, constants, {})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    matmuls()
    gated_layers()
    narrow_activations()
    attentions()
    rows()
