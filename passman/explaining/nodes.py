"""Explain single nodes."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from passman.explaining import compiling
from passman.explaining.compiling import Judge, Outcome
from passman.explaining.facts import Explanation, Finding, Location
from passman.explaining.stages import PLACING, VERSIONING, Event, Place, Topic, by_lineage
from passman.explaining.timing import Timings
from passman.explaining.trails import Fate, Trail, trails
from passman.ir import Body, Node, UsageError, Value, calls
from passman.ir.caching import bulk_allocation
from passman.ir.errors import suggest
from passman.ir.text.values import spell_value
from passman.results import Result

_NOT_PLACED = Finding(None, "no-placement", "no pass of this pipeline placed it", "add place to the pipeline")
_RUNS_WITH_CALL = Finding(PLACING, "body-compiled", "XLA compiles its function as a whole, on the device of its call")


def explain(result: Result, *patterns: str) -> list[Explanation]:
    """Explain the nodes of the input model that match, or all of them.

    A pattern is a name or a glob, with `@FUNCTION` after it to look in some functions only, or `@` alone for the top
    graph. The name of a copy that a pass made, of an XLA cluster or of a compiled call finds the nodes behind it.
    """
    explainer = Explainer(result)
    with bulk_allocation():
        places = [place for pattern in patterns for place in explainer.find(pattern)] if patterns else explainer.places
        return [explainer.explain(place) for place in dict.fromkeys(places)]


class Explainer:
    """What the explanations of one result share."""

    def __init__(self, result: Result) -> None:
        self.result, self.timings = result, Timings(result)
        self.kept, undone = trails(result)
        self.judges = [Judge(trail) for trail in compiling.deciding(self.kept, undone)]
        self._kept_judge = Judge(self.kept)
        self._bodies = {body.name: body for body in result.original.bodies()}
        self._attributes: dict[int, Mapping[str, str]] = {}
        self.fates = functools.cache(self._fates)

    @functools.cached_property
    def places(self) -> list[Place]:
        return [(name, node.name) for name, body in self._bodies.items() for node in body]

    def find(self, pattern: str) -> list[Place]:
        found = _matching(pattern, self.places) or self._find_by_later_name(pattern)
        if not found and (tensor := Value.parse(pattern)).node != pattern:
            found = _matching(tensor.node, self.places)
        if not found:
            names = dict.fromkeys(name for _, name in self.places)
            raise UsageError(f"no node matches {pattern!r}{suggest(pattern.partition('@')[0], names)}")
        return found

    def explain(self, place: Place) -> Explanation:
        body = self._bodies[place[0]]
        node, fates = body.graph[place[1]], self.fates(self.kept, place)
        main, outcome = fates[0], self._outcome(place, fates)
        device, placement = self._placement(main)
        before, after = self.timings.of(self.kept.start), self.timings.of(self.kept.end)
        seconds, is_call = self.seconds(place), bool(calls.callees(body.module, node))
        alive = [fate for fate in fates if not fate.is_removed]
        return Explanation(
            location=Location(node.name, body.name),
            op=node.op,
            types=_types(body, node),
            attributes=self._spelt(node),
            device=device,
            placement=placement,
            implementation=_findings(event for event in main.events if event.topic is Topic.IMPLEMENTATION),
            versions=(*_findings(event for event in main.events if event.topic is Topic.VERSIONS), *_portable(fates)),
            is_compiled=outcome.is_compiled,
            xla_cluster=outcome.cluster,
            xla=_findings([outcome.verdict, *outcome.notes]),
            history=(*_findings(event for event in main.events if event.topic is Topic.HISTORY), *_removal(main)),
            became=tuple(map(_location, [fate for fate in alive if not fate.is_portable] or alive)),
            seconds=seconds if after else None,
            seconds_before=before.seconds.get(place, 0.0) if before else None,
            share=seconds / after.total if after and after.total and not is_call else None,
        )

    def seconds(self, place: Place) -> float:
        """Over all its copies. Only a call is charged for what its callees do."""
        is_call = calls.callees(self.kept.start, self._bodies[place[0]].graph[place[1]])
        own = (fate for fate in self.fates(self.kept, place) if is_call or not self.timings.is_call(fate, self.kept))
        return sum(self.timings.seconds(fate, self.kept) for fate in own)

    def cluster_of(self, place: Place) -> tuple[str | None, str | None]:
        """The body and the name of a node's XLA cluster, on the trail that chose them."""
        judge = self.judges[0]
        fate = self.fates(judge.trail, place)[0]
        return fate.place[0], judge.outcome(fate).cluster

    def _fates(self, trail: Trail, place: Place) -> list[Fate]:
        """The copies of a node, the one that matters most first. A function that two versions share counts once."""
        if len(fates := trail.follow(place)) == 1:
            return fates
        fates.sort(
            key=lambda f: (f.is_aside, f.is_removed, -self.timings.seconds(f, trail), not f.end, bool(f.place[0]))
        )
        in_variants = {fate.place for fate in fates if not (fate.is_aside or fate.end)}
        return [fate for fate in fates if not (fate.is_portable and fate.place in in_variants)]

    def _outcome(self, place: Place, fates: list[Fate]) -> Outcome:
        own = self._kept_judge.outcome(fates[0])
        if own.is_compiled or fates[0].is_removed or self.judges[0].trail is self.kept:
            return own
        reasons = []
        for judge in self.judges:
            tried = judge.outcome(self.fates(judge.trail, place)[0])
            if tried.is_compiled and judge.trail.verdict:
                return Outcome(compiling.lost(judge.trail.verdict))
            reasons.append(tried)
        best = min(reasons, key=lambda tried: tried.verdict.code == "removed")
        return Outcome(compiling.vanished(best.verdict)) if best.verdict.code == "removed" else best

    def _placement(self, fate: Fate) -> tuple[str | None, tuple[Finding, ...]]:
        events = [event for event in fate.events if event.topic is Topic.PLACEMENT] or self._of_body(fate)
        if any(event.code == "placed-by-cost" for event in events):  # it overrules TensorFlow's choice
            events = [event for event in events if event.code != "placed"]
        device = next((str(e.remark.details["device"]) for e in reversed(events) if "device" in e.remark.details), None)
        findings = tuple(dict.fromkeys(finding for event in events for finding in _constraints(event)))
        if not findings:
            findings = (_removal(fate) or (_RUNS_WITH_CALL,)) if self.kept.last(PLACING) else (_NOT_PLACED,)
        timed = self.timings.device(fate, self.kept)
        if device and timed and timed != device:
            findings += (Finding(None, "moved-later", f"after the later passes, it runs on {timed}"),)
        return timed or device, findings

    def _of_body(self, fate: Fate) -> list[Event]:
        stages = (stage for stage in self.kept.stages if stage.topic is Topic.PLACEMENT)
        return [event for stage in stages for event in stage.events.get((fate.place[0], None), ()) if fate.place[0]]

    def _spelt(self, node: Node) -> Mapping[str, str]:
        if id(node.attrs) not in self._attributes:
            shown = sorted(node.attrs.keys() - {"_output_shapes"})
            self._attributes[id(node.attrs)] = {name: spell_value(node.attrs[name], elide=True) for name in shown}
        return self._attributes[id(node.attrs)]

    def _find_by_later_name(self, pattern: str) -> list[Place]:
        return [place for later in _matching(pattern, self.later_names) for place in self.later_names[later]]

    @functools.cached_property
    def later_names(self) -> Mapping[Place, list[Place]]:
        """The nodes behind each copy, XLA cluster and compiled call."""
        found, final = defaultdict(list), by_lineage(self.result.module)
        for place, fate in self._all_fates():
            for later in _names(fate):
                found[later].append(place)
        for lineage, place in self.sources.items():
            for name, functions in final.get(lineage, {}).items():
                for function in functions:
                    found[function, name].append(place)
        return found

    @functools.cached_property
    def sources(self) -> Mapping[object, Place]:
        """The node behind each lineage."""
        own = {node.lineage: (name, node.name) for name, body in self._bodies.items() for node in body}
        return {fate.node.lineage: place for place, fate in self._all_fates()} | own

    def _all_fates(self) -> Iterator[tuple[Place, Fate]]:
        for trail in dict.fromkeys([self.kept, self.judges[0].trail]):
            yield from ((place, fate) for place in self.places for fate in self.fates(trail, place))


