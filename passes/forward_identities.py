"""Bypass the nodes and control edges that only pass things on."""

from __future__ import annotations

import attrs
import numpy as np

from passman import BodyPass, Context, Reason
from passman.ir import Body, DType, Editor, Graph, Node, directives, index, sequencing, traits
from passman.ir.dataflow import copies
from passman.ir.traits import Trait, families
from passman.passes.rewriting import hazards

FORWARDED = Reason("forwarded", "this {op} was bypassed")
UNORDERED = Reason("control-edges-dropped", "it no longer waits for {count} nodes: that ordered nothing")
KEPT = Reason("not-forwarded", "this {op} stays: {why}")

_AFTER_LAYERS = families.BIAS_ADDITIONS | families.BATCH_NORMS | families.RECTIFIERS
_WIDEST_JOIN = 16  # bounds the copying of edges along a chain of NoOps


@attrs.frozen
class ForwardIdentities(BodyPass):
    """Bypass Identity, IdentityN and NoOp nodes, and drop the control edges that order nothing."""

    def edit(self, edit: Editor, context: Context) -> None:
        graph, edges = edit.body.graph, index.edges(edit.body.graph)
        chosen = index.is_op(graph, families.FORWARDERS)
        chosen[edges.target[edges.slot == index.CONTROL]] = True
        if not chosen.any():
            return
        # Waiting for a node orders nothing if neither it nor anything before it does any work.
        idle = set(index.names(graph, ~sequencing.downstream(graph, ~index.with_trait(graph, Trait.NO_WORK))))
        stand_ins: dict[str, tuple[str, ...]] = {}  # whom to wait for in place of a bypassed node

        for node in index.in_order(graph, chosen):
            inputs = tuple(map(edit.resolve, node.inputs))
            awaited = dict.fromkeys(name for old in node.controls for name in stand_ins.get(old, (old,)))
            implied = _implied(edit.body, node, [value.node for value in inputs])
            controls = tuple(
                n for n in awaited if (n not in idle and n not in implied) or _stops_fusion(graph, node, n)
            )
            if len(controls) < len(awaited):
                context.remark(UNORDERED, node, count=len(awaited) - len(controls))
            node = edit.update(node, inputs=inputs, controls=controls)
            if node.op not in families.FORWARDERS or node.name in graph.roots or node.name in graph.feeds:
                continue
            if why := _purpose(edit.body, node):
                context.remark(KEPT, node, op=node.op, why=why)
                continue
            for port, value in enumerate(inputs):
                edit.redirect(node.output(port), value)
            edit.remove(node)
            stand_ins[node.name] = (*(value.node for value in inputs), *controls)
            context.remark(FORWARDED, node, op=node.op)


def _implied(body: Body, node: Node, producers: list[str]) -> set[str]:
    """The producers that a node waits for anyway. A Merge waits for just one, and nobody waits for one that is fed."""
    return set() if node.op in families.MERGES else set(producers) - body.graph.feeds - hazards.opaque(body)


def _stops_fusion(graph: Graph, node: Node, awaited: str) -> bool:
    """Grappler keeps an edge from a placeholder, and so leaves the layer unfused. Fused, its Relu could lose a NaN."""
    is_layer = traits.has(node.op, Trait.CONTRACTS | Trait.LOSES_NAN) or node.op in _AFTER_LAYERS
    return is_layer and awaited in node.controls and graph[awaited].op in families.PLACEHOLDERS


def _purpose(body: Body, node: Node) -> str | None:
    """What a forwarding node is there for, if anything."""
    graph = body.graph
    sources = [graph[value] for value in node.inputs]
    if found := directives.of(node, besides=["_class"]):
        return f"it carries {found[0]}"
    if node.name in hazards.anchors(graph) or set(node.colocated_with) - {node.name, *(s.name for s in sources)}:
        return "it takes part in colocation"
    if node.device and any(other.device != node.device for other in (*sources, *map(graph.__getitem__, node.controls))):
        return "it is on a device of its own"
    if node.op == "NoOp":
        is_join = len(node.controls) > (_WIDEST_JOIN if _awaiting(graph, node) <= 1 else 1)
        return "it saves control edges" if is_join else None
    if node.controls:
        return "it makes its readers wait"
    if any(source.op in families.CONTROL_FLOW for source in sources):
        return "it marks a branch or a loop"
    if any(copies.may_be_reference(body, source) for source in sources):
        return "its input may be a reference variable, which it reads"
    if any(s.name in graph.feeds and (s.inputs or s.controls) for s in sources) and _awaiting(graph, node):
        return "to wait for its input would run a node that is fed"
    if any(source.name in hazards.opaque(body) for source in sources) and _awaiting(graph, node):
        return "to wait for a call is not to wait for its results"
    if node.op == "IdentityN" and DType.RESOURCE in map(body.dtype, node.inputs):
        return "it keeps a resource's device apart from its readers'"
    if len(sources) > 1 and (sequencing.sequenced(body)[graph.ids[node.name]] or _awaiting(graph, node)):
        return "it makes each output wait for all its inputs"
    return None


def _awaiting(graph: Graph, node: Node) -> int:
    """How many control edges leave a node."""
    edges, n = index.edges(graph), graph.ids[node.name]
    return int(np.sum(edges.port[edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]] == index.CONTROL))
