"""A timeline and peak memory, from the statistics that TensorFlow gathers about a step."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterable
from typing import Any

import attrs

from passman.clusters.cost import Span
from passman.ir import calls
from passman.ir.traits import families

_OP = re.compile(r" = ([^\s(]+)\(")
_TRANSFER = re.compile(r"(\S+) from (/\S+) to (/\S+)$")
_WAITS = families.RECEIVES  # these last from the start of the step until their tensor comes
_COMPILED = frozenset({"XlaLaunch", "_XlaRun"})


@attrs.frozen
class Trace:
    timeline: tuple[Span, ...]
    peak_bytes: dict[str, int]


def read(step_stats: Any) -> Trace:
    origin = min((_start(node) for device in step_stats.dev_stats for node in device.node_stats), default=0)
    spans, peaks = [], dict[str, int]()
    for device in step_stats.dev_stats:
        times, levels = _memory_in_use(device.node_stats)
        peaks[device.device] = max(peaks.get(device.device, 0), *levels)
        for node in device.node_stats:
            first = bisect.bisect_left(times, node.all_start_micros)
            last = bisect.bisect_right(times, node.all_start_micros + node.all_end_rel_micros)
            spans.append(_span(node, device.device, origin, max(levels[first : last + 1])))
    return Trace(_merge_repeats(span for span in spans if span.op not in _WAITS and span.node != "_SOURCE"), peaks)


def _start(node: Any) -> int:
    return int(node.all_start_nanos or 1000 * node.all_start_micros)


def _span(node: Any, device: str, origin: int, live_bytes: int) -> Span:
    start, seconds = (_start(node) - origin) / 1e9, (node.all_end_rel_nanos or 1000 * node.all_end_rel_micros) / 1e9
    if node.node_name == "RecvTensor" and (transfer := _TRANSFER.search(node.timeline_label)):
        tensor = re.sub(r"^edge_[0-9]+_", "", transfer[1])
        return Span(tensor, "RecvTensor", f"{transfer[2]} -> {transfer[3]}", start, seconds)
    op = match[1] if (match := _OP.search(node.timeline_label)) else ""
    flags = {"is_compiled": op in _COMPILED, "is_call": op in calls.FUNCTIONAL}
    return attrs.evolve(Span(node.node_name, op, device, start, seconds, live_bytes=live_bytes), **flags)  # type: ignore[arg-type]


def _memory_in_use(nodes: Iterable[Any]) -> tuple[list[int], list[int]]:
    """The times of a device's allocations and releases, and the bytes in use before the first and after each."""
    records = [r for node in nodes for memory in node.memory for r in memory.allocation_records]
    records.sort(key=lambda record: record.alloc_micros)
    return [r.alloc_micros for r in records], list(itertools.accumulate((r.alloc_bytes for r in records), initial=0))


def _merge_repeats(spans: Iterable[Span]) -> tuple[Span, ...]:
    """One span for all the runs of a node in a loop."""
    merged: dict[tuple[str, str], Span] = {}
    for span in sorted(spans, key=lambda span: span.start):
        if (first := merged.setdefault((span.device, span.node), span)) is not span:
            total = attrs.evolve(first, seconds=first.seconds + span.seconds, repeats=first.repeats + 1)
            merged[span.device, span.node] = total
    return tuple(merged.values())
