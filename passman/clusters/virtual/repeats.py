"""How often each node of a Switch/Merge graph runs in one step."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from passman.ir import Node, Value, index
from passman.ir.inference import Inference

UNKNOWN_TRIPS = 10
UNKNOWN_TRIP_COUNT = f"a loop whose trip count is unknown runs {UNKNOWN_TRIPS} times"
EVEN_ODDS = "each side of a branch whose predicate is unknown is equally likely"
_BRANCHING = frozenset({"Switch", "RefSwitch", "Enter", "RefEnter"})


class _Where(NamedTuple):
    frames: tuple[str, ...] = ()  # the loops around a value, outermost first
    sides: frozenset[tuple[Value, int]] = frozenset()  # the predicates that it depends on, and their values


def repeats(facts: Inference, needed: index.Mask, assume: Callable[[str, Node], None]) -> npt.NDArray[np.float64]:
    """The product of the trip counts around a node, halved for each branch whose predicate is unknown."""
    graph = facts.body.graph
    counts = needed.astype(np.float64)
    if not (index.is_op(graph, _BRANCHING) & needed).any():
        return counts
    places: dict[str, _Where] = {}
    trips: dict[str, int] = {}
    for node in index.in_order(graph):
        where = places[node.name] = _where(node, facts, places)
        if node.op == "LoopCond" and where.frames and needed[graph.ids[node.name]]:
            if (count := facts.trip_count(node)) is None:
                assume(UNKNOWN_TRIP_COUNT, node)
            trips[where.frames[-1]] = UNKNOWN_TRIPS if count is None else count
    for n in np.flatnonzero(needed).tolist():
        where = places[graph.nodes[n].name]
        counts[n] = np.prod([float(trips.get(frame, 1)) for frame in where.frames])
        for predicate, side in where.sides:
            if (known := facts.constant(predicate)) is None:
                assume(EVEN_ODDS, graph[predicate])
            counts[n] *= 0.5 if known is None else float(bool(known.all()) == side)
    return counts


def _where(node: Node, facts: Inference, places: dict[str, _Where]) -> _Where:
    graph = facts.body.graph
    sources = [_after(graph[value], value.port, facts, places) for value in node.inputs if value.node in places]
    sources += [_after(graph[name], None, facts, places) for name in node.controls if name in places]
    if not sources:
        return _Where()
    frames, sides = max((source.frames for source in sources), key=len), [source.sides for source in sources]
    if node.op in ("Merge", "RefMerge"):
        return _Where(frames, frozenset.intersection(*sides))
    entered = (node.attrs["frame_name"],) if node.op in ("Enter", "RefEnter") else ()
    return _Where(frames + entered, frozenset.union(*sides))


def _after(source: Node, port: int | None, facts: Inference, places: dict[str, _Where]) -> _Where:
    where, graph = places[source.name], facts.body.graph
    if source.op in ("Exit", "RefExit"):
        return _Where(where.frames[:-1], where.sides)
    if source.op not in ("Switch", "RefSwitch") or port is None:
        return where
    predicate = source.inputs[1]
    while graph[predicate].op == "Identity":
        predicate = graph[predicate].inputs[0]
    return where if graph[predicate].op == "LoopCond" else _Where(where.frames, where.sides | {(predicate, port)})
