"""The condition under which each node of a Switch/Merge graph is alive."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from passman.ir import index, sequencing
from passman.ir.caching import analysis
from passman.ir.dataflow import copies
from passman.ir.graph import Node, Value
from passman.ir.module import Body
from passman.ir.traits import families

UNKNOWN_PORT = -1  # with a Merge as the predicate: whatever keeps that Merge alive, which equals no other condition


class Side(NamedTuple):
    """That a Switch on this predicate sends its value to this port."""

    predicate: Value
    port: int


Guard: TypeAlias = frozenset[Side]  # all must hold


class Guards:
    def __init__(self, body: Body) -> None:
        self.body, self.graph = body, body.graph
        self._nodes: dict[str, Guard] = {}
        self.joins: dict[str, Value] = {}  # the predicate of each Merge that joins the two sides of one
        for node in index.in_order(self.graph, sequencing.conditional(self.graph)):
            is_merge = node.op in families.MERGES
            self._nodes[node.name] = self._merged(node) if is_merge else self._joint(node)

    def of_node(self, name: str) -> Guard:
        return self._nodes.get(name, frozenset())

    def of_value(self, value: Value) -> Guard:
        node = self.graph[value]
        if node.op not in families.SWITCHES:
            return self.of_node(node.name)
        predicate = self.predicate(node)
        leaves_loop = self.graph[predicate].op == "LoopCond" and not value.port  # as every loop does in the end
        return self.of_node(node.name) | (set() if leaves_loop else {Side(predicate, value.port)})

    def predicate(self, switch: Node) -> Value:
        value, *earlier = copies.chain(self.graph, switch.inputs[1])
        return [value, *(each for each in earlier if not copies.may_be_reference(self.body, self.graph[each]))][-1]

    def _joint(self, node: Node) -> Guard:
        if node.op == "ControlTrigger":  # it runs even if its inputs are dead
            return frozenset()
        return frozenset[Side]().union(*map(self.of_value, node.inputs), *map(self.of_node, node.controls))

    def _merged(self, merge: Node) -> Guard:
        forward = [self.of_value(v) for v in merge.inputs if self.graph[v].op not in families.BACK_EDGES]
        if len(forward) == 1:
            return forward[0]
        if len(forward) == len(merge.inputs) == 2:
            a, b = forward
            if len(a - b) == len(b - a) == 1 and a ^ b == {Side(min(a ^ b).predicate, port) for port in (0, 1)}:
                self.joins[merge.name] = min(a ^ b).predicate
                return a & b
        common = frozenset.intersection(*forward) if forward else frozenset()
        return common | {Side(merge.output(), UNKNOWN_PORT)}


@analysis
def guards(body: Body) -> Guards:
    return Guards(body)
