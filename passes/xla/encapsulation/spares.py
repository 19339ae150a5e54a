"""Values that a step computes, or waits for, and then never uses. Differentiation leaves hundreds behind.

They can still be fetched, so they must stay. But as results of a compiled call they would be computed and written out
on every step, where XLA could have dropped them. So a second, uncompiled call gives them to whoever asks.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

import numpy as np

from passman.ir import Body, Node, Value, analysis, calls, index, steps
from passman.ir.index import Ids, Mask
from passman.passes.xla.partitions import NONE, Arcs, reached_by

FEWEST = 16  # that are worth a second copy of a function


def reads_to_leave_out(body: Body, cluster: Ids) -> Mask:
    """The reads of variables in XLA clusters with many spare values. Both calls must see the same reading.

    This is asked before there are pieces, so it counts by XLA cluster what `among` will find by piece.
    """
    reads = index.is_op(body.graph, {"ReadVariableOp", "ResourceGather"}) & (cluster != NONE)
    if body.name is not None or not reads.any():
        return np.zeros(len(cluster), np.bool_)
    runs, is_used = _usage(body)
    edges, is_asked_for = index.edges(body.graph), index.mask(body.graph, body.graph.exported) & ~is_used
    is_asked_for[edges.source[~runs[edges.target] & (edges.slot != index.CONTROL)]] = True
    counts = np.bincount(cluster[is_asked_for & runs] + 1, minlength=cluster.max() + 2)
    return np.asarray(reads & (counts[cluster + 1] >= FEWEST))


def among(body: Body, members: Sequence[Node], results: Sequence[Value]) -> list[Value]:
    """The results of one piece that are spare, if it has enough and computing it twice would do no harm."""
    if body.name is not None or len(results) <= FEWEST or any(calls.has_effects(body.module, n) for n in members):
        return []
    inside = {body.graph.ids[node.name] for node in members}
    spare = [value for value in results if _is_spare(body, value, inside)]
    return spare if FEWEST <= len(spare) < len(results) else []


def _is_spare(body: Body, value: Value, piece: Set[int]) -> bool:
    """Whether a step can do without this result of a piece. An exported one stands in for its node, so waits count."""
    graph, edges, (runs, is_used) = body.graph, index.edges(body.graph), _usage(body)
    n = graph.ids[value.node]
    for edge in edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]].tolist():
        reader, port = int(edges.target[edge]), edges.port[edge]
        runs_outside = runs[reader] and reader not in piece
        if port == value.port and (runs_outside or is_used[reader]):
            return False
        if port == index.CONTROL and runs_outside and value.node in graph.exported:
            return False
    return value.node not in _roots(body)


@analysis
def _roots(body: Body) -> frozenset[str]:
    signatures = (steps.step(body.module), *body.graph.signatures.values())
    return frozenset(name for signature in signatures for name in signature.roots)


@analysis
def _usage(body: Body) -> tuple[Mask, Mask]:
    """The nodes that the step or a signature runs, and those among them that feed an output or an effect."""
    graph, edges = body.graph, index.edges(body.graph)
    runs, data = index.ancestors(graph, _roots(body)), edges.slot != index.CONTROL
    effects = index.kinds(graph).map(lambda node: calls.has_effects(body.module, node))
    seeds = np.flatnonzero(index.mask(graph, _roots(body)) | (runs & effects)).astype(np.int32)
    backwards, nowhere = Arcs.of(len(graph), edges.target[data], edges.source[data]), np.zeros(len(graph), np.bool_)
    return runs, reached_by(backwards, index.order(graph)[::-1], seeds, np.zeros_like(seeds), nowhere) > 0
