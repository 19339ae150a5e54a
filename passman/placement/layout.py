"""A graph as TensorFlow's placer sees it. Its answers depend on the order of nodes and edges, so that is copied too."""

from __future__ import annotations

from collections.abc import Mapping

import attrs
import numpy as np

from passman import ir
from passman.ir import index
from passman.ir.traits import families
from passman.placement import kernels
from passman.placement.traits import inspected_callee


@attrs.frozen(eq=False)
class Layout:
    """The nodes of a body keep their ids in `graph`. After them comes an `Identity` for each edge of an inspected call.

    Those stand for the call's parameters and results, which may live on other devices than the call itself.
    """

    graph: ir.Graph
    order: index.Ids  # node ids, in the order of TensorFlow's ids
    calls: Mapping[int, ir.FuncRef] = attrs.Factory(dict)
    stands_for: Mapping[int, int] = attrs.Factory(dict)  # for each added node, one that the user knows
    rewired: Mapping[tuple[int, int], int] = attrs.Factory(dict)  # when the edge into a node's slot was last made

    def name(self, n: int) -> str:
        """The name by which the user knows node `n`."""
        return self.graph.nodes[self.stands_for.get(n, n)].name

    def by_age(self, chosen: index.Ids) -> index.Ids:
        """These edges, in the order in which TensorFlow would have made them."""
        edges, count = index.edges(self.graph), len(self.graph)
        position = np.empty(count, np.int64)
        position[self.order] = np.arange(count)
        source, target = position[edges.source[chosen]], position[edges.target[chosen]]
        age = np.where(source > target, target + count, target)  # a loop's back edges are added last
        if self.rewired:
            for i, end in enumerate(zip(edges.target[chosen].tolist(), edges.slot[chosen].tolist(), strict=True)):
                if end in self.rewired:
                    age[i] = 2 * count + self.rewired[end]
        return chosen[np.argsort(age, kind="stable")]


def lay_out(module: ir.Module, graph: ir.Graph) -> Layout:
    order = _import_order(graph)
    is_inspected = index.by_signature(graph).map(lambda node: inspected_callee(module, node) is not None)
    if not is_inspected.any():
        return Layout(graph, order)
    isolation = _Isolation(Layout(graph, order))
    calls = {n: inspected_callee(module, graph.nodes[n]) for n in order[is_inspected[order]].tolist()}
    for call in calls:
        isolation.isolate(call)
    order = np.concatenate([order, np.arange(len(graph), len(isolation.nodes), dtype=np.int32)])
    callees = {n: callee for n, callee in calls.items() if callee}
    return Layout(ir.Graph(tuple(isolation.nodes)), order, callees, isolation.stands_for, isolation.rewired)


def _import_order(graph: ir.Graph) -> index.Ids:
    return kernels.import_order(index.edges(graph), index.is_op(graph, families.BACK_EDGES))


class _Isolation:
    def __init__(self, plain: Layout) -> None:
        self._plain = plain
        self.nodes = list(plain.graph.nodes)
        self.stands_for: dict[int, int] = {}
        self.rewired: dict[tuple[int, int], int] = {}
        self._clock = 0

    def isolate(self, call: int) -> None:
        node = self.nodes[call]
        for slot, dtype in enumerate(node.attrs["Tin"]):
            self._interpose(call, call, slot, dtype)
        readers = self._readers(call)
        used = {self.nodes[reader].inputs[slot].port for reader, slot in readers}
        for reader, slot in readers:
            self._interpose(call, reader, slot, node.attrs["Tout"][self.nodes[reader].inputs[slot].port])
        for port, dtype in enumerate(node.attrs["Tout"]):
            if port not in used:
                self._add(call, node.output(port), dtype)

    def _readers(self, call: int) -> list[tuple[int, int]]:
        """Calls are isolated in import order, so a call's own readers have not been touched yet."""
        edges = index.edges(self._plain.graph)
        out = edges.out_edge[edges.out_start[call] : edges.out_start[call + 1]]
        out = self._plain.by_age(out[edges.slot[out] != index.CONTROL])
        return list(zip(edges.target[out].tolist(), edges.slot[out].tolist(), strict=True))

    def _interpose(self, call: int, reader: int, slot: int, dtype: ir.DType) -> None:
        node = self.nodes[reader]
        value = self._add(call, node.inputs[slot], dtype)
        self.nodes[reader] = attrs.evolve(node, inputs=(*node.inputs[:slot], value, *node.inputs[slot + 1 :]))
        self._touch(reader, slot)

    def _add(self, call: int, value: ir.Value, dtype: ir.DType) -> ir.Value:
        n = len(self.nodes)
        self.nodes.append(ir.Node(f"^{n}", "Identity", (value,), attrs=ir.Attrs({"T": dtype})))  # no real name has a ^
        self.stands_for[n] = call
        self._touch(n, 0)
        return self.nodes[n].output()

    def _touch(self, n: int, slot: int) -> None:
        self.rewired[n, slot] = self._clock
        self._clock += 1
