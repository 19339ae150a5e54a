"""Mark the XLA clusters of a whole module, callers before their callees."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from passman.ir import Attrs, Body, DeviceName, Graph, Module, Node, calls, directives, index
from passman.ir.caching import bulk_allocation
from passman.ir.index import Column
from passman.passes.xla import marks
from passman.passes.xla.callers import called
from passman.passes.xla.marking import reasons
from passman.passes.xla.marking.candidates import excluded, find_candidates
from passman.passes.xla.marking.clustering import UNCLUSTERED, Clustering, choose_clusters
from passman.passes.xla.marking.compilability import Compilability
from passman.passes.xla.marking.declustering import add_clones, decluster
from passman.passes.xla.marking.explanations import explain
from passman.passes.xla.marking.policy import Policy
from passman.placement import place
from passman.remarks import Reason, Remark

RemarkSink: TypeAlias = Callable[[Callable[[], Iterable[Remark]]], None]
_SMALL_BODY = 100  # nodes
_UNSEEN = ("_output_shapes", "_user_specified_name", "_class")
# The ops that hand their functions to TensorFlow's executor, as they are.
_RUNNERS = calls.FUNCTIONAL | {"BatchFunction", "RemoteCall"}


def mark(module: Module, policy: Policy, devices: Sequence[DeviceName], remark_lazily: RemarkSink) -> Module:
    """The module with new marks in place of any old ones. `devices` serve for the bodies that are not fully placed."""
    with bulk_allocation():
        marker, foreign = _Marker(module, policy, devices, remark_lazily), _foreign_functions(module)
        graphs: dict[str | None, Graph] = {}
        queue = deque([None, *_entry_functions(module)])
        while queue:
            name = queue.popleft()
            if name not in graphs and name not in foreign:
                graphs[name], callees = marker.mark(module.body(name))
                queue += callees
        for body in module.bodies():
            if body.name not in graphs:
                graphs[body.name] = marks.without_xla_clusters(body.graph)
                reason = reasons.FOREIGN_BODY if body.name in foreign else reasons.COMPILED_BODY
                remark_lazily(functools.partial(_for_every_node, body, reason))
        return module.with_graphs(graphs)


class _Marker:
    """What the bodies share: the verdicts on functions, the fuel, and the supply of names."""

    def __init__(self, module: Module, policy: Policy, devices: Sequence[DeviceName], remark_lazily: RemarkSink):
        self.module, self.policy, self.devices, self.remark_lazily = module, policy, devices, remark_lazily
        self.judge = Compilability(module, policy.tensor_lists)
        self.spent, self.numbers = 0, itertools.count()
        self.alike: dict[Hashable, Clustering] = {}
        self._seen: dict[int, int] = {}  # by the id of a set of attributes, the number of what clustering sees of it
        self._numbers: dict[Attrs, int] = {}

    def mark(self, body: Body) -> tuple[Graph, list[str]]:
        """The marked graph, and the functions that it still runs outside XLA."""
        if not body.graph.nodes:
            return body.graph, []
        clustering, cloned = self._cluster_once(body), None
        if self.policy.decluster:
            clustering, cloned = decluster(clustering)
        names = self._name(clustering.cluster)
        self.remark_lazily(lambda: explain(clustering if clustering.body is body else self._cluster(body), names))
        graph = marks.opted_out(_with_marks(body.graph, clustering.cluster, names), excluded(body.graph, self.policy))
        if cloned is not None and cloned.any():
            graph = add_clones(self.module.with_graphs({body.name: graph}).body(body.name), cloned)
        return graph, _run_outside(body, clustering.cluster)

    def _cluster_once(self, body: Body) -> Clustering:
        """A model with a branch in each layer has hundreds of small functions that differ only in names and shapes."""
        if len(body.graph) > _SMALL_BODY or not self.policy.sees_only_structure:
            return self._cluster(body)
        structure = self._structure(body.graph)
        if len(self.devices) > 1:  # then it matters where its callers run
            placed = _placement(body, self.devices)
            structure = structure, tuple(placed.values), placed.ids.tobytes()
        if (clustering := self.alike.get(structure)) is None:
            clustering = self.alike[structure] = self._cluster(body)
        return clustering

    def _cluster(self, body: Body) -> Clustering:
        devices, policy = _placement(body, self.devices), self.policy
        if policy.single_gpu_only and len({d for d in _in_use(devices) if d.type == "GPU"}) != 1:
            policy = attrs.evolve(policy, jit_on=frozenset())
        out = find_candidates(body, devices, policy, self.judge)
        if policy.fuel is not None:
            candidates = np.flatnonzero(out.remaining).astype(np.int32)
            out.add(candidates[max(policy.fuel - self.spent, 0) :], reasons.OUT_OF_FUEL)
            self.spent += len(candidates)
        return choose_clusters(body, devices, policy, out)

    def _name(self, cluster: index.Ids) -> dict[int, str]:
        """Number the XLA clusters in the order of their first members."""
        groups = dict.fromkeys(cluster[cluster != UNCLUSTERED].tolist())
        return {group: f"cluster_{next(self.numbers)}" for group in groups}

    def _structure(self, graph: Graph) -> Hashable:
        """All that clustering and placement see of a graph."""
        ids = graph.ids

        def shape_of(node: Node) -> Hashable:
            if (seen := self._seen.get(id(node.attrs))) is None:
                seen = self._numbers.setdefault(node.attrs.without(*_UNSEEN), len(self._numbers))
                self._seen[id(node.attrs)] = seen
            inputs = [(ids[name], port) for name, port in node.inputs]
            ties = tuple(map(ids.get, node.colocated_with)) if "_class" in node.attrs else ()
            return node.op, seen, node.device.spelling, ties, *inputs, *map(ids.get, node.controls)

        results = frozenset((ids[name], port) for s in graph.signatures.values() for name, port in s.outputs.values())
        return tuple(map(shape_of, graph)), frozenset(map(ids.get, graph.feeds)), results


def _run_outside(body: Body, cluster: index.Ids) -> list[str]:
    if not calls.call_graph(body.module)[body.name]:
        return []
    signatures = index.by_signature(body.graph)
    outside = (signatures.values[signature] for signature in np.unique(signatures.ids[cluster == UNCLUSTERED]).tolist())
    callees = (
        name for node in outside if not directives.must_compile(node) for name in calls.callees(body.module, node)
    )
    return [name for name in callees if name in body.module.functions]


def _placement(body: Body, devices: Sequence[DeviceName]) -> Column[DeviceName]:
    written = index.devices(body.graph)
    if all(device.is_full for device in written.values):
        return written
    return place(body, tuple(devices), lenient=True).device


def _in_use(devices: Column[DeviceName]) -> list[DeviceName]:
    return [devices.values[number] for number in np.unique(devices.ids).tolist()]


def _with_marks(graph: Graph, cluster: index.Ids, names: Mapping[int, str]) -> Graph:
    if not names:
        return marks.without_xla_clusters(graph)
    alike = index.by_attrs(graph)
    count = len(alike.values)
    pairs, ids = np.unique(cluster.astype(np.int64) * count + alike.ids, return_inverse=True)
    values = [marks.marked(alike.values[pair % count].attrs, names.get(pair // count)) for pair in pairs.tolist()]
    return index.relabel(graph, attrs=Column(values, ids.astype(np.int32)))


def _entry_functions(module: Module) -> list[str]:
    """The functions that may be called from outside the module, unless such a call compiles them whole."""
    return [
        name
        for name, function in module.functions.items()
        if (name in module.exported_functions or name not in called(module))
        and not function.attrs.get(directives.XLA_MUST_COMPILE)
    ]


def _foreign_functions(module: Module) -> set[str]:
    """The functions that tf.data runs, or that some op takes apart, as `SymbolicGradient` does."""

    def is_runner(node: Node) -> bool:
        return node.op in _RUNNERS or node.op in module.functions

    if not module.functions:
        return set()
    nodes = (node for body in module.bodies() for node in index.by_signature(body.graph).values if not is_runner(node))
    tagged = (name for name, function in module.functions.items() if function.attrs.get("_tf_data_function"))
    return calls.reachable(module, [*tagged, *(name for node in nodes for name in node.attrs.callees)])


def _for_every_node(body: Body, reason: Reason) -> Iterator[Remark]:
    return (Remark(reason, node.name, body.name) for node in body)
