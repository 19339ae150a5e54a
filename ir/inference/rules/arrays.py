"""Ops that measure, make, reshape, join and split arrays."""

from __future__ import annotations

import math
from itertools import accumulate, zip_longest

import numpy as np

from passman.ir.inference.fact import Array, Dim, Dims, Fact, Unknown, is_small
from passman.ir.inference.rules.dimensions import (
    agreed,
    broadcast,
    common,
    described,
    entries,
    inserted,
    pairs,
    position,
    product,
    quotient,
    replaced,
    total,
    unknown,
)
from passman.ir.inference.table import Op, Result, folder, rule
from passman.ir.types import DType, Shape


def spelt(shape: Shape) -> Array | Dims:
    """The vector that holds a shape."""
    return (None,) if shape.dims is None else np.array(shape.dims, object)


@rule("Shape ShapeN")
def _shape(op: Op, *inputs: Fact) -> Result:
    return [spelt(x.shape) for x in inputs]


@rule("Size")
def _size(op: Op, x: Fact) -> Result:
    dims = x.shape.dims
    return np.array(None if dims is None else product(*dims), object)


@rule("Rank")
def _rank(op: Op, x: Fact) -> Result:
    return np.array(x.shape.rank, object)


@rule(
    "Fill Empty RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal ParameterizedTruncatedNormal",
    "StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomUniformInt StatelessRandomUniformIntV2",
    "StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 StatelessRandomNormal StatelessRandomNormalV2",
    "StatelessTruncatedNormal StatelessTruncatedNormalV2 StatelessParameterizedTruncatedNormal StatelessRandomBinomial",
    "StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomPoisson",
)
def _of_given_shape(op: Op, shape: Fact, *parameters: Fact) -> Result:
    return described(shape)


@folder("Fill")
def _fill(op: Op, shape: Fact, value: Fact) -> Result:
    return np.broadcast_to(value.cells.reshape(()), shape.ints)


@rule("Range")
def _range(op: Op, start: Fact, limit: Fact, delta: Fact) -> Result:
    if start.scalar is not None and limit.scalar is not None and delta.scalar:
        numbers = range(start.scalar, limit.scalar, delta.scalar)
        return np.array(numbers, object) if is_small(start.dtype, (len(numbers),)) else (len(numbers),)
    if start.value and limit.value and delta.value:
        with np.errstate(all="ignore"):  # the kernel too divides in the operands' own precision
            return (math.ceil(((limit.array - start.array) / delta.array).item()),)
    return (None,)


@rule("LinSpace")
def _linspace(op: Op, start: Fact, stop: Fact, count: Fact) -> Result:
    return (count.scalar,)


@rule("OneHot")
def _one_hot(op: Op, indices: Fact, depth: Fact, on: Fact, off: Fact) -> Result:
    return inserted(indices.dims, op["axis"], depth.scalar)


@rule("Reshape")
def _reshape(op: Op, x: Fact, shape: Fact) -> Result:
    dims = described(shape).dims
    if dims is None or dims.count(None) != 1 or x.shape.dims is None:
        return dims
    return replaced(dims, dims.index(None), quotient(product(*x.dims), product(*(d for d in dims if d is not None))))


@rule("ExpandDims")
def _expand_dims(op: Op, x: Fact, axis: Fact) -> Result:
    return unknown(len(x.dims) + 1) if axis.scalar is None else inserted(x.dims, axis.scalar, 1)


@rule("Squeeze")
def _squeeze(op: Op, x: Fact) -> Result:
    axes = {position(axis, len(x.dims)) for axis in op["squeeze_dims"]}
    if axes:
        return tuple(size for axis, size in enumerate(x.dims) if axis not in axes)
    return None if None in x.dims else tuple(size for size in x.dims if size != 1)


@folder("Reshape")
def _reshaped(op: Op, x: Fact, shape: Fact) -> Result:
    return x.cells.reshape(shape.ints)


@folder("ExpandDims")
def _expanded(op: Op, x: Fact, axis: Fact) -> Result:
    return np.expand_dims(x.cells, axis.ints)


@folder("Squeeze")
def _squeezed(op: Op, x: Fact) -> Result:
    return x.cells.squeeze(op["squeeze_dims"] or None)


