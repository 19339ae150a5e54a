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
