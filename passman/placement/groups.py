"""Colocation groups: which nodes must share a device, and what each group demands of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from passman import ir
from passman.ir import index
from passman.placement import limits
from passman.placement.layout import Layout
from passman.placement.limits import Limits, Target
from passman.placement.steps import Fact, Step
from passman.placement.traits import Tie, Traits, traits


class Link(NamedTuple):
    """Node `user` must be where `source` is."""

    source: int
    user: int
    tie: Tie


class Clash(NamedTuple):
    """A link that could not be made, when `links_made` others had been."""

    link: Link
    links_made: int


class Demand(NamedTuple):
    """What a callee, or the data itself, asks of a group, and the facts behind that."""

    limits: Limits
    facts: tuple[Fact, ...]


class Groups:
    """A union-find over the nodes of one body. It keeps every link that it makes, so that answers can be explained.

    The methods that add constraints never raise: what cannot be honoured is recorded and left out.
    """

    def __init__(self, body: ir.Body, layout: Layout, target: Target, assigned: Mapping[int, ir.DeviceName]) -> None:
        self.body, self.layout, self.target, self.graph = body, layout, target, layout.graph
        self.traits = traits(body.module, self.graph, target)
        self.own = _own_limits(self.graph, self.traits, assigned)
        self.links: list[Link] = []
        self.clashes: list[Clash] = []
        self.ignored: list[Clash] = []  # the `_class` ties that soft placement gave up
        self.demands: dict[int, list[Demand]] = {}
        self.refused: list[tuple[int, Demand, int]] = []  # a node, a demand on it, and the links made by then
        self.merged: dict[int, Limits] = {}  # by root, where that differs from the root's own
        self._own_ids: list[int] = self.own.ids.tolist()
        self._parent: dict[int, int] = {}
        self._rank: dict[int, int] = {}

    def find(self, n: int) -> int:
        while n in self._parent:  # union by rank keeps this short
            n = self._parent[n]
        return n

    def limits_of(self, root: int) -> Limits:
        return self.merged.get(root) or self.own.values[self._own_ids[root]]

    def roots(self) -> index.Ids:
        """Each node's group."""
        roots = np.arange(len(self.graph), dtype=np.int32)
        roots[list(self._parent)] = list(map(self.find, self._parent))
        return roots

    def tie(self, source: int, user: int, tie: Tie, user_defers: bool = False) -> None:
        link = Link(source, user, tie)
        kept, other = self.find(source), self.find(user)
        if kept != other:
            ours, theirs = self.limits_of(kept), self.limits_of(other)
            if user_defers and theirs is not ours:
                theirs = limits.defer(theirs, ours)
            kept_rank, other_rank = self._rank.get(kept, 0), self._rank.get(other, 0)
            # TensorFlow names the tied node first for `_class`, and on equal ranks the first survives.
            if kept_rank < other_rank or (kept_rank == other_rank and tie is Tie.CLASS):
                kept, other, ours, theirs = other, kept, theirs, ours
            merged, is_possible = (ours, True) if ours is theirs else limits.merge(ours, theirs, self.target.soft)
            if not is_possible:
                self._give_up(link, kept, merged)
                return
            self.merged[kept], self._parent[other] = merged, kept
            if kept_rank == other_rank:
                self._rank[kept] = kept_rank + 1
        self.links.append(link)

    def demand(self, n: int, demand: Demand) -> None:
        root = self.find(n)
        narrowed = limits.narrow(self.limits_of(root), demand.limits, self.target.soft)
        if narrowed is None:
            self.refused.append((n, demand, len(self.links)))
        else:
            self.merged[root] = narrowed
            self.demands.setdefault(n, []).append(demand)

    def tie_edges(self) -> None:
        """Keep each reader of a resource, a reference or a dataset with its producer."""
        edges, ties = index.edges(self.graph), self._edge_ties()
        chosen = self.layout.by_age(np.flatnonzero(ties).astype(np.int32))
        kinds, calls = list(Tie), self.layout.calls
        for source, user, tie in zip(*(a[chosen].tolist() for a in (edges.source, edges.target, ties)), strict=True):
            if source not in calls:
                self.tie(source, user, kinds[tie], user_defers=True)

    def tie_classes(self) -> None:
        """Honour `_class`. The first node to mention a name stands for it, as in TensorFlow."""
        alike = index.by_attrs(self.graph)
        names = [node.colocated_with if "_class" in node.attrs else () for node in alike.values]
        if not any(names):
            return
        ids, order = self.graph.ids, self.layout.order
        involved = np.array(list(map(bool, names)))[alike.ids]
        involved[[ids[name] for listed in names for name in listed if name in ids]] = True
        first: dict[str, int] = {}
        chosen = order[involved[order]]
        for n, number in zip(chosen.tolist(), alike.ids[chosen].tolist(), strict=True):
            for name in (*names[number], self.graph.nodes[n].name):
                if first.setdefault(name, n) != n:
                    self.tie(first[name], n, Tie.CLASS)

    def keep_host_data_on_cpu(self) -> None:
        """A list of strings, or a dataset, cannot be copied to another type of device."""
        on_cpu = Limits((("CPU", 0),))
        if self.target.types == on_cpu.types:
            return
        for n in self._host_data_readers():
            name = self.layout.name(n)
            step = Step("host-data", name, self.body.name, f"{name!r} handles data that can exist only on a CPU")
            self.demand(n, Demand(on_cpu, (Fact(on_cpu, (step,)),)))

    def _give_up(self, link: Link, survivor: int, leftover: Limits) -> None:
        if link.tie is Tie.CLASS and self.target.soft:
            self.merged[survivor] = leftover
            self.ignored.append(Clash(link, len(self.links)))
        else:
            self.clashes.append(Clash(link, len(self.links)))

    def _edge_ties(self) -> index.Ids:
        edges, ops = index.edges(self.graph), self.traits
        counts = np.array([len(op.ties) for op in ops.values], np.int32)
        table = np.array([tie for op in ops.values for tie in op.ties], np.int32)
        user = ops.ids[edges.target]
        listed = np.flatnonzero((edges.slot >= 0) & (edges.slot < counts[user]))
        ties = np.zeros(len(user), np.int32)
        ties[listed] = table[(counts.cumsum() - counts)[user[listed]] + edges.slot[listed]]
        if any(op.is_dataset for op in ops.values):
            ties[(ties == Tie.DATASET) & ~ops.map(lambda op: op.is_dataset)[edges.source]] = Tie.NONE
        if not all(op.is_known for op in ops.values):  # such an op's inputs are whatever their producers make
            for e in np.flatnonzero(~ops.map(lambda op: op.is_known)[edges.target]).tolist():
                ties[e] = ties[e] or (Tie.RESOURCE if self.dtype(e) is ir.DType.RESOURCE else Tie.NONE)
        return ties

    def dtype(self, e: int) -> ir.DType | None:
        """What edge `e` carries."""
        edges = index.edges(self.graph)
        ports, port = self.body.ports(self.graph.nodes[edges.source[e]]), int(edges.port[e])
        return ports.outputs[port].dtype if ports and 0 <= port < len(ports.outputs) else None

    def edges_from(self, n: int) -> Sequence[int]:
        edges = index.edges(self.graph)
        out: list[int] = edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]].tolist()
        return out

    def _host_data_readers(self) -> Iterator[int]:
        ops, edges = self.traits, index.edges(self.graph)
        if not any(op.is_host_list or op.makes_host_variant for op in ops.values):
            return iter(())
        holds_host_list = ops.map(lambda op: bool(op.is_host_list))
        is_open = ops.map(lambda op: op.is_host_list is None)
        stack = np.flatnonzero(holds_host_list).tolist()
        while stack:
            for e in self.edges_from(stack.pop()):
                user = edges.target[e]
                if is_open[user] and not holds_host_list[user] and self.dtype(e) is ir.DType.VARIANT:
                    holds_host_list[user] = True
                    stack.append(user)
        is_fed = np.zeros(len(self.graph), np.bool_)
        is_fed[edges.target[ops.map(lambda op: op.makes_host_variant)[edges.source]]] = True
        is_limited = holds_host_list | (is_fed & ops.map(lambda op: op.carries))
        return iter(np.flatnonzero(is_limited & ops.map(lambda op: op.reads_variant)).tolist())


def _own_limits(
    graph: ir.Graph, ops: index.Column[Traits], assigned: Mapping[int, ir.DeviceName]
) -> index.Column[Limits]:
    """What each node demands by itself."""
    pairs = by_signature_and_pin(graph)
    values, ids = [ops.values[signature].limits(pin) for signature, pin in pairs.values], pairs.ids.copy()
    for n, device in assigned.items():
        values.append(attrs.evolve(values[ids[n]], requested=device, assigned=device))
        ids[n] = len(values) - 1
    return index.Column(values, ids)


def by_signature_and_pin(graph: ir.Graph) -> index.Column[tuple[int, ir.DeviceName]]:
    """Nodes by the number of their signature and by their pin."""
    signatures, pins = index.by_signature(graph), index.devices(graph)
    width = len(pins.values)
    if width == 1:
        return index.Column(
            [(signature, pins.values[0]) for signature in range(len(signatures.values))], signatures.ids
        )
    pairs, ids = np.unique(signatures.ids.astype(np.int64) * width + pins.ids, return_inverse=True)
    return index.Column([(pair // width, pins.values[pair % width]) for pair in pairs.tolist()], ids.astype(np.int32))
