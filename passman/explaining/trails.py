"""The lines of passes that a run tried, and the way of a node along one of them."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from passman.explaining.stages import MARKING, OUTLINING, Event, Place, Stage, node_at
from passman.ir import Module, Node
from passman.pipelines.combinators import Guard
from passman.remarks import Reason, Remark
from passman.results import Record, Result

UNDONE = Reason("undone", "{candidate} was undone")


class Fate(NamedTuple):
    """One copy of a node, as it was last seen."""

    place: Place
    node: Node
    events: tuple[Event, ...]
    end: Stage | None = None  # the stage that removed it, or that moved it into a compiled function

    @property
    def is_outlined(self) -> bool:
        return self.end is not None and self.end.record.name == OUTLINING

    @property
    def is_removed(self) -> bool:
        return self.end is not None and not self.is_outlined


@attrs.frozen(eq=False)
class Trail:
    """The stages from the input to the output or, if there is a `verdict`, to an alternative that was undone."""

    start: Module
    stages: tuple[Stage, ...] = ()
    verdict: Event | None = None

    @property
    def end(self) -> Module:
        return self.stages[-1].after if self.stages else self.start

    @functools.cached_property
    def marking(self) -> Stage | None:
        """The stage that chose the XLA clusters."""
        return self.last(MARKING)

    def last(self, name: str) -> Stage | None:
        return next((stage for stage in reversed(self.stages) if stage.record.name == name), None)

    def since(self, stage: Stage) -> Trail:
        return Trail(stage.before, self.stages[self.stages.index(stage) :], self.verdict)

    def last_module(self, fate: Fate) -> Module:
        """The last module in which a node had its own name."""
        return fate.end.before if fate.end and fate.is_outlined else self.end

    def follow(self, place: Place) -> list[Fate]:
        """What became of a node of `start`, and of every copy that was made of it."""
        node = node_at(self.start, place)
        assert node
        fates = [Fate(place, node, ())]
        for stage in self._eventful:
            fates = [later for fate in fates for later in ([fate] if fate.end else _advance(fate, stage))]
        return fates

    @functools.cached_property
    def _eventful(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.after is not stage.before or stage.events]


def _advance(fate: Fate, stage: Stage) -> Sequence[Fate]:
    events, node = fate.events + stage.events.get(fate.place, ()), node_at(stage.after, fate.place)
    if stage.record.name == OUTLINING:
        # Pieces that look alike share one function, so a node is best known by the name that it had outside.
        is_outlined = node is None or node.op != fate.node.op or any(event.code == "compiled" for event in events)
        return [
            Fate(fate.place, fate.node, events, stage) if is_outlined or not node else Fate(fate.place, node, events)
        ]
    fates = [Fate(fate.place, node, events)] if node else []
    for place in stage.copies.get(fate.place, ()):
        copy = node_at(stage.after, place)
        assert copy
        fates.append(Fate(place, copy, events + stage.events.get(place, ())))
    return fates or [Fate(fate.place, fate.node, events, stage)]


class _Tree(NamedTuple):
    """The stages of one pass and of those that it ran: the line that it kept, and the branches that it undid."""

    line: tuple[Stage, ...]
    branches: list[tuple[tuple[Stage, ...], Event]]


def trails(result: Result) -> tuple[Trail, list[Trail]]:
    """The trail that was kept, and those that were undone, the most promising first."""
    line, branches = _grow(None, result.records)
    undone = (Trail(result.original, stages, verdict) for stages, verdict in branches)
    return Trail(result.original, line), sorted(undone, key=_promise)


def _grow(parent: Record | None, records: Sequence[Record]) -> _Tree:
    children = {family[0]: _grow(family[0], family[1:]) for family in _families(records)}
    groups = defaultdict(list)
    for child in children:
        groups[_outcome(child)].append(child)
    kept = groups.pop(_outcome(parent) if parent else (True, id(None)), [])
    is_guard = parent is not None and isinstance(parent.pass_, Guard)

    def line_of(chain: Iterable[Record]) -> tuple[Stage, ...]:
        return tuple(stage for child in chain for stage in children[child].line)

    def leading_to(child: Record) -> tuple[Stage, ...]:
        return line_of(_lineage(list(itertools.takewhile(lambda other: other is not child, children)), child.before))

    line, own = line_of(_lineage(kept, parent.after) if parent and is_guard else kept), None
    if parent and parent.before:
        start = line[-1].after if line else parent.before
        line += (own := Stage(parent, start, parent.after or start),)
    branches = [(leading_to(c) + stages, why) for c, tree in children.items() for stages, why in tree.branches]
    for *_, last in groups.values():
        verdict = last.verdict or Remark(UNDONE, details={"candidate": last.name})
        branches.append((leading_to(last) + children[last].line, Event(own, verdict)))
    return _Tree(line, branches)


def _lineage(records: Sequence[Record], module: Module | None) -> list[Record]:
    """Those of these records that led to a module. Alternatives that begin alike share their first records."""
    chain = []
    for record in reversed(records):
        if record.after is module:
            chain.append(record)
            module = record.before
    return chain[::-1]


def _families(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """Each outermost record, followed by those of the passes that it ran."""
    starts = [n for n, record in enumerate(records) if record.depth <= records[0].depth]
    return (records[start:stop] for start, stop in itertools.pairwise([*starts, len(records)]))


def _outcome(record: Record) -> tuple[bool, int]:
    return record.kept, id(record.verdict)


def _promise(trail: Trail) -> tuple[bool, float]:
    """A measured alternative was a finalist, so it comes before any that was only predicted."""
    details = trail.verdict.remark.details if trail.verdict else {}
    milliseconds = details.get("after")
    return details.get("how") != "measured", milliseconds if isinstance(milliseconds, float) else math.inf
