"""One pass's effect on each node: what it said, and where the node went."""

from __future__ import annotations

import enum
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import attrs

from passman.explaining.facts import Finding
from passman.ir import Graph, Module, Node, calls
from passman.remarks import Remark
from passman.results import Record

Place: TypeAlias = tuple[str | None, str]  # a body, and the name of a node in it

PLACING, PLACING_BY_COST = "place", "place-by-cost"
MARKING, OUTLINING = "mark-for-compilation", "encapsulate"

# How passes name their copies: `f_v1a2b3c4d` for a function, `call_inlined_1/x` and `loop/7/x` for a node.
_VERSION = re.compile(r"(_v[0-9a-f]{8}|_selected_[0-9]+|_placed_[0-9]+)+$")
_VARIANT = re.compile(r"_inlined_[0-9]+$")
_TRIP = re.compile(r"^[0-9]+/")


class Topic(enum.Enum):
    """The part of an explanation that a pass's remarks go in."""

    PLACEMENT = enum.auto()
    IMPLEMENTATION = enum.auto()
    XLA = enum.auto()
    HISTORY = enum.auto()


_TOPICS = {
    PLACING: Topic.PLACEMENT,
    PLACING_BY_COST: Topic.PLACEMENT,
    "pick-device-for-xla": Topic.PLACEMENT,
    "select-implementation": Topic.IMPLEMENTATION,
    "select-by-cost": Topic.IMPLEMENTATION,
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

    def finding(self) -> Finding:
        return Finding(self.source, self.code, self.remark.message, self.remark.advice)


@attrs.frozen(eq=False)
class Stage:
    """The step from one module to the next. For a pass that runs others, it is what remains after the last of them."""

    record: Record
    before: Module
    after: Module

    @functools.cached_property
    def topic(self) -> Topic:
        return _TOPICS.get(self.record.name, Topic.HISTORY)

    @functools.cached_property
    def events(self) -> Mapping[tuple[str | None, str | None], tuple[Event, ...]]:
        """By function and node. A node of None means the whole body."""
        found = defaultdict(list)
        for remark in self.record.remarks():
            found[remark.function, remark.node].append(Event(self, remark))
        return {place: tuple(events) for place, events in found.items()}

    @functools.cached_property
    def copies(self) -> Mapping[Place, list[Place]]:
        """For a node, the new nodes that are copies of it or parts of what replaced it."""
        found = defaultdict(list)
        for function, node in _only_in(self.after, self.before):
            for source in self._sources(function, node):
                found[source].append((function, node.name))
        return dict(found)

    def _sources(self, function: str | None, node: Node) -> list[Place]:
        if function is None or function in self.before.functions:
            return list(filter(None, [self._trace(function, node.name, node.op)]))
        traced = (self._trace(version, node.name, node.op) for version in self._versions.get(_stem(function), ()))
        return list(filter(None, traced)) or self._departed.get((node.name, node.op), [])

    def _trace(self, function: str | None, name: str, op: str) -> Place | None:
        """Read a name as a path of calls and loops that ends at a node."""
        pending = [(function, name)]
        while pending:
            function, name = pending.pop()
            graph = graph_of(self.before, function)
            if name in graph:
                return function, name
            for head, rest in _splits(name):
                owner = node_at(self.before, (function, head if head in graph else _VARIANT.sub("", head)))
                if owner and (callees := calls.callees(self.before, owner)):
                    pending += [(callee, tail) for callee in callees for tail in {rest, _TRIP.sub("", rest)}]
                elif owner and op != "Const" and self._was_replaced((function, owner.name), owner):
                    return function, owner.name
        return None

    def _was_replaced(self, place: Place, node: Node) -> bool:
        now = node_at(self.after, place)
        return now is None or now.op != node.op

    @functools.cached_property
    def _versions(self) -> Mapping[str, list[str | None]]:
        found = defaultdict[str, list[str | None]](list)
        for name in self.before.functions:
            found[_stem(name)].append(name)
        return found

    @functools.cached_property
    def _departed(self) -> Mapping[tuple[str, str], list[Place]]:
        """The nodes that left their bodies, by name and op. One that moves into a new function keeps both."""
        found = defaultdict(list)
        for function, node in _only_in(self.before, self.after):
            if node.op != "_Arg":
                found[node.name, node.op].append((function, node.name))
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


def _only_in(module: Module, other: Module) -> Iterator[tuple[str | None, Node]]:
    for body in module.bodies():
        if (theirs := graph_of(other, body.name).ids) is not body.graph.ids:
            yield from ((body.name, node) for node in body if node.name not in theirs)


def _stem(function: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", _VERSION.sub("", function))


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Every way to cut a name at a slash, the longest head first."""
    cut = len(name)
    while (cut := name.rfind("/", 0, cut)) > 0:
        yield name[:cut], name[cut + 1 :]
