"""Ops that reduce, scan or rank along axes."""

from __future__ import annotations

import numpy as np

from passman.ir.inference.fact import Fact, Unknown
from passman.ir.inference.rules.dimensions import agreed, position, product, replaced, total, unknown
from passman.ir.inference.table import Op, Result, folder, rule


@rule("Sum Mean Prod Min Max All Any EuclideanNorm ReduceJoin")
def _reduce(op: Op, x: Fact, axes: Fact) -> Result:
    if axes.value is None:
        if op["keep_dims"]:
            return tuple(1 if size == 1 else None for size in x.dims)
        return unknown(len(x.dims) - 1) if axes.shape.size == 1 else None
    reduced = {position(axis, len(x.dims)) for axis in axes.ints}
    if op["keep_dims"]:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(x.dims))
    return tuple(size for axis, size in enumerate(x.dims) if axis not in reduced)


@folder("Sum Prod Min Max All Any")
def _reduced(op: Op, x: Fact, axes: Fact) -> Result:
    if x.dtype is None or x.dtype.is_float:
        raise Unknown
    if x.value is None and op.name in ("Sum", "Prod") and len(x.dims) == len(axes.ints) == 1:
        number = (total if op.name == "Sum" else product)(*x.entries)
        return np.array([number] if op["keep_dims"] else number, object)
    numbers = x.array if op.name in ("All", "Any") else x.array.astype(object)
    return np.asarray(getattr(np, op.name.lower())(numbers, axes.ints, keepdims=op["keep_dims"]), object)


@rule("ArgMax ArgMin")
def _arg_extreme(op: Op, x: Fact, axis: Fact) -> Result:
    return unknown(len(x.dims) - 1) if axis.scalar is None else replaced(x.dims, axis.scalar)


@rule("Cumsum Cumprod CumulativeLogsumexp Softmax LogSoftmax")
def _scan(op: Op, x: Fact, *axis: Fact) -> Result:
    return x.shape


@rule("L2Loss")
def _l2_loss(op: Op, x: Fact) -> Result:
    return ()


@rule("TopK TopKV2")
def _top_k(op: Op, x: Fact, *k: Fact) -> Result:
    return [replaced(x.dims, -1, k[0].scalar if k else op["k"])] * 2


@rule("InTopK InTopKV2")
def _in_top_k(op: Op, predictions: Fact, targets: Fact, *k: Fact) -> Result:
    return (agreed(predictions.ranked(2)[0], targets.ranked(1)[0]),)


@rule("NthElement")
def _nth_element(op: Op, x: Fact, n: Fact) -> Result:
    return x.dims[:-1]


@rule("Bincount")
def _bincount(op: Op, x: Fact, size: Fact, weights: Fact) -> Result:
    return (size.scalar,)


@rule("DenseBincount")
def _dense_bincount(op: Op, x: Fact, size: Fact, weights: Fact) -> Result:
    return (*x.dims[:-1], size.scalar)


@rule("HistogramFixedWidth")
def _histogram(op: Op, x: Fact, limits: Fact, bins: Fact) -> Result:
    return (bins.scalar,)
