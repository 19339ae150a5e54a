"""The table of ops, and `evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from passman.ir import Attrs, Node, OpDef, facts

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


def supported_ops() -> frozenset[str]:
    return frozenset(_RULES)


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
    assume(definition.name in _RULES and all(dtype is not None for dtype in dtypes))
    try:
        with np.errstate(all="ignore"):
            result = _RULES[definition.name](definition.with_defaults(values), *map(np.asarray, inputs))
            outputs = result if isinstance(result, list) else [result]
            return [np.asarray(output).astype(dtype, copy=False) for output, dtype in zip(outputs, dtypes, strict=True)]
    except (TypeError, LookupError, ArithmeticError) as error:
        raise ValueError from error
