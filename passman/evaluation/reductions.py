"""Ops that combine elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from passman.evaluation.table import Array, implements, require
from passman.ir import Attrs


def _enter(op: str, kinds: str, reduce: Callable[..., Any]) -> None:
    @implements(op)
    def rule(attrs: Attrs, x: Array, axes: Array) -> Any:
        require(x.dtype.kind in kinds and x.dtype != np.float16 and axes.ndim <= 1 and not np.isnan(x).any())
        require(all(-x.ndim <= axis < x.ndim for axis in axes.flat) and (x.size or op != "Mean"))
        return reduce(x, axis=tuple(axes.ravel().tolist()), keepdims=attrs["keep_dims"])


_enter("All", "b", np.all)
_enter("Any", "b", np.any)
_enter("Max", "fiu", np.max)
_enter("Mean", "f", np.mean)
_enter("Min", "fiu", np.min)
_enter("Prod", "fiu", np.prod)
_enter("Sum", "fiu", np.sum)


@implements("MatMul")
def _mat_mul(attrs: Attrs, a: Array, b: Array) -> Any:
    require(a.ndim == b.ndim == 2 and a.dtype != np.float16)
    return (a.T if attrs["transpose_a"] else a) @ (b.T if attrs["transpose_b"] else b)


@implements("Softmax")
def _softmax(attrs: Attrs, x: Array) -> Any:
    require(x.ndim and np.isfinite(x).all())
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@implements("LogSoftmax")
def _log_softmax(attrs: Attrs, x: Array) -> Any:
    require(x.ndim and np.isfinite(x).all())
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@implements("BatchMatMulV2")
def _batch_mat_mul(attrs: Attrs, a: Array, b: Array) -> Any:
    require(min(a.ndim, b.ndim) >= 2 and a.dtype.kind in "fi" and a.dtype != np.float16)
    return (a.swapaxes(-1, -2) if attrs["adj_x"] else a) @ (b.swapaxes(-1, -2) if attrs["adj_y"] else b)


def _axis(x: Array, axis: Array) -> int:
    require(x.ndim and axis.ndim == 0 and x.dtype.kind in "fiu" and not np.isnan(x).any())
    return int(axis)


@implements("ArgMax")
def _arg_max(attrs: Attrs, x: Array, axis: Array) -> Any:
    return x.argmax(_axis(x, axis))


@implements("ArgMin")
def _arg_min(attrs: Attrs, x: Array, axis: Array) -> Any:
    return x.argmin(_axis(x, axis))


@implements("Cumsum")
def _running_sum(attrs: Attrs, x: Array, axis: Array) -> Any:
    require(x.dtype != np.float16)
    direction = -1 if attrs["reverse"] else 1
    sums = np.moveaxis(x, _axis(x, axis), 0)[::direction].cumsum(0)
    if attrs["exclusive"]:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[::direction], 0, int(axis))


@implements("TopKV2")
def _top(attrs: Attrs, x: Array, count: Array) -> list[Array]:
    require(attrs["sorted"] and x.dtype.kind == "f" and not np.isnan(x).any() and 0 <= count <= x.shape[-1])
    order = np.argsort(-x, kind="stable")[..., : int(count)]
    return [np.take_along_axis(x, order, -1), order]
