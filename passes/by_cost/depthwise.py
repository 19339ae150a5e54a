"""XLA's own depthwise convolution on a CPU is some twenty times slower than TensorFlow's. A sum of slices is not."""

from __future__ import annotations

import functools

from passman.implementations import Site, implementation
from passman.ir import Value
from passman.passes.by_cost.windows import Window, kernel_shape

MAX_TAPS = 81  # each costs compile time


@implementation("DepthwiseConv2dNative", "Conv2D")
def depthwise_as_slices(site: Site) -> Value | None:
    """A sum of shifted, strided slices, each times one weight for each channel."""
    kernel, weights = kernel_shape(site), site.node.inputs[1]
    if kernel is None or not (window := Window.of(site, kernel)) or window.taps > MAX_TAPS:
        return None
    if kernel[2:] != ((1, window.channels) if site.node.op == "Conv2D" else (window.channels, 1)):
        return None  # a Conv2D is depthwise if it has a group for each channel
    known = site.known(weights)
    table = None if known is not None else site.add("Reshape", weights, site.constant([*kernel[:2], window.channels]))

    def weight(row: int, column: int) -> Value:
        if known is not None:
            return site.constant(known[row, column].ravel())
        assert table
        begin, end, strides = map(site.constant, ([row, column], [row + 1, column + 1], [1, 1]))
        return site.add("StridedSlice", table, begin, end, strides, shrink_axis_mask=0b11)

    padded = site.barrier(window.padded(site))  # or XLA computes the input again for every tap
    terms = (site.add("Mul", part, weight(row, column)) for row, column, part in window.slices(site, padded))
    return functools.reduce(lambda total, term: site.add("AddV2", total, term), terms)
