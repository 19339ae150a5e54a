"""Ops that work on each element alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from passman.evaluation.table import Array, assume, implements, require
from passman.ir import Attrs


def _quotient(divide: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def checked(x: Array, y: Array) -> Any:
        if x.dtype.kind in "iu":
            require(y.all() or not x.size)
            assume(not (x.dtype.kind == "i" and (x == np.iinfo(x.dtype).min).any()))
        return divide(x, y)

    return checked


def _truncated(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y


def _extreme(choose: Callable[[Array, Any], Any]) -> Callable[[Array, Any], Any]:
    def checked(x: Array, y: Any) -> Any:
        assume(not np.isnan(x).any() and not np.isnan(y).any())  # kernels disagree on which side wins
        return choose(x, y)

    return checked


_maximum, _minimum = _extreme(np.maximum), _extreme(np.minimum)

# By the kinds of NumPy dtype for which they agree with TensorFlow.
_FUNCTIONS: Mapping[str, Mapping[str, Callable[..., Any]]] = {
    "f": {
        "Ceil": np.ceil,
        "Cos": np.cos,
        "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
        "Erf": np.vectorize(math.erf, otypes=[float]),
        "Exp": np.exp,
        "Expm1": np.expm1,
        "Floor": np.floor,
        "IsFinite": np.isfinite,
        "IsInf": np.isinf,
        "IsNan": np.isnan,
        "Log": np.log,
        "Log1p": np.log1p,
        "Pow": np.power,
        "RealDiv": np.divide,
        "Reciprocal": np.reciprocal,
        "Round": np.rint,
        "Rsqrt": lambda x: 1 / np.sqrt(x),
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Sin": np.sin,
        "Softplus": lambda x: np.logaddexp(x, 0),
        "Sqrt": np.sqrt,
        "Tanh": np.tanh,
    },
    "fiu": {
        "Abs": np.abs,
        "Add": np.add,
        "AddV2": np.add,
        "Div": _quotient(lambda x, y: x / y if x.dtype.kind == "f" else _truncated(x, y)),
        "FloorDiv": _quotient(lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y),
        "Greater": np.greater,
        "GreaterEqual": np.greater_equal,
        "Less": np.less,
        "LessEqual": np.less_equal,
        "Maximum": _maximum,
        "Minimum": _minimum,
        "Mul": np.multiply,
        "Neg": np.negative,
        "Relu": lambda x: _maximum(x, 0),
        "Relu6": lambda x: _minimum(_maximum(x, 0), 6),
        "Sign": np.sign,
        "Square": np.square,
        "SquaredDifference": lambda x, y: np.square(x - y),
        "Sub": np.subtract,
    },
    "iu": {"FloorMod": _quotient(np.mod), "TruncateDiv": _quotient(_truncated)},
    "b": {"LogicalAnd": np.logical_and, "LogicalNot": np.logical_not, "LogicalOr": np.logical_or},
    "bfiu": {"Equal": np.equal, "NotEqual": np.not_equal, "OnesLike": np.ones_like, "ZerosLike": np.zeros_like},
}


def _enter(op: str, kinds: str, function: Callable[..., Any]) -> None:
    @implements(op)
    def rule(attrs: Attrs, *inputs: Array) -> Any:
        assume(inputs[0].dtype.kind in kinds)
        return function(*inputs)


for _kinds, _functions in _FUNCTIONS.items():
    for _op, _function in _functions.items():
        _enter(_op, _kinds, _function)


@implements("Cast")
def _cast(attrs: Attrs, x: Array) -> Array:
    target = attrs["DstT"].numpy
    assume(x.dtype.kind in "bfiu" and (target.kind in "bfiu" or attrs["DstT"].is_float) and not attrs["Truncate"])
    if x.dtype.kind == "f" and target.kind in "iu":  # out of range, each processor has its own answer
        wide = x.astype(np.float64)
        assume(((wide >= np.iinfo(target).min) & (wide < np.iinfo(target).max)).all())
    return x


@implements("LeakyRelu")
def _leaky_relu(attrs: Attrs, x: Array) -> Array:
    assume(x.dtype.kind == "f")
    return np.where(x > 0, x, x * attrs["alpha"])


@implements("AddN")
def _add_n(attrs: Attrs, first: Array, *others: Array) -> Any:
    require(all(other.shape == first.shape for other in others))
    return sum(others, first)


@implements("BiasAdd")
def _bias_add(attrs: Attrs, x: Array, bias: Array) -> Any:
    axis = 1 if attrs["data_format"] == "NCHW" else x.ndim - 1
    require(x.ndim >= 2 and bias.shape == (x.shape[axis],))
    return x + bias.reshape(bias.shape + (1,) * (x.ndim - 1 - axis))


@implements("Select")
def _select(attrs: Attrs, condition: Array, x: Array, y: Array) -> Array:
    require(x.shape == y.shape and condition.shape in (x.shape, x.shape[:1], ()))
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@implements("SelectV2")
def _select_v2(attrs: Attrs, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)
