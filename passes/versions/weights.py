"""How constant weights reach a variant.

Grappler copies the constant inputs of a call into the callee, and then optimises that: with large weights it takes
several times as long, and as much memory, as the rest of loading. So weights that gain nothing from it are *hidden*
behind an Identity that Grappler must keep. What a variant *prepares* from them, such as a transpose, is hoisted out to
the caller, where TensorFlow still folds it once. The file holds one copy of each weight.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from passman.ir import Attrs, DType, Editor, Graph, Module, Node, Value, directives, index
from passman.ir.dataflow import loading

_GATHERS = frozenset({"GatherV2", "GatherNd"})
_VIEWS = frozenset({"Identity", "Reshape", "ExpandDims", "Squeeze", "Pack"})
_UNPACKED = frozenset({"MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"})


@attrs.frozen
class Expression:
    """How to compute a tensor from the caller's weights."""

    op: str
    given: Attrs
    operands: tuple[Expression | Value, ...]
    dtype: DType

    def built(self, edit: Editor, name: str) -> Value:
        inputs = (each.built(edit, name) if isinstance(each, Expression) else each for each in self.operands)
        return edit.add(self.op, *inputs, name=name, **self.given).output()


def prepared(variant: Module, weights: Mapping[str, Value]) -> dict[str, Expression]:
    """The nodes that compute an input of compiled code from constants alone. `weights` are the caller's, by node."""
    body, graph = variant.body(), variant.graph

    def expression(value: Value) -> Expression | Value:
        node, dtype = graph[value], body.dtype(value)
        assert dtype
        given = Attrs({key: attribute for key, attribute in node.attrs.items() if not key.startswith("_")})
        return weights.get(node.name) or Expression(node.op, given, tuple(map(expression, node.inputs)), dtype)

    inputs = (graph[value] for node in graph if directives.must_compile(node) for value in node.inputs)
    chosen = (node for node in inputs if node.op != "Const" and loading.is_foldable(body, node.output()))
    return {node.name: found for node in chosen if isinstance(found := expression(node.output()), Expression)}


def reading(variant: Module, params: Mapping[str, Node]) -> Module:
    """The variant that takes each of these nodes' values from a parameter."""
    edit, graph = variant.body().edit(), variant.graph
    for param in {param.name: param for param in params.values()}.values():
        edit.add("Placeholder", name=param.name, dtype=param.attrs["T"])
    for name, param in params.items():
        edit.replace(name, param.output())
    spent = index.ancestors(graph, params)
    edit.remove_unused(node for node in reversed(index.in_order(graph)) if spent[graph.ids[node.name]])
    return edit.finish()


def needs_no_constant(graph: Graph, value: Value) -> bool:
    """Whether TensorFlow can neither fold nor pack anything by knowing this value."""
    return all(_takes_as_it_is(graph, user) for user in index.users(graph, value))


def hidden(edit: Editor, value: Value, name: str) -> Value:
    kept: dict[str, Any] = {directives.KEEP: True}
    return edit.add("Identity", value, name=name, **kept).output()


def _takes_as_it_is(graph: Graph, node: Node) -> bool:
    if node.op in _VIEWS and (node.op != "Pack" or len(node.inputs) == 1):
        return needs_no_constant(graph, node.output())
    is_fused = node.op == "MatMul" and any(
        user.op.startswith(("BiasAdd", "Add")) for user in index.users(graph, node.name)
    )
    return directives.must_compile(node) or node.op in _GATHERS or (node.op in _UNPACKED and not is_fused)
