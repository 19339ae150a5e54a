"""Slices, gathers, scatters and sparse tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from passman.ir.inference.fact import Dim, Dims, Fact, Unknown
from passman.ir.inference.rules.dimensions import agreed, common, described, entries, minus, position, unknown
from passman.ir.inference.table import Op, Result, folder, rule
from passman.ir.types import Shape

_OPEN = object()  # a bound of a slice that is not known


@rule("Slice")
def _slice(op: Op, x: Fact, begin: Fact, size: Fact) -> Result:
    rank = len(unknown(agreed(x.shape.rank, begin.shape.size, size.shape.size)))
    axes = zip(x.ranked(rank), entries(begin, rank), entries(size, rank), strict=True)
    return tuple(minus(whole, start) if count == -1 else count for whole, start, count in axes)


@folder("Slice")
def _sliced(op: Op, x: Fact, begin: Fact, size: Fact) -> Result:
    bounds = zip(begin.ints, size.ints, strict=True)
    return x.cells[(*(slice(start, None if count == -1 else start + count) for start, count in bounds), ...)]


def _subscripts(op: Op, begin: Fact, end: Fact, strides: Fact) -> Iterator[Any]:
    """A StridedSlice's masks and vectors as Python would write them between brackets."""
    count = len(unknown(agreed(begin.shape.size, end.shape.size, strides.shape.size)))
    columns = ([_OPEN if n is None else n for n in entries(vector, count)] for vector in (begin, end, strides))
    for bit, (start, stop, stride) in enumerate(zip(*columns, strict=True)):
        if op["ellipsis_mask"] >> bit & 1:
            yield ...
        elif op["new_axis_mask"] >> bit & 1:
            yield None
        elif op["shrink_axis_mask"] >> bit & 1:
            yield start
        else:
            yield slice(
                None if op["begin_mask"] >> bit & 1 else start, None if op["end_mask"] >> bit & 1 else stop, stride
            )


@rule("StridedSlice")
def _strided_slice(op: Op, x: Fact, begin: Fact, end: Fact, strides: Fact) -> Result:
    subscripts = list(_subscripts(op, begin, end, strides))
    spare = len(x.dims) - sum(subscript is not None and subscript is not ... for subscript in subscripts)
    if spare < 0 or subscripts.count(...) > 1:
        raise Unknown
    sizes, dims = iter(x.dims), list[Dim]()
    for subscript in subscripts:
        if subscript is ...:
            dims += [next(sizes) for _ in range(spare)]
        elif subscript is None:
            dims.append(1)
        elif isinstance(subscript, slice):
            dims.append(_count(subscript, next(sizes)))
        else:
            next(sizes)
    return (*dims, *sizes)


def _count(part: slice, size: Dim) -> Dim:
    return None if size is None or _OPEN in (part.start, part.stop, part.step) else len(range(size)[part])


@folder("StridedSlice")
def _stride_sliced(op: Op, x: Fact, begin: Fact, end: Fact, strides: Fact) -> Result:
    return np.asarray(x.cells[tuple(_subscripts(op, begin, end, strides))], x.cells.dtype)


@rule("StridedSliceGrad")
def _strided_slice_gradient(op: Op, shape: Fact, *others: Fact) -> Result:
    return described(shape)


def gathered(params: Dims, indices: Dims, axis: int | None, batch_dims: int) -> Dims:
    batch = batch_dims + len(indices) if batch_dims < 0 else batch_dims
    if axis is None:
        return unknown(len(params) + len(indices) - batch - 1)
    at = position(axis, len(params)) or batch  # the kernel takes axis 0 to mean the first after the batch
    shared = map(agreed, params[:batch], indices[:batch])
    return (*shared, *params[batch:at], *indices[batch:], *params[at + 1 :])


@rule("Gather GatherV2")
def _gather(op: Op, params: Fact, indices: Fact, *axis: Fact) -> Result:
    return gathered(params.dims, indices.dims, axis[0].scalar if axis else 0, op.attrs.get("batch_dims", 0))


@folder("Gather GatherV2")
def _gathered_cells(op: Op, params: Fact, indices: Fact, *axis: Fact) -> Result:
    if op.attrs.get("batch_dims") or (indices.array < 0).any():
        raise Unknown
    return np.asarray(params.cells.take(indices.array, axis[0].ints[0] if axis else 0), params.cells.dtype)


def gathered_nd(params: Dims, indices: Dims) -> Dims | None:
    return None if indices[-1] is None else (*indices[:-1], *params[indices[-1] :])


@rule("GatherNd")
def _gather_nd(op: Op, params: Fact, indices: Fact) -> Result:
    return gathered_nd(params.dims, indices.dims)


