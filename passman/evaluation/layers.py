"""Ops that slide a window over images."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from passman.evaluation.table import Array, assume, implements, is_wide, require
from passman.ir import Attrs

_AXES = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)}


def _on_images(*ops: str) -> Callable[[Callable[..., Array]], None]:
    """Enter a rule that is written for NHWC."""

    def enter(rule: Callable[..., Array]) -> None:
        @implements(*ops)
        def in_any_layout(attrs: Attrs, x: Array, *others: Array) -> Array:
            assume(x.size and is_wide(x) and attrs["data_format"] in _AXES)
            require(x.ndim == 4)
            axes = _AXES[attrs["data_format"]]
            return rule(attrs, x.transpose(axes), *others).transpose(np.argsort(axes))

    return enter


def _spatial(attrs: Attrs, name: str) -> tuple[int, int]:
    values = attrs.get(name, (1, 1, 1, 1))
    batch, height, width, channels = (values[axis] for axis in _AXES[attrs["data_format"]])
    require(min(height, width) > 0)
    assume(batch == channels == 1)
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
        require(taps > 0 and starts > 0)  # if no window fits, a kernel fails, gives nothing, or gives its input
        cuts.append([slice(tap * dilation, tap * dilation + starts, stride) for tap in range(taps)])
    padded = np.pad(x, widths, constant_values=fill)
    return (padded[:, rows, columns] for rows, columns in itertools.product(*cuts))


def _weighted(attrs: Attrs, x: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
    require(weights.ndim == 4 and x.shape[3] % weights.shape[2] == 0)
    assume(np.isfinite(weights).all())  # some kernels multiply the padding by them, and some skip it
    return zip(_taps(attrs, x, weights.shape[:2], 0), weights.reshape(-1, *weights.shape[2:]), strict=True)


@_on_images("Conv2D")
def _convolution(attrs: Attrs, x: Array, weights: Array) -> Any:
    groups = x.shape[3] // weights.shape[2]
    if groups > 1:
        parts = zip(np.split(x, groups, 3), np.split(weights, groups, 3), strict=True)
        return np.concatenate([_convolve(attrs, *part) for part in parts], 3)
    return _convolve(attrs, x, weights)


def _convolve(attrs: Attrs, x: Array, weights: Array) -> Any:
    return sum(np.tensordot(tap, matrix, 1) for tap, matrix in _weighted(attrs, x, weights))


@_on_images("DepthwiseConv2dNative")
def _depthwise(attrs: Attrs, x: Array, weights: Array) -> Any:
    require(weights.shape[2] == x.shape[3] and len(set(_spatial(attrs, "strides"))) == 1)
    assume(_spatial(attrs, "dilations") == (1, 1))  # the plain CPU kernel ignores them
    return sum((tap[..., None] * matrix).reshape(*tap.shape[:3], -1) for tap, matrix in _weighted(attrs, x, weights))


@_on_images("MaxPool")
def _max_pool(attrs: Attrs, x: Array) -> Any:
    assume(x.dtype.kind == "f")
    largest = np.max(list(_taps(attrs, x, _spatial(attrs, "ksize"), -np.inf)), axis=0)
    assume(np.isfinite(largest).all())
    return largest


@_on_images("AvgPool")
def _average_pool(attrs: Attrs, x: Array) -> Any:
    total, count = (sum(_taps(attrs, part, _spatial(attrs, "ksize"), 0)) for part in (x, np.ones_like(x[..., :1])))
    return total / count


@_on_images("SpaceToDepth")
def _space_to_depth(attrs: Attrs, x: Array) -> Array:
    (batch, height, width, depth), block = x.shape, attrs["block_size"]
    blocks = x.reshape(batch, height // block, block, width // block, block, depth)
    return blocks.swapaxes(2, 3).reshape(batch, height // block, width // block, -1)


@_on_images("DepthToSpace")
def _depth_to_space(attrs: Attrs, x: Array) -> Array:
    (batch, height, width, _), block = x.shape, attrs["block_size"]
    blocks = x.reshape(batch, height, width, block, block, -1)
    return blocks.swapaxes(2, 3).reshape(batch, height * block, width * block, -1)
