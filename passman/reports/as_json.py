"""Results and costs as JSON data."""

from __future__ import annotations

from typing import Any

from passman.clusters import Cost
from passman.results import Record, Result

FORMAT_VERSION = 1


def result_to_json(result: Result) -> dict[str, Any]:
    """A pass's `cost_before` and `cost_after` are step times in seconds. Its `depth` says how passes nest."""
    return {
        "format_version": FORMAT_VERSION,
        "before": result.cost_before and cost_to_json(result.cost_before),
        "after": result.cost_after and cost_to_json(result.cost_after),
        "passes": [_record(record) for record in result.records],
        "remarks": [
            {
                "pass": record.name,
                "function": remark.function,
                "node": remark.node,
                "reason": remark.reason.code,
                "message": remark.message,
                "advice": remark.advice,
            }
            for record in result.records
            if record.kept
            for remark in record.remarks()
        ],
    }


def cost_to_json(cost: Cost) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "step_seconds": cost.step_seconds,
        "noise_seconds": cost.noise_seconds,
        "warm_up_seconds": cost.warm_up_seconds,
        "measured": cost.is_measured,
        "peak_bytes": dict(cost.peak_bytes),
        "out_of_memory": list(cost.out_of_memory),
        "assumptions": list(cost.assumptions),
    }


def trace_to_json(cost: Cost) -> dict[str, Any]:
    """The timeline in the Trace Event format. Each device is a process, and spans that overlap go on separate threads."""
    processes = {device: number for number, device in enumerate(sorted({span.device for span in cost.timeline}), 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": number, "args": {"name": device}}
        for device, number in processes.items()
    ]
    busy_until: dict[str, list[float]] = {device: [] for device in processes}
    for span in sorted(cost.timeline, key=lambda span: span.start):
        ends, pid, at = busy_until[span.device], processes[span.device], span.start * 1e6
        thread = next((number for number, end in enumerate(ends) if end <= span.start + 1e-12), len(ends))
        ends[thread : thread + 1] = [span.start + span.seconds]
        details = {"node": span.node, "function": span.function, "repeats": span.repeats, "compiled": span.is_compiled}
        events.append(
            {
                "ph": "X",
                "name": span.op,
                "pid": pid,
                "tid": thread,
                "ts": at,
                "dur": span.seconds * 1e6,
                "args": details,
            }
        )
        if span.live_bytes is not None:
            events.append({"ph": "C", "name": "memory", "pid": pid, "ts": at, "args": {"bytes": span.live_bytes}})
    return {"traceEvents": events}


def _record(record: Record) -> dict[str, Any]:
    before, after = record.cost_before, record.cost_after
    return {
        "name": record.name,
        "text": str(record.pass_),
        "depth": record.depth,
        "seconds": record.seconds,
        "changed": record.changed,
        "kept": record.kept,
        "cost_before": before and before.step_seconds,
        "cost_after": after and after.step_seconds,
        "measured": bool(after and after.is_measured),
        "peak_bytes": after and dict(after.peak_bytes),
    }
