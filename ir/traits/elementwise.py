"""The elementwise ops. One line teaches an op to inference, folding, the cost model, XLA marking and the fuzzer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from passman.ir.traits.table import Trait, declare

Function: TypeAlias = Callable[..., Any]

_SMOOTH = Trait.CONTINUOUS | Trait.ROUNDS  # most functions of floats
_SCALES = _SMOOTH | Trait.SCALES
_FLOATS, _INTEGERS, _NUMBERS, _ALL = "f", "iu", "fiu", "bfiu"
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _op(ops: str, kinds: str, compute: Function | None, flags: Trait, **more: Any) -> None:
    """Unless `compiled` says otherwise, XLA may compile the op, and tests/xla/test_tested_ops.py must compare it."""
    declare(ops, Trait.ELEMENTWISE | flags, compute=compute, kinds=kinds, **{"compiled": kinds} | more)


def _truncated(x: Any, y: Any) -> Any:
    return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


# Arithmetic
_op("Add AddV2", _NUMBERS, np.add, _SMOOTH | Trait.IEEE)
_op("Sub", _NUMBERS, np.subtract, _SMOOTH | Trait.SUBTRACTS | Trait.IEEE)
_op("SquaredDifference", _NUMBERS, lambda x, y: np.square(x - y), _SMOOTH | Trait.SUBTRACTS | Trait.SQUARES)
_op("Mul", _NUMBERS, np.multiply, _SCALES | Trait.IEEE)
_op("MulNoNan", _FLOATS, lambda x, y: np.where(y == 0, 0, x * y), _SCALES)
_op("Square", _NUMBERS, np.square, _SCALES | Trait.IEEE | Trait.SQUARES)
_op("Neg", _NUMBERS, np.negative, Trait.CONTINUOUS | Trait.SCALES | Trait.IEEE | Trait.NEGATES)
_op("Abs", _NUMBERS, np.abs, Trait.CONTINUOUS | Trait.SCALES | Trait.NON_NEGATIVE)
_op("Maximum", _NUMBERS, np.maximum, Trait.CONTINUOUS | Trait.LOSES_NAN)
_op("Minimum", _NUMBERS, np.minimum, Trait.CONTINUOUS | Trait.LOSES_NAN)
_op("ClipByValue", "", None, Trait.CONTINUOUS | Trait.LOSES_NAN, compiled=_NUMBERS)

# Quotients, roots, powers and logarithms
_op("RealDiv", _FLOATS, np.divide, _SCALES | Trait.IEEE, singular=(1,), cost="divide")
_op(
    "Div",
    _NUMBERS,
    lambda x, y: x / y if x.dtype.kind == "f" else _truncated(x, y),
    _SCALES,
    singular=(1,),
    cost="divide",
    compiled="",
)
_op("DivNoNan", _FLOATS, lambda x, y: np.where(y == 0, 0, x / y), _SCALES, singular=(1,), cost="divide")
_op("Xdivy", _FLOATS, lambda x, y: np.where(x == 0, 0, x / y), _SCALES, singular=(1,), cost="divide", compiled="")
_op("Reciprocal", _FLOATS, np.reciprocal, _SCALES, singular=(0,), cost="divide")
_op("Inv", _FLOATS, np.reciprocal, _SCALES, singular=(0,), cost="divide", compiled="")
_op("Sqrt", _FLOATS, np.sqrt, _SCALES | Trait.NON_NEGATIVE, singular=(0,), cost="divide")
_op("Rsqrt", _FLOATS, lambda x: 1 / np.sqrt(x), _SCALES | Trait.NON_NEGATIVE, singular=(0,), cost="divide")
_op("Pow", _FLOATS, np.power, _SCALES, singular=(0,), cost="pow")
_op("Exp", _FLOATS, np.exp, _SMOOTH | Trait.POSITIVE, cost="exp")
_op("Expm1", _FLOATS, np.expm1, _SCALES, cost="exp")
_op("Log", _FLOATS, np.log, _SMOOTH, singular=(0,), cost="log")
_op("Log1p", _FLOATS, np.log1p, _SMOOTH | Trait.STEEP, cost="log")
_op("Xlogy", _FLOATS, lambda x, y: np.where(x == 0, 0, x * np.log(y)), _SMOOTH, singular=(1,), cost="log", compiled="")
_op(
    "Xlog1py",
    _FLOATS,
    lambda x, y: np.where(x == 0, 0, x * np.log1p(y)),
    _SMOOTH | Trait.STEEP,
    cost="log",
    compiled="",
)

# Trigonometric and special functions
_op("Sin", _FLOATS, np.sin, _SMOOTH | Trait.PERIODIC | Trait.BOUNDED, cost="trig")
_op("Cos", _FLOATS, np.cos, _SMOOTH | Trait.PERIODIC | Trait.BOUNDED, cost="trig")
_op("Tan", _FLOATS, np.tan, _SMOOTH | Trait.PERIODIC | Trait.STEEP, cost="trig")
_op("Asin", _FLOATS, np.arcsin, _SMOOTH | Trait.STEEP, cost="trig")
_op("Acos", _FLOATS, np.arccos, _SMOOTH | Trait.STEEP, cost="trig")
_op("Atan", _FLOATS, np.arctan, _SCALES, cost="trig")
_op("Atan2", _FLOATS, np.arctan2, _SMOOTH, singular=(0, 1), cost="trig")
_op("Sinh", _FLOATS, np.sinh, _SCALES, cost="exp")
_op("Cosh", _FLOATS, np.cosh, _SMOOTH | Trait.POSITIVE, cost="exp")
_op("Tanh", _FLOATS, np.tanh, _SCALES | Trait.BOUNDED, cost="tanh")
_op("Asinh", _FLOATS, np.arcsinh, _SCALES, cost="log", compiled="")
_op("Acosh", _FLOATS, np.arccosh, _SMOOTH | Trait.STEEP, cost="log", compiled="")
_op("Atanh", _FLOATS, np.arctanh, _SMOOTH | Trait.STEEP, cost="log", compiled="")
_op("Erf", _FLOATS, np.vectorize(math.erf, otypes=[float]), _SCALES | Trait.BOUNDED, cost="erf")
_op("Erfc", _FLOATS, np.vectorize(math.erfc, otypes=[float]), _SMOOTH | Trait.NON_NEGATIVE, cost="erfc")
_op("Lgamma Digamma", "", None, Trait.ROUNDS, cost="log")
_op(
    "BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e",
    "",
    None,
    Trait.ROUNDS,
    cost="pow",
)
_op("BesselY0 BesselY1 Dawsn Erfinv Expint FresnelCos FresnelSin Ndtri Spence", "", None, Trait.ROUNDS, cost="pow")
_op("Betainc Igamma IgammaGradA Igammac Polygamma RandomGammaGrad Zeta", "", None, Trait.ROUNDS, cost="pow")

# Activations
_op("Relu", _NUMBERS, lambda x: np.maximum(x, 0), Trait.CONTINUOUS | Trait.NON_NEGATIVE, compiled=_FLOATS)
_op("Relu6", _NUMBERS, lambda x: np.clip(x, 0, 6), Trait.CONTINUOUS | Trait.NON_NEGATIVE, compiled=_FLOATS)
_op("LeakyRelu", "", None, _SCALES, compiled=_FLOATS)
_op("Elu", _FLOATS, lambda x: np.where(x < 0, np.expm1(x), x), _SMOOTH | Trait.OFFSET, cost="exp")
_op(
    "Selu",
    _FLOATS,
    lambda x: _SELU_SCALE * np.where(x < 0, _SELU_ALPHA * np.expm1(x), x),
    _SMOOTH | Trait.OFFSET,
    cost="exp",
)
_op("Sigmoid", _FLOATS, lambda x: 1 / (1 + np.exp(-x)), _SMOOTH | Trait.NON_NEGATIVE | Trait.BOUNDED, cost="sigmoid")
_op("Softplus", _FLOATS, lambda x: np.logaddexp(x, 0), _SMOOTH | Trait.POSITIVE, cost="log")
_op("Softsign", _FLOATS, lambda x: x / (1 + np.abs(x)), _SCALES | Trait.BOUNDED, cost="divide")

# Their gradients. `y` is the forward op's result, and `x` its input.
_op("SigmoidGrad", _FLOATS, lambda y, dy: dy * y * (1 - y), _SMOOTH)
_op("TanhGrad", _FLOATS, lambda y, dy: dy * (1 - y * y), _SMOOTH)
_op("SqrtGrad", _FLOATS, lambda y, dy: 0.5 * dy / y, _SCALES, singular=(0,), cost="divide")
_op("RsqrtGrad", _FLOATS, lambda y, dy: -0.5 * dy * y * y * y, _SCALES | Trait.NEGATES)
_op("ReciprocalGrad", _FLOATS, lambda y, dy: -dy * y * y, _SCALES | Trait.NEGATES)
_op("InvGrad", _FLOATS, lambda y, dy: -dy * y * y, _SCALES | Trait.NEGATES, compiled="")
_op("EluGrad", _FLOATS, lambda dy, y: np.where(y < 0, dy * (y + 1), dy), _SMOOTH | Trait.LOSES_NAN)
_op("SoftplusGrad", "", None, _SMOOTH, cost="exp", compiled=_FLOATS)
_op("SoftsignGrad", "", None, _SMOOTH)
_op("ReluGrad", _FLOATS, lambda dy, x: dy * (x > 0), Trait.DISCONTINUOUS | Trait.LOSES_NAN)
_op("Relu6Grad", _FLOATS, lambda dy, x: dy * ((x > 0) & (x < 6)), Trait.DISCONTINUOUS | Trait.LOSES_NAN)
_op("LeakyReluGrad", "", None, Trait.DISCONTINUOUS | Trait.ROUNDS | Trait.LOSES_NAN, compiled=_FLOATS)
_op(
    "SeluGrad", "", None, Trait.DISCONTINUOUS | Trait.ROUNDS | Trait.LOSES_NAN
)  # at zero, XLA takes the other side's slope

# Rounding and remainders
_op("Floor", _FLOATS, np.floor, Trait.DISCONTINUOUS | Trait.IEEE)
_op("Ceil", _FLOATS, np.ceil, Trait.DISCONTINUOUS | Trait.IEEE)
_op("Round", _FLOATS, np.rint, Trait.DISCONTINUOUS)
_op("Rint", _FLOATS, np.rint, Trait.DISCONTINUOUS, compiled="")
_op("Sign", _NUMBERS, np.sign, Trait.DISCONTINUOUS)
_op(
    "FloorDiv",
    _NUMBERS,
    lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y,
    Trait.DISCONTINUOUS | Trait.ROUNDS,
    cost="divide",
)
_op("TruncateDiv", _INTEGERS, _truncated, Trait.DISCONTINUOUS | Trait.ROUNDS, cost="divide", compiled="")
_op("FloorMod", _INTEGERS, np.mod, Trait.DISCONTINUOUS | Trait.ROUNDS, cost="divide")
_op("Mod TruncateMod", _NUMBERS, np.fmod, Trait.DISCONTINUOUS, cost="divide", compiled="")
_op("Cast Bucketize", "", None, Trait.DISCONTINUOUS)  # a cast between floats is the exception

# Comparisons and logic
_op("Equal", _ALL, np.equal, Trait.DISCONTINUOUS)
_op("NotEqual", _ALL, np.not_equal, Trait.DISCONTINUOUS)
_op("Less", _NUMBERS, np.less, Trait.DISCONTINUOUS)
_op("LessEqual", _NUMBERS, np.less_equal, Trait.DISCONTINUOUS)
_op("Greater", _NUMBERS, np.greater, Trait.DISCONTINUOUS)
_op("GreaterEqual", _NUMBERS, np.greater_equal, Trait.DISCONTINUOUS)
_op("IsFinite", _FLOATS, np.isfinite, Trait.DISCONTINUOUS)
_op("IsInf", _FLOATS, np.isinf, Trait.DISCONTINUOUS)
_op("IsNan", _FLOATS, np.isnan, Trait.DISCONTINUOUS)
_op("LogicalAnd", "b", np.logical_and, Trait.NONE)
_op("LogicalOr", "b", np.logical_or, Trait.NONE)
_op("LogicalNot", "b", np.logical_not, Trait.NONE)
_op("BitwiseAnd", _INTEGERS, np.bitwise_and, Trait.NONE)
_op("BitwiseOr", _INTEGERS, np.bitwise_or, Trait.NONE)
_op("BitwiseXor", _INTEGERS, np.bitwise_xor, Trait.NONE)
_op("Invert", _INTEGERS, np.invert, Trait.NONE, compiled="")
_op("LeftShift RightShift PopulationCount NextAfter", "", None, Trait.NONE)
_op("SelectV2", _ALL, np.where, Trait.CONTINUOUS | Trait.REARRANGES)
_op("OnesLike", _ALL, np.ones_like, Trait.READS_SHAPE)
_op("ZerosLike", _ALL, np.zeros_like, Trait.READS_SHAPE)
