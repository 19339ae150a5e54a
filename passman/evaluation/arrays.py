"""Ops that make, measure or rearrange arrays."""

from __future__ import annotations

from types import EllipsisType
from typing import Any

import numpy as np

from passman.evaluation.table import Array, implements, require
from passman.ir import Attrs


def _vector(x: Array) -> list[int]:
    require(x.ndim == 1)
    return list(x.tolist())


def _scalar(x: Array) -> Any:
    require(x.ndim == 0)
    return x.item()


@implements("Const")
def _const(attrs: Attrs) -> Any:
    return attrs["value"].numpy()


@implements("Identity", "IdentityN", "Snapshot", "StopGradient")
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
    require(value.ndim == 0)
    return np.broadcast_to(value, _vector(dims))


@implements("Range")
def _range(attrs: Attrs, *inputs: Array) -> Array:
    start, limit, delta = map(_scalar, inputs)
    require(isinstance(delta, int) and delta and (limit - start) * delta >= 0)  # with floats, rounding decides the size
    return np.arange(start, limit, delta)


@implements("BroadcastTo")
def _broadcast_to(attrs: Attrs, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, _vector(shape))


@implements("Reshape")
def _reshape(attrs: Attrs, x: Array, shape: Array) -> Array:
    require((shape >= -1).all())
    return x.reshape(_vector(shape))


@implements("ExpandDims")
def _expand_dims(attrs: Attrs, x: Array, axis: Array) -> Array:
    return np.expand_dims(x, axis.item())


@implements("Squeeze")
def _squeeze(attrs: Attrs, x: Array) -> Array:
    require(x.ndim or not attrs["squeeze_dims"])
    return x.squeeze(attrs["squeeze_dims"] or None)


@implements("Transpose")
def _transpose(attrs: Attrs, x: Array, permutation: Array) -> Array:
    require((permutation >= 0).all())
    return x.transpose(_vector(permutation))


@implements("ReverseV2")
def _reverse(attrs: Attrs, x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(_vector(axes)))


@implements("Tile")
def _tile(attrs: Attrs, x: Array, multiples: Array) -> Array:
    require(multiples.shape == (x.ndim,))
    return np.tile(x, _vector(multiples))


@implements("Pad", "PadV2")
def _pad(attrs: Attrs, x: Array, widths: Array, value: Array | None = None) -> Array:
    require(widths.shape == (x.ndim, 2) and x.dtype != object)
    return np.pad(x, widths, constant_values=0 if value is None else _scalar(value))


@implements("Pack")
def _pack(attrs: Attrs, *inputs: Array) -> Array:
    return np.stack(inputs, attrs["axis"])


@implements("Unpack")
def _unpack(attrs: Attrs, x: Array) -> list[Array]:
    rows = np.moveaxis(x, attrs["axis"], 0)
    return [rows[position, ...] for position in range(len(rows))]


@implements("ConcatV2")
def _concat(attrs: Attrs, *inputs: Array) -> Array:
    return np.concatenate(inputs[:-1], _scalar(inputs[-1]))


@implements("Split")
def _split(attrs: Attrs, axis: Array, x: Array) -> list[Array]:
    return np.split(x, attrs["num_split"], _scalar(axis))


@implements("Slice")
def _slice(attrs: Attrs, x: Array, begin: Array, size: Array) -> Array:
    cuts: list[Any] = []
    for length, start, count in zip(x.shape, _vector(begin), _vector(size), strict=True):
        stop = length if count == -1 else start + count
        require(0 <= start <= stop <= length)
        cuts.append(slice(start, stop))
    return x[(*cuts, ...)]


@implements("StridedSlice")
def _strided_slice(attrs: Attrs, x: Array, *bounds: Array) -> Any:
    cuts: list[slice | int | EllipsisType | None] = []
    for position, (start, stop, stride) in enumerate(zip(*map(_vector, bounds), strict=True)):
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        is_ellipsis, is_new, is_index, from_start, to_end = (attrs[f"{mask}_mask"] >> position & 1 for mask in masks)
        if is_ellipsis or is_new:
            cuts.append(... if is_ellipsis else None)
        elif is_index:
            require(stride > 0 and not from_start)
            cuts.append(start)
        else:
            cuts.append(slice(None if from_start else start, None if to_end else stop, stride))
    return x[tuple(cuts) if ... in cuts else (*cuts, ...)]


@implements("GatherV2")
def _gather(attrs: Attrs, x: Array, indices: Array, axis: Array) -> Any:
    require(x.ndim and x.dtype != object and attrs["batch_dims"] == 0 and (indices >= 0).all())
    require((indices < x.shape[_scalar(axis)]).all())
    return np.take(x, indices, _scalar(axis))
