"""Ops that pick elements out of an array, or put them into one, by position."""

from __future__ import annotations

from types import EllipsisType
from typing import Any

import numpy as np

from passman.evaluation.table import Array, assume, implements, is_wide, require, scalar, vector
from passman.ir import Attrs


@implements("Slice")
def _slice(attrs: Attrs, x: Array, begin: Array, size: Array) -> Array:
    cuts: list[Any] = []
    for length, start, count in zip(x.shape, vector(begin), vector(size), strict=True):
        stop = length if count == -1 else start + count
        require(0 <= start <= stop <= length)
        cuts.append(slice(start, stop))
    return x[(*cuts, ...)]


def _subscript(attrs: Attrs, *bounds: Array) -> Any:
    """The Python subscript that a StridedSlice stands for."""
    cuts: list[slice | int | EllipsisType | None] = []
    for position, (start, stop, stride) in enumerate(zip(*map(vector, bounds), strict=True)):
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        is_ellipsis, is_new, is_index, from_start, to_end = (attrs[f"{mask}_mask"] >> position & 1 for mask in masks)
        if is_ellipsis or is_new:
            cuts.append(... if is_ellipsis else None)
        elif is_index:
            require(stride > 0)
            assume(not from_start)
            cuts.append(start)
        else:
            cuts.append(slice(None if from_start else start, None if to_end else stop, stride))
    return tuple(cuts) if ... in cuts else (*cuts, ...)


@implements("StridedSlice")
def _strided_slice(attrs: Attrs, x: Array, *bounds: Array) -> Any:
    return x[_subscript(attrs, *bounds)]


@implements("GatherV2")
def _gather(attrs: Attrs, x: Array, indices: Array, axis: Array) -> Any:
    batch_dims = attrs["batch_dims"] + indices.ndim * (attrs["batch_dims"] < 0)
    along = range(x.ndim)[scalar(axis)]
    assume(x.dtype != object and x.size and indices.size)
    require(0 <= batch_dims <= min(along, indices.ndim) and x.shape[:batch_dims] == indices.shape[:batch_dims])
    require(((indices >= 0) & (indices < x.shape[along])).all())
    parts = [np.take(x[batch], indices[batch], along - batch_dims) for batch in np.ndindex(x.shape[:batch_dims])]
    return np.reshape(parts, (*x.shape[:along], *indices.shape[batch_dims:], *x.shape[along + 1 :]))


@implements("Gather")
def _gather_rows(attrs: Attrs, x: Array, indices: Array) -> Any:
    return _gather(Attrs({"batch_dims": 0}), x, indices, np.array(0))


def _coordinates(attrs: Attrs, x: Array, indices: Array) -> tuple[Array, ...]:
    """A subscript of `x` for indices whose last axis holds coordinates."""
    assume(x.size and indices.size and x.dtype != object and attrs.get("bad_indices_policy") != "IGNORE")
    require(((indices >= 0) & (indices < x.shape[: indices.shape[-1]])).all() and indices.shape[-1] <= x.ndim)
    return tuple(np.moveaxis(indices, -1, 0))


@implements("GatherNd")
def _gather_nd(attrs: Attrs, x: Array, indices: Array) -> Any:
    return x[_coordinates(attrs, x, indices)]


@implements("TensorScatterAdd")
def _scatter_add(attrs: Attrs, x: Array, indices: Array, updates: Array) -> Array:
    assume(is_wide(x) and indices.ndim > 1)
    places, result = _coordinates(attrs, x, indices), x.copy()
    require(updates.shape == x[places].shape)
    np.add.at(result, places, updates)
    return result


@implements("ScatterNd")
def _scatter(attrs: Attrs, indices: Array, updates: Array, shape: Array) -> Any:
    return _scatter_add(attrs, np.zeros(vector(shape), updates.dtype), indices, updates)


@implements("UnsortedSegmentSum")
def _segment_sum(attrs: Attrs, x: Array, segments: Array, count: Array) -> Array:
    assume(is_wide(x) and x.size)
    require(x.shape[: segments.ndim] == segments.shape and (segments < scalar(count)).all())
    result = np.zeros((count, *x.shape[segments.ndim :]), x.dtype)
    np.add.at(result, segments[segments >= 0], x[segments >= 0])
    return result


@implements("OneHot")
def _one_hot(attrs: Attrs, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    require(scalar(depth) >= 0 and on.ndim == off.ndim == 0 and attrs["axis"] >= -1)
    return np.moveaxis(np.where(indices[..., None] == np.arange(scalar(depth)), on, off), -1, attrs["axis"])


@implements("Where")
def _where(attrs: Attrs, x: Array) -> Array:
    return np.argwhere(x)
