"""Two-way search, and the repair of the order that follows one.

A path from `source` to `target` stays between them in the order. One breadth-first search goes forward from `source`
and one backward from `target`, an arc each in turn, until they meet or either runs out. The work is thus set by the
*smaller* side, and only that side is moved. (Pearce-Kelly explores both sides in full and sorts them.)
"""

import numpy as np

from passman.ir.cycles.order import label_run, link_after, unlink
from passman.ir.cycles.state import IN, NONE, OUT, DagState, Ids, wide
from passman.ir.jit import borrowing_kernel, kernel

LOOK_ONLY, REORDER = wide(0), wide(1)


@borrowing_kernel
def search(dag: DagState, source: int, target: int, ignored_edge: int, mode: int) -> int:
    """An edge on some path from `source` to a later node `target`, or NONE.

    If there is no path and the mode is REORDER, `target` ends up directly before `source` in the order.
    """
    nodes, first, arcs, queue = dag.nodes, dag.first, dag.arcs, dag.queue
    low, high = nodes[source].label, nodes[target].label
    queue[OUT, 0], queue[IN, 0] = source, target
    nodes[source].hits, nodes[target].hits = 1, -1
    nodes[source].via = nodes[target].via = NONE

    # Each side has an arc to look at next, the queue position of that arc's owner, and a queue length.
    side, arc, position, length = wide(OUT), wide(first[source, OUT]), 0, 1
    waiting = wide(first[target, IN]), 0, 1
    while True:
        while arc == NONE and position + 1 < length:
            position += 1
            arc = first[queue[side, position], side]
        if arc == NONE:
            break
        far, sign = nodes[arcs[arc].far], 1 - 2 * side
        if low <= far.label <= high and arc - side != ignored_edge:
            if far.hits * sign < 0:
                break
            if far.hits == 0:
                far.via = queue[side, position]
                queue[side, length] = arcs[arc].far
                length += 1
            far.hits += sign
        (arc, position, length), waiting = waiting, (wide(arcs[arc].next), position, length)
        side ^= 1

    for position in range(waiting[2]):
        nodes[queue[side ^ 1, position]].hits = 0
    if arc == NONE and mode == REORDER:
        _move_past(dag, side, target if side == OUT else source)
    else:
        for position in range(length):
            nodes[queue[side, position]].hits = 0
    return NONE if arc == NONE else arc - side


@borrowing_kernel
def _move_past(dag: DagState, side: int, anchor: int) -> None:
    """Move all that one side of a search reached to just beyond `anchor`, and clear its hits.

    The hits count each node's arcs from within the set, so Kahn's algorithm orders it with no sorting.
    """
    nodes, arcs, queue, sign = dag.nodes, dag.arcs, dag.queue, 1 - 2 * side
    nodes[queue[side, 0]].hits = 0
    last, position, length = anchor, 0, wide(1)
    while position < length:
        node = wide(queue[side, position])
        unlink(nodes, node)
        link_after(nodes, last if side == OUT else wide(nodes[last].before), node)
        last, position = node, position + 1
        arc = dag.first[node, side]
        while arc != NONE:
            far = nodes[arcs[arc].far]
            if far.hits != 0:
                far.hits -= sign
                if far.hits == 0:
                    queue[side, length] = arcs[arc].far
                    length += 1
            arc = arcs[arc].next
    if side == OUT:
        label_run(nodes, anchor, wide(nodes[last].after), length)
    else:
        label_run(nodes, wide(nodes[last].before), anchor, length)


@kernel
def path_through(dag: DagState, edge: int) -> Ids:
    """The path that the latest search found, given the edge that it returned. Empty for NONE."""
    length = 0
    for side in range(0 if edge == NONE else 2):
        node, start = dag.arcs[edge + (side ^ 1)].far, length
        while node != NONE:
            dag.queue[0, length] = node
            node, length = dag.nodes[node].via, length + 1
    found = np.empty(length, np.int32)
    for position in range(length):
        # The half before the edge was gathered backward.
        found[position] = dag.queue[0, start - 1 - position if position < start else position]
    return found
