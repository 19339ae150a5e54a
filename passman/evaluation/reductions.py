"""Ops that combine elements along axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from passman.evaluation.table import Array, assume, implements, is_wide, require, scalar
from passman.ir import Attrs


def _enter(op: str, kinds: str, reduce: Callable[..., Any]) -> None:
    @implements(op)
    def rule(attrs: Attrs, x: Array, axes: Array) -> Any:
        assume(x.dtype.kind in kinds and x.dtype != np.float16 and axes.ndim <= 1 and (x.size or op != "Mean"))
        assume(op not in ("Max", "Min") or (x.size and not np.isnan(x).any()))
        require(all(-x.ndim <= axis < x.ndim for axis in axes.flat))
        return reduce(x, axis=tuple(axes.ravel().tolist()), keepdims=attrs["keep_dims"])


_enter("All", "b", np.all)
_enter("Any", "b", np.any)
_enter("Max", "fiu", np.max)
_enter("Mean", "f", np.mean)
_enter("Min", "fiu", np.min)
_enter("Prod", "fiu", np.prod)
_enter("Sum", "fiu", np.sum)


@implements("Softmax")
def _softmax(attrs: Attrs, x: Array) -> Any:
    require(x.ndim)
    assume(is_wide(x) and x.size and np.isfinite(x).all())
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@implements("LogSoftmax")
def _log_softmax(attrs: Attrs, x: Array) -> Any:
    require(x.ndim)
    assume(is_wide(x) and x.size and np.isfinite(x).all())
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _axis(x: Array, axis: Array) -> int:
    require(x.ndim)
    assume(x.dtype.kind in "fiu" and np.isfinite(x).all())
    return int(scalar(axis))


@implements("ArgMax")
def _arg_max(attrs: Attrs, x: Array, axis: Array) -> Any:
    return x.argmax(_axis(x, axis))


@implements("ArgMin")
def _arg_min(attrs: Attrs, x: Array, axis: Array) -> Any:
    return x.argmin(_axis(x, axis))


def _scan(combine: np.ufunc, attrs: Attrs, x: Array, axis: Array) -> Any:
    assume(is_wide(x))
    direction = -1 if attrs["reverse"] else 1
    totals = combine.accumulate(np.moveaxis(x, scalar(axis), 0)[::direction])
    if attrs["exclusive"]:
        totals = np.concatenate([np.full_like(totals[:1], combine.identity), totals[:-1]])
    return np.moveaxis(totals[::direction], 0, scalar(axis))


implements("Cumsum")(functools.partial(_scan, np.add))
implements("Cumprod")(functools.partial(_scan, np.multiply))


@implements("L2Loss")
def _half_square(attrs: Attrs, x: Array) -> Any:
    assume(is_wide(x))
    return np.square(x).sum() / 2


@implements("BiasAddGrad")
def _sum_by_channel(attrs: Attrs, x: Array) -> Any:
    require(x.ndim >= 2)
    assume(is_wide(x))
    return np.moveaxis(x, 1 if attrs["data_format"] == "NCHW" else -1, -1).sum(tuple(range(x.ndim - 1)))


@implements("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(attrs: Attrs, logits: Array, labels: Array) -> list[Array]:
    logits, labels = np.broadcast_arrays(logits, labels)
    require(logits.ndim == 2)
    return [-(labels * _log_softmax(attrs, logits)).sum(-1), _softmax(attrs, logits) - labels]


@implements("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(attrs: Attrs, logits: Array, labels: Array) -> Any:
    require(labels.shape == logits.shape[:1] and ((labels >= 0) & (labels < logits.shape[1])).all())
    return _cross_entropy(attrs, logits, labels[:, None] == np.arange(logits.shape[1]))


@implements("TopKV2")
def _top(attrs: Attrs, x: Array, count: Array) -> list[Array]:
    require(0 <= scalar(count) <= x.shape[-1])
    assume(attrs["sorted"] and x.dtype.kind in "fiu" and not np.isnan(x).any())
    order = np.argsort(-x if x.dtype.kind == "f" else ~x, kind="stable")[..., : int(count)]
    return [np.take_along_axis(x, order, -1), order]
