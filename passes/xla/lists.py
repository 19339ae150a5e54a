"""Tensor lists. XLA holds one as a dense buffer of fixed size, which cannot enter or leave an XLA cluster."""

from __future__ import annotations

import numpy as np

from passman.ir import Body, DType, Node, analysis, index
from passman.ir.index import Ids
from passman.passes.xla.classes import Arcs, runs, strong_components


@analysis
def sharing_groups(body: Body) -> list[Ids]:
    """The sets of nodes that variant values tie together."""

    def gives_variant(node: Node) -> bool:
        ports = body.ports(node)
        return ports is None or any(port.dtype is DType.VARIANT for port in ports.outputs)

    def carries_variant(e: int) -> bool:
        reader, slot = graph.nodes[edges.target[e]], edges.slot[e]
        ports = body.ports(reader)
        return (ports.inputs[slot].dtype if ports else body.dtype(reader.inputs[slot])) is DType.VARIANT

    graph, edges = body.graph, index.edges(body.graph)
    holders = index.by_signature(graph).map(gives_variant)
    if not holders.any():
        return []
    ties = list(filter(carries_variant, np.flatnonzero(holders[edges.source] & (edges.slot != index.CONTROL)).tolist()))
    tails, heads = edges.source[ties], edges.target[ties]
    holders[heads] = True
    family = strong_components(Arcs.of(len(graph), np.append(tails, heads), np.append(heads, tails)))
    return runs(np.flatnonzero(holders), family)


def given_to_caller(body: Body) -> list[str]:
    outputs = (value for signature in body.graph.signatures.values() for value in signature.outputs.values())
    return [value.node for value in outputs if body.dtype(value) is DType.VARIANT]
