"""The arrays behind a `Dag`.

Nodes sit in a doubly linked list in topological order, with labels that rise along it. An edge is two *arcs* with
adjacent indices: `edge + OUT` in its source's list and `edge + IN` in its target's. So `arc ^ 1` is an arc's twin,
`arc & 1` is its side, and one piece of code walks the graph in either direction.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]
Records = NDArray[Any]

# Numba compiles a kernel again for each integer type and each literal that it receives. Kernels pass only int64.
wide = cast(Callable[[Any], int], np.int64)

NONE = wide(-1)
OUT, IN = 0, 1
MAX_NODES = MAX_EDGES = 10**9  # arcs are indexed by int32


class _Row(np.void):  # type: ignore[misc]  # NumPy allows it: its own `record` is the same, but several times slower
    __setattr__ = np.void.__setitem__


def record(**fields: type[np.generic]) -> np.dtype[Any]:
    """The dtype of rows whose fields are attributes, in Python as in Numba."""
    for name in fields:
        setattr(_Row, name, property(operator.itemgetter(name)))
    return np.dtype((_Row, np.dtype(list(fields.items()), align=True)))


NODE = record(
    label=np.int64,
    before=np.int32,
    after=np.int32,
    merged_into=np.int32,  # itself while it lives, NONE once removed
    degree=np.int32,
    hits=np.int32,  # arcs by which a search came here, negative going backward; 0 between searches
    via=np.int32,  # the node from which it first came
)
ARC = record(far=np.int32, next=np.int32, previous=np.int32)
COUNTS = record(ids=np.int64, nodes=np.int64, edges=np.int64, used_arcs=np.int64, free_edge=np.int64)


class DagState(NamedTuple):
    """A graph as the kernels see it. They change it in place; its fields are theirs alone."""

    nodes: Records  # one extra row, at index NONE, joins the two ends of the order
    first: Ids  # [node, side]: the head of a list of arcs
    arcs: Records
    queue: Ids  # [side, position]: scratch for searches
    counts: Records  # one row


def allocate(nodes: int, edges: int) -> DagState:
    """An empty graph with room for this many nodes and edges."""
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise ValueError(f"a Dag holds at most {MAX_NODES:,} nodes and {MAX_EDGES:,} edges")
    state = DagState(
        nodes=np.zeros(nodes + 1, NODE),
        first=np.empty((nodes, 2), np.int32),
        arcs=np.empty(2 * edges, ARC),
        queue=np.empty((2, nodes), np.int32),
        counts=np.zeros(1, COUNTS),
    )
    state.nodes["before"][NONE] = state.nodes["after"][NONE] = state.counts["free_edge"] = NONE
    return state


def resized(state: DagState, nodes: int, edges: int) -> DagState:
    """A copy with room for this many nodes and edges, which is no less than `state` has."""
    copy = allocate(nodes, edges)
    ids, arcs = state.counts["ids"][0], state.counts["used_arcs"][0]
    copy.nodes[:ids], copy.nodes[NONE] = state.nodes[:ids], state.nodes[NONE]
    copy.first[:ids] = state.first[:ids]
    copy.arcs[:arcs] = state.arcs[:arcs]
    copy.counts[:] = state.counts
    return copy


def with_room(state: DagState, nodes: int, edges: int) -> DagState:
    """`state` if this many more nodes and edges fit, or else a larger copy."""
    room = len(state.first), len(state.arcs) // 2
    needed = int(state.counts["ids"][0]) + nodes, int(state.counts["edges"][0]) + edges
    if needed[0] <= room[0] and needed[1] <= room[1]:
        return state
    return resized(state, _grown(room[0], needed[0], MAX_NODES), _grown(room[1], needed[1], MAX_EDGES))


def _grown(room: int, needed: int, limit: int) -> int:
    return room if needed <= room else max(needed, min(2 * room, limit))
