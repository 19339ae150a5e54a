"""Make and tidy the functions of loops and branches, and drop those that fall out of use."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterator

import attrs

from passman.ir import Body, DType, Editor, Function, Module, Node, Shape, analysis, calls, directives, index
from passman.ir.dataflow import copies
from passman.ir.module import CALL
from passman.passes.interfaces.declarations import with_alternatives
from passman.passes.loops import ordering
from passman.passes.rewriting import naming


def define(edit: Editor, function: Function) -> Function:
    """Add a function under a new name. A digest in the name lets two optimised models share one TensorFlow graph."""
    stem = re.sub(r"_v[0-9a-f]{8}$", "", re.sub(r"[^A-Za-z0-9_]", "_", function.name))
    taken = {*edit.body.module.functions, *(other.name for other in edit.new_functions)}
    return edit.define(naming.named_by_content(function, f"{stem}_v", taken))


def unused_names(stem: str, *taken: Container[str]) -> Iterator[str]:
    names = (f"{stem}_{number}" for number in itertools.count())
    return (name for name in names if not any(name in others for others in taken))


def parameter(name: str, dtype: DType, position: int, shape: Shape) -> Node:
    node = Function.parameter(name, dtype, position)
    return node if dtype is DType.RESOURCE else attrs.evolve(node, attrs=node.attrs | {"_output_shapes": (shape,)})


@analysis
def tidied(body: Body) -> Body:
    """A function without Identity nodes, and with only the control edges and targets that order effects."""
    edit = body.edit()
    for node in index.in_order(body.graph):
        node = edit.update(node, controls=())
        if node.op == "Identity" and not directives.of(node, ["_class"]) and not _is_special(body, node):
            edit.redirect(node, node.inputs[0])
            edit.remove(node)
    graph = edit.graph()
    graph = graph.with_same_edges(signatures={CALL: attrs.evolve(graph.signatures[CALL], targets=())})
    return ordering.reconcile(body, body.module.with_graphs({body.name: graph})).body(body.name)


def _is_special(body: Body, identity: Node) -> bool:
    source = body.graph[identity.inputs[0]]
    is_copy = source.op != "_Arg" and identity.device and identity.device != source.device
    return bool(is_copy) or copies.may_be_reference(body, source)


def without_orphans(before: Module, after: Module) -> Module:
    """Drop the functions that a rewrite has stopped using, including those that it made on the way."""
    if after is before:
        return before
    spare = before.functions.keys() - with_alternatives(before, calls.live_functions(before))
    kept = calls.reachable(after, spare) | with_alternatives(after, calls.live_functions(after))
    return after.without_functions(after.functions.keys() - kept)
