"""Arithmetic on sizes that may be unknown. Each function raises `Unknown` where no valid run could reach it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from itertools import zip_longest

from passman.ir.inference.fact import MAX_RANK, Dim, Dims, Fact, Unknown
from passman.ir.types import Shape


def total(*sizes: Dim) -> Dim:
    known = [size for size in sizes if size is not None]
    return sum(known) if len(known) == len(sizes) else None


def product(*sizes: Dim) -> Dim:
    known = [size for size in sizes if size is not None]
    return math.prod(known) if len(known) == len(sizes) or 0 in known else None


def minus(a: Dim, b: Dim) -> Dim:
    return None if a is None or b is None else a - b


def quotient(a: Dim, b: Dim) -> Dim:
    """Of a division that must leave no remainder."""
    return None if a is None or not b or a % b else a // b


def least(a: Dim, b: Dim) -> Dim:
    return None if a is None or b is None else min(a, b)


def agreed(*sizes: Dim) -> Dim:
    """The size that all of these must be."""
    known = set(sizes) - {None}
    if len(known) > 1:
        raise Unknown
    return known.pop() if known else None


def common(shapes: Iterable[Shape]) -> Shape:
    """The shape that all of these must be."""
    merged = Shape()
    for shape in shapes:
        if not merged.is_compatible(shape):
            raise Unknown
        merged = merged.refine(shape)
    return merged


def broadcast(*operands: Dims) -> Dims:
    return functools.reduce(_broadcast_pair, operands, ())


def _broadcast_pair(a: Dims, b: Dims) -> Dims:
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return tuple(y if x == 1 else x if y == 1 else agreed(x, y) for x, y in pairs)[::-1]


def position(axis: int | None, rank: int) -> int:
    """An axis that may count from the end."""
    if axis is None or not -rank <= axis < rank:
        raise Unknown
    return axis % rank


def replaced(dims: Dims, axis: int | None, *sizes: Dim) -> Dims:
    """`dims` with these sizes, or none, in place of one axis."""
    at = position(axis, len(dims))
    return (*dims[:at], *sizes, *dims[at + 1 :])


def inserted(dims: Dims, axis: int | None, size: Dim) -> Dims:
    at = position(axis, len(dims) + 1)
    return (*dims[:at], size, *dims[at:])


def unknown(rank: int | None) -> Dims:
    if rank is None or not 0 <= rank <= MAX_RANK:
        raise Unknown
    return (None,) * rank


def described(vector: Fact) -> Shape:
    """The shape that a tensor spells out."""
    try:
        return Shape(vector.entries)
    except Unknown:
        return Shape()


def entries(vector: Fact, count: int) -> Dims:
    """The entries of a tensor that must have this many."""
    found = vector.entries if vector.shape.static is not None else (None,) * count
    if len(found) != count:
        raise Unknown
    return found


def pairs(matrix: Fact, count: int) -> list[Dims]:
    """The rows of a tensor of paddings or crops."""
    flat = entries(matrix, 2 * count)
    return [flat[2 * row : 2 * row + 2] for row in range(count)]
