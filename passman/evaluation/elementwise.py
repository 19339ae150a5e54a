"""Ops that work on each element alone, but take more than the one function that the table of traits can hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from passman.evaluation.table import Array, assume, implements, require
from passman.ir import Attrs


@implements("Cast")
def _cast(attrs: Attrs, x: Array) -> Array:
    target = attrs["DstT"].numpy
    assume(x.dtype.kind in "bfiu" and (target.kind in "bfiu" or attrs["DstT"].is_float) and not attrs["Truncate"])
    if x.dtype.kind == "f" and target.kind in "iu":  # out of range, each processor has its own answer
        wide = x.astype(np.float64)
        assume(((wide >= np.iinfo(target).min) & (wide < np.iinfo(target).max)).all())
    return x


@implements("LeakyRelu")
def _leaky_relu(attrs: Attrs, x: Array) -> Array:
    assume(x.dtype.kind == "f")
    return np.where(x > 0, x, x * attrs["alpha"])


@implements("AddN")
def _add_n(attrs: Attrs, first: Array, *others: Array) -> Any:
    require(all(other.shape == first.shape for other in others))
    return sum(others, first)


@implements("BiasAdd")
def _bias_add(attrs: Attrs, x: Array, bias: Array) -> Any:
    axis = 1 if attrs["data_format"] == "NCHW" else x.ndim - 1
    require(x.ndim >= 2 and bias.shape == (x.shape[axis],))
    return x + bias.reshape(bias.shape + (1,) * (x.ndim - 1 - axis))


@implements("Select")
def _select(attrs: Attrs, condition: Array, x: Array, y: Array) -> Array:
    require(x.shape == y.shape and condition.shape in (x.shape, x.shape[:1], ()))
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@implements("ClipByValue")
def _clip(attrs: Attrs, x: Array, low: Array, high: Array) -> Any:
    require({low.shape, high.shape} <= {x.shape, ()})
    assume(x.dtype.kind in "fiu" and (low <= high).all() and not np.isnan(x).any())
    return np.clip(x, low, high)
