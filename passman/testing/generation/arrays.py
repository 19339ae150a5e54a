"""Recipes for ops that make, measure or rearrange arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

from passman.ir import Shape
from passman.testing.generation.recipes import Dims, Draw, Operand, recipe

array_recipe = functools.partial(recipe, family="arrays", ranks=(2, 3, 1, 4))
_ROOM_FOR_AN_AXIS = (1, 2, 0, 3)


def resized(shape: Dims, axis: int, size: int) -> Dims:
    return tuple(size if n == axis % len(shape) else old for n, old in enumerate(shape))


def _divisors(size: int) -> list[int]:
    return [n for n in (*range(2, size + 1), 1) if size % n == 0]


@array_recipe("Reshape", ranks=(2, 3, 1, 4, 0))
def _reshape(draw: Draw, x: Operand) -> list[Any]:
    first, cut = draw.choose(_divisors(x.size)), draw.below(x.rank + 1)
    merged = (math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))
    earlier = [shape for shape in draw.shapes if math.prod(shape) == x.size]
    with_one = (*x.shape[:cut], 1, *x.shape[cut:])
    options = [(x.size,), x.shape, merged, (first, x.size // first), with_one, draw.shuffled(x.shape), *earlier[-3:]]
    sizes = list(draw.choose(options))
    if sizes and x.size and draw.one_in(2):
        sizes[draw.below(len(sizes)) if draw.one_in(3) else 0] = -1
    return [x, sizes]


@array_recipe("Transpose", ranks=(2, 3, 4, 3, 1))
def _transpose(draw: Draw, x: Operand) -> list[Any]:
    axes = list(range(x.rank))
    # Those that real models use: a matrix transpose, and to and from channels first.
    usual = [axes[:-2] + axes[-2:][::-1], axes[:1] + axes[2:] + axes[1:2], axes[:1] + axes[1:][-1:] + axes[1:-1]]
    return [x, draw.choose(usual) if draw.one_in(3) else draw.shuffled(axes)]


@array_recipe("ExpandDims", ranks=_ROOM_FOR_AN_AXIS)
def _expand(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.axis(x.rank + 1)]


@array_recipe("Squeeze", sizes=(1, 2, 1, 3))
def _squeeze(draw: Draw, x: Operand) -> list[Any]:
    ones = [axis - x.rank * draw.one_in(3) for axis, size in enumerate(x.shape) if size == 1]
    draw.attr("squeeze_dims", [draw.shuffled(ones)[:1], [], draw.shuffled(ones)[:1], ones])
    return [x]


@array_recipe("Pack", ranks=_ROOM_FOR_AN_AXIS)
def _pack(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("axis", [0, *range(-x.rank - 1, x.rank + 1)])
    return [x, *(draw.data(x.shape) for _ in range(draw.count() - 1))]


@array_recipe("Unpack")
def _unpack(draw: Draw, x: Operand) -> list[Any]:
    axis = draw.attr("axis", [0, *range(-x.rank, x.rank)])
    draw.attr("num", [size for size in x.shape[axis:][:1] if size <= 8])
    return [x]


@array_recipe("ConcatV2")
def _concat(draw: Draw, x: Operand) -> list[Any]:
    axis, count = draw.axis(x.rank), max(draw.count(besides=1), 2)
    shapes = (resized(x.shape, axis, draw.size()) if draw.one_in(3) else x.shape for _ in range(count - 1))
    return [x, *map(draw.data, shapes), axis]


@array_recipe("Split", position=1, sizes=(2, 4, 3, 1, 6))
def _split(draw: Draw, x: Operand) -> list[Any]:
    axis = draw.axis(x.rank)
    draw.attr("num_split", [count for count in _divisors(x.shape[axis]) if count <= 4])
    return [axis, x]


@array_recipe("SplitV", sizes=(2, 4, 3, 1, 6))
def _split_unevenly(draw: Draw, x: Operand) -> list[Any]:
    axis, count = draw.axis(x.rank), draw.attr("num_split", (2, 3, 1))
    cuts = sorted(draw.below(x.shape[axis] + 1) for _ in range(count - 1))
    if draw.one_in(3):
        cuts = [x.shape[axis] * n // count for n in range(1, count)]
    sizes = [stop - start for start, stop in zip([0, *cuts], [*cuts, x.shape[axis]], strict=True)]
    if draw.one_in(3):
        sizes[draw.below(count)] = -1
    return [x, sizes, axis]


@array_recipe("IdentityN ShapeN")
def _several(draw: Draw, x: Operand) -> list[Any]:
    return [x, *(draw.data(draw.broadcasting(x.shape), x.dtype) for _ in range(draw.count() - 1))]


@array_recipe("Shape Size Rank", ranks=(2, 3, 1, 4, 0))
def _measure(draw: Draw, x: Operand) -> list[Any]:
    return [x]


@array_recipe("EnsureShape")
def _ensure_shape(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("shape", [Shape(None if draw.one_in(2) else size for size in x.shape)])
    return [x]


@array_recipe("Tile")
def _tile(draw: Draw, x: Operand) -> list[Any]:
    return [x, [draw.choose((1, 2, 1, 3)) for _ in x.shape]]


@array_recipe("Pad PadV2 MirrorPad")
def _pad(draw: Draw, x: Operand) -> list[Any]:
    """An image is mostly padded only in space, whichever its layout."""
    axes = draw.choose([(1, 2), (2, 3), (1, 2), range(4)]) if x.rank == 4 else range(x.rank)
    most = [size + (draw.attr("mode") == "SYMMETRIC") if draw.op == "MirrorPad" else 3 for size in x.shape]
    widths = [[draw.below(min(most[axis], 3)) * (axis in axes) for _ in range(2)] for axis in range(x.rank)]
    return [x, widths, *([draw.weights(())] if draw.op == "PadV2" else [])]


@array_recipe("ReverseV2")
def _reverse(draw: Draw, x: Operand) -> list[Any]:
    axes = draw.shuffled(range(x.rank))[: draw.choose((1, 2, 1, 0))]
    return [x, [axis - x.rank * draw.one_in(3) for axis in axes]]


@array_recipe("ReverseSequence", ranks=(2, 3))
def _reverse_sequence(draw: Draw, x: Operand) -> list[Any]:
    batch = draw.attr("batch_dim", range(x.rank))
    time = draw.attr("seq_dim", [axis for axis in range(x.rank) if axis != batch])
    return [x, draw.ids([x.shape[batch]], x.shape[time] + 1)]


@array_recipe("Roll")
def _roll(draw: Draw, x: Operand) -> list[Any]:
    shifts, axes = zip(*((draw.below(7) - 3, draw.axis(x.rank)) for _ in range(1 + draw.below(2))), strict=True)
    return [x, shifts[0], axes[0]] if draw.one_in(2) else [x, shifts, axes]


@array_recipe("Fill", position=1, ranks=(0,))
def _fill(draw: Draw, x: Operand) -> list[Any]:
    return [draw.choose([[draw.size() for _ in range(draw.below(4))], *draw.shapes[-3:]]), x]


@array_recipe("BroadcastTo", ranks=_ROOM_FOR_AN_AXIS)
def _broadcast(draw: Draw, x: Operand) -> list[Any]:
    leading = [draw.size() for _ in range(draw.below(2))]
    return [x, [*leading, *(draw.size() if size == 1 else size for size in x.shape)]]


@array_recipe("BroadcastArgs BroadcastGradientArgs", position=None)
def _broadcast_shapes(draw: Draw, x: Operand) -> list[Any]:
    return [x.shape, draw.broadcasting(x.shape)]


@array_recipe("Range", position=None)
def _range(draw: Draw, x: Operand) -> list[Any]:
    start, step = draw.choose((0, 1, -2)), draw.choose((1, 2, -1))
    return [start, start + step * draw.size() - draw.below(abs(step)), step]


@array_recipe("InvertPermutation", position=None)
def _invert_permutation(draw: Draw, x: Operand) -> list[Any]:
    return [draw.shuffled(range(x.rank))]


@array_recipe("MatrixBandPart", ranks=(2, 3))
def _band(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.below(3) - 1, draw.below(3) - 1]


@array_recipe("DiagPart", ranks=(2,), sizes=(2, 3))
@array_recipe("Diag", ranks=(1, 2))
def _diagonal(draw: Draw, x: Operand) -> list[Any]:
    return [x]


@array_recipe("SpaceToDepth DepthToSpace", ranks=(4,), sizes=(4, 2, 4, 8, 1))
def _blocks(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("block_size", (2, 2, 4))
    return [x]


@array_recipe("SpaceToBatchND", ranks=(4, 3), sizes=(4, 2, 3, 1, 5))
def _space_to_batch(draw: Draw, x: Operand) -> list[Any]:
    block = [draw.choose((2, 1, 2, 3)) for _ in x.shape[2:]]
    starts = [draw.choose((0, 0, 1, 2)) for _ in block]
    widths = [[start, -(start + size) % n] for start, size, n in zip(starts, x.shape[1:], block, strict=False)]
    return [x, block, widths]


@array_recipe("BatchToSpaceND", ranks=(4, 3), sizes=(4, 2, 3, 1))
def _batch_to_space(draw: Draw, x: Operand) -> list[Any]:
    block: list[int] = []
    for _ in x.shape[2:]:
        block.append(draw.choose(_divisors(x.shape[0] // math.prod(block))[:3]))
    crops = draw.below(2)
    return [x, block, [[draw.below(2) * crops, draw.below(2) * crops] for _ in block]]
