#!/usr/bin/env python3
"""Build cases for what ONNX's node tests leave out, with what ONNX Runtime computes: fused.py OUT

They are that runtime's own operators, and corners of the standard ones.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from case import write_case
from onnx import helper, numpy_helper

random = np.random.default_rng(0)
# A result that is rounded to a code may differ by one step.
ROUNDED = 0.01


def noise(*shape: int) -> np.ndarray:
    return random.standard_normal(shape).astype(np.float32) / 2


def codes(*shape: int, dtype: type = np.uint8) -> np.ndarray:
    return random.integers(0, 256, shape).astype(dtype)


def ints(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def grid(scale: float = 0.02, zero: int = 120) -> list[np.ndarray]:
    return [np.array(scale, np.float32), np.array(zero, np.uint8)]


def tables(pairs: int) -> list[np.ndarray]:
    angles = np.outer(np.arange(80), 100.0 ** (-np.arange(pairs) / pairs)).astype(np.float32)
    return [np.cos(angles), np.sin(angles)]


def write(
    name: str,
    op: str,
    operands: list,
    fed: int = 1,
    outputs: int = 1,
    tolerance: float = 1e-5,
    standard: int | None = None,
    **attributes: Any,
) -> None:
    """The first `fed` operands are inputs, the rest are constants, and None is absent.

    `standard` is the opset of an operator in the default domain.
    """
    given = {f"x{place}": array for place, array in enumerate(operands) if array is not None}
    feeds = {key: array for key, array in given.items() if int(key[1:]) < fed}
    names = ["" if array is None else f"x{place}" for place, array in enumerate(operands)]
    domain = "" if standard else "com.microsoft"
    node = helper.make_node(op, names, [f"y{place}" for place in range(outputs)], domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for key, array in feeds.items()
    ]
    constants = [numpy_helper.from_array(array, key) for key, array in given.items() if key not in feeds]
    graph = helper.make_graph([node], name, inputs, [onnx.ValueInfoProto(name=key) for key in node.output], constants)
    opsets = [helper.make_opsetid("", standard or 21), helper.make_opsetid("com.microsoft", 1)]
    folder = Path(sys.argv[1]) / name
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    write_case(folder, feeds, tolerance)


def floats() -> None:
    x = noise(2, 5, 12)
    write("gelu", "Gelu", [x])
    write("bias-gelu", "BiasGelu", [x, noise(12)])
    write("fast-gelu", "FastGelu", [x, noise(12)])
    write("quick-gelu", "QuickGelu", [x], alpha=1.3)
    write("skip-norm", "SkipLayerNormalization", [x, noise(2, 5, 12), noise(12), noise(12), noise(12)], 2)
    write("skip-simplified-norm", "SkipSimplifiedLayerNormalization", [x, noise(2, 5, 12), noise(12)], 2)
    write("simplified-norm", "SimplifiedLayerNormalization", [x, noise(12)], standard=21)
    embeddings = [noise(9, 12), noise(7, 12), noise(2, 12), noise(12), noise(12), ints([[1, 1, 0]])]
    write("embed-norm", "EmbedLayerNormalization", [ints([[3, 8, 0]]), ints([[0, 1, 1]]), *embeddings], 2, 2)
    write(
        "conv",
        "FusedConv",
        [noise(1, 3, 7, 6), noise(5, 3, 3, 3), noise(5)],
        activation="Clip",
        activation_params=[0.0, 0.6],
    )
    write(
        "gemm",
        "FusedGemm",
        [noise(3, 7), noise(5, 7), noise(5)],
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.1,
    )
    write("matmul", "FusedMatMul", [noise(2, 7, 3), noise(2, 5, 7)], 2, transA=1, transB=1, alpha=0.5)


def attention() -> None:
    x, packed, flags = noise(2, 5, 16), [noise(16, 48), noise(48)], ints([[1, 1, 1, 0, 0], [1] * 5])
    write("attention-flags", "Attention", [x, *packed, flags], num_heads=2)
    write("attention-lengths", "Attention", [x, *packed, ints([3, 5]), None, noise(1, 2, 5, 5)], num_heads=2)
    write("attention-past", "Attention", [x, *packed, None, noise(2, 2, 2, 3, 8)], 1, 2, num_heads=2, unidirectional=1)
    write("multi-head", "MultiHeadAttention", [noise(2, 3, 16), x, noise(2, 5, 16), noise(48), flags], 3, num_heads=2)
    past = [noise(2, 2, 3, 8), noise(2, 2, 3, 8)]
    write(
        "multi-head-past",
        "MultiHeadAttention",
        [x, x + 1, x - 1, None, None, None, *past],
        8,
        3,
        num_heads=2,
        unidirectional=1,
    )
    write("rotary", "RotaryEmbedding", [x, random.integers(0, 80, (2, 5)), *tables(4)], 2)
    write(
        "rotary-offset",
        "RotaryEmbedding",
        [noise(1, 2, 5, 8), np.array([7]), *tables(2)],
        2,
        interleaved=1,
        rotary_embedding_dim=4,
        num_heads=2,
    )
    heads = {"num_heads": 4, "kv_num_heads": 2}
    for name, new, held in [("prompt", 9, 0), ("step", 1, 37), ("chunk", 6, 11)]:
        cache = [noise(1, 2, held, 16), noise(1, 2, held, 16), ints([held + new - 1]), ints(held + new)]
        apart = [noise(1, new, 64), noise(1, new, 32), noise(1, new, 32)]
        settings: dict[str, Any] = {**heads, "local_window_size": 5}
        write(f"grouped-window-{name}", "GroupQueryAttention", [*apart, *cache], 7, 3, **settings)
        settings = {**heads, "do_rotary": 1}
        write(
            f"grouped-packed-{name}",
            "GroupQueryAttention",
            [noise(1, new, 128), None, None, *cache, *tables(8)],
            7,
            3,
            **settings,
        )


def quantised() -> None:
    for bits in 4, 8:
        for rows, depth, columns in [(1, 96, 37), (1, 64, 64), (2, 80, 5), (19, 96, 24)]:
            blocks = -(-depth // 32)
            weights = [noise(rows, depth), codes(columns, blocks, 4 * bits), noise(columns, blocks)]
            sizes: dict[str, Any] = {"K": depth, "N": columns, "bits": bits, "block_size": 32}
            name = f"blocks-{bits}-bits-{rows}x{depth}x{columns}"
            write(name, "MatMulNBits", weights, **sizes)
            write(
                f"{name}-zeros",
                "MatMulNBits",
                [*weights, codes(columns, -(-blocks * bits // 8)), None, noise(columns)],
                **sizes,
            )
    write(
        "block-gather",
        "GatherBlockQuantized",
        [codes(7, 32), np.array([[6, 0, 2]]), noise(7, 2), codes(7, 1)],
        2,
        block_size=32,
    )
    signed, scales = codes(12, 7, dtype=np.int8) // 2, np.abs(noise(7))
    write("dynamic-matmul", "DynamicQuantizeMatMul", [noise(2, 5, 12), signed, scales, None, noise(7)])
    write("matmul-to-float", "MatMulIntegerToFloat", [codes(5, 12), signed, grid()[0], scales, grid()[1]])
    write(
        "quantised-gemm",
        "QGemm",
        [codes(5, 12), *grid(), codes(12, 7), *grid(), ints(range(7)), *grid(0.2)],
        tolerance=ROUNDED,
    )
    x = codes(1, 3, 6, 5)
    for op in "QLinearAdd", "QLinearMul":
        write(op.lower(), op, [x, *grid(), codes(6, 5), *grid(0.03), *grid(0.07)], tolerance=ROUNDED)
    unary: dict[str, dict[str, Any]] = {
        "QLinearSigmoid": {},
        "QLinearLeakyRelu": {"alpha": 0.2},
        "QLinearSoftmax": {"axis": 1, "opset": 13},
        "QLinearGlobalAveragePool": {},
        "QLinearAveragePool": {"kernel_shape": [2, 2]},
    }
    for op, attributes in unary.items():
        write(op.lower(), op, [x, *grid(), *grid(0.01, 9)], tolerance=ROUNDED, **attributes)
    write("qlinearconcat", "QLinearConcat", [*grid(0.03), x, *grid(), x, *grid(0.01)], 3, tolerance=ROUNDED, axis=1)
    cell: list[np.ndarray | None] = [codes(1, 6, 16), codes(1, 4, 16), noise(1, 32), None, None, None, None]
    grids = [array.reshape(1) for array in grid(0.003)] * 2
    # ONNX Runtime also rounds the activations at each step.
    write("dynamic-lstm", "DynamicQuantizeLSTM", [noise(5, 2, 6), *cell, *grids], 1, 3, 0.02, hidden_size=4)
    wide_grid = [np.abs(noise(3)) / 500, codes(3, dtype=np.int16)]
    write("quantise", "QuantizeLinear", [noise(2, 3, 4), *wide_grid], tolerance=ROUNDED, axis=1)
    write("dequantise", "DequantizeLinear", [codes(2, 3, 4, dtype=np.int16), *wide_grid], axis=1)


def corners() -> None:
    x = noise(2, 3, 4, 5)
    write("old-norm-across-channels", "MeanVarianceNormalization", [x + 1], standard=8, across_channels=1)
    write("old-norm-mean-only", "MeanVarianceNormalization", [x], standard=8, normalize_variance=0)
    write("batch-norm-of-vector", "BatchNormalization", [noise(5), *np.abs(noise(4, 1))], standard=15)
    write("axis-reduced-twice", "ReduceMean", [x, np.array([1, -3])], standard=18)
    write("empty-hardmax", "Hardmax", [noise(5, 0)], standard=13)
    write("huge-acosh", "Acosh", [np.array([1, 2, 3e38], np.float32)], standard=9)
    region = np.array([[0, -1, -3, 4, 6]], np.float32)
    write("roi-pool-ties", "MaxRoiPool", [x, region], standard=13, pooled_shape=[2, 3], spatial_scale=0.5)
    cell = [noise(4, 3, 2), noise(2, 12, 2), noise(2, 12, 3), None, ints([4, 0, 2]), noise(2, 3, 3), noise(2, 3, 3)]
    write("lstm-empty-sequence", "LSTM", cell, 1, 3, standard=14, hidden_size=3, direction="bidirectional")
    body = onnx.parser.parse_graph("""
        body (int64 round, bool was_on, float[3] sum) => (bool is_on, float[3] next) <int64 last = {2}> {
            is_on = Less(round, last)  next = Add(sum, sum)
        }""")
    write("for-with-break", "Loop", [np.array(9), None, noise(3)], 3, standard=21, body=body)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    floats()
    attention()
    quantised()
    corners()
