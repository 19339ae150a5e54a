"""The table of ops, and `evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from passman.ir import Node, facts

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
    """In a rule: give up unless this holds, because TensorFlow would fail or its answer is not certain."""
    if not condition:
        raise ValueError


def supported_ops() -> frozenset[str]:
    return frozenset(_RULES)


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """A node's outputs, or None for an op or dtype that is not in the table, or for input that is not valid.

    The outputs may share memory with the inputs. Nothing limits their size: ask `infer` first.
    """
    definition = facts.op(node.op) if node.op in _RULES else None
    ports = definition and definition.ports(node.attrs)
    if not definition or not ports or len(inputs) != len(ports.inputs):
        return None
    dtypes = [port.dtype.numpy if port.dtype else None for port in ports.outputs]
    if any(dtype is None for dtype in dtypes):
        return None
    try:
        with np.errstate(all="ignore"):
            result = _RULES[node.op](definition.with_defaults(node.attrs), *map(np.asarray, inputs))
            outputs = result if isinstance(result, list) else [result]
            return [np.asarray(output).astype(dtype, copy=False) for output, dtype in zip(outputs, dtypes, strict=True)]
    except (ValueError, TypeError, IndexError, ArithmeticError):
        return None
