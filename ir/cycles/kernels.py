"""The operations of a `Dag`, for other Numba kernels to call on `Dag.state`.

Any id that was merged into a node names that node, and results name nodes by the id that survived. An unknown or
removed id raises ValueError. Contraction and removal never need more room; `Dag.reserve` makes room for additions.
Queries use scratch space in the state, so one state serves one thread at a time.
"""

import numpy as np

from passman.ir.cycles.adjacency import connect, disconnect, find_edge, move_edges, neighbours
from passman.ir.cycles.order import label_run, link_after, unlink
from passman.ir.cycles.search import LOOK_ONLY, REORDER, path_through, search
from passman.ir.cycles.state import IN, NONE, OUT, DagState, Ids, Records, wide
from passman.ir.jit import borrowing_kernel, kernel

__all__ = [
    "NONE",
    "add_edge",
    "add_nodes",
    "can_contract",
    "contract",
    "detour",
    "find",
    "has_edge",
    "lookup",
    "path",
    "predecessors",
    "reaches",
    "remove_edge",
    "remove_node",
    "successors",
    "topological_order",
]


@borrowing_kernel
def lookup(dag: DagState, node: int) -> int:
    """The surviving id of the node that holds `node`, or NONE if it is unknown or removed."""
    return _survivor(dag.nodes, wide(node)) if 0 <= node < dag.counts[0].ids else NONE


@borrowing_kernel
def _survivor(nodes: Records, node: int) -> int:
    while node != NONE and nodes[node].merged_into != node:
        parent = nodes[node].merged_into
        if parent != NONE:
            parent = nodes[node].merged_into = nodes[parent].merged_into
        node = parent
    return node


@borrowing_kernel
def find(dag: DagState, node: int) -> int:
    """The surviving id of the node that holds `node`."""
    survivor = lookup(dag, node)
    if survivor == NONE:
        raise ValueError("the node is not in the graph")
    return survivor


@borrowing_kernel
def add_nodes(dag: DagState, count: int) -> int:
    """Add `count` nodes with consecutive ids at the end of the order, and return the first id."""
    nodes, counts = dag.nodes, dag.counts[0]
    start, last = wide(counts.ids), wide(nodes[NONE].before)
    if not 0 <= count <= len(dag.first) - start:
        raise ValueError("no room is reserved for that many nodes")
    for node in range(start, start + count):
        nodes[node].merged_into = node
        dag.first[node, OUT] = dag.first[node, IN] = NONE
        link_after(nodes, wide(nodes[NONE].before), node)
    label_run(nodes, last, NONE, count)
    counts.ids += count
    counts.nodes += count
    return start


@borrowing_kernel
def remove_node(dag: DagState, node: int) -> None:
    """Remove a node, its edges and all that was merged into it."""
    node = find(dag, node)
    for side in range(2):
        while dag.first[node, side] != NONE:
            disconnect(dag, wide(dag.first[node, side]))
    unlink(dag.nodes, node)
    dag.nodes[node].merged_into = NONE
    dag.counts[0].nodes -= 1


@borrowing_kernel
def has_edge(dag: DagState, source: int, target: int) -> bool:
    return find_edge(dag.first, dag.arcs, find(dag, source), find(dag, target)) != NONE


@borrowing_kernel
def add_edge(dag: DagState, source: int, target: int) -> bool:
    """Add the edge unless it would close a cycle. True if the graph has it afterwards."""
    source, target = find(dag, source), find(dag, target)
    if dag.nodes[source].label < dag.nodes[target].label:
        if find_edge(dag.first, dag.arcs, source, target) != NONE:
            return True
    elif source == target or search(dag, target, source, NONE, REORDER) != NONE:
        return False
    if 2 * dag.counts[0].edges == len(dag.arcs):
        raise ValueError("no room is reserved for another edge")
    connect(dag, source, target)
    return True


@borrowing_kernel
def remove_edge(dag: DagState, source: int, target: int) -> bool:
    """Remove the edge. False if there was none."""
    edge = find_edge(dag.first, dag.arcs, find(dag, source), find(dag, target))
    if edge != NONE:
        disconnect(dag, edge)
    return edge != NONE


@borrowing_kernel
def can_contract(dag: DagState, source: int, target: int) -> bool:
    """Whether the edge exists and is the only path from `source` to `target`."""
    source, target = find(dag, source), find(dag, target)
    edge = find_edge(dag.first, dag.arcs, source, target)
    return edge != NONE and search(dag, source, target, edge, LOOK_ONLY) == NONE


@borrowing_kernel
def contract(dag: DagState, source: int, target: int) -> int:
    """Merge the ends of an edge and return the surviving id, or NONE unless `can_contract`.

    The end with more edges survives, and `source` on a tie, so that the fewer edges move.
    """
    nodes, source, target = dag.nodes, find(dag, source), find(dag, target)
    edge = find_edge(dag.first, dag.arcs, source, target)
    if edge == NONE:
        return NONE
    # A search that finds no path leaves the two side by side, where either place suits the merged node.
    if nodes[source].after != target and search(dag, source, target, edge, REORDER) != NONE:
        return NONE
    survivor, merged = (target, source) if nodes[target].degree > nodes[source].degree else (source, target)
    disconnect(dag, edge)
    move_edges(dag, merged, survivor)
    unlink(nodes, merged)
    nodes[merged].merged_into = survivor
    dag.counts[0].nodes -= 1
    return survivor


@borrowing_kernel
def reaches(dag: DagState, source: int, target: int) -> bool:
    """Whether a path leads from `source` to `target`. A node reaches itself."""
    source, target = find(dag, source), find(dag, target)
    return source == target or _edge_on_path(dag, source, target, NONE) != NONE


@kernel
def path(dag: DagState, source: int, target: int) -> Ids:
    """The nodes of a path from `source` to `target`, both included. Empty if there is none."""
    source, target = find(dag, source), find(dag, target)
    if source != target:
        return path_through(dag, _edge_on_path(dag, source, target, NONE))
    alone = np.empty(1, np.int32)
    alone[0] = source
    return alone


@kernel
def detour(dag: DagState, source: int, target: int) -> Ids:
    """A path from `source` to `target` through some other node: what blocks a contraction. Empty if there is none."""
    source, target = find(dag, source), find(dag, target)
    return path_through(dag, _edge_on_path(dag, source, target, find_edge(dag.first, dag.arcs, source, target)))


@borrowing_kernel
def _edge_on_path(dag: DagState, source: int, target: int, ignored_edge: int) -> int:
    if dag.nodes[source].label >= dag.nodes[target].label:
        return NONE
    return search(dag, source, target, ignored_edge, LOOK_ONLY)


@kernel
def successors(dag: DagState, node: int) -> Ids:
    """A snapshot, which is safe to walk while contracting."""
    return neighbours(dag.arcs, wide(dag.first[find(dag, node), OUT]))


@kernel
def predecessors(dag: DagState, node: int) -> Ids:
    """A snapshot, which is safe to walk while contracting."""
    return neighbours(dag.arcs, wide(dag.first[find(dag, node), IN]))


@kernel
def topological_order(dag: DagState) -> Ids:
    """A snapshot of the nodes, each before its successors. Reversed, it is a post-order."""
    order, node = np.empty(dag.counts[0].nodes, np.int32), NONE
    for position in range(len(order)):
        order[position] = node = dag.nodes[node].after
    return order
