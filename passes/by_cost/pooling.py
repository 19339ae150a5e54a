"""XLA pools one element at a time on a CPU. The same work on whole slices is vectorised."""

from __future__ import annotations

import functools

import numpy as np

from passman.implementations import Site, implementation
from passman.ir import Value
from passman.passes.by_cost.windows import Axis, Window

MAX_TAPS = 16  # each costs compile time


@implementation("MaxPool", "AvgPool")
def pooling_as_slices(site: Site) -> Value | None:
    """The maximum, or the mean, of shifted and strided slices."""
    batch, *taps, channels = site.node.attrs["ksize"]
    window = Window.of(site, taps) if site.is_compiled and batch == channels == 1 else None
    if window is None or window.taps > MAX_TAPS:
        return None
    combine, fill = ("Maximum", -np.inf) if site.node.op == "MaxPool" else ("AddV2", 0.0)
    parts = (part for _, _, part in window.slices(site, site.barrier(window.padded(site, fill))))
    total = functools.reduce(functools.partial(site.add, combine), parts)
    if site.node.op == "MaxPool":
        return total
    counts = np.outer(_taps_inside(window.rows), _taps_inside(window.columns))  # padding does not count
    return site.add("Mul", total, site.constant((1 / counts[..., None]).astype(np.float32)))


def _taps_inside(axis: Axis) -> list[int]:
    reads = zip(*map(axis.span, range(axis.taps)), strict=True)
    return [sum(0 <= position - axis.before < axis.size for position in positions) for positions in reads]
