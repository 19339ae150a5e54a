"""Run one op without effects: by `passman.evaluation`, by the rules here, or else in TensorFlow.

The rules here are for ops whose values are no arrays, or are only partly defined.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from passman.evaluation import Array, assume, can_evaluate, compute, require
from passman.ir import Attrs, DType, OpDef, Shape, facts
from passman.testing import tensorflow_runs

SHORT_FLOATS = (DType.FLOAT16, DType.BFLOAT16)


def knows(op: str) -> bool:
    """Whether the op needs no TensorFlow, at least for the usual dtypes and values."""
    return op in KERNELS or can_evaluate(op)


def run(definition: OpDef, values: Attrs, inputs: Sequence[Any], may_use_tensorflow: bool) -> list[Any]:
    """An op's outputs. Raise ValueError where TensorFlow fails, and NotImplementedError where there is no telling."""
    try:
        return _in_numpy(definition, definition.with_defaults(values), inputs)
    except NotImplementedError:
        if not (may_use_tensorflow and is_plain(definition) and all(isinstance(x, np.ndarray) for x in inputs)):
            raise
    return tensorflow_runs.kernel(definition, values, inputs)


def is_plain(definition: OpDef) -> bool:
    """Whether it is one of TensorFlow's that maps arrays to arrays: it has no state, reads no file, calls nothing."""
    if facts.op(definition.name) is None or definition.is_stateful or "File" in definition.name:
        return False
    if any(arg.is_ref or (arg.dtype and arg.dtype.numpy is None) for arg in (*definition.inputs, *definition.outputs)):
        return False
    calls = any("func" in spec.type or "tensor" in spec.type for spec in definition.attrs.values())
    return bool(definition.inputs and definition.outputs) and not calls


def _in_numpy(definition: OpDef, values: Attrs, inputs: Sequence[Any]) -> list[Any]:
    if definition.name in KERNELS:
        try:
            with np.errstate(all="ignore"):
                return KERNELS[definition.name](values, *inputs)
        except (IndexError, TypeError) as error:
            raise ValueError from error
    assume(all(isinstance(x, np.ndarray) for x in inputs))
    short = values.get("T", values.get("SrcT"))
    if short not in SHORT_FLOATS or not can_evaluate(definition.name):
        return compute(definition, values, inputs)
    # A kernel for short floats may work in float32 and round once, so this is one of the right answers.
    widened = values | {name: DType.FLOAT32 for name in ("T", "SrcT") if values.get(name) is short}
    outputs = compute(definition, widened, [x.astype(np.float32) if x.dtype == short.numpy else x for x in inputs])
    ports = definition.ports(values)
    assert ports
    with np.errstate(over="ignore"):
        return [x.astype(port.dtype and port.dtype.numpy) for x, port in zip(outputs, ports.outputs, strict=True)]


@attrs.frozen(eq=False)
class TensorList:
    items: tuple[Array | None, ...]  # None has not been set, and reads as zeros
    element_shape: Array

    def filled(self, values: Attrs, element_shape: Array) -> list[Array]:
        if all(item is not None for item in self.items):
            return [item for item in self.items if item is not None]
        zeros = np.zeros(self.shape(element_shape), values["element_dtype"].numpy)
        return [zeros if item is None else item for item in self.items]

    def shape(self, stated: Array) -> tuple[int, ...]:
        known = [np.array(item.shape, int) for item in self.items if item is not None][:1]
        return tuple(np.max([shape for shape in (stated, self.element_shape, *known) if shape.ndim], axis=0).tolist())

    def holding(self, *items: Array | None) -> TensorList:
        return TensorList(items, self.element_shape)


def _get_item(values: Attrs, source: TensorList, position: Array, element_shape: Array) -> list[Any]:
    require(position >= 0)
    return [source.filled(values, element_shape)[int(position)]]


def _set_item(values: Attrs, source: TensorList, position: Array, item: Array) -> list[Any]:
    at, items = int(position), source.items
    if values["resize_if_index_out_of_bounds"]:
        items += (None,) * (at + 1 - len(items))
    require(0 <= at < len(items))
    return [source.holding(*items[:at], item, *items[at + 1 :])]


def _stack(values: Attrs, source: TensorList, element_shape: Array) -> list[Any]:
    require(values["num_elements"] in (-1, len(source.items)))
    if not source.items:
        return [np.zeros((0, *source.shape(element_shape)), values["element_dtype"].numpy)]
    return [np.stack(source.filled(values, element_shape))]


def _batch_norm(values: Attrs, x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> list[Any]:
    """The outputs after the third are the kernel's own business, and only its gradient reads them."""
    axis = 1 if values["data_format"].startswith("NC") else -1
    require(x.ndim == len(values["data_format"]))
    assume(x.size)
    dtype, running = x.dtype, [mean, variance]
    x = np.moveaxis(x, axis, -1).astype(scale.dtype)
    if values["is_training"]:
        rows, weight = x.reshape(-1, x.shape[-1]), values["exponential_avg_factor"]
        mean, variance = rows.mean(0), rows.var(0)
        latest = [mean, variance * len(rows) / max(len(rows) - 1, 1)]
        running = latest if weight == 1 else [a + weight * (b - a) for a, b in zip(running, latest, strict=True)]
    require(scale.shape == offset.shape == mean.shape == variance.shape == x.shape[-1:])
    y = (x - mean) * (scale / np.sqrt(variance + values["epsilon"])) + offset
    return [np.moveaxis(y, -1, axis).astype(dtype), *running, mean, variance]


def _ensure_shape(values: Attrs, x: Array) -> list[Any]:
    require(values["shape"].is_compatible(Shape(getattr(x, "shape", ()))))  # a handle or a list is a scalar
    return [x]


def _check_numerics(values: Attrs, x: Array) -> list[Any]:
    require(np.isfinite(x).all())
    return [x]


def _assert(values: Attrs, condition: Array, *data: Array) -> list[Any]:
    require(condition)
    return []


def _forward(values: Attrs, *inputs: Any) -> list[Any]:
    return list(inputs)


# Each takes a node's attributes, then its inputs, and raises ValueError or IndexError where TensorFlow would fail.
KERNELS: Mapping[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(["Identity", "IdentityN", "LoopCond", "NoOp", "PlaceholderWithDefault"], _forward),
    "Assert": _assert,
    "CheckNumerics": _check_numerics,
    "EmptyTensorList": lambda _, shape, most: [TensorList((), shape)],
    "EnsureShape": _ensure_shape,
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": lambda values, *inputs: [*_batch_norm(values, *inputs), np.zeros((), np.float32)],
    "TensorListFromTensor": lambda _, x, shape: [TensorList(tuple(map(np.asarray, x)), shape)],
    "TensorListGetItem": _get_item,
    "TensorListLength": lambda _, source: [np.asarray(len(source.items), np.int32)],
    "TensorListPopBack": lambda v, source, shape: [source.holding(*source.items[:-1]), source.filled(v, shape)[-1]],
    "TensorListPushBack": lambda _, source, item: [source.holding(*source.items, item)],
    "TensorListReserve": lambda _, shape, count: [TensorList((None,) * int(count), shape)],
    "TensorListSetItem": _set_item,
    "TensorListStack": _stack,
    "XlaOptimizationBarrier": _forward,
}
