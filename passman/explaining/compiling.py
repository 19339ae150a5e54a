"""Whether XLA compiles a node, and the one reason that settles it."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping

import attrs

from passman.explaining.stages import MARKING, OUTLINING, VERSIONING, Event, Place, Stage, Topic, graph_of
from passman.explaining.trails import Fate, Trail
from passman.ir import Graph, Module, Node, Value, analysis, calls, directives
from passman.ir.dataflow import loading
from passman.remarks import Reason, Remark

COMPILED = Reason("compiled", "it is compiled in XLA cluster {cluster}, of {size} nodes, by the call {call}")
MARKED = Reason("clustered", "it is marked for XLA cluster {cluster}, of {size} nodes")
COMPILED_CALL = Reason("already-compiled", "it is a call with _XlaMustCompile, which is compiled as it stands")
COMPILED_BODY = Reason("compiled-body", "it is compiled with the rest of its function{through}")
TAKEN_IN = Reason("compiled-constant", "it is a constant, which the compiled calls that read it now hold themselves")
LEFT_OUT = Reason("shared-constant", "it is a constant that stays outside; a compiled call gets a copy, or its value")
CALLER = Reason("caller-not-compiled", "it could be compiled only with its caller {caller!r}: {why}", "{advice}")
UNMARKED = Reason("unmarked", "it was marked for {cluster}, but a later pass took the mark away")
REMOVED = Reason("removed", "there is nothing to compile: {name} removed it")
TOO_LATE = Reason("made-after-marking", "it took this form only after the XLA clusters were chosen")
OUTSIDE = Reason("outside-versions", "it stays outside the versions, as their input or as no part of the step")
NO_MARKING = Reason("no-marking", "no pass of this pipeline chose XLA clusters", f"add {MARKING} to the pipeline")

_LOST = "an alternative compiled it, but was undone: {how} {after:.3g} ms a step, against {before:.3g}"
_MEASURE = "measure instead of predicting, with --cluster local"
PREDICTED_SLOWER = Reason("predicted-slower", f"{_LOST} for what was kept", _MEASURE)
MEASURED_SLOWER = Reason("measured-slower", f"{_LOST} for what was kept")
PREDICTED_CLOSE = Reason("gain-too-small", f"{_LOST} for what was kept, which is too small a gain to trust", _MEASURE)
MEASURED_CLOSE = Reason("gain-too-small", f"{_LOST} for what was kept, which is within the noise")
VANISHED = Reason("removed-in-alternative", "in each alternative that used XLA, it was removed first, as by {name}")
UNPAID = Reason("no-variant", "it was compiled on trial, but {step} gets no variant: {why}", _MEASURE)
FAILED = Reason("alternative-failed", "an alternative compiled it, but {why}")


@attrs.frozen
class Outcome:
    verdict: Event
    is_compiled: bool = False
    cluster: str | None = None
    notes: tuple[Event, ...] = ()


class Judge:
    """The outcomes of the nodes of one trail."""

    def __init__(self, trail: Trail) -> None:
        self.trail = trail
        self._of_body: dict[str | None, Outcome] = {}

    def outcome(self, fate: Fate) -> Outcome:
        events = [event for event in fate.events if event.topic is Topic.XLA]
        if fate.end and fate.is_removed:
            return Outcome(_event(fate.end, REMOVED, name=fate.end.record.name))
        if directives.must_compile(fate.node):
            return Outcome(_event(None, COMPILED_CALL), True, fate.node.name)
        if events and events[-1].code == "compiled-body" and events[-1].stage:
            return self._whole_body(events[-1].stage, events[-1].remark.function)
        if fate.is_outlined or mark_of(fate.node):
            return self._member(fate, events)
        if not events:
            return Outcome(self._unseen(fate))
        if events[-1].code != "clustered":
            return Outcome(events[-1])
        outlining = self.trail.last(OUTLINING)
        if outlining and (fate.node.op in ("Const", "Identity") or _rearranges_constants(outlining.before, fate)):
            return Outcome(_event(outlining, LEFT_OUT))
        return Outcome(_event(None, UNMARKED, cluster=events[-1].remark.details["cluster"]))

    def _member(self, fate: Fate, events: list[Event]) -> Outcome:
        function, cluster = fate.place[0], mark_of(fate.node)
        size = cluster_size(self.trail.last_module(fate), function, cluster)
        said = [(event, event.remark.details) for event in events[-2:]]
        borders = tuple(event for event, details in said if details.get("border") and details["cluster"] == cluster)
        if fate.end is None:
            return Outcome(
                borders[-1] if borders else _event(self.trail.marking, MARKED, cluster=cluster, size=size),
                True,
                cluster,
            )
        if not events or events[-1].code != "compiled":
            return Outcome(_event(fate.end, TAKEN_IN), True, cluster)
        call = str(events[-1].remark.details["call"])
        again = tuple(event for event in fate.end.events.get((function, call), ()) if event.code == "compiles-again")
        return Outcome(
            _event(fate.end, COMPILED, cluster=cluster, size=size, call=call), True, cluster, borders + again
        )

    def _whole_body(self, marking: Stage, function: str | None) -> Outcome:
        """Marking left a function to the XLA cluster of its caller, but that may have been dropped since."""
        if function not in self._of_body:
            self._of_body[function] = Outcome(_event(marking, COMPILED_BODY, through=""), True)
            later = self.trail.since(marking)
            for caller in _callers(marking.before).get(function, ())[:1]:
                self._of_body[function] = _through(marking, caller[1], self.outcome(later.follow(caller)[0]))
        return self._of_body[function]

    def _unseen(self, fate: Fate) -> Event:
        marking = self.trail.marking
        if marking is None or (fate.is_aside and marking.draft):
            own = (event for event in fate.events if event.leaves_out)
            general = (_event(marking, OUTSIDE),) if marking else _refusals(self.trail)
            return next(itertools.chain(own, general), None) or _event(None, NO_MARKING)
        return next(iter(marking.events.get((None, None), ())), None) or _event(marking, TOO_LATE)


def lost(verdict: Event) -> Event:
    """Why a node is not compiled after all, given why the alternative that compiled it was undone."""
    details = verdict.remark.details
    if verdict.code == UNPAID.code:
        return _event(verdict.stage, UNPAID, **details)
    after, before = details.get("after"), details.get("before")
    if not (isinstance(after, float) and isinstance(before, float)):
        return _event(verdict.stage, FAILED, why=anonymous(verdict, "it").remark.message)
    if details["how"] == "measured":
        return _event(verdict.stage, MEASURED_SLOWER if after >= before else MEASURED_CLOSE, **details)
    return _event(verdict.stage, PREDICTED_SLOWER if after >= before else PREDICTED_CLOSE, **details)


def vanished(removal: Event) -> Event:
    """The same for a node that the alternatives removed, and that undoing them brought back."""
    return _event(removal.stage, VANISHED, **removal.remark.details)


def anonymous(verdict: Event, candidate: str) -> Event:
    """A guard's verdict without the full text of the pipelines that it compared."""
    details = {**verdict.remark.details, "candidate": candidate, "winner": "what was kept"}
    return _event(verdict.stage, verdict.remark.reason, **details)


