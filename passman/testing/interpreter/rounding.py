"""How far another correct way to compute an op may stray from the interpreter's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_LAST_BITS = 4 * float(np.finfo(np.float32).eps)  # for float64 too, since attributes hold only 32 bits
_PRODUCTS = frozenset({"BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative", "MatMul", "Mul"})
_NORMALIZATIONS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
_SUMS = frozenset(
    {"Add", "AddN", "AddV2", "AvgPool", "BiasAdd", "Cos", "Cumsum", "LogSoftmax", "Mean", "Sin", "Sub", "Sum"}
)
_OTHERS = frozenset(
    {"Div", "Elu", "Erf", "Exp", "Expm1", "LeakyRelu", "Log", "Log1p", "Pow", "Prod", "RealDiv", "Reciprocal"}
    | {"Rsqrt", "Sigmoid", "Softmax", "Softplus", "Sqrt", "Square", "SquaredDifference", "Tanh"}
)
_ROUNDING = _PRODUCTS | _NORMALIZATIONS | _SUMS | _OTHERS


def rounding_error(op: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> float:
    """For the first output. Where terms may have cancelled, it goes by their sizes too."""
    if op not in _ROUNDING or outputs[0].dtype.kind != "f":
        return 0.0
    result, *operands = (float(np.abs(x).max(initial=0)) for x in (outputs[0], *inputs) if x.dtype.kind == "f")
    if op in _PRODUCTS:
        terms = [math.prod(operands)]
    elif op in _NORMALIZATIONS:
        x, scale, offset, mean, _ = operands
        terms = [scale * (x + mean), offset]
    else:
        terms = operands if op in _SUMS else []
    return _LAST_BITS * max([result, *terms])
