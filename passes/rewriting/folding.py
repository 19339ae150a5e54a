"""What the folding passes share: finding constants, and clearing away those that were folded."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import attrs
import numpy as np

from passman import BodyPass, Context
from passman.evaluation import Array
from passman.ir import Body, Editor, Module, Node, Tensor, Value, calls, directives, index, traits, walks
from passman.ir.dataflow import copies
from passman.ir.traits import Trait
from passman.passes.rewriting import hazards
from passman.passes.rewriting.finding import nodes_of, sole_reader

_LONGEST_CHAIN = 8  # of Identity nodes to look through


class Constant(NamedTuple):
    array: Array
    controls: tuple[str, ...]  # what it waits for, which may tie it to a branch or to a loop's frame
    is_shared: bool  # whether it would live on without this reader


@attrs.frozen
class FoldingPass(BodyPass):
    """A pass that makes constants from constants, and removes those that nobody reads afterwards."""

    def run(self, module: Module, context: Context) -> Module:
        folded = super().run(module, context)
        if folded is module:
            return module
        edit = folded.rewrite(_remove_unread_constants).body().edit()
        for name in _baked_in(module.body(), folded.body()):
            if name in edit.body.graph and not calls.has_effects(module, edit.node(name)):
                hazards.retire_name(edit, edit.node(name))
        return edit.finish()


def constant(body: Body, value: Value) -> Constant | None:
    """The constant that `value` is, perhaps through the Identity nodes that freezing leaves."""
    graph, controls, is_shared = body.graph, tuple[str, ...](), False
    for node in map(graph.__getitem__, itertools.islice(copies.chain(graph, value), _LONGEST_CHAIN)):
        if node.name in graph.feeds or node.name in graph.exported or directives.of(node, besides=["_class"]):
            break
        controls, is_shared = controls + node.controls, is_shared or sole_reader(graph, node) is None
        if node.op != "Identity":
            tensor = tensor_of(node)
            if tensor is None or is_huge_and_compact(tensor):
                break
            return Constant(tensor.numpy(), controls, is_shared)
    return None


def tensor_of(node: Node) -> Tensor | None:
    """The value of a Const, if NumPy can hold it."""
    tensor = node.attrs.get("value") if node.op == "Const" else None
    return tensor if isinstance(tensor, Tensor) and tensor.dtype.numpy is not None else None


def is_huge_and_compact(tensor: Tensor) -> bool:
    """A short file can hold a huge constant whose last element repeats. It is best left that way."""
    return (tensor.type.nbytes or 0) > max(len(tensor.data), 1 << 20)


def _baked_in(before: Body, after: Body) -> list[str]:
    """The nodes whose values went into new constants. To feed one would no longer reach all that it did."""
    old, new, lost = before.graph, after.graph, list[str]()
    for node in () if old is new else old:
        now = None if node.name not in new else new[node.name]  # noqa: SIM401
        if now is not node and not traits.has(node.op, Trait.READS_SHAPE):
            unread = (value for value in node.inputs if now is None or value not in now.inputs)
            lost += (value.node for value in unread if (now and now.op == "Const") or constant(before, value))
    return index.names(
        old, walks.upstream(index.data_edges(old), index.mask(old, lost), index.with_trait(old, Trait.READS_SHAPE))
    )


def _remove_unread_constants(edit: Editor) -> None:
    graph = edit.body.graph
    readers = np.diff(index.edges(graph).out_start)
    for node in reversed(nodes_of(graph, {"Const", "Identity"})):
        is_known_outside = node.name in graph.roots or node.name in graph.feeds
        decides_a_device = node.name in hazards.anchors(graph) and (node.device or node.op != "Const")
        if not (readers[graph.ids[node.name]] or is_known_outside or decides_a_device):
            edit.remove(node)
            for value in node.inputs:
                readers[graph.ids[value.node]] -= 1
