"""Kernels that take or give whole arrays of nodes and edges."""

import numpy as np
from numpy.typing import NDArray

from passman.ir.cycles import kernels
from passman.ir.cycles.adjacency import connect, disconnect
from passman.ir.cycles.order import label_run, link_after, unlink
from passman.ir.cycles.state import IN, NONE, OUT, DagState, Ids, wide
from passman.ir.jit import borrowing_kernel

Flags = NDArray[np.bool_]

UNSEEN, OPEN, PLACED = 0, 1, 2


@borrowing_kernel
def lookup(dag: DagState, ids: Ids) -> None:
    """Replace each id by its survivor, or by NONE."""
    for row in range(len(ids)):
        ids[row] = kernels.lookup(dag, wide(ids[row]))


@borrowing_kernel
def add_edges(dag: DagState, pairs: Ids, answers: Flags) -> None:
    for row in range(len(pairs)):
        answers[row] = kernels.add_edge(dag, wide(pairs[row, 0]), wide(pairs[row, 1]))


@borrowing_kernel
def remove_edges(dag: DagState, pairs: Ids, answers: Flags) -> None:
    for row in range(len(pairs)):
        answers[row] = kernels.remove_edge(dag, wide(pairs[row, 0]), wide(pairs[row, 1]))


@borrowing_kernel
def contract_edges(dag: DagState, pairs: Ids, answers: Flags) -> None:
    for row in range(len(pairs)):
        answers[row] = kernels.contract(dag, wide(pairs[row, 0]), wide(pairs[row, 1])) != NONE


@borrowing_kernel
def can_contract_each(dag: DagState, pairs: Ids, answers: Flags) -> None:
    for row in range(len(pairs)):
        answers[row] = kernels.can_contract(dag, wide(pairs[row, 0]), wide(pairs[row, 1]))


@borrowing_kernel
def reaches_each(dag: DagState, pairs: Ids, answers: Flags) -> None:
    for row in range(len(pairs)):
        answers[row] = kernels.reaches(dag, wide(pairs[row, 0]), wide(pairs[row, 1]))


@borrowing_kernel
def list_edges(dag: DagState, pairs: Ids) -> None:
    row = 0
    for node in range(dag.counts[0].ids):
        arc = dag.first[node, OUT]
        while arc != NONE:
            pairs[row, 0], pairs[row, 1] = node, dag.arcs[arc].far
            row, arc = row + 1, dag.arcs[arc].next


@borrowing_kernel
def load_edges(dag: DagState, pairs: Ids) -> None:
    """Give a graph of new nodes its edges, without duplicates. Its order is wrong until `sort` has run."""
    nodes, arcs = dag.nodes, dag.arcs
    for row in range(len(pairs) - 1, -1, -1):  # backward, so that neighbours come out in the order given
        connect(dag, wide(pairs[row, 0]), wide(pairs[row, 1]))
    for node in range(dag.counts[0].ids):
        arc, stamp = wide(dag.first[node, OUT]), node + 1
        while arc != NONE:
            far, following = nodes[arcs[arc].far], arcs[arc].next
            if far.via == stamp:
                disconnect(dag, arc)
            far.via, arc = stamp, following


@borrowing_kernel
def sort(dag: DagState, cycle: Ids) -> int:
    """Order a loaded graph, and return 0; or write a cycle into `cycle`, and return its length.

    Nodes are taken by id, each after its ancestors, so ids that are already in order stay so.
    """
    nodes, arcs, stack, count = dag.nodes, dag.arcs, dag.queue[0], dag.counts[0].ids
    for node in range(count):
        nodes[node].via = dag.first[node, IN]  # here: the next arc to follow
    for root in range(count):
        if nodes[root].hits == PLACED:
            continue
        stack[0], depth, nodes[root].hits = root, 1, OPEN
        while depth:
            node = wide(stack[depth - 1])
            arc = nodes[node].via
            if arc == NONE:
                unlink(nodes, node)
                link_after(nodes, wide(nodes[NONE].before), node)
                nodes[node].hits, depth = PLACED, depth - 1
                continue
            far, nodes[node].via = arcs[arc].far, arcs[arc].next
            if nodes[far].hits == UNSEEN:
                stack[depth], nodes[far].hits = far, OPEN
                depth += 1
            elif nodes[far].hits == OPEN:
                for length in range(1, depth + 1):
                    cycle[length - 1] = stack[depth - length]
                    if stack[depth - length] == far:
                        return length
    for node in range(count):
        nodes[node].hits = 0
    label_run(nodes, NONE, NONE, count)
    return 0
