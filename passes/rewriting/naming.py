"""Names for new functions. TensorFlow refuses two different functions of one name in a graph, even from two models."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Container, Iterable, Mapping
from typing import Any

import attrs

from passman.ir import Attrs, FuncRef, Function, Node, Tensor, index


def digest(functions: Iterable[Function], length: int = 8) -> str:
    """Hexadecimal digits that stand for the contents of these functions, constants included."""
    state = hashlib.blake2b(digest_size=length // 2)
    for function in functions:
        alike = index.by_attrs(function.graph)
        edges = [(node.name, node.inputs, node.controls, node.device) for node in function.graph]
        state.update(repr((function.attrs, function.results, function.targets, edges, alike.ids.tolist())).encode())
        for node in alike.values:
            state.update(repr((node.op, node.attrs)).encode())
            for tensor in (value for value in node.attrs.values() if isinstance(value, Tensor)):
                state.update(tensor.data if isinstance(tensor.data, bytes) else repr(tensor.data).encode())
    return state.hexdigest()


def named_by_content(function: Function, stem: str, taken: Container[str]) -> Function:
    """The function under a free name: the stem, and then its digest."""
    numbers = itertools.count(int(digest([function]), 16))
    name = next(name for number in numbers if (name := f"{stem}{number:08x}") not in taken)
    return attrs.evolve(function, definition=attrs.evolve(function.definition, name=name))


def renamed(function: Function, names: Mapping[str, str]) -> Function:
    """The function with the new names, both its own and those of the functions that it refers to."""
    graph = function.graph.with_same_edges(nodes=tuple(retargeted(node, names) for node in function.graph))
    definition = attrs.evolve(function.definition, name=names.get(function.name, function.name))
    return attrs.evolve(function, definition=definition, graph=graph)


def retargeted(node: Node, names: Mapping[str, str]) -> Node:
    """The node, referring to functions by their new names."""
    if node.op not in names and names.keys().isdisjoint(node.attrs.callees):
        return node
    return attrs.evolve(node, op=names.get(node.op, node.op), attrs=_retargeted_attrs(node.attrs, names))


def _retargeted_attrs(values: Attrs, names: Mapping[str, str]) -> Attrs:
    def retarget(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(retarget, value))
        if type(value) is FuncRef:
            return FuncRef(names.get(value.name, value.name), _retargeted_attrs(value.attrs, names))
        return value

    return values | {name: new for name, value in values.items() if (new := retarget(value)) != value}
