"""Values, nodes and graphs. The top graph of a model and the body of a function are both a `Graph`."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs
from attrs import field

from passman.ir.attributes import Attrs
from passman.ir.device import DeviceName
from passman.ir.errors import ModelError, suggest
from passman.ir.types import Shape

NO_DEVICE = DeviceName()
COLOCATION_PREFIX = "loc:@"
_PORT = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)


class Value(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"

    @staticmethod
    def parse(text: str) -> Value:
        """Read `name` or `name:port`."""
        match = _PORT.fullmatch(text)
        return Value(match[1], int(match[2])) if match else Value(text)


@attrs.frozen(weakref_slot=False)
class Node:
    """One operation. It runs after the producers of its `inputs` and after the nodes named in `controls`."""

    name: str
    op: str
    inputs: tuple[Value, ...] = ()
    controls: tuple[str, ...] = ()
    attrs: Attrs = Attrs()
    device: DeviceName = NO_DEVICE
    # What else the file said about this node. Only the formats look inside.
    origin: object = field(default=None, eq=False, repr=False)
    # A token that a node shares with its edited, renamed and copied forms, so that `explain` can follow it.
    lineage: object = field(factory=object, eq=False, repr=False)

    def output(self, port: int = 0) -> Value:
        return Value(self.name, port)

    @property
    def colocated_with(self) -> tuple[str, ...]:
        """The nodes that `_class` ties this one to."""
        entries = self.attrs.get("_class")
        if type(entries) is not tuple:
            return ()
        ties = (entry for entry in entries if isinstance(entry, str) and entry.startswith(COLOCATION_PREFIX))
        return tuple(tie.removeprefix(COLOCATION_PREFIX) for tie in ties)


@attrs.frozen
class Signature:
    """One way to run a graph: what is fed, what is fetched, and what runs for its effect."""

    inputs: Mapping[str, Value] = attrs.Factory(dict)
    outputs: Mapping[str, Value] = attrs.Factory(dict)
    targets: tuple[str, ...] = ()
    # The shape that callers feed, by key of `inputs`, where it is known.
    shapes: Mapping[str, Shape] = attrs.Factory(dict)
    # For a step of the workload: its real requests and what was assumed. Only `passman.ir.workload` looks inside.
    origin: object = field(default=None, kw_only=True, eq=False, repr=False)

    @property
    def roots(self) -> tuple[str, ...]:
        """The nodes that a run must reach."""
        return (*(value.node for value in self.outputs.values()), *self.targets)


@attrs.frozen
class Graph:
    """Nodes in no particular order, and what the world outside knows of them.

    `exports` lists the nodes that are referred to by name from outside: from a model's signatures, collections or
    object graph, or by whoever fetches a sink. It maps the name as first read to the node's name now. An exported node
    keeps its name and its outputs through every edit but an explicit rename.
    """

    nodes: tuple[Node, ...] = attrs.field(default=(), repr=lambda nodes: f"<{len(nodes)} nodes>")
    signatures: Mapping[str, Signature] = attrs.Factory(dict)
    exports: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    analyses: dict[Hashable, Any] = attrs.field(factory=dict, init=False, eq=False, repr=False)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __contains__(self, name: str) -> bool:
        return name in self.ids

    def __getitem__(self, key: str | Value) -> Node:
        """The node with this name, or the one that produces this value."""
        name = key if isinstance(key, str) else key.node
        if name not in self.ids:
            raise ModelError(f"there is no node {name!r}{suggest(name, self.ids)}")
        return self.nodes[self.ids[name]]

    @property
    def ids(self) -> Mapping[str, int]:
        """Each node's position in `nodes`, by name."""
        if "ids" not in self.analyses:
            self.analyses["ids"] = {node.name: position for position, node in enumerate(self.nodes)}
        ids: Mapping[str, int] = self.analyses["ids"]
        return ids

    @functools.cached_property
    def feeds(self) -> frozenset[str]:
        """The nodes whose output a caller may supply. Nothing may be assumed of their values."""
        return frozenset(value.node for signature in self.signatures.values() for value in signature.inputs.values())

    @functools.cached_property
    def exported(self) -> frozenset[str]:
        """The present names of the exported nodes."""
        return frozenset(self.exports.values())

    @functools.cached_property
    def roots(self) -> frozenset[str]:
        """The nodes that a caller may ask for."""
        return self.exported.union(*(signature.roots for signature in self.signatures.values()))

    def exporting(self, names: Iterable[str]) -> Graph:
        """This graph, with these nodes exported too."""
        new = {name: name for name in names if name not in self.exported}
        return self.with_same_edges(exports={**self.exports, **new}) if new else self

    def with_same_edges(self, **changes: Any) -> Graph:
        """`attrs.evolve`, for a change that keeps every node's name, position and edges, and so the edge index."""
        graph = attrs.evolve(self, **changes)
        graph.analyses.update({key: self.analyses[key] for key in ("ids", "edges") if key in self.analyses})
        return graph
