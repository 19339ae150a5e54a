"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

import attrs

from passman import BodyPass, Context, Reason
from passman.ir import Body, DType, Editor, Node, calls, directives, index
from passman.ir.dataflow import copies
from passman.ir.traits import families
from passman.passes.rewriting import hazards

MERGED = Reason("merged", "it computes the same as {original}, which took its place")

_NEVER = families.CONTROL_FLOW | families.INPUTS


@attrs.frozen
class MergeDuplicates(BodyPass):
    """Keep one of each set of nodes that compute the same thing."""

    is_idempotent = True

    def edit(self, edit: Editor, context: Context) -> None:
        body, graph = edit.body, edit.body.graph
        alike, edges = index.by_attrs(graph), index.edges(graph)
        numbers: dict[Hashable, int] = {}
        number = alike.map(lambda n: numbers.setdefault((n.op, n.attrs.without(*directives.NOTES)), len(numbers)), int)

        chosen = index.by_signature(graph).map(lambda node: _is_a_plain_value(body, node))
        chosen &= ~index.mask(graph, graph.roots | graph.feeds)
        chosen[edges.source[index.is_op(graph, families.IN_PLACE)[edges.target]]] = False
        is_reference = index.by_signature(graph).map(lambda node: copies.may_be_reference(body, node))
        chosen[edges.target[is_reference[edges.source] & (edges.slot != index.CONTROL)]] = False

        originals: dict[Hashable, str] = {}
        merged: dict[str, str] = {}
        for node in index.in_order(graph, chosen):
            inputs = [(merged.get(name, name), port) for name, port in node.inputs]
            if len(inputs) == 2 and _commutes(body, node):
                inputs.sort()
            controls = node.controls and frozenset(merged.get(name, name) for name in node.controls)
            original = originals.setdefault((number[graph.ids[node.name]], node.device, controls, *inputs), node.name)
            if original != node.name and node.name not in hazards.anchors(graph):
                merged[node.name] = original
                ports = body.ports(node)
                for port in range(len(ports.outputs) if ports else 0):
                    edit.redirect(node.output(port), graph[original].output(port))
                edit.remove(node, after=original)
                context.remark(MERGED, node, original=original)
        for name in dict.fromkeys(merged.values()):  # feeding it would now reach the readers of its duplicates
            hazards.retire_name(edit, graph[name])


def _is_a_plain_value(body: Body, node: Node) -> bool:
    """Sharing a list would be correct, but would make TensorFlow copy it where it now updates it in place."""
    ports = body.ports(node)
    if ports is None or node.op in _NEVER | families.IN_PLACE or calls.has_effects(body.module, node):
        return False
    return not any(port.dtype in (DType.VARIANT, DType.RESOURCE) for port in ports.outputs)


def _commutes(body: Body, node: Node) -> bool:
    definition = body.module.op(node.op)
    return definition is not None and definition.is_commutative
