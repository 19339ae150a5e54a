"""Apply an editor's changes in one sweep, repairing edges, colocation ties, signatures and exports."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter

import attrs

from passman.ir.attributes import Attrs
from passman.ir.caching import bulk_allocation
from passman.ir.errors import ModelError
from passman.ir.graph import COLOCATION_PREFIX, Graph, Node, Signature, Value

_producer = itemgetter(0)


@attrs.define
class Edits:
    nodes: dict[str, Node] = attrs.Factory(dict)  # the latest version of each updated or added node
    added: list[str] = attrs.Factory(list)
    removed: dict[str, tuple[str, ...]] = attrs.Factory(dict)  # whom its control users wait for instead
    renamed: dict[str, str] = attrs.Factory(dict)
    reserved: set[str] = attrs.Factory(set)  # the new names in `renamed`
    redirected: dict[Value, Value] = attrs.Factory(dict)

    def redirect(self, old: Value, new: Value) -> None:
        if old != new:
            self.redirected[old] = new

    def resolve(self, value: Value) -> Value:
        trail = []
        while value in self.redirected:
            trail.append(value)
            value = self.redirected[value]
            if len(trail) > len(self.redirected):
                raise ModelError("its readers are redirected in a circle", node=value.node)
        for step in trail[:-1]:
            if self.redirected[step].node in self.removed:  # shorten long chains of removed nodes
                self.redirected[step] = value
        return value


def apply(edits: Edits, graph: Graph) -> Graph:
    if not (edits.nodes or edits.removed or edits.renamed or edits.redirected):
        return graph
    with bulk_allocation():
        nodes = [edits.nodes.get(node.name, node) for node in graph.nodes]
        if not (edits.added or edits.removed or edits.renamed or edits.redirected) and _keeps_edges(edits, graph):
            return graph.with_same_edges(nodes=tuple(nodes))
        nodes += (edits.nodes[name] for name in edits.added)
        repair = _Repair(edits, graph)
        repaired = Graph(
            tuple(repair.node(node) for node in nodes if node.name not in edits.removed),
            {key: repair.signature(signature) for key, signature in graph.signatures.items()},
            {first: repair.name(present) for first, present in graph.exports.items()},
        )
    return graph if repaired == graph else repaired


def _keeps_edges(edits: Edits, graph: Graph) -> bool:
    return all(
        (new.inputs, new.controls) == (graph[name].inputs, graph[name].controls) for name, new in edits.nodes.items()
    )


class _Repair:
    def __init__(self, edits: Edits, graph: Graph) -> None:
        self.edits, self.graph = edits, graph
        self.gone = edits.removed.keys() | edits.renamed.keys()
        self.affected = self.gone | {value.node for value in edits.redirected}
        self.exempt = self._readers_that_stay()

    def node(self, node: Node) -> Node:
        inputs, controls, values = node.inputs, node.controls, node.attrs
        if not self.affected.isdisjoint(map(_producer, inputs)):
            inputs = tuple(self.value(value, node.name) for value in inputs)
        if controls and not self.gone.isdisjoint(controls):
            controls = tuple(name for name in self.waits(controls) if name != self.name(node.name))
        if "_class" in values and not self.gone.isdisjoint(node.colocated_with):
            values = self.ties(values)
        if inputs is node.inputs and controls is node.controls and values is node.attrs and node.name not in self.gone:
            return node
        return Node(self.name(node.name), node.op, inputs, controls, values, node.device, node.origin, node.lineage)

    def signature(self, signature: Signature) -> Signature:
        # A fed or exported value keeps its name. Only a positional result follows a redirection.
        inputs = {key: self.renamed(value) for key, value in signature.inputs.items()}
        outputs = {
            key: self.renamed(value) if value.node in self.graph.exported else self.value(value, None)
            for key, value in signature.outputs.items()
        }
        return attrs.evolve(signature, inputs=inputs, outputs=outputs, targets=tuple(self.waits(signature.targets)))

    def name(self, name: str) -> str:
        return self.edits.renamed.get(name, name)

    def renamed(self, value: Value) -> Value:
        return Value(self.name(value.node), value.port) if value.node in self.edits.renamed else value

    def value(self, value: Value, reader: str | None) -> Value:
        if self.exempt:
            while value in self.edits.redirected and (reader, value) not in self.exempt:
                value = self.edits.redirected[value]
        else:
            value = self.edits.resolve(value)
        if value.node in self.edits.removed:
            raise ModelError(
                f"it was removed, but {repr(reader) if reader else 'a signature'} reads it", node=value.node
            )
        return self.renamed(value)

    def waits(self, names: Iterable[str]) -> list[str]:
        """The surviving nodes that stand for these."""
        survivors, seen, stack = [], set(), list(names)[::-1]
        while stack:
            name = stack.pop()
            if name not in seen:
                seen.add(name)
                if name in self.edits.removed:
                    stack += self.edits.removed[name][::-1]
                else:
                    survivors.append(self.name(name))
        return survivors

    def ties(self, values: Attrs) -> Attrs:
        entries = []
        for entry in values["_class"]:
            name = entry.removeprefix(COLOCATION_PREFIX)
            if name == entry:
                entries.append(entry)
            elif name not in self.edits.removed:
                entries.append(COLOCATION_PREFIX + self.name(name))
        return values | {"_class": tuple(entries)} if entries else values.without("_class")

    def _readers_that_stay(self) -> set[tuple[str | None, Value]]:
        """The new nodes that compute a value's substitute from that value. Redirecting them would close a cycle."""
        added = set(self.edits.added)
        readers = {value for name in added for value in self.edits.nodes[name].inputs}
        exempt: set[tuple[str | None, Value]] = set()
        for old, new in self.edits.redirected.items():
            if old.node in self.edits.removed or old not in readers:
                continue
            seen, stack = set(), [new.node]
            while stack:
                name = stack.pop()
                if name in added and name not in seen:
                    seen.add(name)
                    stack += map(_producer, self.edits.nodes[name].inputs)
            exempt.update((name, old) for name in seen if old in self.edits.nodes[name].inputs)
        for value in list(self.edits.redirected):
            self.edits.resolve(value)  # refuses a circle before `value` follows one
        return exempt