@rule("Bitcast")
def _bitcast(op: Op, x: Fact) -> Result:
    old, new = (op[name].itemsize if isinstance(op[name], DType) else None for name in ("T", "type"))
    if not (old and new):
        return None
    if old == new:
        return x.shape
    return (*x.dims, old // new) if old > new else x.dims[:-1]


@rule("Transpose ConjugateTranspose")
def _transpose(op: Op, x: Fact, permutation: Fact) -> Result:
    dims = x.shape.dims if x.shape.dims is not None else unknown(permutation.shape.size)
    return tuple(None if axis is None else dims[axis] for axis in entries(permutation, len(dims)))


@folder("Transpose")
def _transposed(op: Op, x: Fact, permutation: Fact) -> Result:
    return x.cells.transpose(permutation.ints)


@rule("InvertPermutation DataFormatVecPermute Reverse ReverseV2 ReverseSequence Roll RandomShuffle StatelessShuffle")
def _rearranged(op: Op, x: Fact, *parameters: Fact) -> Result:
    return x.shape


@folder("InvertPermutation")
def _inverted(op: Op, x: Fact) -> Result:
    return np.argsort(x.array)


@folder("ReverseV2")
def _reversed(op: Op, x: Fact, axes: Fact) -> Result:
    return np.flip(x.cells, axes.ints)


@folder("DataFormatVecPermute")
def _in_other_format(op: Op, x: Fact) -> Result:
    return x.cells[[op["src_format"].index(letter) for letter in op["dst_format"]]]


@rule("BroadcastTo")
def _broadcast_to(op: Op, x: Fact, shape: Fact) -> Result:
    target = shape.entries
    own = (None if size == 1 else size for size in reversed(x.shape.dims or ()))
    return tuple(agreed(a, b) for a, b in zip_longest(reversed(target), own))[::-1]


@folder("BroadcastTo")
def _broadcast_cells(op: Op, x: Fact, shape: Fact) -> Result:
    return np.broadcast_to(x.cells, shape.ints)


@rule("BroadcastArgs")
def _broadcast_args(op: Op, a: Fact, b: Fact) -> Result:
    dims = described(a).dims, described(b).dims
    return (None,) if dims[0] is None or dims[1] is None else np.array(broadcast(dims[0], dims[1]), object)


@rule("BroadcastGradientArgs")
def _broadcast_gradient_args(op: Op, a: Fact, b: Fact) -> Result:
    if a.value is None or b.value is None:
        return [(None,), (None,)]
    rank = max(len(a.ints), len(b.ints))
    padded = [(1,) * (rank - len(dims)) + dims for dims in (a.ints, b.ints)]
    if a.ints == b.ints:
        return [np.zeros(0), np.zeros(0)]
    return [np.array([axis for axis, size in enumerate(dims) if size == 1]) for dims in padded]


@rule("Tile")
def _tile(op: Op, x: Fact, multiples: Fact) -> Result:
    dims = x.shape.dims if x.shape.dims is not None else unknown(multiples.shape.size)
    return tuple(map(product, dims, entries(multiples, len(dims))))


@folder("Tile")
def _tiled(op: Op, x: Fact, multiples: Fact) -> Result:
    return np.tile(x.cells, multiples.ints)


@rule("Pad PadV2 MirrorPad MirrorPadGrad")
def _pad(op: Op, x: Fact, paddings: Fact, *value: Fact) -> Result:
    dims = x.shape.dims if x.shape.dims is not None else unknown(paddings.ranked(2)[0])
    sign = -1 if op.name == "MirrorPadGrad" else 1
    rows = zip(dims, pairs(paddings, len(dims)), strict=True)
    return tuple(total(size, product(sign, total(*pair))) for size, pair in rows)


@rule("Pack")
def _pack(op: Op, *inputs: Fact) -> Result:
    dims = common(x.shape for x in inputs).dims
    return None if dims is None else inserted(dims, op["axis"], len(inputs))


@folder("Pack")
def _packed(op: Op, *inputs: Fact) -> Result:
    return np.stack([x.cells for x in inputs], op["axis"])


@rule("Unpack")
def _unpack(op: Op, x: Fact) -> Result:
    return [replaced(x.dims, op["axis"])] * op.outputs


@folder("Unpack")
def _unpacked(op: Op, x: Fact) -> Result:
    return [np.asarray(part, x.cells.dtype) for part in np.moveaxis(x.cells, op["axis"], 0)]


def _concat_operands(op: Op, inputs: tuple[Fact, ...]) -> tuple[int | None, tuple[Fact, ...]]:
    return (inputs[0].scalar, inputs[1:]) if op.name == "Concat" else (inputs[-1].scalar, inputs[:-1])


@rule("Concat ConcatV2")
def _concat(op: Op, *inputs: Fact) -> Result:
    axis, parts = _concat_operands(op, inputs)
    rank = agreed(*(x.shape.rank for x in parts))
    if axis is None or rank is None:
        return unknown(rank)
    columns, axis = zip(*(x.ranked(rank) for x in parts), strict=True), position(axis, rank)
    return tuple(total(*sizes) if at == axis else agreed(*sizes) for at, sizes in enumerate(columns))


@folder("Concat ConcatV2")
def _concatenated(op: Op, *inputs: Fact) -> Result:
    axis, parts = _concat_operands(op, inputs)
    return None if axis is None else np.concatenate([x.cells for x in parts], axis)


@rule("ConcatOffset")
def _concat_offset(op: Op, axis: Fact, *shapes: Fact) -> Result:
    rank = agreed(*(shape.shape.size for shape in shapes))
    if rank is None or axis.scalar is None:
        return [(rank,)] * op.outputs
    at, origin = position(axis.scalar, rank), (0,) * len(unknown(rank))
    sizes: list[Dim] = [0, *(entries(shape, rank)[at] for shape in shapes)]
    return [np.array(replaced(origin, at, offset), object) for offset in accumulate(sizes, total)]


@rule("Split")
def _split(op: Op, axis: Fact, x: Fact) -> Result:
    if axis.scalar is None:
        return [unknown(len(x.dims))] * op.outputs
    return [replaced(x.dims, axis.scalar, quotient(x.dims[axis.scalar], op.outputs))] * op.outputs


@folder("Split")
def _split_cells(op: Op, axis: Fact, x: Fact) -> Result:
    return list(np.split(x.cells, op.outputs, axis.ints[0]))


@rule("SplitV")
def _split_v(op: Op, x: Fact, sizes: Fact, axis: Fact) -> Result:
    if axis.scalar is None:
        return [unknown(len(x.dims))] * op.outputs
    given = Shape(entries(sizes, op.outputs)).dims or ()
    rest = total(x.dims[axis.scalar], *(-size for size in given if size)) if given.count(None) == 1 else None
    return [replaced(x.dims, axis.scalar, rest if size is None else size) for size in given]


@rule("SpaceToBatchND SpaceToBatch BatchToSpaceND BatchToSpace")
def _space_and_batch(op: Op, x: Fact, *parameters: Fact) -> Result:
    if op.name.endswith("ND"):
        if parameters[0].shape.static is None:
            return unknown(len(x.dims))
        block, dims = parameters[0].entries, x.dims
    else:
        block, dims = (op["block_size"],) * 2, x.ranked(4)
    margins = [total(*pair) for pair in pairs(parameters[-1], len(block))]
    spatial, rest = zip(dims[1 : 1 + len(block)], block, margins, strict=True), dims[1 + len(block) :]
    if op.name.startswith("Space"):
        return (product(dims[0], *block), *(quotient(total(size, pad), b) for size, b, pad in spatial), *rest)
    cropped = (total(product(size, b), product(-1, crop)) for size, b, crop in spatial)
    return (quotient(dims[0], product(*block)), *cropped, *rest)


@rule("SpaceToDepth DepthToSpace")
def _space_and_depth(op: Op, x: Fact) -> Result:
    layout, block = op["data_format"], op["block_size"]
    if len(layout) != 4:
        raise Unknown
    spatial, depth = (quotient, product) if op.name == "SpaceToDepth" else (product, quotient)

    def moved(axis: str, size: int | None) -> int | None:
        if axis == "N":
            return size
        return depth(size, block**2) if axis == "C" else spatial(size, block)

    return tuple(map(moved, layout, x.ranked(4)))


@rule("ListDiff")
def _list_diff(op: Op, x: Fact, y: Fact) -> Result:
    if x.elements is None or x.value is None or y.value is None:
        return [(None,), (None,)]
    kept = np.flatnonzero(~np.isin(x.array, y.array))
    return [x.array[kept], kept]


@rule("Unique UniqueWithCounts")
def _unique(op: Op, x: Fact) -> Result:
    return [(None,), x.ranked(1), (None,)]


@rule("UniqueV2 UniqueWithCountsV2")
def _unique_along(op: Op, x: Fact, axis: Fact) -> Result:
    if axis.value is None:
        return [unknown(len(x.dims)), (None,), (None,)]
    at = axis.ints[0] if axis.ints else 0
    return [replaced(x.dims, at, None), (x.dims[at],), (None,)]


@rule("Where")
def _where(op: Op, x: Fact) -> Result:
    if x.value is not None and x.dtype is DType.BOOL:
        return np.argwhere(x.array)
    return (None, x.shape.rank)
