"""A graph as columns of integers, for NumPy and Numba. A node's id is its position in `graph.nodes`."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from itertools import chain, count, repeat
from operator import attrgetter, is_, itemgetter
from typing import Any, Generic, TypeVar

import attrs
import numpy as np
import numpy.typing as npt

from passman.ir import traits, walks
from passman.ir.attributes import Attrs
from passman.ir.caching import analysis, bulk_allocation
from passman.ir.device import DeviceName
from passman.ir.errors import ModelError, suggest
from passman.ir.graph import Graph, Node, Value
from passman.ir.traits import Trait, families
from passman.ir.walks import Edges as Edges
from passman.ir.walks import Ids as Ids
from passman.ir.walks import Mask as Mask

__all__ = ["ancestors", "descendants", "in_order", "names", "users"]

T = TypeVar("T")

_FEW = 50  # nodes, for which NumPy's overhead outweighs the work that it saves
CONTROL = -1  # the port and the slot of a control edge


@attrs.frozen(eq=False)
class Column(Generic[T]):
    """One property of every node, interned: node `n` has `values[ids[n]]`."""

    values: Sequence[T]
    ids: Ids

    def map(self, function: Callable[[T], Any], dtype: npt.DTypeLike = np.bool_) -> npt.NDArray[Any]:
        """`function` of every node's value, called once for each distinct value."""
        return np.array([function(value) for value in self.values], dtype)[self.ids]


def edges(graph: Graph) -> Edges:
    """The edge index. It survives edits that leave the structure alone."""
    if "edges" not in graph.analyses:
        try:
            graph.analyses["edges"] = _index_edges(graph)
        except KeyError as missing:
            name = missing.args[0]
            user = next(n for n in graph if name in n.controls or any(v.node == name for v in n.inputs))
            raise ModelError(f"its input {name!r} does not exist{suggest(name, graph.ids)}", node=user.name) from None
    found: Edges = graph.analyses["edges"]
    return found


@analysis
def data_edges(graph: Graph) -> Edges:
    """The edge index without the control edges."""
    every, size = edges(graph), len(graph)
    source, port, target, slot = (column[every.slot != CONTROL] for column in every[:4])
    in_start, out_start = (_starts(np.bincount(ends, minlength=size)) for ends in (target, source))
    return Edges(source, port, target, slot, in_start, out_start, np.argsort(source, kind="stable").astype(np.int32))


@analysis
def by_attrs(graph: Graph) -> Column[Node]:
    """Nodes by op and attribute set. Each value is the first node that has them."""
    keys = zip(map(attrgetter("op"), graph.nodes), map(id, map(attrgetter("attrs"), graph.nodes)), strict=True)
    return _intern(keys, graph.nodes)


@analysis
def by_signature(graph: Graph) -> Column[Node]:
    """Nodes by op and `Attrs.typing`: those of one signature share ports, kernels and callees.

    Each value is the first node with that signature. Even a huge graph has few.
    """
    if len(graph) < _FEW:
        return _intern(map(attrgetter("op", "attrs.typing"), graph.nodes), graph.nodes)
    fine = by_attrs(graph)
    coarse = _intern(map(attrgetter("op", "attrs.typing"), fine.values), fine.values)
    return Column(coarse.values, coarse.ids[fine.ids])


@analysis
def devices(graph: Graph) -> Column[DeviceName]:
    """Nodes by requested device, as it was spelt."""
    pins = list(map(attrgetter("device"), graph.nodes))
    if pins and all(map(is_, pins, repeat(pins[0]))):
        return Column(pins[:1], np.zeros(len(pins), np.int32))
    fine = _intern(map(id, pins), pins)
    coarse = _intern([name.spelling for name in fine.values], fine.values)
    return Column(coarse.values, coarse.ids[fine.ids])


@analysis
def attribute_names(graph: Graph) -> frozenset[str]:
    """The attributes that any node has. Most annotations are absent from most graphs, which saves looking for each."""
    return frozenset(chain.from_iterable(map(attrgetter("attrs"), by_attrs(graph).values)))


def having(graph: Graph, attribute: str) -> Mask:
    """The nodes with this attribute."""
    if attribute not in attribute_names(graph):
        return np.zeros(len(graph), np.bool_)
    return by_attrs(graph).map(lambda node: attribute in node.attrs)


def is_op(graph: Graph, ops: Container[str]) -> Mask:
    return by_signature(graph).map(lambda node: node.op in ops)


def with_trait(graph: Graph, any_of: Trait) -> Mask:
    return by_signature(graph).map(lambda node: traits.has(node.op, any_of))


def mask(graph: Graph, members: Iterable[str]) -> Mask:
    chosen = np.zeros(len(graph), np.bool_)
    chosen[[graph.ids[name] for name in members]] = True
    return chosen


def names(graph: Graph, chosen: Mask) -> list[str]:
    """The names of the nodes in a mask, such as `ancestors` gives."""
    return [graph.nodes[n].name for n in np.flatnonzero(chosen).tolist()]


