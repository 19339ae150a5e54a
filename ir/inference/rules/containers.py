"""Tensor lists, optionals and tensor arrays.

A list's `holds` is the element type that it was declared with, and its `parts` say what was written to it. An item that
was never written reads as zeros: of the shape that the list and the reader declare, or failing that, like the others.
"""

from __future__ import annotations

import numpy as np

from passman.ir.inference.fact import UNKNOWN, Dim, Fact, refine_type
from passman.ir.inference.rules.dimensions import described, minus, total
from passman.ir.inference.table import Op, Result, rule
from passman.ir.types import DType, Shape, TensorType

_VARIANT = TensorType(DType.VARIANT, Shape(()))
_FLOW = TensorType(DType.FLOAT32, Shape(()))


def _element_shape(vector: Fact) -> Shape:
    """A scalar -1 stands for an unknown rank."""
    return described(vector) if vector.shape.rank == 1 else Shape()


def _new_list(op: Op, element_shape: Fact, length: Dim, item: Shape | None = None) -> Fact:
    dtype = op["element_dtype"] if isinstance(op["element_dtype"], DType) else None
    holds = TensorType(dtype, _element_shape(element_shape))
    parts = () if item is None else (Fact(TensorType(dtype, item)),)
    if element_shape.value is None and (item is None or length is None):
        parts = (Fact(holds),)  # at run time the declaration may be complete, and so give the zeros their shape
    return Fact(_VARIANT, holds=holds, length=length, is_as_declared=element_shape.value is not None, parts=parts)


def _with_item(container: Fact, item: Fact, length: Dim) -> Fact:
    parts = container.join(container.replace(parts=(item,))).parts
    return container.replace(length=length, parts=parts)


def _item(container: Fact, element_shape: Fact | None = None) -> Fact:
    declared = container.holds or TensorType()
    if element_shape is not None:
        declared = refine_type(declared, TensorType(None, _element_shape(element_shape)))
    if not container.parts or (element_shape is not None and element_shape.value is None):
        return Fact(declared)
    written = container.parts[0]
    return written.refine(declared) if written.shape.is_compatible(declared.shape) else UNKNOWN


def _rows(x: Fact) -> tuple[Dim, Shape]:
    return (x.dims[0], Shape(x.dims[1:])) if x.shape.dims else (None, Shape())


@rule("EmptyTensorList")
def _empty(op: Op, element_shape: Fact, most: Fact) -> Result:
    return _new_list(op, element_shape, 0)


@rule("TensorListReserve")
def _reserve(op: Op, element_shape: Fact, length: Fact) -> Result:
    return _new_list(op, element_shape, length.scalar)


@rule("TensorListFromTensor")
def _from_tensor(op: Op, x: Fact, element_shape: Fact) -> Result:
    return _new_list(op, element_shape, *_rows(x))


@rule("TensorListScatter TensorListScatterV2")
def _scatter(op: Op, x: Fact, indices: Fact, element_shape: Fact, *length: Fact) -> Result:
    return _new_list(op, element_shape, None, _rows(x)[1])


@rule("TensorListSplit")
def _split(op: Op, x: Fact, element_shape: Fact, lengths: Fact) -> Result:
    return _new_list(op, element_shape, lengths.shape.size, Shape(x.shape.dims and (None, *x.dims[1:])))


@rule("TensorListPushBack")
def _push(op: Op, items: Fact, item: Fact) -> Result:
    return _with_item(items, item, total(items.length, 1)).refine(_VARIANT)


@rule("TensorListSetItem")
def _set_item(op: Op, items: Fact, index: Fact, item: Fact) -> Result:
    return _with_item(items, item, None if op["resize_if_index_out_of_bounds"] else items.length).refine(_VARIANT)


@rule("TensorListScatterIntoExistingList")
def _scatter_into(op: Op, items: Fact, x: Fact, indices: Fact) -> Result:
    return _with_item(items, Fact(TensorType(x.dtype, _rows(x)[1])), None).refine(_VARIANT)


@rule("TensorListResize")
def _resize(op: Op, items: Fact, length: Fact) -> Result:
    return items.without_values().replace(length=length.scalar).refine(_VARIANT)


