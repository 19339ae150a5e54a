"""Diagnose a whole model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from passman.explaining.compiling import Judge, Outcome, anonymous, cluster_size
from passman.explaining.facts import Diagnosis, Location, Memory, Tally, Transfer, XlaCluster
from passman.explaining.nodes import Explainer
from passman.explaining.stages import OUTLINING, PLACING, Event, Place, Topic, node_at
from passman.explaining.timing import LANE_ARROW, Timing, Timings, is_transfer
from passman.explaining.trails import Fate, Trail
from passman.ir import index
from passman.ir.caching import bulk_allocation
from passman.ir.steps import nodes_of_step
from passman.results import Result

_UNMET = frozenset({"pin-relaxed", "moved", "unplaceable"})


class _Case(NamedTuple):
    place: Place
    op: str
    event: Event


def diagnose(result: Result) -> Diagnosis:
    """What decides the speed of the model, and what this cluster cannot do for it."""
    with bulk_allocation():
        return diagnosis_of(Explainer(result))


def diagnosis_of(explainer: Explainer) -> Diagnosis:
    kept, tried = explainer.kept, explainer.judges[0].trail
    survey, timing = _Survey(explainer.judges[0], explainer.timings), explainer.timings.of(kept.end)
    clusters = tuple(sorted(survey.xla_clusters(), key=lambda each: (-(each.seconds or 0.0), -each.nodes)))
    again = tuple(event.finding() for event in _events(tried, Topic.XLA) if event.code == "compiles-again")
    general = (event.finding() for stage in kept.stages for event in stage.events.get((None, None), ()))
    return Diagnosis(
        decisions=tuple(dict.fromkeys(general)),
        undone=tried.verdict and anonymous(tried.verdict, "the best alternative that tried XLA").finding(),
        xla_clusters=clusters,
        cuts=_tallies(filter(survey.is_cut, survey.uncompiled), lambda case: (case.op, case.event.code)),
        uncompiled=_tallies(survey.uncompiled, lambda case: case.event.code),
        recompilations=again if tried.last(OUTLINING) or not clusters else None,
        transfers=tuple(sorted(_transfers(timing), key=lambda transfer: -transfer.seconds)) if timing else None,
        unmet_pins=_tallies(_unmet_pins(kept), _pin) if kept.last(PLACING) else None,
        memory=tuple(_memory(explainer.timings, kept)) or None,
    )


class _Survey:
    """The outcome for every node of the module in which the XLA clusters were chosen."""

    def __init__(self, judge: Judge, timings: Timings) -> None:
        marking = judge.trail.marking
        self._trail, self._timings = judge.trail.since(marking) if marking else judge.trail, timings
        self._module = self._trail.start
        places = ((body.name, node.name) for body in self._module.bodies() for node in body)
        self._fates: Mapping[Place, list[Fate]] = {place: self._trail.follow(place) for place in places}
        self._outcomes: Mapping[Place, Outcome] = {p: judge.outcome(fates[0]) for p, fates in self._fates.items()}
        self.uncompiled = [
            _Case((function, node.name), node.op, outcome.verdict)
            for function, node in nodes_of_step(self._module)
            if not (function and node.op == "_Arg")
            and not (outcome := self._outcomes[function, node.name]).is_compiled
            and outcome.verdict.code != "removed"
        ]

    def xla_clusters(self) -> Iterator[XlaCluster]:
        members = defaultdict(list)
        for place, outcome in self._outcomes.items():
            if outcome.cluster and outcome.verdict.code != "compiled-body":  # its time is part of its caller's
                members[place[0], outcome.cluster].append(place)
        plain = self._timings.of(self._module)
        for (function, name), places in members.items():
            fates = [fate for place in places for fate in self._fates[place] if not fate.is_removed]
            is_timed = self._timings.last_seen(fates[0], self._trail)
            seconds = sum(self._timings.seconds(fate, self._trail) for fate in fates) if is_timed else None
            uncompiled = sum(plain.seconds.get(place, 0.0) for place in places) if plain else None
            size = cluster_size(self._trail.last_module(fates[0]), function, name) or len(fates)
            yield XlaCluster(name, function, size, _commonest(fate.node.op for fate in fates), seconds, uncompiled)

    def is_cut(self, case: _Case) -> bool:
        """Whether a node that is itself the obstacle takes a value from one that XLA could compile, or gives it one."""
        function, name = case.place
        graph = self._module.body(function).graph
        if case.event.code == "slower-compiled":
            return True
        if not graph[name].inputs or case.event.code in ("input", "output") or self._is_candidate(case.place):
            return False
        sources = (graph[value] for value in graph[name].inputs)
        neighbours = (node for node in (*sources, *index.users(graph, name)) if node.op != "Const")
        return any(self._is_candidate((function, node.name)) for node in neighbours)

    def _is_candidate(self, place: Place) -> bool:
        """Whether marking put a node in an XLA cluster, or would have if it had more company."""
        events = self._trail.marking.events.get(place, ()) if self._trail.marking else ()
        return any(event.code == "clustered" or "min_size" in event.remark.details for event in events)


def _events(trail: Trail, topic: Topic) -> Iterator[Event]:
    stages = (stage for stage in trail.stages if stage.topic is topic)
    return (event for stage in stages for events in stage.events.values() for event in events)


def _unmet_pins(trail: Trail) -> Iterator[_Case]:
    for event in _events(trail, Topic.PLACEMENT):
        if event.code in _UNMET and event.stage and event.remark.node:
            place = event.remark.function, event.remark.node
            node = node_at(event.stage.before, place)
            yield _Case(place, node.op if node else "", event)


def _pin(case: _Case) -> Hashable:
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


def _tallies(cases: Iterable[_Case], key: Callable[[_Case], Hashable]) -> tuple[Tally, ...]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return tuple(map(_tally, sorted(groups.values(), key=len, reverse=True)))


def _tally(cases: list[_Case]) -> Tally:
    ops = _commonest(case.op for case in cases)
    (function, name), _, event = next(case for case in cases if case.op == ops[0])
    return Tally(len(cases), ops, Location(name, function), event.finding())


def _commonest(ops: Iterable[str]) -> tuple[str, ...]:
    return tuple(op for op, _ in Counter(ops).most_common())