@analysis
def order(graph: Graph) -> Ids:
    """Node ids, each after its inputs, ignoring the back edges of loops."""
    ordered = walks.topological(edges(graph), is_op(graph, families.BACK_EDGES))
    if len(ordered) < len(graph):
        cycle = [graph.nodes[n].name for n in walks.cycle(edges(graph), is_op(graph, families.BACK_EDGES), ordered)]
        shown = " -> ".join(map(repr, cycle[:8])) + (" -> ..." if len(cycle) > 8 else f" -> {cycle[0]!r}")
        raise ModelError(f"it is in a cycle that is no loop: {shown}", node=cycle[0])
    return ordered


def in_order(graph: Graph, chosen: Mask | None = None) -> list[Node]:
    """The nodes, or the chosen ones, each after its inputs."""
    if chosen is not None and not chosen.any():
        return []
    ids = order(graph)
    return [graph.nodes[n] for n in (ids if chosen is None else ids[chosen[ids]]).tolist()]


def ancestors(graph: Graph, roots: Iterable[str], *, stop: Iterable[str] = ()) -> Mask:
    """The roots and all that they need. The walk includes a node in `stop` but not what only that node needs."""
    return walks.upstream(edges(graph), mask(graph, roots), mask(graph, stop))


def descendants(graph: Graph, roots: Iterable[str]) -> Mask:
    """The roots and all that need them."""
    return walks.downstream(edges(graph), mask(graph, roots))


def users(graph: Graph, source: str | Value) -> list[Node]:
    """The nodes that read a value, or that read or wait for a named node, once for each edge."""
    index, n = edges(graph), graph.ids[source if isinstance(source, str) else source.node]
    out = index.out_edge[index.out_start[n] : index.out_start[n + 1]]
    if not isinstance(source, str):
        out = out[index.port[out] == source.port]
    return [graph.nodes[user] for user in index.target[out].tolist()]


def relabel(graph: Graph, *, attrs: Column[Attrs] | None = None, device: Column[DeviceName] | None = None) -> Graph:
    """Give every node new attributes or a new device at once. This is the fast way to annotate a large graph."""
    nodes = graph.nodes
    new_attrs = map(attrs.values.__getitem__, attrs.ids.tolist()) if attrs else map(attrgetter("attrs"), nodes)
    new_devices = map(device.values.__getitem__, device.ids.tolist()) if device else map(attrgetter("device"), nodes)
    with bulk_allocation():
        relabelled = tuple(map(_relabelled, nodes, new_attrs, new_devices))
    return graph if all(map(is_, nodes, relabelled)) else graph.with_same_edges(nodes=relabelled)


class _Thawed:
    """A node's layout without its frozen `__setattr__`, which makes a node three times as slow to build."""

    __slots__ = vars(Node)["__slots__"]


def _relabelled(node: Node, values: Attrs, device: DeviceName) -> Node:
    if values is node.attrs and device is node.device:
        return node
    new: Any = _Thawed()
    new.name, new.op, new.origin, new.lineage = node.name, node.op, node.origin, node.lineage
    new.inputs, new.controls = node.inputs, node.controls
    new.attrs, new.device = values, device
    new.__class__ = Node
    return new  # type: ignore[no-any-return]


def _index_edges(graph: Graph) -> Edges:
    inputs, controls = (list(map(attrgetter(field), graph.nodes)) for field in ("inputs", "controls"))
    values, waits = list(chain.from_iterable(inputs)), list(chain.from_iterable(controls))
    data_count, control_count = _ids(map(len, inputs)), _ids(map(len, controls))
    everyone, control = np.arange(len(graph), dtype=np.int32), np.full(len(waits), CONTROL, np.int32)

    source = _ids(map(graph.ids.__getitem__, chain(map(itemgetter(0), values), waits)))
    port = np.concatenate([_ids(map(itemgetter(1), values)), control])
    target = np.concatenate([everyone.repeat(data_count), everyone.repeat(control_count)])
    slot = np.concatenate(
        [np.arange(len(values), dtype=np.int32) - _starts(data_count)[:-1].repeat(data_count), control]
    )

    by_target = np.argsort(target, kind="stable")
    source = source[by_target]
    in_start, out_start = _starts(data_count + control_count), _starts(np.bincount(source, minlength=len(graph)))
    out_edge = np.argsort(source, kind="stable").astype(np.int32)
    return Edges(source, port[by_target], target[by_target], slot[by_target], in_start, out_start, out_edge)


def _intern(keys: Iterable[Hashable], items: Sequence[T]) -> Column[T]:
    """One pass that keeps only the distinct keys: a list of them all would set off the cycle collector."""
    first: dict[Hashable, int] = {}
    if len(items) < _FEW:
        alike = list(map(first.setdefault, keys, count()))
        numbers = dict(zip(first.values(), count()))
        return Column(list(map(items.__getitem__, numbers)), np.array(list(map(numbers.__getitem__, alike)), np.int32))
    first_alike = np.fromiter(map(first.setdefault, keys, count()), np.int32, len(items))
    number = np.empty(len(items), np.int32)
    number[list(first.values())] = np.arange(len(first))
    return Column(list(map(items.__getitem__, first.values())), number[first_alike])


def _ids(numbers: Iterable[int]) -> Ids:
    return np.fromiter(numbers, np.int32)


def _starts(counts: npt.NDArray[Any]) -> Ids:
    starts = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=starts[1:])
    return starts
