"""Edges, as linked lists of arcs. Nothing here knows of the order or of cycles."""

import numpy as np

from passman.ir.cycles.state import IN, NONE, OUT, DagState, Ids, Records, wide
from passman.ir.jit import borrowing_kernel, kernel


@borrowing_kernel
def _attach(first: Ids, arcs: Records, arc: int) -> None:
    owner, side = arcs[arc ^ 1].far, arc & 1
    head = first[owner, side]
    arcs[arc].previous, arcs[arc].next = NONE, head
    if head != NONE:
        arcs[head].previous = arc
    first[owner, side] = arc


@borrowing_kernel
def _detach(first: Ids, arcs: Records, arc: int) -> None:
    previous, following = arcs[arc].previous, arcs[arc].next
    if previous == NONE:
        first[arcs[arc ^ 1].far, arc & 1] = following
    else:
        arcs[previous].next = following
    if following != NONE:
        arcs[following].previous = previous


@borrowing_kernel
def connect(dag: DagState, source: int, target: int) -> None:
    """Add an edge at the front of both lists. The caller has made sure of room."""
    counts, arcs = dag.counts[0], dag.arcs
    edge = counts.free_edge
    if edge == NONE:
        edge = counts.used_arcs
        counts.used_arcs += 2
    else:
        counts.free_edge = arcs[edge].next
    counts.edges += 1
    arcs[edge + OUT].far, arcs[edge + IN].far = target, source
    for arc in range(edge, edge + 2):
        _attach(dag.first, arcs, arc)
        dag.nodes[arcs[arc].far].degree += 1


@borrowing_kernel
def disconnect(dag: DagState, either_arc: int) -> None:
    counts, arcs, edge = dag.counts[0], dag.arcs, either_arc & ~1
    for arc in range(edge, edge + 2):
        _detach(dag.first, arcs, arc)
        dag.nodes[arcs[arc].far].degree -= 1
    arcs[edge].next = counts.free_edge
    counts.free_edge = edge
    counts.edges -= 1


@borrowing_kernel
def find_edge(first: Ids, arcs: Records, source: int, target: int) -> int:
    """The edge, or NONE. Walking both lists in step costs only as much as the shorter, so hubs are cheap."""
    outgoing, incoming = first[source, OUT], first[target, IN]
    while outgoing != NONE and incoming != NONE:
        if arcs[outgoing].far == target:
            return int(outgoing - OUT)
        if arcs[incoming].far == source:
            return int(incoming - IN)
        outgoing, incoming = arcs[outgoing].next, arcs[incoming].next
    return NONE


@borrowing_kernel
def move_edges(dag: DagState, giver: int, taker: int) -> None:
    """Hand every edge of `giver` to `taker`, which is not its neighbour, and drop duplicates."""
    first, arcs = dag.first, dag.arcs
    for side in range(2):
        while first[giver, side] != NONE:
            arc = wide(first[giver, side])
            far = wide(arcs[arc].far)
            source, target = (taker, far) if side == OUT else (far, taker)
            disconnect(dag, arc)
            # A duplicate is made anew, at the front: between two hubs it is likely to be looked up again.
            duplicate = find_edge(first, arcs, source, target)
            if duplicate != NONE:
                disconnect(dag, duplicate)
            connect(dag, source, target)


@kernel
def neighbours(arcs: Records, head: int) -> Ids:
    """The far ends of the list that starts at the arc `head`."""
    count, arc = 0, head
    while arc != NONE:
        count, arc = count + 1, arcs[arc].next
    found = np.empty(count, np.int32)
    for position in range(count):
        found[position], head = arcs[head].far, arcs[head].next
    return found
