"""The window of a convolution or pool as strided slices of its input, one for each tap."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import attrs

from passman.implementations import Site
from passman.ir import DType, Value


@attrs.frozen
class Axis:
    size: int
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - (self.taps - 1) * self.dilation - 1) // self.stride + 1

    def span(self, tap: int) -> range:
        """The positions in the padded input that one tap reads."""
        first = tap * self.dilation
        return range(first, first + (self.outputs - 1) * self.stride + 1, self.stride)


def kernel_shape(site: Site) -> tuple[int, ...] | None:
    """The shape of a 2-D convolution's weights, if it is known."""
    shape = site.type(site.node.inputs[1]).shape.static
    return shape if shape and len(shape) == 4 else None


@attrs.frozen
class Window:
    """The geometry of a float32, channels-last, 2-D convolution or pool whose sizes are known, the batch aside."""

    rows: Axis
    columns: Axis
    channels: int

    @staticmethod
    def of(site: Site, taps: Sequence[int]) -> Window | None:
        given, image = site.node.attrs, site.type(site.node.inputs[0])
        dims, dilations = image.shape.dims or (), given.get("dilations", (1, 1, 1, 1))
        if image.dtype is not DType.FLOAT32 or given["data_format"] != "NHWC" or len(dims) != 4:
            return None
        if not (dims[3] and all(taps) and given["strides"][0] == given["strides"][3] == 1):
            return None
        axes = []
        for axis, size in enumerate(dims[1:3], 1):
            count, stride, dilation = taps[axis - 1], given["strides"][axis], dilations[axis]
            if not size:
                return None
            total = max((-(-size // stride) - 1) * stride + (count - 1) * dilation + 1 - size, 0)
            padding = {"SAME": (total // 2, total - total // 2), "VALID": (0, 0)}.get(given["padding"])
            before, after = padding or given["explicit_paddings"][2 * axis : 2 * axis + 2]
            axes.append(Axis(size, count, stride, dilation, before, after))
        return Window(axes[0], axes[1], dims[3]) if all(axis.outputs > 0 for axis in axes) else None

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps

    def padded(self, site: Site, fill: float = 0.0) -> Value:
        amounts = [[0, 0], *([axis.before, axis.after] for axis in (self.rows, self.columns)), [0, 0]]
        image = site.node.inputs[0]
        if not any(map(any, amounts)):
            return image
        return site.add("PadV2", image, site.constant(amounts), site.constant(fill, DType.FLOAT32))

    def slices(self, site: Site, padded: Value) -> Iterator[tuple[int, int, Value]]:
        """Each tap's position in the kernel, and what it reads. The masks leave the batch and the channels whole."""
        strides = site.constant([1, self.rows.stride, self.columns.stride, 1])
        for row, column in itertools.product(range(self.rows.taps), range(self.columns.taps)):
            down, across = self.rows.span(row), self.columns.span(column)
            begin, end = site.constant([0, down.start, across.start, 0]), site.constant([0, down.stop, across.stop, 0])
            yield row, column, site.add("StridedSlice", padded, begin, end, strides, begin_mask=0b1001, end_mask=0b1001)
