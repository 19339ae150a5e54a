"""Ops without effects that `passman.evaluation` leaves out: their values are no arrays, or are only partly defined."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from passman.evaluation import Array, require
from passman.ir import Attrs, Shape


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
    x, running = np.moveaxis(x, axis, -1), [mean, variance]
    if values["is_training"]:
        rows, weight = x.reshape(-1, x.shape[-1]), values["exponential_avg_factor"]
        mean, variance = rows.mean(0), rows.var(0)
        latest = [mean, variance * len(rows) / max(len(rows) - 1, 1)]
        running = latest if weight == 1 else [a + weight * (b - a) for a, b in zip(running, latest, strict=True)]
    require(scale.shape == offset.shape == mean.shape == variance.shape == x.shape[-1:])
    y = (x - mean) * (scale / np.sqrt(variance + values["epsilon"])) + offset
    return [np.moveaxis(y, -1, axis), *running, mean, variance]


def _ensure_shape(values: Attrs, x: Array) -> list[Any]:
    require(values["shape"].is_compatible(Shape(x.shape)))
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
