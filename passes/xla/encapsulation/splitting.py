"""Divide a body's XLA clusters into partitions, each of which can become one compiled call."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator

import attrs
import numpy as np

from passman import Reason, Remark
from passman.ir import Body, DeviceName, DType, Graph, Node, calls, directives, index
from passman.ir.dataflow.frames import frames
from passman.ir.dataflow.liveness import liveness
from passman.ir.directives import xla_cluster
from passman.ir.graph import NO_DEVICE
from passman.ir.index import Ids, Mask
from passman.ir.traits import Trait, families
from passman.passes.xla import lists, masks
from passman.passes.xla.classes import NONE, Arcs, combined, runs, stages, strong_components
from passman.passes.xla.devices import DeviceClash, pick_device_for_xla
from passman.passes.xla.encapsulation import counting, entries, partial, vetting
from passman.passes.xla.encapsulation.handles import handles
from passman.passes.xla.encapsulation.literals import large_literals, literals

UNUSED = Reason("unused", "stays outside {cluster}: no entry point needs it")
LIST = Reason("list-at-boundary", "stays outside {cluster}: a tensor list cannot enter or leave a compiled call")
SMALL = Reason("piece-too-small", "stays outside {cluster}: its partition of that XLA cluster is too small for a call")
COUNTER = Reason("loop-counter", "stays outside {cluster}: it counts the trips of a loop that is not compiled")
OPTIONAL_WRITE = Reason("optional-write", "stays outside {cluster}: compiled, it could run a write that a fetch skips")
OPTIONAL_FEED = Reason("optional-feed", "stays outside {cluster}: compiled, it could need a feed that a fetch does not")
FRAMES = Reason("tangled-loops", "stays outside {cluster}: the loops of this graph do not nest properly")
CYCLE = Reason("cycle-split", "{cluster} becomes several calls: a path leaves it and comes back")


@attrs.frozen
class Partition:
    cluster: str
    members: list[Node]  # no literal is among them
    device: DeviceName


@attrs.define(slots=False)
class Partitioner:
    """The partitions of one body, and why each other marked node is in none."""

    body: Body
    min_size: int
    _refused: list[tuple[Reason, Mask]] = attrs.Factory(list)
    _on_cycles: set[int] = attrs.Factory(set)

    def __attrs_post_init__(self) -> None:
        graph, alike = self.body.graph, index.by_attrs(self.body.graph)
        self._names = list(dict.fromkeys(filter(None, map(xla_cluster, alike.values))))
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self._names)}
        self._cluster = alike.map(lambda node: numbers.get(xla_cluster(node), NONE), np.int32)
        self._is_literal = index.mask(graph, literals(graph))
        self._is_member = (self._cluster != NONE) & ~large_literals(graph)

    @functools.cached_property
    def partitions(self) -> list[Partition]:
        for reason, refused in vetting.refusals(self.body, self._is_member):
            self._refuse(reason, refused)
        self._refuse(COUNTER, counting.counters(self.body) & ~self._is_literal)
        self._refuse(OPTIONAL_WRITE, partial.may_skip_a_write(self.body))
        self._refuse(OPTIONAL_FEED, partial.may_skip_a_feed(self.body))
        partition = self._divide()
        self._refuse(SMALL, ~self._is_worth_a_call(partition))
        members = np.flatnonzero(self._is_member & ~self._is_literal)
        nodes = self.body.graph.nodes
        return [
            Partition(
                self._names[self._cluster[ids[0]]], [nodes[n] for n in ids.tolist()], self._device(ids) or NO_DEVICE
            )
            for ids in sorted(runs(members, partition), key=lambda ids: int(ids[0]))
        ]

    def remarks(self) -> Iterator[Remark]:
        for cluster in sorted(self._on_cycles):
            yield Remark(CYCLE, None, self.body.name, {"cluster": self._names[cluster]})
        for reason, refused in self._refused:
            for n in np.flatnonzero(refused & ~self._is_literal).tolist():
                node = self.body.graph.nodes[n]
                yield Remark(reason, node.name, self.body.name, {"cluster": xla_cluster(node), "op": node.op})

    def _refuse(self, reason: Reason, nodes: Mask) -> bool:
        refused = nodes & self._is_member
        if refused.any():
            self._refused.append((reason, refused))
            self._is_member = self._is_member & ~refused
        return bool(refused.any())

    def _divide(self) -> Ids:
        """Each node's partition. Contracting these leaves no cycle, even if contracting the XLA clusters would."""
        graph = self.body.graph
        size, frame, arcs = len(graph), frames(graph).of_node, _with_frames(graph)
        component = strong_components(arcs)
        if component.max() + 1 < len(component) or frames(graph).mismatched is not None:
            self._refuse(FRAMES, self._is_member)
            return self._cluster
        order = np.argsort(-component).astype(np.int32)
        needs = entries.needs(self.body)
        self._refuse(UNUSED, needs == 0)
        group = self._by_device(
            combined(self._cluster, needs, entries.after_inner_feeds(graph), frame, liveness(graph).ids)
        )
        while True:
            padded = np.full(len(order), NONE, np.int32)
            padded[:size][self._is_member] = group[self._is_member]
            stage = stages(arcs, order, padded)[:size]
            partition = np.where(self._is_member, combined(group, stage), NONE).astype(np.int32)
            if not self._refuse(LIST, self._loose_lists(partition)):
                break
        distinct = np.unique(partition, return_index=True)[1]
        distinct = distinct[self._is_member[distinct]]
        self._on_cycles = set(self._cluster[distinct[np.bincount(group[distinct])[group[distinct]] > 1]].tolist())
        return partition

    def _loose_lists(self, partition: Ids) -> Mask:
        """All that handle a tensor list which is also seen outside one partition."""
        graph = self.body.graph
        seen = index.mask(graph, [*graph.exported, *lists.given_to_caller(self.body)])
        loose = np.zeros(len(graph), np.bool_)
        for users in lists.sharing_groups(self.body):
            loose[users] = seen[users].any() or (partition[users] != partition[users[0]]).any()
        return loose

    def _is_worth_a_call(self, partition: Ids) -> Mask:
        """An XLA cluster that was marked below the minimum size is still wanted, but no fragment of it."""
        graph = self.body.graph
        partition, cluster = partition + 1, self._cluster + 1
        works = ~(index.with_trait(graph, Trait.NO_WORK) | index.is_op(graph, {"ReadVariableOp", "VarIsInitializedOp"}))
        insists = index.by_attrs(graph).map(
            lambda node: node.attrs.get(directives.XLA_COMPILE) is True or bool(calls.callees(self.body.module, node))
        )
        size = np.bincount(partition, works * np.where(insists, self.min_size, 1))[partition]
        return np.asarray(size >= np.bincount(cluster, works)[cluster].clip(1, self.min_size))

    # Devices

    def _by_device(self, group: Ids) -> Ids:
        """Split the groups whose members cannot share a device."""
        apart = np.zeros(len(group), np.bool_)
        for ids in runs(np.flatnonzero(self._is_member & (self._pins.ids > 0)), group):
            apart[ids] = self._device(ids) is None
        return combined(group, np.where(np.isin(group, group[apart]), self._pins.ids, 0))

    def _device(self, members: Ids) -> DeviceName | None:
        return _one_device([self._pins.values[pin] for pin in np.unique(self._pins.ids[members]).tolist() if pin])

    @functools.cached_property
    def _pins(self) -> index.Column[tuple[DeviceName, bool]]:
        """Each node's device and whether a variable holds it there. Number 0 is no pin."""
        graph = self.body.graph
        numbers: dict[tuple[DeviceName, bool], int] = defaultdict(lambda: len(numbers))
        numbers[NO_DEVICE, False] = 0
        ids = np.where(self._is_literal, 0, index.devices(graph).map(lambda device: numbers[device, False], np.int32))
        for n in np.flatnonzero(self._is_member & masks.touches(self.body, DType.RESOURCE)).tolist():
            node = graph.nodes[n]
            taken = (value for value in node.inputs if self.body.dtype(value) is DType.RESOURCE)
            homes = [*(handles(self.body).source(value).device for value in taken), node.device]
            if any(homes):
                ids[n] = numbers[next(filter(None, homes)), True]
        return index.Column(list(numbers), ids)


