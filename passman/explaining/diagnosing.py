"""Diagnose a whole model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator

from passman.explaining.compiling import anonymous
from passman.explaining.facts import Diagnosis, Memory, StepSummary, Total, Transfer
from passman.explaining.nodes import Explainer
from passman.explaining.stages import OUTLINING, PLACING, Event, Topic, node_at
from passman.explaining.survey import Case, Survey
from passman.explaining.timing import LANE_ARROW, Timing, Timings, is_transfer
from passman.explaining.trails import Trail
from passman.ir import calls
from passman.ir.caching import bulk_allocation
from passman.ir.steps import nodes_of_step
from passman.results import Result
from passman.summarising import step_runs

ADDED = "(checks, calls and transfers)"  # among the ops, the time that is no node's of the input
_UNMET = frozenset({"pin-relaxed", "moved", "unplaceable"})


def diagnose(result: Result) -> Diagnosis:
    """What decides the speed of the model, and what this cluster cannot do for it."""
    with bulk_allocation():
        return diagnosis_of(Explainer(result))


def diagnosis_of(explainer: Explainer) -> Diagnosis:
    kept, tried = explainer.kept, explainer.judges[0].trail
    survey, timing = Survey(explainer), explainer.timings.of(kept.end)
    before = explainer.timings.of(kept.start)
    clusters = tuple(sorted(survey.xla_clusters(), key=lambda each: (-(each.seconds or 0.0), -each.nodes)))
    again = tuple(event.finding() for event in _events(tried, Topic.XLA) if event.code == "compiles-again")
    general = (event.finding() for stage in kept.stages for event in stage.events.get((None, None), ()))
    return Diagnosis(
        decisions=tuple(dict.fromkeys(general)),
        undone=tried.verdict and anonymous(tried.verdict, "the best alternative that tried XLA").finding(),
        xla_clusters=clusters,
        cuts=survey.tallies(filter(survey.is_cut, survey.uncompiled), lambda case: (case.op, case.event.code)),
        uncompiled=survey.tallies(survey.uncompiled, lambda case: case.event.code),
        recompilations=again if tried.last(OUTLINING) or not clusters else None,
        transfers=tuple(sorted(_transfers(timing), key=lambda transfer: -transfer.seconds)) if timing else None,
        unmet_pins=survey.tallies(_unmet_pins(kept), _pin) if kept.last(PLACING) else None,
        memory=tuple(_memory(explainer.timings, kept)) or None,
        steps=tuple(_steps(explainer.result)),
        by_op=_by_op(explainer, before, timing) if before and timing else None,
        by_device=_by_device(explainer, before, timing) if before and timing else None,
    )


def _events(trail: Trail, topic: Topic) -> Iterator[Event]:
    stages = (stage for stage in trail.stages if stage.topic is topic)
    return (event for stage in stages for events in stage.events.values() for event in events)


def _unmet_pins(trail: Trail) -> Iterator[Case]:
    for event in _events(trail, Topic.PLACEMENT):
        if event.code in _UNMET and event.stage and event.remark.node:
            place = event.remark.function, event.remark.node
            node = node_at(event.stage.before, place)
            yield Case(place, node.op if node else "", event)


def _pin(case: Case) -> Hashable:
    return case.event.code, case.event.remark.details.get("pin")


def _transfers(timing: Timing) -> Iterator[Transfer]:
    routes = defaultdict(list)
    for span in filter(is_transfer, timing.cost.timeline):
        routes[span.node, span.function, span.device].append(span)
    for (tensor, function, lane), spans in routes.items():
        source, _, target = lane.partition(LANE_ARROW)
        yield Transfer(tensor, function, source, target, sum(span.seconds for span in spans), spans[0].nbytes)


def _memory(timings: Timings, kept: Trail) -> Iterator[Memory]:
    before, after = timings.with_peaks(kept.start), timings.with_peaks(kept.end)
    if after:
        for device, peak in after.peak_bytes.items():
            yield Memory(device, before.peak_bytes.get(device) if before else None, peak, after.limit_bytes.get(device))


def _steps(result: Result) -> Iterator[StepSummary]:
    for run in step_runs(result):
        before, after = (cost.step_seconds if cost else None for cost in (run.before, run.after))
        yield StepSummary(str(run.step), run.runs, before, after, len(run.step.requests), run.why)


def _by_op(explainer: Explainer, before: Timing, after: Timing) -> tuple[Total, ...]:
    module, places = explainer.kept.start, defaultdict(list)
    for function, node in nodes_of_step(module):
        if not calls.callees(module, node):
            places[node.op].append((function, node.name))
    totals = [
        Total(op, len(own), sum(before.seconds.get(place, 0.0) for place in own), sum(map(explainer.seconds, own)))
        for op, own in places.items()
    ]
    rest = before.total - sum(t.seconds_before for t in totals), after.total - sum(t.seconds for t in totals)
    if max(rest) > 1e-9 * (before.total + after.total):
        totals.append(Total(ADDED, 0, *(max(seconds, 0.0) for seconds in rest)))
    return _costliest_first(totals)


def _by_device(explainer: Explainer, before: Timing, after: Timing) -> tuple[Total, ...]:
    fates = (explainer.fates(explainer.kept, (f, node.name))[0] for f, node in nodes_of_step(explainer.kept.start))
    nodes = Counter(explainer.timings.device(fate, explainer.kept) for fate in fates)
    lanes = before.by_device | after.by_device
    return _costliest_first(
        Total(lane, nodes[lane], before.by_device.get(lane, 0.0), after.by_device.get(lane, 0.0)) for lane in lanes
    )


def _costliest_first(totals: Iterable[Total]) -> tuple[Total, ...]:
    return tuple(sorted(totals, key=lambda total: -max(total.seconds, total.seconds_before)))