def deciding(kept: Trail, undone: list[Trail]) -> list[Trail]:
    """The trails that say why nodes are compiled or not: the one that was kept, if it chose any XLA clusters."""
    tried = [trail for trail in undone if trail.marking and trail.marking is not kept.marking]
    if not (tried or kept.marking):
        return [next((trail for trail in (kept, *undone) if _refusals(trail)), kept)]
    return [kept] if not tried or (kept.marking and kept.marking.record.changed) else tried


def _refusals(trail: Trail) -> tuple[Event, ...]:
    """Why a step has no variant."""
    said = (stage.events.get((None, None), ()) for stage in reversed(trail.stages) if stage.record.name == VERSIONING)
    return tuple(event for events in said for event in events if event.code != "variant")


def cluster_size(module: Module, function: str | None, cluster: str | None) -> int:
    return _sizes(graph_of(module, function))[cluster]


def mark_of(node: Node) -> str | None:
    name = node.attrs.get(directives.XLA_CLUSTER)
    return name if isinstance(name, str) and name else None


def _rearranges_constants(module: Module, fate: Fate) -> bool:
    function, name = fate.place
    return name in graph_of(module, function) and loading.is_foldable(module.body(function), Value(name))


def _through(marking: Stage, caller: str, outer: Outcome) -> Outcome:
    if outer.is_compiled:
        verdict = _event(marking, COMPILED_BODY, through=f", through its caller {caller!r}")
        return attrs.evolve(outer, verdict=verdict)
    remark = outer.verdict.remark
    return Outcome(_event(outer.verdict.stage, CALLER, caller=caller, why=remark.message, advice=remark.advice))


def _event(stage: Stage | None, reason: Reason, **details: object) -> Event:
    return Event(stage, Remark(reason, details=details))


@analysis
def _sizes(graph: Graph) -> Counter[str | None]:
    return Counter(map(mark_of, graph))


@analysis
def _callers(module: Module) -> Mapping[str | None, list[Place]]:
    found = defaultdict[str | None, list[Place]](list)
    for body in module.bodies():
        for node in body:
            for callee in calls.callees(module, node):
                found[callee].append((body.name, node.name))
    return found
