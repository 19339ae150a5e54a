"""The order of resource ops. An XLA cluster does all its reads first and all its writes last.

So no path within one may lead from a write to a read, even of another variable: two handles may be aliases. Listing
such pairs takes quadratic space. Instead each node has two bits, which hold within its group: a write leads to it, and
it leads to a read. A path between two groups that can merge stays inside them, so it shows on one edge between them.
"""

from __future__ import annotations

from collections import deque
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from passman.ir import Graph, Module, Node, analysis, calls, index
from passman.ir.attributes import FuncRef
from passman.ir.cycles import DagState, kernels
from passman.ir.cycles.state import wide
from passman.ir.index import Edges, Ids
from passman.ir.jit import borrowing_kernel
from passman.passes.xla import ops

Effects: TypeAlias = npt.NDArray[np.uint8]
READS, WRITES = 1, 2
MODIFIES = READS | WRITES


def effect(module: Module, node: Node, look_into_loops: bool = False) -> int:
    """What a node does to resources. TensorFlow assumes the worst of a call, however pure."""
    if look_into_loops and node.op in calls.WHILES:
        return _effect_through_calls(module, node, _function_effects(module))
    if node.op in module.functions or any(type(value) is FuncRef for value in node.attrs.values()):
        return MODIFIES
    return _own_effect(node.op)


def _own_effect(op: str) -> int:
    if op in ops.MODIFIES or op.startswith(ops.MODIFYING_PREFIXES):
        return MODIFIES
    return READS * (op in ops.READS) | WRITES * (op in ops.WRITES)


def _effect_through_calls(module: Module, node: Node, known: dict[str, int]) -> int:
    total = _own_effect(node.op)
    for name in calls.callees(module, node):
        total |= known.get(name, MODIFIES)
    return total


@analysis
def _function_effects(module: Module) -> dict[str, int]:
    known: dict[str, int] = {}
    for name in calls.bottom_up(module):
        known[name] = 0
        for node in index.by_signature(module.functions[name].graph).values:
            known[name] |= _effect_through_calls(module, node, known)
    return known


@borrowing_kernel
def would_reorder(edges: Edges, crossing: Ids, paths: Effects) -> bool:
    """Whether a write leads to a read over one of the edges between two groups."""
    for e in crossing:  # noqa: SIM110
        if paths[edges.source[e]] & WRITES and paths[edges.target[e]] & READS:
            return True
    return False


@borrowing_kernel
def extend_paths(dag: DagState, edges: Edges, crossing: Ids, paths: Effects, stack: Ids) -> None:
    """Bring the bits up to date after a merge. Each is set once, so all merges together take linear time."""
    for e in crossing:
        source, target = wide(edges.source[e]), wide(edges.target[e])
        if paths[source] & WRITES:
            _flood(dag, edges, paths, stack, target, wide(WRITES))
        if paths[target] & READS:
            _flood(dag, edges, paths, stack, source, wide(READS))


@borrowing_kernel
def _flood(dag: DagState, edges: Edges, paths: Effects, stack: Ids, start: int, bit: int) -> None:
    if paths[start] & bit:
        return
    paths[start] |= bit
    group, stack[0], depth = kernels.find(dag, start), start, 1
    starts = edges.out_start if bit == WRITES else edges.in_start
    while depth:
        depth -= 1
        node = stack[depth]
        for i in range(starts[node], starts[node + 1]):
            far = wide(edges.target[edges.out_edge[i]] if bit == WRITES else edges.source[i])
            if not paths[far] & bit and kernels.find(dag, far) == group:
                paths[far] |= bit
                stack[depth] = far
                depth += 1


def nearest(graph: Graph, group: Ids, effects: Effects, start: int, bit: int) -> Node:
    """The write within its group that leads to `start`, or the read that `start` leads to."""
    edges, queue, seen = index.edges(graph), deque([start]), {start}
    while not effects[n := queue.popleft()] & bit:
        if bit == WRITES:
            far = edges.source[edges.in_start[n] : edges.in_start[n + 1]]
        else:
            far = edges.target[edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]]
        fresh = sorted(set(far[group[far] == group[start]].tolist()) - seen)
        seen.update(fresh)
        queue += fresh
    return graph.nodes[n]
