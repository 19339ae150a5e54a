"""The ops that calibration times: each family at sizes from a few elements to more than a cache holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

# A tuple is the shape of a float tensor with random contents. An array is a constant.
Operand = tuple[int, ...] | npt.NDArray[Any]
_IMAGES = [(1, 2, 2, 16), (1, 14, 14, 48), (1, 28, 28, 96), (2, 56, 56, 64)]
_SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}


@attrs.frozen(eq=False)
class Probe:
    op: str
    operands: tuple[Operand, ...]
    attributes: Mapping[str, Any] = attrs.Factory(dict)
    weights: int | None = None  # the operand of which each copy of the op has its own, as layers do
    variables: int = 0  # how many of the first operands are handles, of which each copy has its own
    can_compile: bool = True


def probes() -> dict[str, list[Probe]]:
    """By family. A family comes after the one whose memory rate it borrows."""
    found: dict[str, list[Probe]] = {}
    for family, probe in (*_elementwise(), *_movement(), *_reductions(), *_products(), *_convolutions()):
        found.setdefault(family, []).append(probe)
    return found


def _ints(*values: Any) -> npt.NDArray[np.int32]:
    return np.array(values, np.int32)


def _elementwise() -> Iterator[tuple[str, Probe]]:
    unary = {"exp": "Exp", "log": "Log", "tanh": "Tanh", "sigmoid": "Sigmoid", "trig": "Sin", "erf": "Erf"}
    for shape in _IMAGES:
        channels = shape[-1:]
        yield "elementwise", Probe("AddV2", (shape, shape))
        yield "elementwise", Probe("Relu", (shape,))
        yield "broadcast", Probe("Mul", (shape, channels))
        yield "bias", Probe("BiasAdd", (shape, channels))
        yield "batch_norm", Probe("FusedBatchNormV3", (shape, *[channels] * 4), {"is_training": False})
        if shape is not _IMAGES[1]:
            yield from ((family, Probe(op, (shape,))) for family, op in (unary | {"erfc": "Erfc"}).items())
            yield "divide", Probe("RealDiv", (shape, shape))
    for size in (150_000, 250_000, 600_000):  # where work is first shared out, and with a result that needs new memory
        yield "elementwise", Probe("Mul", ((), (size,)), can_compile=False)
        yield "elementwise", Probe("AddV2", ((size,), (size,)), can_compile=False)
    for shape in _IMAGES[:3]:
        yield "pow", Probe("Pow", (shape, shape))
    for size in (96, 96 * 96, 192 * 384):
        yield "update", Probe("ResourceApplyAdam", (*[(size,)] * 3, *[()] * 6, (size,)), variables=3)
    for size in (16, 256, 4096):
        yield "string", Probe("AsString", (np.arange(size, dtype=np.int32),), can_compile=False)


def _movement() -> Iterator[tuple[str, Probe]]:
    for shape in (_IMAGES[0], *_IMAGES[2:]):
        half = _ints(*shape[:3], shape[3] // 2)
        yield "copy", Probe("Tile", (shape, _ints(2, 1, 1, 1)))
        yield "slice", Probe("Slice", (shape, _ints(0, 0, 0, 0), half))
        yield "pad", Probe("Pad", (shape, _ints([0, 0], [1, 1], [1, 1], [0, 0])))
        yield "concat", Probe("ConcatV2", (shape, shape, np.array(3, np.int32)))
        yield "transpose", Probe("Transpose", (shape, _ints(0, 2, 1, 3)))
        yield "transpose", Probe("Transpose", (shape, _ints(0, 3, 1, 2)))
    for count, width in [(8, 8), (512, 32), (2048, 128)]:
        rows = np.random.default_rng(0).integers(0, 4096, count, np.int32)
        yield "gather", Probe("GatherV2", ((4096, width), rows, np.array(0, np.int32)))


def _reductions() -> Iterator[tuple[str, Probe]]:
    window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    for shape in (_IMAGES[0], *_IMAGES[2:]):
        rows, empty = shape[0] * shape[1] * shape[2], np.zeros(0, np.float32)
        yield "reduce", Probe("Sum", (shape, _ints(3)))
        yield "reduce_outer", Probe("Sum", (shape, _ints(0, 1, 2)))
        yield "softmax", Probe("Softmax", (shape,))
        yield "pool", Probe("MaxPool", (shape,), window)
        yield "moments", Probe("FusedBatchNormV3", (shape, shape[3:], shape[3:], empty, empty))
        first = ((1, rows, shape[3], 1), (rows,), (rows,), empty, empty)
        yield "moments_first", Probe("FusedBatchNormV3", first, {"data_format": "NCHW"})


def _products() -> Iterator[tuple[str, Probe]]:
    """Weights are square, so that each product can feed the next."""
    thin = [(2, 72), (8, 192), (24, 192), (1, 768), (12, 768), (48, 384), (48, 768)]
    for rows, width in [(8, 8), (48, 48), (768, 72), (192, 96), (192, 192), (96, 384), (384, 384)]:
        yield "matmul", Probe("MatMul", ((rows, width), (width, width)), weights=1)
    for rows, width in thin:
        yield "matmul_thin", Probe("MatMul", ((rows, width), (width, width)), weights=1)
    for rows, width in thin:
        yield "matmul_tall", Probe("MatMul", ((width, width), (rows, width)), {"transpose_b": True}, weights=0)
    for count, rows, width in [(4, 12, 12), (12, 48, 48), (12, 96, 48), (6, 192, 96)]:
        yield "batch_matmul", Probe("BatchMatMulV2", ((count, rows, width), (count, width, width)))
    for rows, heads, depth in [(12, 2, 24), (96, 6, 24), (192, 6, 48)]:
        split, weights = (2, rows, heads, depth), (heads, depth, heads * depth)
        yield "einsum", Probe("Einsum", (split, weights), {"equation": "abcd,cde->abe"}, weights=1)
        yield "einsum", Probe("Einsum", (split, (2, heads, rows, rows)), {"equation": "aecd,acbe->abcd"})


def _convolutions() -> Iterator[tuple[str, Probe]]:
    for side, depth in [(6, 24), (56, 12), (9, 48), (28, 48), (28, 96), (24, 192), (7, 192), (3, 384)]:
        yield "conv", Probe("Conv2D", ((1, side, side, depth), (3, 3, depth, depth)), _SAME, weights=1)
    for side, depth in [(6, 48), (56, 24), (14, 96), (3, 192), (28, 144), (28, 384), (7, 384), (3, 768)]:
        yield "conv_pointwise", Probe("Conv2D", ((1, side, side, depth), (1, 1, depth, depth)), _SAME, weights=1)
    for side, depth in [(4, 12), (14, 48), (28, 48)]:
        image, weights = (2, side, side, depth), (3, 3, depth, depth)
        yield "conv_gradient", Probe("Conv2DBackpropFilter", (image, _ints(*weights), image), _SAME)
        yield "conv_gradient", Probe("Conv2DBackpropInput", (_ints(*image), weights, image), _SAME)
    for side, depth, window in [(6, 48, 3), (7, 384, 5), (14, 192, 3), (28, 96, 3)]:
        yield "depthwise", Probe("DepthwiseConv2dNative", ((1, side, side, depth), (window, window, depth, 1)), _SAME)
