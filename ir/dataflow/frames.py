"""Which Switch/Merge loop each node runs in."""

from __future__ import annotations

from collections.abc import Iterable

import attrs
import numpy as np

from passman.ir import index
from passman.ir.caching import analysis
from passman.ir.cycles import Dag
from passman.ir.graph import Graph
from passman.ir.index import Edges, Ids, Mask
from passman.ir.jit import kernel
from passman.ir.traits import families

OUTSIDE = -1  # the frame of a node that is in no loop


@attrs.frozen(eq=False)
class Frames:
    """The loops of a graph. An `Enter` and an `Exit` count as inside theirs."""

    names: list[str]
    of_node: Ids
    parent: Ids  # by frame, with a last entry for OUTSIDE
    mismatched: int | None  # a node whose inputs come from different frames, which TensorFlow would refuse to run

    def nest(self, frame: int) -> tuple[str, ...]:
        """The names of a frame and of those around it, outermost first."""
        names = []
        while frame != OUTSIDE:
            names.append(self.names[frame])
            frame = int(self.parent[frame])
        return tuple(reversed(names))

    def outermost(self) -> Ids:
        """For each node, the outermost frame around it."""
        roots = np.arange(len(self.parent), dtype=np.int32)
        roots[OUTSIDE] = OUTSIDE
        while (is_nested := self.parent[roots] != OUTSIDE).any():
            roots[is_nested] = self.parent[roots[is_nested]]
        return roots[self.of_node]


@analysis
def frames(graph: Graph) -> Frames:
    alike, edges, numbers = index.by_attrs(graph), index.edges(graph), dict[str, int]()
    is_exit = index.is_op(graph, families.EXITS)
    entered = alike.map(
        lambda n: (
            numbers.setdefault(str(n.attrs.get("frame_name")), len(numbers)) if n.op in families.ENTERS else OUTSIDE
        ),
        np.int32,
    )
    of_node, parent = entered.copy(), np.full(len(numbers) + 1, OUTSIDE, np.int32)
    if not numbers and not is_exit.any():
        return Frames([], of_node, parent, None)
    _assign_frames(edges, index.order(graph), is_exit, index.is_op(graph, families.BACK_EDGES), of_node, parent)
    leaves_to = np.where(is_exit, parent[of_node], of_node)
    comes_from = np.where(entered != OUTSIDE, parent[of_node], of_node)
    wrong = is_exit & (of_node == OUTSIDE)
    wrong[edges.target[leaves_to[edges.source] != comes_from[edges.target]]] = True
    return Frames(list(numbers), of_node, parent, int(wrong.argmax()) if wrong.any() else None)


def in_loop(graph: Graph) -> Mask:
    """The nodes whose outputs are inside a frame, where nobody can feed or fetch them."""
    loops = frames(graph)
    return np.asarray(
        np.where(index.is_op(graph, families.EXITS), loops.parent[loops.of_node], loops.of_node) != OUTSIDE
    )


def cycle_graph(graph: Graph) -> Dag:
    """A new `Dag` of the nodes and then the frames. Raises `CycleError` if a path leaves a frame and re-enters it.

    A frame's vertex stands for the whole loop as seen from outside. Edges into an `Enter` end there, edges out of an
    `Exit` start there, and back edges are dropped.
    """
    index.order(graph)  # any other cycle is a fault in the model
    edges, loops = index.edges(graph), frames(graph)
    pairs = np.column_stack([edges.source, edges.target])
    if loops.names:
        vertex, own = len(graph) + loops.of_node, np.arange(len(graph))
        pairs[:, 0] = np.where(index.is_op(graph, families.EXITS), vertex, own)[edges.source]
        pairs[:, 1] = np.where(index.is_op(graph, families.ENTERS), vertex, own)[edges.target]
    forward = ~index.is_op(graph, families.BACK_EDGES)[edges.source]
    return Dag.from_edges(len(graph) + len(loops.names), pairs[forward])


def spell_path(graph: Graph, vertices: Iterable[int], limit: int = 12) -> str:
    loops, count = frames(graph).names, len(graph)
    words = [repr(graph.nodes[v].name) if v < count else f"loop {loops[v - count]!r}" for v in vertices]
    if len(words) > limit:
        words[limit - 3 : -2] = [f"({len(words) - limit + 1} more)"]
    return " -> ".join(words)


@kernel
def _assign_frames(edges: Edges, order: Ids, is_exit: Mask, is_back: Mask, frame: Ids, parent: Ids) -> None:
    """`frame` comes in set for each `Enter`. The first one decides a frame's parent, so no frame contains itself."""
    is_open = np.zeros(len(parent), np.bool_)
    for n in order:
        around = OUTSIDE
        for source in edges.source[edges.in_start[n] : edges.in_start[n + 1]]:
            if not is_back[source]:
                around = parent[frame[source]] if is_exit[source] else frame[source]
                break
        if frame[n] == OUTSIDE:
            frame[n] = around
        elif not is_open[frame[n]]:
            is_open[frame[n]], parent[frame[n]] = True, around
