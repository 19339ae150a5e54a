"""The table of ops, and `evaluate`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from passman.ir import Attrs, Node, OpDef, facts, traits
from passman.ir.traits import Trait

Array: TypeAlias = npt.NDArray[Any]
# Takes a node's attributes, then its inputs. Gives one output or a list of them, which need not have the right dtype.
Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)

_RULES: dict[str, Rule] = {}


def implements(*ops: str) -> Callable[[R], R]:
    """Enter a function in the table."""

    def enter(rule: R) -> R:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return enter


def require(condition: object) -> None:
    """In a rule: TensorFlow raises an error unless this holds."""
    if not condition:
        raise ValueError


def assume(condition: object) -> None:
    """In a rule: unless this holds, TensorFlow's kernels disagree, or the rule does not know their answer."""
    if not condition:
        raise NotImplementedError


def is_wide(x: Array) -> bool:
    """Whether sums of these elements are certain. Kernels add 16-bit floats in 16 bits or in 32."""
    return x.dtype.kind in "iu" or x.dtype in (np.float32, np.float64)


def vector(x: Array) -> list[int]:
    require(x.ndim == 1)
    return list(x.tolist())


def scalar(x: Array) -> Any:
    require(x.ndim == 0)
    return x.item()


def can_evaluate(op: str) -> bool:
    return op in _RULES or traits.of(op).compute is not None


def supported_ops() -> frozenset[str]:
    return frozenset(filter(can_evaluate, (*_RULES, *traits.ops_with(Trait.ELEMENTWISE))))


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """A node's outputs, or None for an op or dtype that is not in the table, or for input that is not valid.

    The outputs may share memory with the inputs. Nothing limits their size: ask `infer` first.
    """
    definition = facts.op(node.op)
    try:
        return compute(definition, node.attrs, inputs) if definition else None
    except (ValueError, NotImplementedError):
        return None


def compute(definition: OpDef, values: Attrs, inputs: Sequence[Array]) -> list[Array]:
    """As `evaluate`, but raise ValueError where TensorFlow fails, and NotImplementedError where there is no telling."""
    ports = definition.ports(values)
    if ports is None or len(inputs) != len(ports.inputs):
        raise ValueError
    dtypes = [port.dtype.numpy if port.dtype else None for port in ports.outputs]
    assume(can_evaluate(definition.name) and all(dtype is not None for dtype in dtypes))
    try:
        with np.errstate(all="ignore"):
            rule = _RULES.get(definition.name) or functools.partial(_elementwise, definition.name)
            result = rule(definition.with_defaults(values), *map(np.asarray, inputs))
            outputs = result if isinstance(result, list) else [result]
            return [np.asarray(output).astype(dtype, copy=False) for output, dtype in zip(outputs, dtypes, strict=True)]
    except (TypeError, LookupError, ArithmeticError) as error:
        raise ValueError from error


def _elementwise(op: str, attrs: Attrs, *inputs: Array) -> Any:
    """The rule of an op whose function is in the table of traits."""
    known = traits.of(op)
    assume(all(x.dtype.kind in known.kinds for x in inputs) and attrs.get("incompatible_shape_error", True))
    assume(not (Trait.LOSES_NAN in known.flags and any(np.isnan(x).any() for x in inputs)))
    assume(not op.endswith("Grad") or inputs[0].shape == inputs[1].shape)  # gradients do not broadcast
    assert known.compute
    if inputs[0].dtype.kind == "f":
        return known.compute(*inputs)
    try:
        with np.errstate(divide="raise", over="raise"):
            return known.compute(*inputs)
    except FloatingPointError:  # only a division sets a flag on integers: by zero, or of the least number by -1
        require(inputs[-1].all())
        raise NotImplementedError from None
