"""Reshapes and transposes that do nothing, or that follow one another. Tensordot leaves several around each product."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from passman.ir import Body, DType, Node, Tensor, Value, directives
from passman.ir.dataflow import loading
from passman.patterns import Match, const, op, rewrite


def dims(match: Match, value: Value) -> tuple[int, ...]:
    """The shape of a value that the pattern required to be `is_static`."""
    static = match.edit.body.type(value).shape.static
    assert static is not None
    return static


def is_static(body: Body, value: Value) -> bool:
    """Whether the shape is known, and is not empty: TensorFlow's fused kernels abort on empty tensors."""
    return bool(body.type(value).shape.size)


def reshaped(match: Match, value: Value | Node, shape: tuple[int, ...]) -> Node:
    return match.add("Reshape", value, match.constant(shape, "int32" if max(shape, default=0) < 2**31 else "int64"))


def loaded(match: Match, op: str, *weights: Value, operands: Iterable[int | tuple[int, ...]]) -> Node:
    """Rearrange weights. Constant ones are kept from XLA, so that TensorFlow does it once, on loading."""
    outside: dict[str, Any] = (
        {directives.XLA_COMPILE: False} if all(loading.is_foldable(match.edit.body, value) for value in weights) else {}
    )
    given = (match.add("Const", value=Tensor.of(each, DType.INT32), dtype=DType.INT32, **outside) for each in operands)
    return match.add(op, *weights, *given, **outside)


def permutation(match: Match, name: str, rank: int | None) -> list[int] | None:
    """A captured constant, if it is a valid order of so many axes."""
    order: list[int] = match.array(name).ravel().tolist()
    return order if match.array(name).ndim == 1 and rank is not None and sorted(order) == list(range(rank)) else None


@rewrite(op("Transpose", op("Transpose", "x", const("first")), const("second")))
def compose_transposes(match: Match, x: Value) -> Value | Node | None:
    rank = match.edit.body.type(x).shape.rank
    first, second = permutation(match, "first", rank), permutation(match, "second", rank)
    if first is None or second is None:
        return None
    order = [first[axis] for axis in second]
    return x if order == sorted(order) else match.add("Transpose", x, match.constant(order, "int32"))


@rewrite(op("Transpose", "x", const("order")))
def drop_transpose(match: Match, x: Value) -> Value | Node | None:
    """One that moves only axes of size 1 moves no data."""
    shape = match.edit.body.type(x).shape
    if (order := permutation(match, "order", shape.rank)) is None:
        return None
    if order == sorted(order):
        return x
    sizes = shape.static
    moved = [axis for axis in order if not sizes or sizes[axis] != 1]
    return reshaped(match, x, tuple(sizes[axis] for axis in order)) if sizes and moved == sorted(moved) else None


@rewrite(op("Reshape", "x", const()).where(is_static))
def drop_reshape(match: Match, x: Value) -> Value | Node | None:
    body, shape = match.edit.body, match.edit.body.type(match.root.output()).shape
    if body.type(x).shape.size != shape.size:  # it may fail, and must go on doing so
        return None
    return x if body.type(x).shape == shape else None


_RESHAPE = op("Reshape", op("Reshape", "x", const()).named("between"), const("shape")).where(is_static)


@rewrite(_RESHAPE)
def skip_reshape(match: Match, x: Value, between: Value, shape: Value) -> Node | None:
    sizes = {match.edit.body.type(value).shape.size for value in (x, between, match.root.output())}
    return match.add("Reshape", x, shape) if len(sizes) == 1 else None


RULES = (compose_transposes, drop_transpose, skip_reshape, drop_reshape)
