"""The elementwise ops, one a line, each with the NumPy function that it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passman.ir.traits.table import Trait, declare

_EXACT = Trait.CONTINUOUS
_SMOOTH = Trait.CONTINUOUS | Trait.ROUNDS
_SCALES = _SMOOTH | Trait.SCALES
_FLOATS, _INTEGERS, _NUMBERS, _ALL = "f", "iu", "fiu", "bfiu"
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _op(ops: str, kinds: str, compute: Callable[..., Any] | None, flags: Trait = Trait.NONE, *singular: int) -> None:
    declare(ops, Trait.ELEMENTWISE | flags, compute=compute, kinds=kinds, singular=singular)


def _truncated(x: Any, y: Any) -> Any:
    return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


# Arithmetic
_op("Add AddV2", _NUMBERS, np.add, _SMOOTH)
_op("Sub", _NUMBERS, np.subtract, _SMOOTH | Trait.SUBTRACTS)
_op("SquaredDifference", _NUMBERS, lambda x, y: np.square(x - y), _SMOOTH | Trait.SUBTRACTS | Trait.NON_NEGATIVE)
_op("Mul", _NUMBERS, np.multiply, _SCALES)
_op("MulNoNan", _FLOATS, lambda x, y: np.where(y == 0, 0, x * y), _SCALES)
_op("Square", _NUMBERS, np.square, _SCALES | Trait.NON_NEGATIVE)
_op("Neg", _NUMBERS, np.negative, _EXACT | Trait.SCALES)
_op("Abs", _NUMBERS, np.abs, _EXACT | Trait.SCALES | Trait.NON_NEGATIVE)
_op("Maximum", _NUMBERS, np.maximum, _EXACT | Trait.LOSES_NAN)
_op("Minimum", _NUMBERS, np.minimum, _EXACT | Trait.LOSES_NAN)
_op("ClipByValue", "", None, _EXACT | Trait.LOSES_NAN)

# Quotients, roots, powers and logarithms
_op("RealDiv", _FLOATS, np.divide, _SCALES, 1)
_op("Div", _NUMBERS, lambda x, y: x / y if x.dtype.kind == "f" else _truncated(x, y), _SCALES, 1)
_op("DivNoNan", _FLOATS, lambda x, y: np.where(y == 0, 0, x / y), _SCALES, 1)
_op("Xdivy", _FLOATS, lambda x, y: np.where(x == 0, 0, x / y), _SCALES, 1)
_op("Reciprocal Inv", _FLOATS, np.reciprocal, _SCALES, 0)
_op("Sqrt", _FLOATS, np.sqrt, _SCALES | Trait.NON_NEGATIVE, 0)
_op("Rsqrt", _FLOATS, lambda x: 1 / np.sqrt(x), _SCALES | Trait.NON_NEGATIVE, 0)
_op("Pow", _FLOATS, np.power, _SCALES, 0)
_op("Exp", _FLOATS, np.exp, _SMOOTH | Trait.POSITIVE)
_op("Expm1", _FLOATS, np.expm1, _SCALES)
_op("Log", _FLOATS, np.log, _SMOOTH, 0)
_op("Log1p", _FLOATS, np.log1p, _SMOOTH | Trait.STEEP)
_op("Xlogy", _FLOATS, lambda x, y: np.where(x == 0, 0, x * np.log(y)), _SMOOTH, 1)
_op("Xlog1py", _FLOATS, lambda x, y: np.where(x == 0, 0, x * np.log1p(y)), _SMOOTH | Trait.STEEP)

# Trigonometric and special functions
_op("Sin", _FLOATS, np.sin, _SMOOTH | Trait.PERIODIC)
_op("Cos", _FLOATS, np.cos, _SMOOTH | Trait.PERIODIC)
_op("Tan", _FLOATS, np.tan, _SMOOTH | Trait.PERIODIC | Trait.STEEP)
_op("Asin", _FLOATS, np.arcsin, _SMOOTH | Trait.STEEP)
_op("Acos", _FLOATS, np.arccos, _SMOOTH | Trait.STEEP)
_op("Atan", _FLOATS, np.arctan, _SCALES)
_op("Atan2", _FLOATS, np.arctan2, _SMOOTH, 0, 1)
_op("Sinh", _FLOATS, np.sinh, _SCALES)
_op("Cosh", _FLOATS, np.cosh, _SMOOTH | Trait.POSITIVE)
_op("Tanh", _FLOATS, np.tanh, _SCALES)
_op("Asinh", _FLOATS, np.arcsinh, _SCALES)
_op("Acosh", _FLOATS, np.arccosh, _SMOOTH | Trait.STEEP)
_op("Atanh", _FLOATS, np.arctanh, _SMOOTH | Trait.STEEP)
_op("Erf", _FLOATS, np.vectorize(math.erf, otypes=[float]), _SCALES)
_op("Erfc", _FLOATS, np.vectorize(math.erfc, otypes=[float]), _SMOOTH | Trait.NON_NEGATIVE)

# Activations
_op("Relu", _NUMBERS, lambda x: np.maximum(x, 0), _EXACT | Trait.NON_NEGATIVE)
_op("Relu6", _NUMBERS, lambda x: np.clip(x, 0, 6), _EXACT | Trait.NON_NEGATIVE)
_op("LeakyRelu", "", None, _SCALES)
_op("Elu", _FLOATS, lambda x: np.where(x < 0, np.expm1(x), x), _SMOOTH)
_op("Selu", _FLOATS, lambda x: _SELU_SCALE * np.where(x < 0, _SELU_ALPHA * np.expm1(x), x), _SMOOTH)
_op("Sigmoid", _FLOATS, lambda x: 1 / (1 + np.exp(-x)), _SMOOTH | Trait.NON_NEGATIVE)
_op("Softplus", _FLOATS, lambda x: np.logaddexp(x, 0), _SMOOTH | Trait.POSITIVE)
_op("Softsign", _FLOATS, lambda x: x / (1 + np.abs(x)), _SCALES)

# Their gradients. `y` is the forward op's result, and `x` its input.
_op("SigmoidGrad", _FLOATS, lambda y, dy: dy * y * (1 - y), _SMOOTH)
_op("TanhGrad", _FLOATS, lambda y, dy: dy * (1 - y * y), _SMOOTH)
_op("SqrtGrad", _FLOATS, lambda y, dy: 0.5 * dy / y, _SCALES, 0)
_op("RsqrtGrad", _FLOATS, lambda y, dy: -0.5 * dy * y * y * y, _SCALES)
_op("ReciprocalGrad InvGrad", _FLOATS, lambda y, dy: -dy * y * y, _SCALES)
_op("EluGrad", _FLOATS, lambda dy, y: np.where(y < 0, dy * (y + 1), dy), _SMOOTH | Trait.LOSES_NAN)
_op("SoftplusGrad SoftsignGrad", "", None, _SMOOTH)
_op("ReluGrad", _FLOATS, lambda dy, x: dy * (x > 0), Trait.STEPS | Trait.LOSES_NAN)
_op("Relu6Grad", _FLOATS, lambda dy, x: dy * ((x > 0) & (x < 6)), Trait.STEPS | Trait.LOSES_NAN)
_op("LeakyReluGrad SeluGrad", "", None, Trait.STEPS | Trait.ROUNDS | Trait.LOSES_NAN)

# Rounding and remainders
_op("Floor", _FLOATS, np.floor, Trait.STEPS)
_op("Ceil", _FLOATS, np.ceil, Trait.STEPS)
_op("Round Rint", _FLOATS, np.rint, Trait.STEPS)
_op("Sign", _NUMBERS, np.sign, Trait.STEPS)
_op("FloorDiv", _NUMBERS, lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y, Trait.STEPS | Trait.ROUNDS)
_op("TruncateDiv", _INTEGERS, _truncated, Trait.STEPS | Trait.ROUNDS)
_op("FloorMod", _INTEGERS, np.mod, Trait.STEPS | Trait.ROUNDS)
_op("Mod TruncateMod", _NUMBERS, np.fmod, Trait.STEPS)
_op("Cast Bucketize", "", None, Trait.STEPS)  # a cast between floats is the exception

# Comparisons and logic
_op("Equal", _ALL, np.equal, Trait.STEPS)
_op("NotEqual", _ALL, np.not_equal, Trait.STEPS)
_op("Less", _NUMBERS, np.less, Trait.STEPS)
_op("LessEqual", _NUMBERS, np.less_equal, Trait.STEPS)
_op("Greater", _NUMBERS, np.greater, Trait.STEPS)
_op("GreaterEqual", _NUMBERS, np.greater_equal, Trait.STEPS)
_op("IsFinite", _FLOATS, np.isfinite, Trait.STEPS)
_op("IsInf", _FLOATS, np.isinf, Trait.STEPS)
_op("IsNan", _FLOATS, np.isnan, Trait.STEPS)
_op("LogicalAnd", "b", np.logical_and)
_op("LogicalOr", "b", np.logical_or)
_op("LogicalNot", "b", np.logical_not)
_op("BitwiseAnd", _INTEGERS, np.bitwise_and)
_op("BitwiseOr", _INTEGERS, np.bitwise_or)
_op("BitwiseXor", _INTEGERS, np.bitwise_xor)
_op("Invert", _INTEGERS, np.invert)
_op("SelectV2", _ALL, np.where, _EXACT | Trait.REARRANGES)
_op("OnesLike", _ALL, np.ones_like, Trait.READS_SHAPE)
_op("ZerosLike", _ALL, np.zeros_like, Trait.READS_SHAPE)