def _location(fate: Fate) -> Location:
    return Location(fate.place[1], fate.place[0])


def _portable(fates: list[Fate]) -> Iterator[Finding]:
    for fate in [fate for fate in fates if fate.is_portable and not fate.is_removed][:1]:
        yield Finding(VERSIONING, "portable", f"where no variant applies, it runs as {_location(fate)}")


def _names(fate: Fate) -> Iterator[Place]:
    function, name = fate.place
    yield fate.place
    if cluster := compiling.mark_of(fate.node):
        yield function, cluster
    for details in (event.remark.details for event in fate.events if event.code == "compiled"):
        yield from [(function, str(details["call"])), (str(details["callee"]), name)]


def _matching(pattern: str, places: Iterable[Place]) -> list[Place]:
    """A name that exists is taken literally, whatever characters it holds."""
    places = list(places)
    if exact := [(f, name) for f, name in places if pattern == name or pattern == f"{name}@{f or ''}"]:
        return exact
    node, at, function = pattern.partition("@")
    is_node, is_function = (re.compile(fnmatch.translate(glob)).match for glob in (node, function if at else "*"))
    return [place for place in places if is_node(place[1]) and is_function(place[0] or "")]


def _types(body: Body, node: Node) -> tuple[str, ...]:
    ports = body.ports(node)
    return tuple(str(body.type(node.output(port))) for port in range(len(ports.outputs) if ports else 0))


def _findings(events: Iterable[Event]) -> tuple[Finding, ...]:
    return tuple(dict.fromkeys(event.finding() for event in events))


def _constraints(event: Event) -> Iterator[Finding]:
    """A placement's chain of reasons, one link at a time. Any other remark stays whole."""
    chain = event.remark.details.get("why")
    if (
        event.code in ("placed", "moved", "placed-by-cost")
        and isinstance(chain, Iterable)
        and not isinstance(chain, str)
    ):
        yield from (Finding(event.source, event.code, str(link), event.remark.advice) for link in chain)
    else:
        yield event.finding()


def _removal(fate: Fate) -> tuple[Finding, ...]:
    """Which pass removed a node, if that pass did not say so itself."""
    stage, function = fate.end, fate.place[0]
    if stage is None or fate.is_outlined or any(event.stage is stage for event in fate.events):
        return ()
    if function is None or function in stage.after.functions:
        return (Finding(stage.record.name, "removed", "it was removed"),)
    said = _findings(stage.events.get((function, None), ()))
    return said or (Finding(stage.record.name, "removed", "it went with its function, which nothing calls any more"),)