def _one_device(pins: Collection[tuple[DeviceName, bool]]) -> DeviceName | None:
    """The pin for a call whose members have these pins, or None if there is none."""
    devices = [device for device, _ in pins]
    merged = functools.reduce(DeviceName.filled_from, devices, NO_DEVICE)
    if all(map(merged.satisfies, devices)):
        return next((device for device in devices if device == merged), merged)
    try:
        picked = pick_device_for_xla(devices)
    except DeviceClash:
        return None
    return picked if all(picked.satisfies(device) for device, is_held in pins if is_held) else None


def _with_frames(graph: Graph) -> Arcs:
    """The forward edges, with one more vertex for each loop between its entries and its exits.

    TensorFlow finishes no iteration until every `Enter` has run, whichever of them an `Exit` reads.
    """
    edges, loops = index.edges(graph), frames(graph)
    forward = ~index.is_op(graph, families.BACK_EDGES)[edges.source]
    enters, exits = (np.flatnonzero(index.is_op(graph, names)) for names in (families.ENTERS, families.EXITS))
    tails = np.concatenate([edges.source[forward], enters, len(graph) + loops.of_node[exits]])
    heads = np.concatenate([edges.target[forward], len(graph) + loops.of_node[enters], exits])
    return Arcs.of(len(graph) + len(loops.names), tails, heads)