@rule("TensorListPopBack")
def _pop(op: Op, items: Fact, element_shape: Fact) -> Result:
    return [items.replace(length=minus(items.length or None, 1)).refine(_VARIANT), _item(items, element_shape)]


@rule("TensorListGetItem")
def _get_item(op: Op, items: Fact, index: Fact, element_shape: Fact) -> Result:
    return _item(items, element_shape)


@rule("TensorListStack")
def _stack(op: Op, items: Fact, element_shape: Fact) -> Result:
    return (items.length if op["num_elements"] < 0 else op["num_elements"], *_item(items, element_shape).dims)


@rule("TensorListGather")
def _gather(op: Op, items: Fact, indices: Fact, element_shape: Fact) -> Result:
    return (indices.shape.size, *_item(items, element_shape).dims)


@rule("TensorListConcat TensorListConcatV2")
def _concat(op: Op, items: Fact, *shapes: Fact) -> Result:
    rest = _rows(_item(items))[1].dims
    return [None if rest is None else (None, *rest), (items.length,)]


@rule("TensorListLength")
def _length(op: Op, items: Fact) -> Result:
    return np.array(items.length, object)


@rule("TensorListElementShape")
def _list_element_shape(op: Op, items: Fact) -> Result:
    dims = Fact(items.holds or TensorType()).dims
    return np.array([-1 if size is None and items.is_as_declared else size for size in dims], object)


@rule("OptionalFromValue")
def _optional(op: Op, *components: Fact) -> Result:
    return Fact(_VARIANT, length=1, parts=components)


@rule("OptionalNone")
def _no_optional(op: Op) -> Result:
    return Fact(_VARIANT, length=0, parts=())


@rule("OptionalHasValue")
def _has_value(op: Op, optional: Fact) -> Result:
    return ()


@rule("OptionalGetValue")
def _optional_value(op: Op, optional: Fact) -> Result:
    declared = [TensorType(None, shape) for shape in op["output_shapes"]]
    return list(map(Fact.refine, optional.parts, declared) if optional.parts else map(Fact, declared))


# A tensor array is changed in place, so only what no write can change is known: a declared shape, a fixed size, and,
# where all elements must be alike, the shape of any write that its flow value has passed.


@rule("TensorArrayV3")
def _array(op: Op, size: Fact) -> Result:
    length = None if op["dynamic_size"] else size.scalar
    handle = Fact(TensorType(DType.RESOURCE, Shape([2])), holds=TensorType(None, op["element_shape"]), length=length)
    return [handle, Fact(_FLOW, parts=() if op["identical_element_shapes"] else None)]


@rule("TensorArrayGradV3")
def _gradient_array(op: Op, handle: Fact, flow: Fact) -> Result:
    return [Fact(TensorType(DType.RESOURCE, Shape([2])), holds=handle.holds, length=handle.length), ()]


@rule("TensorArrayWriteV3 TensorArrayScatterV3")
def _write(op: Op, handle: Fact, index: Fact, x: Fact, flow: Fact) -> Result:
    item = x.shape if op.name == "TensorArrayWriteV3" else _rows(x)[1]
    return _with_item(flow.without_values(), Fact(TensorType(None, item)), None).refine(_FLOW)


@rule("TensorArraySplitV3")
def _split_into(op: Op, *inputs: Fact) -> Result:
    return ()


@rule("TensorArrayReadV3")
def _read(op: Op, handle: Fact, index: Fact, flow: Fact) -> Result:
    return _item(flow.replace(holds=handle.holds)).shape


@rule("TensorArrayGatherV3")
def _gather_from(op: Op, handle: Fact, indices: Fact, flow: Fact) -> Result:
    item = _item(flow.replace(holds=handle.holds)).refine(TensorType(None, op["element_shape"]))
    return (indices.shape.size, *item.dims)


@rule("TensorArraySizeV3")
def _size(op: Op, handle: Fact, flow: Fact) -> Result:
    return np.array(handle.length, object)


@rule("StackV2")
def _new_stack(op: Op, most: Fact) -> Result:
    return (2,)


@rule("StackPushV2")
def _push_on_stack(op: Op, handle: Fact, x: Fact) -> Result:
    return x
