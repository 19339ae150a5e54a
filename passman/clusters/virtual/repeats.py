"""How often each node of a Switch/Merge graph runs in one step."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from passman.ir import Node, index, sequencing
from passman.ir.dataflow.frames import OUTSIDE, frames, in_loop
from passman.ir.dataflow.guards import UNKNOWN_PORT, guards
from passman.ir.inference import Inference
from passman.ir.traits import families

UNKNOWN_TRIPS = 10
UNKNOWN_TRIP_COUNT = f"a loop whose trip count is unknown runs {UNKNOWN_TRIPS} times"
EVEN_ODDS = "each side of a branch whose predicate is unknown is equally likely"


def repeats(facts: Inference, needed: index.Mask, assume: Callable[[str, Node], None]) -> npt.NDArray[np.float64]:
    """The product of the trip counts around a node, halved for each branch whose predicate is unknown."""
    graph = facts.body.graph
    counts = needed.astype(np.float64)
    if not (index.is_op(graph, families.SWITCHES | families.ENTERS) & needed).any():
        return counts
    counts *= _trips(facts, needed, assume)
    for node in index.in_order(graph, needed & sequencing.conditional(graph)):
        for predicate, port in guards(facts.body).of_node(node.name):
            if port != UNKNOWN_PORT and graph[predicate].op != "LoopCond":
                if (known := facts.constant(predicate)) is None:
                    assume(EVEN_ODDS, graph[predicate])
                counts[graph.ids[node.name]] *= 0.5 if known is None else float((known == port).all())
    return counts


def _trips(facts: Inference, needed: index.Mask, assume: Callable[[str, Node], None]) -> npt.NDArray[np.float64]:
    """For each node, the product of the trip counts of the loops around it."""
    graph, loops, trips = facts.body.graph, frames(facts.body.graph), dict[str, int]()
    for node in index.in_order(graph, needed & in_loop(graph) & index.is_op(graph, {"LoopCond"})):
        if (count := facts.trip_count(node)) is None:
            assume(UNKNOWN_TRIP_COUNT, node)
        trips[loops.names[loops.of_node[graph.ids[node.name]]]] = UNKNOWN_TRIPS if count is None else count
    nests = map(loops.nest, (*range(len(loops.names)), OUTSIDE))
    return np.array([np.prod([float(trips.get(name, 1)) for name in nest]) for nest in nests])[loops.of_node]
