"""Recipes for ops that pick elements out of an array, or put them into one, by position."""

from __future__ import annotations

from typing import Any

from passman.testing.generation.arrays import array_recipe
from passman.testing.generation.recipes import Draw, Operand

_MASKS = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "begin_mask", "end_mask")


@array_recipe("Slice")
def _slice(draw: Draw, x: Operand) -> list[Any]:
    begin = [draw.below(size) * draw.below(2) for size in x.shape]
    rests = [size - start for size, start in zip(x.shape, begin, strict=True)]
    return [x, begin, [draw.choose((rest, -1, rest - draw.below(rest))) for rest in rests]]


@array_recipe("StridedSlice")
def _strided_slice(draw: Draw, x: Operand) -> list[Any]:
    length = draw.choose((x.rank, x.rank, 1 + draw.below(x.rank + 1)))
    masks = {name: draw.attr(name, _masks(draw, name, length)) for name in _MASKS}
    is_plain, entries, axis = draw.one_in(2), [], 0
    for position in range(length):
        is_ellipsis, is_new, is_index, *_ = (mask >> position & 1 for mask in masks.values())
        size = 1 if is_new or axis >= x.rank else x.shape[axis]
        if is_index:
            start = draw.below(size) - size * draw.one_in(3)
            entries.append((start, start + 1, 1))
        else:
            stride = 1 if is_plain else draw.choose((1, 2, -1, -2))
            start, stop = _bounds(draw, size)
            entries.append((start, stop, stride) if stride > 0 else (stop, start, stride))
        later = sum(not masks["new_axis_mask"] >> n & 1 for n in range(position + 1, length))
        axis = max(x.rank - later, 0) if is_ellipsis else axis + (not is_new)
    return [x, *zip(*entries, strict=True)]


def _masks(draw: Draw, name: str, length: int) -> list[int]:
    one_bit, any_bits = 1 << draw.below(length), draw.below(1 << length)
    return [0, any_bits, (1 << length) - 1, one_bit] if name in _MASKS[3:] else [0, 0, 0, one_bit]


def _bounds(draw: Draw, size: int) -> tuple[int, int]:
    """A start and a stop, which may count from the end or lie beyond it."""
    start = draw.below(size) * draw.below(2)
    stop = size - draw.below(size - start) * draw.below(2)
    return draw.choose((start, start, start - size)), draw.choose((stop, stop, stop - size, stop + 2))


@array_recipe("StridedSliceGrad", position=4)
def _strided_slice_gradient(draw: Draw, x: Operand) -> list[Any]:
    begin, strides = [draw.below(2) for _ in x.shape], [1 + draw.below(2) for _ in x.shape]
    end = [start + size * stride for start, size, stride in zip(begin, x.shape, strides, strict=True)]
    return [end, begin, end, strides, x]


@array_recipe("GatherV2")
def _gather(draw: Draw, x: Operand) -> list[Any]:
    batch_dims = draw.attr("batch_dims", [0, *range(x.rank)])
    axis = draw.choose(range(max(batch_dims, 0), x.rank))
    shape = (*x.shape[:batch_dims], *(draw.size() for _ in range(draw.choose((1, 0, 1, 2)))))
    if not batch_dims and x.shape[axis] and draw.one_in(3):  # a run of neighbours, which a slice could take
        indices: Any = list(range(draw.below(x.shape[axis]) * draw.below(2), x.shape[axis]))
    else:
        indices = draw.ids(shape, x.shape[axis])
    return [x, indices, axis - x.rank * draw.one_in(3)]


@array_recipe("Gather")
def _gather_rows(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.ids([draw.size() for _ in range(draw.choose((1, 0, 2)))], x.shape[0])]


@array_recipe("GatherNd")
def _gather_nd(draw: Draw, x: Operand) -> list[Any]:
    depth = 1 + draw.below(x.rank)
    return [x, draw.ids([*(draw.size() for _ in range(draw.choose((1, 0, 2)))), depth], min(x.shape[:depth]))]


@array_recipe("ScatterNd", position=1)
def _scatter(draw: Draw, x: Operand) -> list[Any]:
    sizes = [draw.size() for _ in range(1 + draw.below(2))]
    return [draw.ids([x.shape[0], len(sizes)], min(sizes)), x, [*sizes, *x.shape[1:]]]


@array_recipe("TensorScatterAdd TensorScatterSub TensorScatterUpdate")
def _scatter_into(draw: Draw, x: Operand) -> list[Any]:
    if draw.op == "TensorScatterUpdate":  # which of two updates of one place wins is not defined
        rows = draw.shuffled(range(x.shape[0]))[: draw.size()]
        return [x, [[row] for row in rows], draw.data((len(rows), *x.shape[1:]))]
    depth, count = 1 + draw.below(x.rank), draw.size()
    return [x, draw.ids([count, depth], min(x.shape[:depth])), draw.data((count, *x.shape[depth:]))]


@array_recipe("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def _unsorted_segments(draw: Draw, x: Operand) -> list[Any]:
    count = draw.size()
    dropping = [draw.below(count + 1) - 1 for _ in range(x.shape[0])]  # a negative id leaves its row out
    return [x, dropping if draw.one_in(4) else draw.ids(x.shape[: 1 + draw.one_in(4)], count), count]


@array_recipe("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd", family="dynamic")
def _segments(draw: Draw, x: Operand) -> list[Any]:
    return [x, sorted(draw.below(3) for _ in range(x.shape[0]))]


@array_recipe("OneHot", ranks=(1, 2, 0))
def _one_hot(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("axis", [-1, *range(-1, x.rank + 1)])
    return [x, draw.size(), *((1, 0) if draw.one_in(2) else (draw.weights(()), draw.weights(())))]


@array_recipe("Where", family="dynamic")
@array_recipe("Unique UniqueWithCounts", ranks=(1,), family="dynamic")
def _data_shaped(draw: Draw, x: Operand) -> list[Any]:
    return [x]
