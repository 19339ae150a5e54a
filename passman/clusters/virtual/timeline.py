"""The timeline of a simulated step, built when someone asks for it."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import attrs
import numpy as np

from passman.clusters.cost import Span
from passman.clusters.virtual.flattening import Copy, Flat
from passman.clusters.virtual.scheduler import NOBODY, Floats
from passman.clusters.virtual.simulation import Run
from passman.ir import Value
from passman.ir.index import Mask

MAX_SPANS = 2_000_000  # calls multiply: a small library can describe a vast tree


def spans(run: Run, stored: Floats, flat: Flat | None) -> list[Span]:
    found = islice(_spans(run, stored, start=0.0, times=1.0, depth=0, is_critical=True), MAX_SPANS)
    nested = _unflattened(found, flat) if flat and len(flat.copies) > 1 else found
    return sorted(nested, key=lambda span: (span.start, span.depth))


def _unflattened(flat_spans: Iterable[Span], flat: Flat) -> Iterator[Span]:
    """Give each node the name that it has in its function, and each expanded call a span that covers its body."""
    inside, copy = defaultdict[Copy, list[Span]](list), flat.copies[0]
    for span in flat_spans:
        if span.depth:  # it follows the span of its caller
            yield attrs.evolve(span, depth=span.depth + copy.depth)
            continue
        value = Value.parse(span.node) if span.op == "transfer" else None
        copy, name = flat.origin(value.node if value else span.node)
        name = str(Value(name, value.port)) if value else name
        yield (renamed := attrs.evolve(span, node=name, function=copy.body.name, depth=copy.depth))
        inside[copy] += [] if value else [renamed]
    for caller in reversed(flat.copies):
        for n, callee in caller.callees.items():
            if covered := inside[callee]:
                inside[caller].append(_covering(covered, caller, n))
                yield inside[caller][-1]


def _covering(covered: list[Span], caller: Copy, n: int) -> Span:
    call, first = caller.body.graph.nodes[n], min(covered, key=lambda span: span.start)
    return Span(
        call.name,
        call.op,
        first.device,
        first.start,
        max(span.start + span.seconds for span in covered) - first.start,
        function=caller.body.name,
        depth=caller.depth,
        is_critical=any(span.is_critical for span in covered),
        is_call=True,
        live_bytes=first.live_bytes,
    )


def _spans(run: Run, held: Floats, start: float, times: float, depth: int, is_critical: bool) -> Iterator[Span]:
    """A body that runs many times is drawn once, stretched over all of them."""
    nodes, names = run.nodes, [str(name) for name in run.nodes.hardware.devices]
    critical, starts = _critical(run) & is_critical, start + times * _starts(run)
    span = functools.partial(Span, function=nodes.body.name, depth=depth)
    for n in np.flatnonzero(nodes.seconds > 0).tolist():
        node, device = nodes.graph.nodes[n], nodes.device[n]
        live = held + run.live[:, run.schedule.began[n]]
        yield span(
            node.name,
            node.op,
            names[device],
            float(starts[n]),
            float(times * nodes.seconds[n]),
            repeats=max(round(times * nodes.repeats[n]), 1),
            is_critical=bool(critical[n]),
            is_compiled=bool(nodes.region[n] >= 0),
            is_call=n in run.callees,
            live_bytes=int(live[device]),
        )
        live[device] -= nodes.scratch[n]
        at = float(starts[n])
        for callee, share in run.callees.get(n, ()):
            count = times * nodes.repeats[n] * share
            yield from _spans(callee, live, at, count, depth + 1, critical[n])
            at += count * callee.seconds
    for n, task, at, seconds in _entries(run):
        name, at, seconds = nodes.graph.nodes[n].name, float(start + times * at), float(times * seconds)
        yield span(
            name, "call", names[nodes.device[n]], at, seconds, is_critical=bool(critical[task]), is_compiled=True
        )
    for transfer in run.plan.transfers:
        link, task = f"{names[transfer.source]} -> {names[transfer.target]}", transfer.task
        at, seconds = float(starts[task]), float(times * run.plan.tasks.seconds[task])
        name, nbytes = str(transfer.value), int(transfer.nbytes)
        yield span(name, "transfer", link, at, seconds, is_critical=bool(critical[task]), nbytes=nbytes)


def _entries(run: Run) -> Iterator[tuple[int, int, float, float]]:
    """For each marked XLA cluster: its first member, its task, and the start and length of the call's overhead."""
    nodes, plan = run.nodes, run.plan
    if nodes.compiled_on is not None:
        return
    members = np.flatnonzero(nodes.region >= 0)
    inside = np.bincount(nodes.region[members], nodes.seconds[members], len(plan.region_task))
    regions, first = np.unique(nodes.region[members], return_index=True)
    for region, n in zip(regions.tolist(), members[first].tolist(), strict=True):
        task = plan.region_task[region]
        yield n, task, run.schedule.start[task] + inside[region], plan.tasks.seconds[task] - inside[region]


def _starts(run: Run) -> Floats:
    """The members of an XLA cluster are laid end to end within its one task."""
    starts = run.schedule.start.copy()
    members = np.flatnonzero(run.nodes.region >= 0)
    at = starts[run.plan.region_task]
    for n in members[np.argsort(run.schedule.began[members])].tolist():
        starts[n] = at[run.nodes.region[n]]
        at[run.nodes.region[n]] += run.nodes.seconds[n]
    return starts


def _critical(run: Run) -> Mask:
    critical = np.zeros(len(run.plan.tasks.seconds), np.bool_)
    task = int(run.schedule.ended.argmax()) if len(critical) else NOBODY
    while task != NOBODY:
        critical[task] = True
        task = run.schedule.cause[task]
    members = np.flatnonzero(run.nodes.region >= 0)
    critical[members] = critical[run.plan.region_task[run.nodes.region[members]]]
    return critical
