"""The lines of passes that a run tried, and the way of a node along one of them."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from passman.explaining.stages import MARKING, OUTLINING, Event, Fork, Join, Place, Stage, node_at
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
    is_aside: bool = False  # whether it stayed in the model while passes worked on a variant
    is_portable: bool = False  # whether it is in the version that runs when no variant does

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

    def after(self, stage: Stage) -> Trail:
        return Trail(stage.after, self.stages[self.stages.index(stage) + 1 :], self.verdict)

    @functools.cached_property
    def fork(self) -> Fork | None:
        """Where the trail enters the draft in which it chose XLA clusters."""
        earlier = self.stages[: self.stages.index(self.marking)] if self.marking and self.marking.draft else ()
        return next((stage for stage in reversed(earlier) if type(stage) is Fork), None)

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
    if isinstance(stage, Join):
        return _join(fate, stage)
    if fate.is_aside and stage.draft:
        return [fate]
    if more := stage.events.get(fate.place):
        fate = fate._replace(events=fate.events + more)
    if isinstance(stage, Fork):
        is_left_out = any(event.leaves_out for event in more or ())  # though a draft may hold it for a check
        inside = () if is_left_out else _copies(fate._replace(is_aside=False, is_portable=False), stage)
        return [*inside, fate._replace(is_aside=True)]
    node = node_at(stage.after, fate.place)
    same = [fate if node is fate.node else fate._replace(node=node)] if node else []
    if stage.record.name == OUTLINING:
        # Pieces that look alike share one function, so a node is best known by the name that it had outside.
        is_outlined = node is None or node.op != fate.node.op or any(event.code == "compiled" for event in more or ())
        return [fate._replace(end=stage)] if is_outlined else same
    return [*same, *_copies(fate, stage)] or [fate._replace(end=stage)]


def _copies(fate: Fate, stage: Stage) -> Iterator[Fate]:
    for place in stage.copies.get(fate.place, ()):
        copy = node_at(stage.after, place)
        assert copy
        said = () if isinstance(stage, Fork) else stage.events.get(place, ())
        yield fate._replace(place=place, node=copy, events=fate.events + said)


def _join(fate: Fate, stage: Join) -> list[Fate]:
    """What a variant runs is reached through the draft, and all else from the side."""
    if not fate.is_aside:
        return list(_copies(fate, stage)) or [fate._replace(end=stage)]
    later = (each for each in _advance(fate, stage.beside) if each.place[0] not in stage.only_variants)
    return [each._replace(is_portable=each.place[0] in stage.portable) for each in later]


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
    children = {family[0]: _grow(family[0], family[1:]) for family in families(records)}
    if parent and any(child.draft is not parent.draft for child in children):
        return _grow_drafts(parent, children)
    groups = defaultdict(list)
    for child in children:
        groups[_outcome(child)].append(child)
    kept = groups.pop(_outcome(parent) if parent else (True, id(None)), [])
    is_guard = parent is not None and isinstance(parent.pass_, Guard)

    def line_of(chain: Iterable[Record]) -> tuple[Stage, ...]:
        return tuple(stage for child in chain for stage in children[child].line)

    def leading_to(child: Record) -> tuple[Stage, ...]:
        return line_of(_ancestry(list(itertools.takewhile(lambda other: other is not child, children)), child.before))

    line, own = line_of(_ancestry(kept, parent.after) if parent and is_guard else kept), None
    if parent and parent.before:
        start = line[-1].after if line else parent.before
        line += (own := Stage(parent, start, parent.after or start, parent.draft),)
    branches = [(leading_to(c) + stages, why) for c, tree in children.items() for stages, why in tree.branches]
    for *_, last in groups.values():
        verdict = last.verdict or Remark(UNDONE, details={"candidate": last.name})
        branches.append((leading_to(last) + children[last].line, Event(own, verdict)))
    return _Tree(line, branches)


def _grow_drafts(parent: Record, children: Mapping[Record, _Tree]) -> _Tree:
    """The line goes through the first draft that was kept. Each that was not is a branch."""
    assert parent.before
    own = Stage(parent, parent.before, parent.after or parent.before, parent.draft)
    lines, branches = [], list[tuple[tuple[Stage, ...], Event]]()
    for draft, records in itertools.groupby(children, lambda child: child.draft):
        line: tuple[Stage, ...] = ()
        for child in records:
            assert child.before
            if not line:
                line = (Fork(parent, own.before, child.before),)
            elif line[-1].after is not child.before:  # the parent made an edit of its own
                line += (Stage(parent, line[-1].after, child.before, draft),)
            branches += ((line + stages, why) for stages, why in children[child].branches)
            line += children[child].line
        if _outcome(child) == _outcome(parent):
            lines.append((*line, Join(parent, line[-1].after, own.after, beside=own)))
        else:
            branches.append((line, Event(own, child.verdict or Remark(UNDONE, details={"candidate": parent.name}))))
    return _Tree(lines[0] if lines else (own,), branches)


def _ancestry(records: Sequence[Record], module: Module | None) -> list[Record]:
    """Those of these records that led to a module. Alternatives that begin alike share their first records."""
    chain = []
    for record in reversed(records):
        if record.after is module:
            chain.append(record)
            module = record.before
    return chain[::-1]


def families(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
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
