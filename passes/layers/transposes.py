"""Cancel the transposes that a converter from a channels-first framework puts around every convolution.

Between two convolutions lies an *island* of ops that do not mind the order of the axes. It is moved to the order that
its inputs had before they were transposed, if that leaves fewer transposes.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from passman import Context, Reason
from passman.evaluation import Array
from passman.ir import Body, DType, Editor, Node, Value, directives, index, sequencing
from passman.ir.dataflow import copies, loading
from passman.ir.traits import Trait
from passman.passes.rewriting.folding import tensor_of
from passman.passes.rewriting.rounding import can_change_rounding

MOVED = Reason("transposes-cancelled", "this {op} now works before the transposes of its inputs")

Order = tuple[int, ...]


def cancel_transposes(edit: Editor, context: Context) -> None:
    body, graph = edit.body, edit.body.graph
    islands = _islands(body) if index.is_op(graph, {"Transpose"}).any() else ()
    for island in (island for island in islands if island.saves_transposes()):
        island.move(edit)
        for node in island.members.values():
            context.remark(MOVED, node, op=node.op)


@attrs.define
class _Island:
    body: Body
    order: Order  # of the transposes that lead into it
    members: dict[str, Node] = attrs.Factory(dict)  # each after its inputs

    def saves_transposes(self) -> bool:
        graph, undoing = self.body.graph, self._inverse()
        sources = {value.node for node in self.members.values() for value in _varying(self.body, node)}
        saved = sum(not self._outside_users(name) and name not in graph.roots for name in sources - self.members.keys())
        for name in self.members:
            undoes = [_order(self.body, user) == undoing for user in self._outside_users(name)]
            saved += sum(undoes) - (not all(undoes) or name in graph.roots)
        return saved > 0

    def move(self, edit: Editor) -> None:
        """Each member becomes a transpose of its twin, so that its name keeps its value. Other rules clear those."""
        twins: dict[str, Value] = {}
        for node in self.members.values():
            twin = edit.add(
                node.op,
                *self._inputs(edit, node, twins),
                name=f"{node.name}/moved",
                device=node.device,
                **node.attrs.without(*directives.NOTES),
            )
            twins[node.name] = twin.output()
            inputs = twin, _indices(edit, node, self.order)
            edit.update(node, op="Transpose", inputs=inputs, attrs={"T": edit.dtype(twin), "Tperm": DType.INT32})

    def _inputs(self, edit: Editor, node: Node, twins: dict[str, Value]) -> Iterator[Value | Node]:
        varying = _varying(self.body, node)
        for value in _operands(node):
            if value in varying:
                yield twins.get(value.node) or self.body.graph[value].inputs[0]
            else:
                yield self._moved_constant(edit, node, value)
        if node.op in ("ConcatV2", "Pad"):
            given = _literal(self.body, node.inputs[-1])
            moved = given[list(self._inverse())] if node.op == "Pad" else self.order[given.item()]
            yield edit.constant(moved, edit.dtype(node.inputs[-1]), name=f"{node.name}/moved", device=node.device)

    def _moved_constant(self, edit: Editor, node: Node, value: Value) -> Value | Node:
        if not (dims := self.body.type(value).shape.static):
            return value
        shape = _indices(edit, node, (1,) * (len(self.order) - len(dims)) + dims)
        full = edit.add("Reshape", value, shape, name=f"{node.name}/moved", device=node.device)
        return edit.add("Transpose", full, _indices(edit, node, self._inverse()), name=full.name, device=node.device)

    def _inverse(self) -> Order:
        return tuple(np.argsort(self.order).tolist())

    def _outside_users(self, name: str) -> list[Node]:
        return [user for user in index.users(self.body.graph, name) if user.name not in self.members]


def _islands(body: Body) -> list[_Island]:
    """A node joins if all its inputs that vary are transposed alike, or are in islands of that order."""
    import networkx as nx

    graph, orders, links = body.graph, dict[str, Order](), list[tuple[str, str]]()
    chosen = index.with_trait(graph, Trait.ELEMENTWISE) | index.is_op(graph, {"ConcatV2", "Pad"})
    for node in index.in_order(graph, chosen):
        varying = _varying(body, node)
        found = {orders.get(value.node) or _order(body, graph[value]) for value in varying}
        if len(found) == 1 and (order := found.pop()) and _can_move(body, node, len(order)):
            orders[node.name] = order
            links += ((node.name, value.node) for value in varying)
    number = {name: n for n, names in enumerate(nx.connected_components(nx.Graph(links))) for name in names}
    islands: dict[int, _Island] = {}
    for name, order in orders.items():
        islands.setdefault(number[name], _Island(body, order)).members[name] = graph[name]
    return list(islands.values())


def _operands(node: Node) -> tuple[Value, ...]:
    return node.inputs[:-1] if node.op in ("ConcatV2", "Pad") else node.inputs


def _varying(body: Body, node: Node) -> list[Value]:
    return [value for value in _operands(node) if not loading.is_foldable(body, value)]


def _can_move(body: Body, node: Node, rank: int) -> bool:
    shapes = [body.type(value).shape for value in _operands(node) if loading.is_foldable(body, value)]
    if any(shape.static is None or len(shape.static) > rank for shape in shapes):
        return False
    if node.op in ("ConcatV2", "Pad"):
        given = _literal(body, node.inputs[-1])
        is_valid = given.shape == (rank, 2) if node.op == "Pad" else given.shape == () and -rank <= given < rank
        if not is_valid or any(shape.rank != rank for shape in shapes):
            return False
    return (
        _is_plain(body, node)
        and body.type(node.output()).shape.rank == rank
        and can_change_rounding(body, node.output())
    )


def _order(body: Body, node: Node) -> Order | None:
    """The order of the axes, if this is a transpose that can be seen through."""
    if node.op != "Transpose" or not _is_plain(body, node) or copies.may_be_reference(body, body.graph[node.inputs[0]]):
        return None
    given, rank = _literal(body, node.inputs[1]), body.type(node.inputs[0]).shape.rank
    return tuple(given.tolist()) if given.shape == (rank,) and sorted(given) == list(range(len(given))) else None


def _is_plain(body: Body, node: Node) -> bool:
    graph = body.graph
    return not (
        node.controls
        or directives.of(node)
        or node.name in graph.feeds
        or sequencing.conditional(graph)[graph.ids[node.name]]
    )


def _literal(body: Body, value: Value) -> Array:
    """The value of a constant, or else an empty array."""
    tensor = None if value.node in body.graph.feeds else tensor_of(body.graph[value])
    return np.empty(0) if tensor is None else tensor.numpy()


def _indices(edit: Editor, node: Node, values: Order) -> Node:
    return edit.constant(values, DType.INT32, name=f"{node.name}/moved", device=node.device)
