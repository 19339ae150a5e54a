"""Sets of nodes that several of the XLA analyses ask about."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from passman.ir import Body, DType, Graph, Node, analysis, calls, index
from passman.ir.index import Mask
from passman.ir.traits import families
from passman.passes.xla import marks


def readers(graph: Graph, chosen_edges: Mask) -> Mask:
    """The nodes at which these edges end."""
    found = np.zeros(len(graph), np.bool_)
    found[index.edges(graph).target[chosen_edges]] = True
    return found


def readers_of(graph: Graph, sources: Mask) -> Mask:
    """The nodes that read an output of one of these."""
    edges = index.edges(graph)
    return readers(graph, sources[edges.source] & (edges.slot != index.CONTROL))


def touches(body: Body, dtype: DType) -> Mask:
    """The nodes with an input or an output of this type."""
    return index.by_signature(body.graph).map(lambda node: marks.has_port(body.module, node, dtype))


def touches_floats(body: Body) -> Mask:
    """In single or double precision: strict marking compiles no other floats."""
    return touches(body, DType.FLOAT32) | touches(body, DType.FLOAT64)


def runs_any(body: Body, functions: Set[str]) -> Mask:
    """The nodes that refer to one of these functions."""
    return index.by_signature(body.graph).map(lambda node: not functions.isdisjoint(calls.callees(body.module, node)))


def forwards_reference(body: Body) -> Mask:
    """The nodes of which `has_forwarded_ref_input` holds."""

    def gives_reference(node: Node) -> bool:
        ports = body.ports(node)
        return ports is not None and any(port.is_ref for port in ports.outputs)

    graph, edges = body.graph, index.edges(body.graph)
    suspects = readers(graph, index.by_signature(graph).map(gives_reference)[edges.source] & (edges.slot == 0))
    for n in np.flatnonzero(suspects).tolist():
        suspects[n] = marks.has_forwarded_ref_input(body, graph.nodes[n])
    return suspects


@analysis
def feeds(graph: Graph) -> Mask:
    """The nodes whose outputs a caller may supply."""
    return index.mask(graph, graph.feeds) | index.is_op(graph, families.INPUTS - {"_Arg"})
