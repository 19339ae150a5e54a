"""One pass's effect on each node: what it said, and where the node went."""

from __future__ import annotations

import enum
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import attrs

from passman.explaining.facts import Finding
from passman.ir import Graph, Module, Node, analysis, calls, versions
from passman.remarks import Remark
from passman.results import Draft, Record

Place: TypeAlias = tuple[str | None, str]  # a body, and the name of a node in it

PLACING, PLACING_BY_COST = "place", "place-by-cost"
MARKING, OUTLINING = "mark-for-compilation", "encapsulate"
VERSIONING = "version"


class Topic(enum.Enum):
    """The part of an explanation that a pass's remarks go in."""

    PLACEMENT = enum.auto()
    IMPLEMENTATION = enum.auto()
    VERSIONS = enum.auto()
    XLA = enum.auto()
    HISTORY = enum.auto()


_TOPICS = {
    PLACING: Topic.PLACEMENT,
    PLACING_BY_COST: Topic.PLACEMENT,
    "pick-device-for-xla": Topic.PLACEMENT,
    "select-implementation": Topic.IMPLEMENTATION,
    "select-by-cost": Topic.IMPLEMENTATION,
    VERSIONING: Topic.VERSIONS,
    MARKING: Topic.XLA,
    "decluster-by-cost": Topic.XLA,
    OUTLINING: Topic.XLA,
}


class Event(NamedTuple):
    """A remark, and the stage that made it."""

    stage: Stage | None
    remark: Remark

    @property
    def code(self) -> str:
        return self.remark.reason.code

    @property
    def topic(self) -> Topic:
        return self.stage.topic if self.stage else Topic.HISTORY

    @property
    def source(self) -> str | None:
        return self.stage.record.name if self.stage else None

    @property
    def leaves_out(self) -> bool:
        """Whether this says why a node is in no version."""
        return self.topic is Topic.VERSIONS and self.code not in ("checked", "unchecked")

    def finding(self) -> Finding:
        return Finding(self.source, self.code, self.remark.message, self.remark.advice)


@attrs.frozen(eq=False)
class Stage:
    """The step from one module to the next. For a pass that runs others, it is what remains after the last of them."""

    record: Record
    before: Module
    after: Module
    draft: Draft | None = None  # if these two modules are a draft, and not the model

    @functools.cached_property
    def topic(self) -> Topic:
        return _TOPICS.get(self.record.name, Topic.HISTORY)

    @functools.cached_property
    def events(self) -> Mapping[tuple[str | None, str | None], tuple[Event, ...]]:
        """By function and node. A node of None means the whole body."""
        found, top = defaultdict(list), self.draft.function if self.draft else None
        for remark in self.record.remarks():
            found[None if remark.function == top else remark.function, remark.node].append(Event(self, remark))
        return {place: tuple(events) for place, events in found.items()}

    @functools.cached_property
    def copies(self) -> Mapping[Place, list[Place]]:
        """For a node, the new nodes that are copies of it or parts of what replaced it."""
        found = defaultdict(list)
        for function, node in self._arrivals():
            if source := self._original(function, node) or self._replaced(function, node):
                found[source].append((function, node.name))
        return dict(found)

    def _arrivals(self) -> Iterable[tuple[str | None, Node]]:
        for body in self.after.bodies():
            if (earlier := graph_of(self.before, body.name).ids) is not body.graph.ids:
                yield from ((body.name, node) for node in body if node.name not in earlier)

    def _original(self, function: str | None, copy: Node) -> Place | None:
        """Of several nodes with the copy's lineage, that with its name is the likeliest."""
        if not (kin := by_lineage(self.before).get(copy.lineage)):
            return None
        namesakes = kin.get(copy.name)
        if not namesakes:
            name, namesakes = next(iter(kin.items()))
            return namesakes[0], name
        return function if function in namesakes else namesakes[0], copy.name

    def _replaced(self, function: str | None, part: Node) -> Place | None:
        """A pass that replaces an op by several names them `ORIGINAL/anything`."""
        name = part.name
        while part.op != "Const" and (name := name.rpartition("/")[0]):
            if (owner := node_at(self.before, (function, name))) and not calls.callees(self.before, owner):
                now = node_at(self.after, (function, name))
                if now is None or now.op != owner.op:
                    return function, name
        return None


@attrs.frozen(eq=False)
class Fork(Stage):
    """From the model to the draft of a variant. The model's own nodes stand aside until a `Join`."""

    def _arrivals(self) -> Iterable[tuple[str | None, Node]]:
        return ((body.name, node) for body in self.after.bodies() for node in body)

    def _replaced(self, function: str | None, part: Node) -> None:
        return None


@attrs.frozen(eq=False)
class Join(Fork):
    """From the finished draft to the model that has it as a variant."""

    beside: Stage = attrs.field(kw_only=True)  # the way of the nodes that stood aside

    @functools.cached_property
    def variants(self) -> set[str]:
        """The functions that variants run."""
        made = (variant.function for each in versions.versions(self.after).values() for variant in each.variants)
        return calls.reachable(self.after, made)

    @functools.cached_property
    def portable(self) -> set[str]:
        return calls.reachable(self.after, (each.portable for each in versions.versions(self.after).values()))

    @functools.cached_property
    def only_variants(self) -> set[str]:
        return self.variants - self.portable

    def _arrivals(self) -> Iterable[tuple[str | None, Node]]:
        return ((name, node) for name in sorted(self.variants) for node in self.after.body(name))


@analysis
def by_lineage(module: Module) -> Mapping[object, Mapping[str, list[str | None]]]:
    """For each lineage, the names of its nodes, and for each name the bodies that have it."""
    found: dict[object, dict[str, list[str | None]]] = {}
    for body in module.bodies():
        for node in body:
            found.setdefault(node.lineage, {}).setdefault(node.name, []).append(body.name)
    return found


_NO_GRAPH = Graph()


def graph_of(module: Module, function: str | None) -> Graph:
    """A body's graph, which is empty if the module has no such function."""
    if function is None:
        return module.graph
    return module.functions[function].graph if function in module.functions else _NO_GRAPH


def node_at(module: Module, place: Place) -> Node | None:
    graph = graph_of(module, place[0])
    position = graph.ids.get(place[1])
    return None if position is None else graph.nodes[position]
