"""When each node is live. An XLA cluster is skipped if any input is dead, so its members must live and die together."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from passman.ir import index, walks
from passman.ir.caching import analysis
from passman.ir.dataflow.frames import OUTSIDE, cycle_graph, frames
from passman.ir.dataflow.predicates import Kind, Predicate, Predicates
from passman.ir.graph import Graph, Node, Value
from passman.ir.index import Column
from passman.ir.tensor import Tensor
from passman.ir.traits import families
from passman.ir.types import DType

_SOURCES = families.SWITCHES | families.RECEIVES | families.BACK_EDGES


@analysis
def liveness(graph: Graph) -> Column[Predicate]:
    """The condition under which each node runs. Only nodes downstream of a branch or a loop take any work."""
    solver, numbers = _Solver(graph), np.zeros(len(graph), np.int32)
    if (sources := index.is_op(graph, _SOURCES)).any():
        for frame, nodes in _batches(graph, walks.downstream(index.edges(graph), sources)):
            if frame == OUTSIDE:
                solver.visit_all(nodes)
            else:
                solver.solve_loop(nodes)
        numbers[[graph.ids[name] for name in solver.live]] = [live.number for live in solver.live.values()]
    return Column(solver.make.all, numbers)


def _batches(graph: Graph, chosen: index.Mask) -> list[tuple[int, list[Node]]]:
    """The chosen nodes in topological order, with those of each outermost loop together."""
    order, outermost = index.order(graph), frames(graph).outermost()
    order = order[chosen[order]]
    if frames(graph).names:
        rank = np.argsort(cycle_graph(graph).topological_order())
        vertex = np.where(outermost[order] == OUTSIDE, order, len(graph) + outermost[order])
        order = order[np.argsort(rank[vertex], kind="stable")]
    runs = itertools.groupby(order.tolist(), outermost.tolist().__getitem__)
    return [(frame, [graph.nodes[n] for n in run]) for frame, run in runs]


class _Solver:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.make = graph, Predicates()
        self.live: dict[str, Predicate] = {}
        self._branches: dict[Value, Predicate] = {}  # the outputs of switches, which are live less often than they

    def visit_all(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._visit(node)

    def solve_loop(self, nodes: list[Node]) -> None:
        """Suppose first that the variables of a loop all live together. If that is not borne out, tell them apart."""
        heads = {node.name: node for node in nodes if node.op in families.MERGES and self._back_edges(node)}
        loops = {name: self._loop_of(name) for name in heads}
        self._iterate(nodes, {name: self.make.symbol(f"loop {loop!r} is running") for name, loop in loops.items()})
        found = defaultdict(set)
        for name, loop in loops.items():
            found[loop].add(self.live[name])
        if any(len(each) > 1 or each.pop().kind is not Kind.RECURRENCE for each in found.values()):
            self._iterate(nodes, {name: self._own_symbol(name) for name in heads})

    def _iterate(self, nodes: list[Node], heads: dict[str, Predicate]) -> None:
        """Go round once with a symbol for each loop `Merge`, and again with the recurrences that this reveals."""
        self.live |= heads
        self.visit_all([node for node in nodes if node.name not in heads])
        steps = {name: self._step(self.graph[name], symbol) for name, symbol in heads.items()}
        for node in nodes:
            if step := steps.get(node.name):
                entries = [self._of(value) for value in node.inputs if value not in self._back_edges(node)]
                start = self.make.any_of(entries + [self._waited(name) for name in node.controls])
                self.live[node.name] = self.make.recurrence(start, step, self._loop_of(node.name))
            elif node.op not in families.MERGES:  # as in TensorFlow, the Merge of a branch keeps its first predicate
                self._visit(node)

    def _step(self, head: Node, symbol: Predicate) -> Predicate | None:
        """If the next iteration is live exactly when this one is and X holds, that X."""
        back, *more = map(self._of, self._back_edges(head))
        rest = [term for term in back.operands if term is not symbol]
        if more or back.kind is not Kind.AND or symbol not in back.operands or any(t.mentions(symbol) for t in rest):
            return None
        return self.make.all_of(rest)

    def _visit(self, node: Node) -> None:
        inputs = list(map(self._of, node.inputs))
        if node.op in families.MERGES:
            live = self._own_symbol(node.name) if self._back_edges(node) else self.make.any_of(inputs)
        elif node.op == "ControlTrigger":
            live = self.make.true
        else:
            inputs += map(self._waited, node.controls)
            live = self.make.all_of([*inputs, self._own_symbol(node.name)] if node.op in families.RECEIVES else inputs)
        if node.name in self.graph.feeds and live is not self.make.true:
            live = self._own_symbol(node.name)  # once fed, it is live whatever its inputs are
        self.live[node.name] = live
        if node.op in families.SWITCHES:
            for port, conditions in enumerate(self._conditions(node)):
                self._branches[node.output(port)] = self.make.all_of(inputs + conditions)

    def _conditions(self, switch: Node) -> list[list[Predicate]]:
        """For each output, what must hold for it to be taken."""
        if switch.op != "_SwitchN":
            taken = self._test(switch.inputs[1], True)
            return [[self.make.negation(taken)], [taken]]
        tests = [self._test(switch.inputs[1], i) for i in range(switch.attrs["num_outs"] - 1)]
        failed = list(map(self.make.negation, tests))
        return [[*failed[:i], test] for i, test in enumerate(tests)] + [failed]

    def _test(self, value: Value, expected: int) -> Predicate:
        source = self.graph[value]
        tensor = source.attrs.get("value") if source.op == "Const" and source.name not in self.graph.feeds else None
        if isinstance(tensor, Tensor) and tensor.size == 1 and tensor.dtype in (DType.BOOL, DType.INT32):
            return self.make.true if tensor.numpy().item() == expected else self.make.false
        return self.make.symbol(f"{str(value)!r} is {str(expected).lower()}")

    def _of(self, value: Value) -> Predicate:
        return self._branches.get(value) or self._waited(value.node)

    def _waited(self, name: str) -> Predicate:
        return self.live.get(name, self.make.true)

    def _own_symbol(self, name: str) -> Predicate:
        return self.make.symbol(f"{name!r} is live")

    def _back_edges(self, merge: Node) -> list[Value]:
        return [value for value in merge.inputs if self.graph[value].op in families.BACK_EDGES]

    def _loop_of(self, name: str) -> str:
        loops = frames(self.graph)
        return loops.names[int(loops.of_node[self.graph.ids[name]])]
