"""The timeline of a simulated step, built when someone asks for it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from passman.clusters.cost import Span
from passman.clusters.virtual.scheduler import NOBODY, Floats
from passman.clusters.virtual.simulation import Run
from passman.ir.index import Mask

MAX_SPANS = 2_000_000  # calls multiply: a small library can describe a vast tree


def spans(run: Run, stored: Floats) -> list[Span]:
    found = []
    for span in _spans(run, stored, start=0.0, times=1.0, depth=0, is_critical=True):
        found.append(span)
        if len(found) == MAX_SPANS:
            break
    return sorted(found, key=lambda span: (span.start, span.depth))


def _spans(run: Run, held: Floats, start: float, times: float, depth: int, is_critical: bool) -> Iterator[Span]:
    """A body that runs many times is drawn once, stretched over all of them."""
    names, function = [str(name) for name in run.simulator.hardware.devices], run.body.name
    critical, starts = _critical(run) & is_critical, start + times * _starts(run)
    for n in np.flatnonzero(run.node_seconds > 0).tolist():
        node, device = run.graph.nodes[n], run.device[n]
        live = held + run.live[:, run.schedule.began[n]]
        yield Span(
            node.name,
            node.op,
            names[device],
            float(starts[n]),
            float(times * run.node_seconds[n]),
            function=function,
            depth=depth,
            repeats=max(round(times * run.repeats[n]), 1),
            is_critical=bool(critical[n]),
            is_compiled=bool(run.region[n] >= 0),
            is_call=n in run.callees,
            live_bytes=int(live[device]),
        )
        live[device] -= run.scratch[n]
        at = float(starts[n])
        for callee, share in run.callees.get(n, ()):
            count = times * run.repeats[n] * share
            yield from _spans(callee, live, at, count, depth + 1, critical[n])
            at += count * callee.seconds
    yield from _entries(run, start, times, depth, critical)
    for transfer in run.transfers:
        lane, task = f"{names[transfer.source]} -> {names[transfer.target]}", transfer.task
        seconds = float(times * run.tasks.seconds[task])
        yield Span(
            str(transfer.value),
            "transfer",
            lane,
            float(starts[task]),
            seconds,
            function=function,
            depth=depth,
            is_critical=bool(critical[task]),
        )


def _entries(run: Run, start: float, times: float, depth: int, critical: Mask) -> Iterator[Span]:
    """What it costs to enter each marked XLA cluster, put down to its first member."""
    members, names = np.flatnonzero(run.region >= 0), list(run.simulator.hardware.devices)
    inside = np.bincount(run.region[members], run.node_seconds[members], len(run.whole))
    regions, first = np.unique(run.region[members], return_index=True)
    for region, n in zip(regions.tolist(), members[first].tolist(), strict=True) if run.compiled_on is None else ():
        task = run.whole[region]
        at, seconds = run.schedule.start[task] + inside[region], run.tasks.seconds[task] - inside[region]
        where = run.graph.nodes[n].name, "call", str(names[run.device[n]])
        when = float(start + times * at), float(times * seconds)
        yield Span(
            *where, *when, function=run.body.name, depth=depth, is_critical=bool(critical[task]), is_compiled=True
        )


def _starts(run: Run) -> Floats:
    """The members of an XLA cluster are laid end to end within its one task."""
    starts = run.schedule.start.copy()
    members = np.flatnonzero(run.region >= 0)
    at = starts[run.whole]
    for n in members[np.argsort(run.schedule.began[members])].tolist():
        starts[n] = at[run.region[n]]
        at[run.region[n]] += run.node_seconds[n]
    return starts


def _critical(run: Run) -> Mask:
    critical = np.zeros(len(run.tasks.seconds), np.bool_)
    task = int(run.schedule.ended.argmax()) if len(critical) else NOBODY
    while task != NOBODY:
        critical[task] = True
        task = run.schedule.cause[task]
    members = np.flatnonzero(run.region >= 0)
    critical[members] = critical[run.whole[run.region[members]]]
    return critical
