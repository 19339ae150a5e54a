"""Carry facts through one graph, to a fixed point where it has Switch/Merge loops."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs

from passman.ir import index
from passman.ir.caching import bulk_allocation
from passman.ir.graph import Graph, Node, Value
from passman.ir.inference import table
from passman.ir.inference.fact import UNKNOWN, Fact, join_all
from passman.ir.inference.plan import Plan
from passman.ir.inference.table import Op
from passman.ir.traits import families

Facts: TypeAlias = tuple[Fact, ...]
# Changes what a node's rule found: for a parameter or a feed. It gets the node's input and output facts.
Override: TypeAlias = Callable[[Facts, Facts], Facts]
# The outputs of a node that runs functions, or None for any other node.
Caller: TypeAlias = Callable[[Op, Facts], Facts | None]


@attrs.frozen(eq=False)
class Solution:
    """A fact for every value of a graph. It does not refer to a module, so it outlives edits to other functions."""

    graph: Graph
    plan: Plan
    facts: list[Fact]
    given: frozenset[str]  # the nodes whose outputs come from outside
    exits: dict[tuple[str, int], int | None] = attrs.Factory(dict)  # where counters stop, once asked

    def fact(self, value: Value) -> Fact:
        n, first = self.id(value.node), self.plan.first
        return self.facts[first[n] + value.port] if 0 <= value.port < first[n + 1] - first[n] else UNKNOWN

    def inputs(self, node: Node) -> Facts:
        n, plan = self.id(node.name), self.plan
        return tuple(map(self.facts.__getitem__, plan.sources[plan.start[n] : plan.start[n + 1]]))

    def outputs(self, node: Node) -> Facts:
        n, first = self.id(node.name), self.plan.first
        return tuple(self.facts[first[n] : first[n + 1]])

    def id(self, name: str) -> int:
        try:
            return self.graph.ids[name]
        except KeyError:
            return self.graph.ids[self.graph[name].name]  # the graph raises an error with a suggestion


@bulk_allocation()
def solve(graph: Graph, plan: Plan, overrides: Mapping[str, Override], call: Caller) -> Solution:
    solver = _Solver(graph, plan, {graph.ids[name]: change for name, change in overrides.items()}, call)
    for stage in plan.stages:
        solver.sweep(stage)
        if plan.has_loops:
            solver.settle(stage)
    return Solution(graph, plan, solver.facts, frozenset(overrides))


class _Solver:
    def __init__(self, graph: Graph, plan: Plan, overrides: Mapping[int, Override], call: Caller) -> None:
        self.graph, self.plan, self.overrides, self.call = graph, plan, overrides, call
        self.facts: list[Any] = [None] * plan.first[-1] + [UNKNOWN]  # None until a node has run
        self.ops: list[Op | None] = list(plan.ops)
        for n in overrides:
            self.ops[n] = None  # so that the memo never answers for it
        self.position: dict[int, int] = {}  # of the nodes that have run, in a graph with loops
        self.merges: set[int] = set()  # those that close a loop

    def sweep(self, nodes: list[int]) -> None:
        """Run each node once. On a graph like one seen before, this loop is all the work."""
        facts, ops, first, sources, start = self.facts, self.ops, self.plan.first, self.plan.sources, self.plan.start
        fact, recall = facts.__getitem__, table.memo.get
        for n in nodes:
            key = (ops[n], *map(fact, sources[start[n] : start[n + 1]]))
            facts[first[n] : first[n + 1]] = recall(key) or self.evaluate(n, key[1:])

    def evaluate(self, n: int, given: tuple[Any, ...]) -> Facts:
        op = self.plan.ops[n]
        if not op.declared:
            return ()
        inputs = tuple(fact for fact in given if fact is not None)  # a Merge first runs without its back edge
        outputs = self.call(op, inputs)
        if outputs is None:
            outputs = table.apply(op, inputs)
            table.remember((op, *given), outputs)
        return self.overrides[n](inputs, outputs) if n in self.overrides else outputs

    def settle(self, stage: list[int]) -> None:
        """Follow the back edges from this stage, and rerun what changes. Merges only ever widen, so this ends."""
        nodes, position = self.graph.nodes, self.position
        position.update({n: p for p, n in enumerate(stage, len(position))})
        later = {user for n in stage if nodes[n].op in families.BACK_EDGES for user in self.users(n)}
        while later:
            self.merges |= later
            queued, later = later, set()
            heap = sorted((position[n], n) for n in queued)
            while heap:
                here, n = heapq.heappop(heap)
                if not self.rerun(n):
                    continue
                for user in self.users(n):
                    if position[user] <= here:
                        later.add(user)
                    elif user not in queued:
                        queued.add(user)
                        heapq.heappush(heap, (position[user], user))

    def rerun(self, n: int) -> bool:
        slots = slice(self.plan.first[n], self.plan.first[n + 1])
        before = self.facts[slots]
        self.sweep([n])
        if n in self.merges:
            self.facts[slots] = join_all(before, self.facts[slots])
        return self.facts[slots] != before

    def users(self, n: int) -> list[int]:
        """Those that have run."""
        edges = index.edges(self.graph)
        targets = edges.target[edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]]
        return [user for user in targets.tolist() if user in self.position]
