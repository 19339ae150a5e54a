"""Ops that slide a window over images."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from passman.evaluation.table import Array, implements, require
from passman.ir import Attrs

_AXES = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)}


def _on_images(*ops: str) -> Callable[[Callable[..., Array]], None]:
    """Enter a rule that is written for NHWC."""

    def enter(rule: Callable[..., Array]) -> None:
        @implements(*ops)
        def in_any_layout(attrs: Attrs, x: Array, *others: Array) -> Array:
            require(x.ndim == 4 and x.size and x.dtype in (np.float32, np.float64) and attrs["data_format"] in _AXES)
            axes = _AXES[attrs["data_format"]]
            return rule(attrs, x.transpose(axes), *others).transpose(np.argsort(axes))

    return enter


def _spatial(attrs: Attrs, name: str) -> tuple[int, int]:
    values = attrs.get(name, (1, 1, 1, 1))
    batch, height, width, channels = (values[axis] for axis in _AXES[attrs["data_format"]])
    require(batch == channels == 1 and min(height, width) > 0)
    return height, width


def _taps(attrs: Attrs, x: Array, kernel: Sequence[int], fill: float) -> Iterator[Array]:
    """For each place in the kernel, row by row: the element that it meets in every window."""
    widths, cuts = [(0, 0)] * 4, []
    for axis, taps, stride, dilation in zip(
        (1, 2), kernel, _spatial(attrs, "strides"), _spatial(attrs, "dilations"), strict=True
    ):
        size, span = x.shape[axis], (taps - 1) * dilation + 1
        if attrs["padding"] == "SAME":
            total = max((size - 1) // stride * stride + span - size, 0)
            widths[axis] = total // 2, total - total // 2
        elif attrs["padding"] == "EXPLICIT":
            widths[axis] = attrs["explicit_paddings"][2 * _AXES[attrs["data_format"]][axis] :][:2]
        starts = size + sum(widths[axis]) - span + 1
        require(starts > 0 and taps > 0)
        cuts.append([slice(tap * dilation, tap * dilation + starts, stride) for tap in range(taps)])
    padded = np.pad(x, widths, constant_values=fill)
    return (padded[:, rows, columns] for rows, columns in itertools.product(*cuts))


def _weighted(attrs: Attrs, x: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
    require(weights.ndim == 4 and weights.shape[2] == x.shape[3])
    return zip(_taps(attrs, x, weights.shape[:2], 0), weights.reshape(-1, *weights.shape[2:]), strict=True)


@_on_images("Conv2D")
def _convolution(attrs: Attrs, x: Array, weights: Array) -> Any:
    return sum(np.tensordot(tap, matrix, 1) for tap, matrix in _weighted(attrs, x, weights))


@_on_images("DepthwiseConv2dNative")
def _depthwise(attrs: Attrs, x: Array, weights: Array) -> Any:
    require(_spatial(attrs, "dilations") == (1, 1) and len(set(_spatial(attrs, "strides"))) == 1)
    return sum((tap[..., None] * matrix).reshape(*tap.shape[:3], -1) for tap, matrix in _weighted(attrs, x, weights))


@_on_images("MaxPool")
def _max_pool(attrs: Attrs, x: Array) -> Any:
    largest = np.max(list(_taps(attrs, x, _spatial(attrs, "ksize"), -np.inf)), axis=0)
    require(np.isfinite(largest).all())
    return largest


@_on_images("AvgPool")
def _average_pool(attrs: Attrs, x: Array) -> Any:
    total, count = (sum(_taps(attrs, part, _spatial(attrs, "ksize"), 0)) for part in (x, np.ones_like(x[..., :1])))
    return total / count
