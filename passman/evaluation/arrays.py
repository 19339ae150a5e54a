"""Ops that make, measure or rearrange arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from passman.evaluation.table import Array, assume, implements, require, scalar, vector
from passman.ir import Attrs


@implements("Const")
def _const(attrs: Attrs) -> Any:
    return attrs["value"].numpy()


@implements("Identity", "IdentityN", "PreventGradient", "Snapshot", "StopGradient")
def _identity(attrs: Attrs, *inputs: Array) -> list[Array]:
    return list(inputs)


@implements("Shape", "ShapeN")
def _shape(attrs: Attrs, *inputs: Array) -> list[Array]:
    return [np.array(x.shape) for x in inputs]


@implements("Size")
def _size(attrs: Attrs, x: Array) -> int:
    return x.size


@implements("Rank")
def _rank(attrs: Attrs, x: Array) -> int:
    return x.ndim


@implements("Fill")
def _fill(attrs: Attrs, dims: Array, value: Array) -> Array:
    assume(value.ndim == 0 and dims.ndim)
    return np.broadcast_to(value, vector(dims))


@implements("Range")
def _range(attrs: Attrs, *inputs: Array) -> Array:
    start, limit, delta = map(scalar, inputs)
    assume(isinstance(delta, int))  # with floats, rounding decides the size
    require(delta and (limit - start) * delta >= 0)
    return np.arange(start, limit, delta)


@implements("BroadcastTo")
def _broadcast_to(attrs: Attrs, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, vector(shape))


@implements("Reshape")
def _reshape(attrs: Attrs, x: Array, shape: Array) -> Array:
    require((shape >= -1).all())
    assume(shape.ndim and (shape.all() or -1 not in shape))
    return x.reshape(vector(shape))


@implements("ExpandDims")
def _expand_dims(attrs: Attrs, x: Array, axis: Array) -> Array:
    return np.expand_dims(x, axis.item())


@implements("Squeeze")
def _squeeze(attrs: Attrs, x: Array) -> Array:
    require(x.ndim or not attrs["squeeze_dims"])
    return x.squeeze(attrs["squeeze_dims"] or None)


@implements("Transpose")
def _transpose(attrs: Attrs, x: Array, permutation: Array) -> Array:
    assume((permutation >= 0).all())
    return x.transpose(vector(permutation))


@implements("ReverseV2")
def _reverse(attrs: Attrs, x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(vector(axes)))


@implements("Tile")
def _tile(attrs: Attrs, x: Array, multiples: Array) -> Array:
    require(multiples.shape == (x.ndim,))
    return np.tile(x, vector(multiples))


@implements("Pad", "PadV2")
def _pad(attrs: Attrs, x: Array, widths: Array, value: Array | None = None) -> Array:
    require(widths.shape == (x.ndim, 2))
    assume(x.ndim and x.dtype != object)
    return np.pad(x, widths, constant_values=0 if value is None else scalar(value))


@implements("Pack")
def _pack(attrs: Attrs, *inputs: Array) -> Array:
    return np.stack(inputs, attrs["axis"])


@implements("Unpack")
def _unpack(attrs: Attrs, x: Array) -> list[Array]:
    rows = np.moveaxis(x, attrs["axis"], 0)
    return [rows[position, ...] for position in range(len(rows))]


@implements("ConcatV2")
def _concat(attrs: Attrs, *inputs: Array) -> Array:
    assume(inputs[-1].ndim == 0)
    return np.concatenate(inputs[:-1], scalar(inputs[-1]))


@implements("Split")
def _split(attrs: Attrs, axis: Array, x: Array) -> list[Array]:
    return np.split(x, attrs["num_split"], scalar(axis))


@implements("SplitV")
def _split_unevenly(attrs: Attrs, x: Array, sizes: Array, axis: Array) -> list[Array]:
    total = x.shape[axis.item()]
    lengths = [total - sum(vector(sizes)) - 1 if size == -1 else size for size in vector(sizes)]
    require(np.count_nonzero(sizes == -1) <= 1 and min(lengths) >= 0 and sum(lengths) == total)
    return np.split(x, np.cumsum(lengths)[:-1], axis.item())


@implements("MirrorPad")
def _mirror_pad(attrs: Attrs, x: Array, widths: Array) -> Array:
    skips_edge = attrs["mode"] == "REFLECT"
    require(widths.shape == (x.ndim, 2) and (np.subtract(x.shape, skips_edge) >= widths.T).all())
    assume(x.ndim)
    return np.pad(x, widths, "reflect" if skips_edge else "symmetric")


@implements("InvertPermutation")
def _invert_permutation(attrs: Attrs, permutation: Array) -> Array:
    require(sorted(vector(permutation)) == list(range(permutation.size)))
    return np.argsort(permutation)


@implements("MatrixBandPart")
def _band(attrs: Attrs, x: Array, lower: Array, upper: Array) -> Array:
    rows, columns = x.shape[-2:]
    require(scalar(lower) <= rows and scalar(upper) <= columns)
    distance = np.arange(columns) - np.arange(rows)[:, None]
    return np.where(((lower < 0) | (-distance <= lower)) & ((upper < 0) | (distance <= upper)), x, np.zeros_like(x))


@implements("SpaceToBatchND")
def _space_to_batch(attrs: Attrs, x: Array, block: Array, widths: Array) -> Array:
    count = len(vector(block))
    require(widths.shape == (count, 2) and (block > 0).all())
    x = np.pad(x, [(0, 0), *widths, *[(0, 0)] * (x.ndim - count - 1)])
    require(not (x.shape[1 : count + 1] % block).any())
    outer, rest = x.shape[1 : count + 1] // block, x.shape[count + 1 :]
    split = x.reshape(len(x), *np.stack([outer, block], 1).flat, *rest)
    return np.moveaxis(split, range(2, 2 * count + 1, 2), range(count)).reshape(len(x) * block.prod(), *outer, *rest)


@implements("BatchToSpaceND")
def _batch_to_space(attrs: Attrs, x: Array, block: Array, crops: Array) -> Array:
    count = len(vector(block))
    require(crops.shape == (count, 2) and (block > 0).all() and (crops >= 0).all())
    batch, sizes = len(x) // block.prod(), x.shape[1 : count + 1] * block
    require((crops.sum(1) <= sizes).all())
    split = np.moveaxis(x.reshape(*block, batch, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2))
    cuts = map(slice, crops[:, 0], sizes - crops[:, 1])
    return split.reshape(batch, *sizes, *x.shape[count + 1 :])[:, *cuts]
