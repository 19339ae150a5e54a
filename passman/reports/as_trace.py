"""A timeline in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from passman.clusters import Cost, Span


def trace_to_json(cost: Cost) -> dict[str, Any]:
    """Each device is a process, and spans that overlap go on separate threads."""
    processes = {device: number for number, device in enumerate(sorted({span.device for span in cost.timeline}), 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": number, "args": {"name": device}}
        for device, number in processes.items()
    ]
    for span, row in in_rows(cost.timeline):
        where = {"pid": processes[span.device], "ts": span.start * 1e6}
        details = {"node": span.node, "function": span.function, "repeats": span.repeats, "compiled": span.is_compiled}
        events.append({"ph": "X", "name": span.op, **where, "tid": row, "dur": span.seconds * 1e6, "args": details})
        if span.live_bytes is not None:
            events.append({"ph": "C", "name": "memory", **where, "args": {"bytes": span.live_bytes}})
    return {"traceEvents": events}


def in_rows(spans: Iterable[Span]) -> Iterator[tuple[Span, int]]:
    """Spans in order of time, each with the first row of its device that is free by then."""
    busy_until = defaultdict[str, list[float]](list)
    for span in sorted(spans, key=lambda span: span.start):
        ends = busy_until[span.device]
        row = next((number for number, end in enumerate(ends) if end <= span.start + 1e-12), len(ends))
        ends[row : row + 1] = [span.start + span.seconds]
        yield span, row
