"""`Dag`: the kernels behind checked arguments and growing storage."""

import operator
from collections.abc import Callable
from typing import Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from passman.ir.cycles import batch, kernels
from passman.ir.cycles.batch import Flags
from passman.ir.cycles.state import NONE, DagState, Ids, allocate, resized, with_room


class UnknownNodeError(ValueError):
    """An id that the graph never gave out, or whose node was removed."""

    def __init__(self, node: int) -> None:
        super().__init__(node)
        self.node = node

    def __str__(self) -> str:
        return f"node {self.node} is not in the graph: it was never added, or it was removed"


class CycleError(ValueError):
    """Edges that form a cycle. Each node of `cycle` has an edge to the next, and the last to the first."""

    def __init__(self, cycle: list[int]) -> None:
        super().__init__(cycle)
        self.cycle = cycle

    def __str__(self) -> str:
        shown = self.cycle if len(self.cycle) <= 10 else [*self.cycle[:10], f"({len(self.cycle) - 10} more)"]
        return "the edges form a cycle: " + " -> ".join(map(str, [*shown, self.cycle[0]]))


class Dag:
    """A directed graph that stays acyclic as it is edited.

    Nodes are integers, given out from 0 and never reused. After a contraction both ids name the merged node, and
    results use the one that survived. A batch method takes (source, target) rows, checks them all before it changes
    anything, and gives the answers that one call per row would.
    """

    def __init__(self, nodes: int = 0) -> None:
        self._state = allocate(0, 0)
        self.add_nodes(nodes)

    @classmethod
    def from_edges(cls, nodes: int, edges: ArrayLike) -> Self:
        """Build a graph in linear time, whatever the order of the edges. Raises `CycleError`."""
        dag = cls(nodes)
        pairs = dag._pairs(edges)
        dag.reserve(edges=len(pairs))
        batch.load_edges(dag._state, pairs)
        cycle = np.empty(nodes, np.int32)
        if length := batch.sort(dag._state, cycle):
            raise CycleError(np.roll(cycle[:length], -cycle[:length].argmin()).tolist())
        return dag

    @property
    def state(self) -> DagState:
        """The graph itself, for `kernels`. Fetch it again after adding or reserving, which may replace it."""
        return self._state

    def reserve(self, nodes: int = 0, edges: int = 0) -> None:
        """Make room for kernels to add this many more nodes and edges."""
        self._state = with_room(self._state, _count(nodes), _count(edges))

    def copy(self) -> Self:
        copy = type(self)()
        copy._state = resized(self._state, len(self._state.first), len(self._state.arcs) // 2)
        return copy

    __copy__ = copy

    def __len__(self) -> int:
        return int(self._state.counts["nodes"][0])

    def __contains__(self, node: object) -> bool:
        return isinstance(node, int | np.integer) and self._lookup(int(node)) != NONE

    def __repr__(self) -> str:
        return f"<Dag of {len(self)} nodes and {self.edge_count} edges>"

    @property
    def edge_count(self) -> int:
        return int(self._state.counts["edges"][0])

    def add_node(self) -> int:
        return self.add_nodes(1)[0]

    def add_nodes(self, count: int) -> range:
        count = _count(count)
        self.reserve(nodes=count)
        start = kernels.add_nodes(self._state, count)
        return range(start, start + count)

    def remove_node(self, node: SupportsIndex) -> None:
        """Remove a node, its edges and all that was merged into it."""
        kernels.remove_node(self._state, self.find(node))

    def add_edge(self, source: SupportsIndex, target: SupportsIndex) -> bool:
        """Add the edge unless it would close a cycle. True if the graph has it afterwards."""
        self.reserve(edges=1)
        return kernels.add_edge(self._state, self.find(source), self.find(target))

    def remove_edge(self, source: SupportsIndex, target: SupportsIndex) -> bool:
        """Remove the edge. False if there was none."""
        return kernels.remove_edge(self._state, self.find(source), self.find(target))

    def has_edge(self, source: SupportsIndex, target: SupportsIndex) -> bool:
        return kernels.has_edge(self._state, self.find(source), self.find(target))

    def can_contract(self, source: SupportsIndex, target: SupportsIndex) -> bool:
        """Whether the edge exists and is the only path from `source` to `target`."""
        return kernels.can_contract(self._state, self.find(source), self.find(target))

    def contract(self, source: SupportsIndex, target: SupportsIndex) -> int | None:
        """Merge the ends of an edge and return the surviving id, or None unless `can_contract`."""
        survivor = kernels.contract(self._state, self.find(source), self.find(target))
        return None if survivor == NONE else survivor

    def find(self, node: SupportsIndex) -> int:
        """The surviving id of the node that holds `node`."""
        node = operator.index(node)
        survivor = self._lookup(node)
        if survivor == NONE:
            raise UnknownNodeError(node)
        return survivor

    def reaches(self, source: SupportsIndex, target: SupportsIndex) -> bool:
        """Whether a path leads from `source` to `target`. A node reaches itself."""
        return kernels.reaches(self._state, self.find(source), self.find(target))

    def path(self, source: SupportsIndex, target: SupportsIndex) -> list[int] | None:
        """A path with both ends included, if there is one. It shows why the edge (target, source) is refused."""
        return kernels.path(self._state, self.find(source), self.find(target)).tolist() or None

    def detour(self, source: SupportsIndex, target: SupportsIndex) -> list[int] | None:
        """A path through some other node, if there is one. It shows why the edge cannot be contracted."""
        return kernels.detour(self._state, self.find(source), self.find(target)).tolist() or None

    def successors(self, node: SupportsIndex) -> Ids:
        return kernels.successors(self._state, self.find(node))

    def predecessors(self, node: SupportsIndex) -> Ids:
        return kernels.predecessors(self._state, self.find(node))

    def topological_order(self) -> Ids:
        """The nodes, each before its successors."""
        return kernels.topological_order(self._state)

    def edges(self) -> Ids:
        """One (source, target) row per edge."""
        pairs = np.empty((self.edge_count, 2), np.int32)
        batch.list_edges(self._state, pairs)
        return pairs

    def add_edges(self, edges: ArrayLike) -> Flags:
        pairs = self._pairs(edges)
        self.reserve(edges=len(pairs))
        return self._answers(batch.add_edges, pairs)

    def remove_edges(self, edges: ArrayLike) -> Flags:
        return self._answers(batch.remove_edges, self._pairs(edges))

    def contract_edges(self, edges: ArrayLike) -> Flags:
        """Try each row in turn. True where it merged two nodes."""
        return self._answers(batch.contract_edges, self._pairs(edges))

    def can_contract_each(self, edges: ArrayLike) -> Flags:
        return self._answers(batch.can_contract_each, self._pairs(edges))

    def reaches_each(self, pairs: ArrayLike) -> Flags:
        return self._answers(batch.reaches_each, self._pairs(pairs))

    def find_each(self, nodes: ArrayLike) -> Ids:
        """`find` for an array of ids of any shape."""
        ids = np.asarray(nodes)
        if ids.size == 0:
            return np.empty(ids.shape, np.int32)
        if ids.dtype.kind not in "iu":
            raise TypeError(f"node ids must be integers, not {ids.dtype}")
        for extreme in ids.min(), ids.max():  # before they are narrowed to int32
            self.find(extreme)
        survivors = ids.astype(np.int32, order="C").reshape(-1)
        batch.lookup(self._state, survivors)
        if survivors.min() == NONE:
            raise UnknownNodeError(int(ids.flat[int(survivors.argmin())]))
        return survivors.reshape(ids.shape)

    def _lookup(self, node: int) -> int:
        return kernels.lookup(self._state, node) if 0 <= node < len(self._state.first) else NONE

    def _pairs(self, edges: ArrayLike) -> Ids:
        rows = np.asarray(edges)
        if rows.shape != (0,) and rows.shape[1:] != (2,):
            raise ValueError(f"expected (source, target) rows, not an array of shape {rows.shape}")
        return self.find_each(rows).reshape(-1, 2)

    def _answers(self, operation: Callable[[DagState, Ids, Flags], None], pairs: Ids) -> Flags:
        answers = np.empty(len(pairs), np.bool_)
        operation(self._state, pairs, answers)
        return answers


def _count(value: SupportsIndex) -> int:
    count = operator.index(value)
    if count < 0:
        raise ValueError(f"a count cannot be negative, but it is {count}")
    return count
