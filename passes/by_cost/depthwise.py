"""XLA's own depthwise convolution on a CPU is some twenty times slower than TensorFlow's. A sum of slices is not."""

from __future__ import annotations

import functools

from passman.alternatives import Site, implementation
from passman.ir import Value
from passman.passes.by_cost.windows import Window

MAX_TAPS = 81  # each costs compile time


@implementation("DepthwiseConv2dNative")
def depthwise_as_slices(site: Site) -> Value | None:
    """A sum of shifted, strided slices, each times one weight for each channel."""
    window, weights = Window.of(site), site.node.inputs[1]
    if window is None or window.filters != 1 or window.taps > MAX_TAPS:
        return None
    known = site.known(weights)

    def weight(row: int, column: int) -> Value:
        if known is not None:
            return site.constant(known[row, column, :, 0])
        begin, end, strides = map(site.constant, ([row, column, 0, 0], [row + 1, column + 1, 0, 1], [1, 1, 1, 1]))
        return site.add("StridedSlice", weights, begin, end, strides, end_mask=0b0100, shrink_axis_mask=0b1011)

    padded = site.barrier(window.padded(site))  # or XLA computes the input again for every tap
    terms = (site.add("Mul", part, weight(row, column)) for row, column, part in window.slices(site, padded))
    return functools.reduce(lambda total, term: site.add("AddV2", total, term), terms)
