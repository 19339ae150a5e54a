"""Recipes for ops that move elements about."""

from __future__ import annotations

import math

from passman.ir import DType
from passman.testing.generation.recipes import recipe
from passman.testing.generation.scope import FLOATS, NUMBERS, Dims, Scope, Term, Want

_ARRAY = Want(NUMBERS, (2, 1, 3, 4))
_ROOM_FOR_AN_AXIS = Want(NUMBERS, (1, 2, 0, 3))


@recipe("Reshape", "arrays", Want(NUMBERS))
def _reshape(scope: Scope, op: str, x: Term) -> Term:
    batch, size = () if x.is_static else (None,), math.prod(size or 1 for size in x.dims)
    first = scope.choose([n for n in range(1, size + 1) if size % n == 0])
    dims = scope.choose([(*batch, size), x.dims, (*batch, first, size // first)])
    sizes = [size or -1 for size in dims]
    if batch and scope.one_in(2):  # as Keras spells it
        ends = [scope.constant([n]) for n in (0, 1, 1)]
        count = scope.helper("StridedSlice", _shape_of(scope, x), *ends, shrink_axis_mask=1)
        return scope.op(op, x, scope.helper("Pack", count, *map(scope.constant, sizes[1:])), dims=dims)
    return scope.op(op, x, scope.constant(sizes), dims=dims)


@recipe("Transpose", "arrays", Want(NUMBERS, (2, 3, 4)))
def _transpose(scope: Scope, op: str, x: Term) -> Term:
    order, rest = ([], list(range(x.rank))) if x.is_static else ([0], list(range(1, x.rank)))
    while rest:
        order.append(rest.pop(-1 - scope.below(len(rest))))
    return scope.op(op, x, scope.constant(order), dims=tuple(x.dims[axis] for axis in order))


@recipe("ExpandDims", "arrays", _ROOM_FOR_AN_AXIS)
def _expand(scope: Scope, op: str, x: Term) -> Term:
    axis = _new_axis(scope, x)
    return scope.op(op, x, scope.constant(axis), dims=(*x.dims[:axis], 1, *x.dims[axis:]))


@recipe("Squeeze", "arrays", _ARRAY)
def _squeeze(scope: Scope, op: str, x: Term) -> Term:
    x = x if 1 in x.dims else _expand(scope, "ExpandDims", x)
    axis = x.dims.index(1)
    return scope.op(op, x, dims=_resized(x, axis), squeeze_dims=[axis])


@recipe("Pack", "arrays", _ROOM_FOR_AN_AXIS)
def _pack(scope: Scope, op: str, x: Term) -> Term:
    axis, others = _new_axis(scope, x), [scope.like(x.dtype, x.dims) for _ in range(scope.choose((1, 2, 0)))]
    return scope.op(op, x, *others, dims=(*x.dims[:axis], 1 + len(others), *x.dims[axis:]), axis=axis)


@recipe("ConcatV2", "arrays", _ARRAY)
def _concat(scope: Scope, op: str, x: Term) -> Term:
    x, axis, size = _along(scope, x)
    others = [scope.like(x.dtype, x.dims) for _ in range(1 + scope.below(2))]
    return scope.op(op, x, *others, scope.constant(axis), dims=_resized(x, axis, size * (1 + len(others))))


@recipe("Unpack", "arrays", _ARRAY)
def _unpack(scope: Scope, op: str, x: Term) -> Term:
    x, axis, size = _along(scope, x)
    return scope.choose(scope.several(op, [x], [(x.dtype, _resized(x, axis))] * size, num=size, axis=axis))


@recipe("Split", "arrays", _ARRAY)
def _split(scope: Scope, op: str, x: Term) -> Term:
    x, axis, size = _along(scope, x)
    count = scope.choose([n for n in (2, 3, 4, 1) if size % n == 0])
    types = [(x.dtype, _resized(x, axis, size // count))] * count
    return scope.choose(scope.several(op, [scope.constant(axis), x], types, num_split=count))


@recipe("IdentityN", "arrays")
def _identities(scope: Scope, op: str, x: Term) -> Term:
    inputs = [x, scope.like(x.dtype, x.dims) if scope.one_in(2) else scope.pick()]
    return scope.choose(scope.several(op, inputs, [(term.dtype, term.dims) for term in inputs]))


@recipe("TopKV2", "arrays", Want(FLOATS, (1, 2, 3)))
def _top(scope: Scope, op: str, x: Term) -> Term:
    dims = (*x.dims[:-1], 1 + scope.below(x.dims[-1] or 1))
    return scope.choose(scope.several(op, [x, scope.constant(dims[-1] or 1)], [(x.dtype, dims), (DType.INT32, dims)]))


@recipe("Slice", "arrays", _ARRAY)
def _slice(scope: Scope, op: str, x: Term) -> Term:
    x, axis, size = _along(scope, x)
    start = scope.below(size)
    length = size - start - scope.below(size - start)
    begin, sizes = _only(x, axis, start, 0), _only(x, axis, length, -1)
    return scope.op(op, x, scope.constant(begin), scope.constant(sizes), dims=_resized(x, axis, length))


@recipe("StridedSlice", "arrays", _ARRAY)
def _strided_slice(scope: Scope, op: str, x: Term) -> Term:
    x, axis, size = _along(scope, x)
    start, whole, stride = scope.below(size), (1 << x.rank) - 1, scope.choose((1, 2, -1, 0))
    if stride:
        length = len(range(size)[start::stride])
        dims, masks = _resized(x, axis, length), {"end_mask": whole}
    else:
        dims, masks = _resized(x, axis), {"end_mask": whole ^ 1 << axis, "shrink_axis_mask": 1 << axis}
    bounds = _only(x, axis, start, 0), _only(x, axis, start + 1, 0), _only(x, axis, stride or 1, 1)
    return scope.several(
        op, [x, *map(scope.constant, bounds)], [(x.dtype, dims)], begin_mask=whole ^ 1 << axis, **masks
    )[0]


@recipe("Tile", "arrays", _ARRAY)
def _tile(scope: Scope, op: str, x: Term) -> Term:
    x, axis, size = _along(scope, x)
    times = scope.choose((2, 1, 3))
    return scope.op(op, x, scope.constant(_only(x, axis, times, 1)), dims=_resized(x, axis, size * times))


@recipe("Pad", "arrays", _ARRAY)
def _pad(scope: Scope, op: str, x: Term) -> Term:
    spatial = (1, 2) if x.rank == 4 and not scope.one_in(4) else range(x.rank)
    amounts = [[scope.below(3), scope.below(2)] if n in spatial and size else [0, 0] for n, size in enumerate(x.dims)]
    dims = tuple(size and size + sum(pair) for size, pair in zip(x.dims, amounts, strict=True))
    return scope.op(op, x, scope.constant(amounts), dims=dims)


@recipe("GatherV2", "arrays", _ARRAY)
def _gather(scope: Scope, op: str, x: Term) -> Term:
    x, axis, size = _along(scope, x)
    indices = [scope.below(size) for _ in range(1 + scope.below(3))]
    return scope.op(op, x, scope.constant(indices), scope.constant(axis), dims=_resized(x, axis, len(indices)))


@recipe("ReverseV2", "arrays", _ARRAY)
def _reverse(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, x, scope.constant([scope.below(x.rank)]))


@recipe("Shape Size Rank", "arrays", _ARRAY)
def _measure(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, x, dims=(x.rank,) if op == "Shape" else (), gives=DType.INT32)


@recipe("Fill", "arrays", _ARRAY)
def _fill(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, _shape_of(scope, x), scope.like(x.dtype, ()), dims=x.dims, gives=x.dtype)


@recipe("BroadcastTo", "arrays", _ROOM_FOR_AN_AXIS)
def _broadcast(scope: Scope, op: str, x: Term) -> Term:
    if not x.is_static:
        return scope.op(op, scope.like(x.dtype, x.dims[1:]), _shape_of(scope, x), dims=x.dims)
    dims = (*scope.choose([(2,), ()]), *(3 if size == 1 else size or 1 for size in x.dims))
    return scope.op(op, x, scope.constant(dims), dims=dims)


def _shape_of(scope: Scope, x: Term) -> Term:
    return scope.helper("Shape", x, gives=DType.INT32)


def _new_axis(scope: Scope, x: Term) -> int:
    return x.rank - scope.below(x.rank + x.is_static)


def _along(scope: Scope, x: Term) -> tuple[Term, int, int]:
    """An array, an axis of it whose size is known, and that size."""
    x = _expand(scope, "ExpandDims", x) if x.dims == (None,) else x
    return x, *scope.choose([(axis, size) for axis, size in enumerate(x.dims) if size])


def _resized(x: Term, axis: int, *sizes: int) -> Dims:
    return (*x.dims[:axis], *sizes, *x.dims[axis + 1 :])


def _only(x: Term, axis: int, there: int, elsewhere: int) -> list[int]:
    return [there if n == axis else elsewhere for n in range(x.rank)]