@rule("ScatterNd")
def _scatter_nd(op: Op, indices: Fact, updates: Fact, shape: Fact) -> Result:
    return described(shape)


@rule(
    "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax TensorStridedSliceUpdate",
    "ScatterNdNonAliasingAdd InplaceUpdate InplaceAdd InplaceSub",
)
def _updated(op: Op, x: Fact, *changes: Fact) -> Result:
    return x.shape


@rule("DynamicPartition")
def _dynamic_partition(op: Op, x: Fact, partitions: Fact) -> Result:
    counts = [partitions.ints.count(n) if partitions.value else None for n in range(op.outputs)]
    return [(count, *x.dims[len(partitions.dims) :]) for count in counts]


@folder("DynamicPartition")
def _partitioned(op: Op, x: Fact, partitions: Fact) -> Result:
    return [x.cells[partitions.array == n] for n in range(op.outputs)]


@rule("DynamicStitch ParallelDynamicStitch")
def _dynamic_stitch(op: Op, *inputs: Fact) -> Result:
    indices, data = inputs[: op["N"]], inputs[op["N"] :]
    ranked = (pair for pair in zip(indices, data, strict=True) if None not in (pair[0].shape.rank, pair[1].shape.rank))
    item = common(Shape(x.dims[len(index.dims) :]) for index, x in ranked).dims
    is_known = all(index.value for index in indices)
    count = 1 + max((n for index in indices for n in index.ints), default=-1) if is_known else None
    return None if item is None else (count, *item)


@folder("DynamicStitch")
def _stitched(op: Op, *inputs: Fact) -> Result:
    indices, data = inputs[: op["N"]], inputs[op["N"] :]
    cells = {n: cell for i, x in zip(indices, data, strict=True) for n, cell in zip(i.ints, x.entries, strict=True)}
    return np.array([cells[n] for n in range(len(cells))], object)


@rule("SegmentSum SegmentMean SegmentProd SegmentMin SegmentMax")
def _segments(op: Op, x: Fact, ids: Fact) -> Result:
    return (ids.ints[-1] + 1 if ids.value and ids.ints else None, *x.dims[1:])


@rule("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
def _sparse_segments(op: Op, x: Fact, indices: Fact, ids: Fact) -> Result:
    return _segments(op, x, ids)


@rule(
    "SegmentSumV2 SegmentProdV2 SegmentMinV2 SegmentMaxV2 SparseSegmentSumWithNumSegments SparseSegmentSumGrad",
    "SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments SparseSegmentMeanGrad SparseSegmentSqrtNGrad",
)
def _counted_segments(op: Op, x: Fact, *others: Fact) -> Result:
    return (others[-1].scalar, *x.dims[1:])


@rule("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax UnsortedSegmentJoin")
def _unsorted_segments(op: Op, x: Fact, ids: Fact, count: Fact) -> Result:
    return (count.scalar, *x.dims[len(ids.dims) :])


@rule("UpperBound LowerBound")
def _search_sorted(op: Op, ordered: Fact, values: Fact) -> Result:
    return values.ranked(2)


@rule("UnravelIndex")
def _unravel_index(op: Op, indices: Fact, dims: Fact) -> Result:
    return (dims.shape.size, *indices.dims)


@rule("SparseToDense")
def _sparse_to_dense(op: Op, indices: Fact, shape: Fact, values: Fact, default: Fact) -> Result:
    return described(shape)


@rule("SparseReorder")
def _sparse_reorder(op: Op, indices: Fact, values: Fact, shape: Fact) -> Result:
    return [indices.ranked(2), values.ranked(1)]


@rule("SparseReshape")
def _sparse_reshape(op: Op, indices: Fact, old: Fact, new: Fact) -> Result:
    return [(indices.ranked(2)[0], new.shape.size), new.ranked(1)]


@rule("SparseFillEmptyRows")
def _sparse_fill_empty_rows(op: Op, indices: Fact, values: Fact, shape: Fact, default: Fact) -> Result:
    rows = shape.elements[0] if shape.elements else None
    return [(None, indices.ranked(2)[1]), (None,), (rows,), indices.ranked(2)[:1]]


@rule("SparseTensorDenseMatMul")
def _sparse_matmul(op: Op, indices: Fact, values: Fact, shape: Fact, dense: Fact) -> Result:
    return (entries(shape, 2)[op["adjoint_a"]], dense.ranked(2)[not op["adjoint_b"]])


@rule("SparseTensorDenseAdd")
def _sparse_add(op: Op, indices: Fact, values: Fact, shape: Fact, dense: Fact) -> Result:
    return dense.shape
