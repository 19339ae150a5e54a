"""Follow the items of TensorLists through straight-line code, and hand each to its readers directly.

Only the tensors that come out of lists are replaced. A list that something else still needs stays as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from passman.ir import Body, DType, Module, Node, Shape, Value, directives, index, sequencing
from passman.ir.dataflow import copies
from passman.ir.inference import Fact, infer
from passman.passes.loops import effects, ordering

MAX_ITEMS = 2048  # every version of a list is kept, so the work is quadratic in its length


class _Row(NamedTuple):
    """A row of a tensor that is unpacked once someone reads it."""

    whole: Value
    rows: int
    row: int


class _Zeros(NamedTuple):
    like: Value | _Row


_Item: TypeAlias = Value | _Row | _Zeros | None  # None was never written


class _List(NamedTuple):
    items: tuple[_Item, ...]
    element_shape: Shape


def dissolve(body: Body) -> Module:
    """An index that comes out of one list may say where to look in another, so this goes on until nothing changes."""
    while (after := _Follower(body).run().body(body.name)).graph != body.graph:  # it may add nodes only to sweep them
        body = after
    return body.module


class _Follower:
    def __init__(self, body: Body) -> None:
        self.body, self.graph, self.edit = body, body.graph, body.edit()
        self.lists: dict[Value, _List] = {}
        self.made: dict[tuple[str, Value], Node] = {}
        self.makers: dict[str, Callable[[Node], _List | None]] = {
            "EmptyTensorList": lambda node: _List((), self.shape(node.inputs[0])),
            "TensorListReserve": self.reserve,
            "TensorListFromTensor": self.from_tensor,
        }
        self.users: dict[str, Callable[[Node, _List], _List | None]] = {
            "Identity": lambda node, source: source,
            "TensorListPushBack": self.push,
            "TensorListPopBack": self.pop,
            "TensorListSetItem": self.set_item,
            "TensorListGetItem": self.get_item,
            "TensorListStack": self.stack,
            "TensorListLength": self.length,
            "ZerosLike": self.zeros_like,
            "AddN": self.add,
        }

    def run(self) -> Module:
        chosen = index.is_op(self.graph, {*self.makers, *self.users}) & ~sequencing.conditional(self.graph)
        for node in index.in_order(self.graph, chosen & ~effects.after_loose_writes(self.body)):
            if node.name in self.graph.feeds or any(self.is_reference(value) for value in node.inputs):
                continue
            if node.op in self.makers:
                result = self.makers[node.op](node)
            elif node.op == "AddN" and node.attrs["T"] is not DType.VARIANT:
                self.skip_zeros(node)
                continue
            else:
                source = self.lists.get(self.edit.resolve(node.inputs[0]))
                result = source and self.users[node.op](node, source)
            if result and len(result.items) <= MAX_ITEMS:
                self.lists[node.output()] = result
        return ordering.finish(self.edit)

    # Lists from lists

    def reserve(self, node: Node) -> _List | None:
        count = self.fact(node.inputs[1]).scalar
        is_known = count is not None and 0 <= count <= MAX_ITEMS
        return _List((None,) * (count or 0), self.shape(node.inputs[0])) if is_known else None

    def from_tensor(self, node: Node) -> _List | None:
        whole, shape = self.edit.resolve(node.inputs[0]), self.shape(node.inputs[1])
        source = self.producer(whole)
        if source.op == "Pack" and not source.attrs["axis"] and self.is_transparent(source):
            return _List(source.inputs, shape)
        rows = (self.body.type(node.inputs[0]).shape.dims or (None,))[0]
        if rows is None or rows > MAX_ITEMS or not _is_plain(node):
            return None
        return _List(tuple(_Row(whole, rows, row) for row in range(rows)), shape)

    def push(self, node: Node, source: _List) -> _List:
        return source._replace(items=(*source.items, self.edit.resolve(node.inputs[1])))

    def pop(self, node: Node, source: _List) -> _List | None:
        if not source.items:
            return None
        is_read = index.users(self.graph, node.output(1)) or self.is_returned(node.output(1))
        if is_read and (item := self.read(node, source, source.items[-1])):
            self.edit.redirect(node.output(1), item)
        return source._replace(items=source.items[:-1])

    def set_item(self, node: Node, source: _List) -> _List | None:
        position, items = self.fact(node.inputs[1]).scalar, source.items
        room = MAX_ITEMS if node.attrs.get("resize_if_index_out_of_bounds") else len(items)
        if position is None or not 0 <= position < room:
            return None
        gap = (None,) * (position - len(items))
        return source._replace(
            items=(*items[:position], *gap, self.edit.resolve(node.inputs[2]), *items[position + 1 :])
        )

    def zeros_like(self, node: Node, source: _List) -> _List:
        return source._replace(
            items=tuple(i if i is None or isinstance(i, _Zeros) else _Zeros(i) for i in source.items)
        )

    def add(self, node: Node, source: _List) -> _List | None:
        terms = [term for value in node.inputs if (term := self.lists.get(self.edit.resolve(value)))]
        if len(terms) < len(node.inputs) or any(len(term.items) != len(source.items) for term in terms):
            return None
        columns = zip(*(term.items for term in terms), strict=True)
        return source._replace(items=tuple(self.sum(node, column) for column in columns))

    def sum(self, node: Node, items: tuple[_Item, ...]) -> _Item:
        terms = [item for item in items if isinstance(item, Value | _Row)]
        if len(terms) < 2:
            return next(filter(None, (*terms, *items)), None)
        return self.new(node, "AddN", *(self.value(node, term) for term in terms)).output()

    # Tensors from lists

    def get_item(self, node: Node, source: _List) -> None:
        position = self.fact(node.inputs[1]).scalar
        if position is not None and 0 <= position < len(source.items):
            self.replace(node, self.read(node, source, source.items[position]))

    def stack(self, node: Node, source: _List) -> None:
        if source.items and node.attrs["num_elements"] in (-1, len(source.items)) and _is_plain(node):
            written = next(filter(None, source.items), None)
            blank = written if written is None or isinstance(written, _Zeros) else _Zeros(written)
            rows = [row for item in source.items if (row := self.read(node, source, item or blank))]
            self.replace(node, self.new(node, "Pack", *rows).output() if rows else None)

    def length(self, node: Node, source: _List) -> None:
        self.replace(node, self.edit.constant(len(source.items), name=f"{node.name}/known").output())

    def skip_zeros(self, node: Node) -> None:
        """A gradient adds to the items of a list of zeros."""
        terms = [value for value in node.inputs if not self.is_made_zeros(self.edit.node(self.edit.resolve(value)))]
        if len(terms) == 1 < len(node.inputs):
            self.replace(node, terms[0])

    def is_made_zeros(self, node: Node) -> bool:
        return node.op in ("ZerosLike", "Fill") and node.name not in self.graph

    def read(self, node: Node, source: _List, item: _Item) -> Value | None:
        """An item as a tensor. One that was never written is zeros, if the list and the reader agree on a shape."""
        if item is not None:
            return self.value(node, item)
        dims, dtype = source.element_shape.refine(self.shape(node.inputs[-1])).static, node.attrs["element_dtype"]
        if dims is None or dtype.numpy is None or dtype is DType.STRING:
            return None
        shape, zero = self.edit.constant(dims, DType.INT32), self.edit.constant(0, dtype)
        return self.new(node, "Fill", shape.output(), zero.output()).output()

    def value(self, reader: Node, item: Value | _Row | _Zeros) -> Value:
        if isinstance(item, _Zeros):
            return self.once(reader, "ZerosLike", self.value(reader, item.like)).output()
        if isinstance(item, _Row):
            return self.once(reader, "Unpack", item.whole, num=item.rows).output(item.row)
        return self.edit.resolve(item)

    # The graph

    def new(self, reader: Node, op: str, *inputs: Value, **attributes: Any) -> Node:
        return self.edit.add(op, *inputs, name=f"{reader.name}/{op}", device=reader.device, **attributes)

    def once(self, reader: Node, op: str, value: Value, **attributes: int) -> Node:
        if (op, value) not in self.made:
            self.made[op, value] = self.new(reader, op, value, **attributes)
        return self.made[op, value]

    def replace(self, node: Node, value: Value | None) -> None:
        if value:
            self.edit.replace(node, value)

    def fact(self, value: Value) -> Fact:
        resolved = self.edit.resolve(value)
        return infer(self.body).fact(resolved if resolved.node in self.graph else value)

    def shape(self, value: Value) -> Shape:
        fact = self.fact(value)
        return Shape(fact.ints) if fact.value is not None and fact.shape.rank == 1 else Shape()

    def producer(self, value: Value) -> Node:
        """The node that computes a value, past copies and past transposes that undo each other, as between layers."""
        node = self.past_copies(value)
        while node.op == "Transpose" and self.is_transparent(node):
            inner = self.past_copies(node.inputs[0])
            if inner.op != "Transpose" or not self.is_transparent(inner):
                break
            first, second = self.fact(inner.inputs[1]), self.fact(node.inputs[1])
            if first.value is None or second.value is None or tuple(np.argsort(first.ints)) != second.ints:
                break
            node = self.past_copies(inner.inputs[0])
        return node

    def past_copies(self, value: Value) -> Node:
        node = self.edit.node(self.edit.resolve(value))
        while node.op == "Identity" and self.is_transparent(node):
            node = self.edit.node(self.edit.resolve(node.inputs[0]))
        return node

    def is_transparent(self, node: Node) -> bool:
        is_plain = not directives.of(node, ["_class"]) and node.name not in self.graph.feeds
        return is_plain and not any(map(self.is_reference, node.inputs))

    def is_reference(self, value: Value) -> bool:
        return copies.may_be_reference(self.body, self.edit.node(value))

    def is_returned(self, value: Value) -> bool:
        return self.body.function is not None and value in self.body.function.results


def _is_plain(node: Node) -> bool:
    """Whether a list op's items are tensors that Pack and Unpack take."""
    return node.attrs["element_dtype"] not in (DType.VARIANT, DType.RESOURCE)
