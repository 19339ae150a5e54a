"""Make the inputs that a recipe describes: constants, placeholders, or values that are already there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from passman.evaluation import Array
from passman.ir import DType, Tensor
from passman.testing.generation.choices import Rejected
from passman.testing.generation.recipes import Draw, Operand, Role
from passman.testing.generation.scope import Scope, Term

_RECENT = 12  # nodes


def describe(draw: Draw, proposed: Sequence[Any]) -> list[tuple[Any, Operand]]:
    """Each input that a recipe proposed, and the same as an operand with a dtype."""
    operands = [each if isinstance(each, Operand) else _literal(np.asarray(each)) for each in proposed]
    args = [
        arg
        for arg in draw.definition.inputs
        for _ in range(len(operands) - len(draw.definition.inputs) + 1 if arg.number_attr or arg.type_list_attr else 1)
    ]
    if len(args) != len(operands):
        raise Rejected
    pairs = list(zip(args, operands, strict=True))
    draw.attributes.update((arg.type_attr, each.dtype) for arg, each in pairs if arg.type_attr and each.dtype)
    dtypes = (
        each.dtype or arg.dtype or (draw.dtype(arg.type_attr, _is_index(each)) if arg.type_attr else DType.FLOAT32)
        for arg, each in pairs
    )
    return [(raw, attrs.evolve(each, dtype=dtype)) for raw, each, dtype in zip(proposed, operands, dtypes, strict=True)]


def _literal(values: Array) -> Operand:
    return Operand(values.shape, role=Role.LITERAL, values=values)


def _is_index(operand: Operand) -> bool:
    return operand.role in (Role.IDS, Role.LITERAL)


def value_for(scope: Scope, asked: Operand) -> Term:
    """Even an axis or a size is sometimes no constant, which passes tend to forget."""
    assert asked.dtype
    if asked.role is Role.DATA or (asked.role is Role.WEIGHTS and scope.one_in(3)):
        return scope.like(asked.dtype, asked.shape)
    if not _is_index(asked) or not scope.one_in(2 if asked.role is Role.IDS else 12):
        return constant_for(scope, asked)
    if scope.depth or scope.marks or "fed" not in scope.features:
        return scope.helper("Identity", constant_for(scope, asked), **scope.marks)
    term = scope.placeholder(asked.dtype, asked.shape, _converted(_values(scope, asked), asked.dtype))
    if asked.role is Role.IDS:
        scope.shared.limits[term.value.node] = asked.limit
    else:
        scope.shared.feeds[term.value.node] = term.example
    return term


def constant_for(scope: Scope, asked: Operand, required: Array | None = None) -> Term:
    assert asked.dtype
    if required is not None:
        values = np.broadcast_to(required, asked.shape) if not required.ndim else required
    elif _is_index(asked):
        values = _values(scope, asked)
    else:
        return scope.weights(asked.dtype, asked.shape, positive=asked.role is Role.POSITIVE)
    return scope.constant(_converted(values, asked.dtype), asked.dtype)


def _values(scope: Scope, asked: Operand) -> Array:
    """An axis or a permutation often repeats an earlier one: many rewrites need the two to be equal."""
    if asked.values is None:
        ids = [scope.choose(range(asked.limit)) for _ in range(min(asked.size, 16))]
        return np.resize(ids, asked.shape)
    named = [each for each in scope.hints.vectors if (len(each),) == asked.shape]
    if named and scope.one_in(3):
        return np.array(scope.choose(named))
    tensors = (node.attrs["value"] for node in scope.nodes[-_RECENT:] if node.op == "Const")
    earlier: list[Tensor] = [each for each in tensors if each.shape == asked.shape and each.dtype.is_integer]
    return scope.choose(earlier).numpy() if earlier and asked.size and scope.one_in(5) else asked.values


def _converted(values: Array, dtype: DType) -> Array:
    """Floats may round, but nothing else may change."""
    if (values.dtype.kind in "OSU") != (dtype is DType.STRING):
        raise Rejected
    with np.errstate(all="ignore"):
        converted = values.astype(dtype.numpy)
    if dtype is not DType.STRING and not dtype.is_float and not np.array_equal(converted, values):
        raise Rejected
    return converted
