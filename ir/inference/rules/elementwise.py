"""Ops that work on each element alone, with or without broadcasting."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from passman.ir import traits
from passman.ir.inference.fact import Array, Fact, Unknown
from passman.ir.inference.rules.dimensions import broadcast, common
from passman.ir.inference.table import ANY_ELEMENTWISE, Op, Result, folder, rule
from passman.ir.traits import Trait
from passman.ir.types import DType


@rule(
    "Angle ComplexAbs Conj Imag Real ClipByValue DataFormatDimMap Dequantize QuantizeAndDequantize",
    "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
)
def _unary(op: Op, x: Fact, *parameters: Fact) -> Result:
    return x.shape


@rule("ZerosLike OnesLike")
def _like(op: Op, x: Fact) -> Result:
    return x.without_values() if x.dtype is DType.VARIANT else x.shape


@rule(
    "EluGrad InvGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad",
    "SoftsignGrad SqrtGrad TanhGrad FakeQuantWithMinMaxArgsGradient ApproximateEqual Cross AccumulateNV2",
)
def _alike(op: Op, *inputs: Fact) -> Result:
    return common(x.shape for x in inputs)


@rule("AddN")
def _add_n(op: Op, *inputs: Fact) -> Result:
    if inputs[0].dtype is DType.VARIANT:
        return functools.reduce(Fact.join, inputs).without_values()
    return common(x.shape for x in inputs)


@rule(ANY_ELEMENTWISE, "Complex")
def _broadcasting(op: Op, *inputs: Fact) -> Result:
    return broadcast(*(x.dims for x in inputs)) if inputs[1:] else inputs[0].shape


@rule("Equal NotEqual")
def _equality(op: Op, x: Fact, y: Fact) -> Result:
    if op["incompatible_shape_error"] or not x.dims or not y.dims:
        return broadcast(x.dims, y.dims)
    if None in x.dims + y.dims:
        return None
    fits = all(a == b or 1 in (a, b) for a, b in zip(reversed(x.dims), reversed(y.dims), strict=False))
    return broadcast(x.dims, y.dims) if fits else ()


@rule("Select")
def _select(op: Op, condition: Fact, x: Fact, y: Fact) -> Result:
    shape = common([x.shape, y.shape])
    return common([shape, condition.shape]) if (condition.shape.rank or 0) > 1 else shape


@rule("QuantizeV2")
def _quantize(op: Op, x: Fact, low: Fact, high: Fact) -> Result:
    return [x.shape, low.shape, high.shape]


@rule("FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient QuantizeAndDequantizeV4Grad")
def _quantize_gradient(op: Op, gradient: Fact, x: Fact, low: Fact, high: Fact) -> Result:
    return [common([gradient.shape, x.shape]), low.shape, high.shape]


def _truncating_divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# On Python's integers, which do not wrap: a result that leaves its dtype's range is dropped.
_EXACT: Mapping[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "AddN": lambda *terms: sum(terms),
    "AddV2": operator.add,
    "Div": _truncating_divide,
    "Equal": operator.eq,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "LogicalAnd": operator.and_,
    "LogicalNot": operator.not_,
    "LogicalOr": operator.or_,
    "Maximum": max,
    "Minimum": min,
    "Mod": lambda a, b: a - b * _truncating_divide(a, b),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "NotEqual": operator.ne,
    "Square": lambda a: a * a,
    "Sub": operator.sub,
    "TruncateDiv": _truncating_divide,
}


@folder(*_EXACT, *traits.ops_with(Trait.IEEE) & traits.ops_with(Trait.ELEMENTWISE))
def _arithmetic(op: Op, *inputs: Fact) -> Result:
    if inputs[0].dtype and inputs[0].dtype.is_float:
        known = traits.of(op.name)
        if not (known.compute and Trait.IEEE in known.flags):  # devices may round it differently
            raise Unknown
        return _normal(known.compute(*(_normal(x.array) for x in inputs)))
    operands, compute = np.broadcast_arrays(*(x.cells for x in inputs)), _EXACT[op.name]
    rows = zip(*(operand.ravel().tolist() for operand in operands), strict=True)
    return np.array([None if None in row else compute(*row) for row in rows], object).reshape(operands[0].shape)


@folder("Cast")
def _cast(op: Op, x: Fact) -> Result:
    target = op["DstT"]
    if target is DType.BOOL:
        return np.asarray(_normal(x.array) != 0)
    if target.is_float:
        return None if op["Truncate"] else _normal(x.array.astype(target.numpy))
    return np.array([None if n is None else int(n) for n in x.entries], object).reshape(x.cells.shape)


@folder("ZerosLike OnesLike")
def _fill_like(op: Op, x: Fact) -> Result:
    return np.full(x.cells.shape, int(op.name == "OnesLike"))


@folder("Select SelectV2")
def _choose(op: Op, condition: Fact, x: Fact, y: Fact) -> Result:
    chosen = condition.array
    if op.name == "Select" and chosen.ndim == 1:
        chosen = chosen.reshape(-1, *[1] * (x.cells.ndim - 1))
    return np.where(chosen, x.cells, y.cells)


def _normal(numbers: Array) -> Array:
    """TensorFlow flushes tiny floats to zero on some devices, so those are not followed."""
    numbers = np.asarray(numbers)
    if numbers.dtype.kind == "f":
        is_normal = (numbers == 0) | (np.isfinite(numbers) & (abs(numbers) >= np.finfo(numbers.dtype).tiny))
        if not is_normal.all():
            raise Unknown
    return numbers
