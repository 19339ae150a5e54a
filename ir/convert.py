"""Conversion to networkx, for analyses that need not be fast."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passman.ir.graph import Graph

if TYPE_CHECKING:
    import networkx as nx


def to_networkx(graph: Graph) -> nx.MultiDiGraph[str]:
    """Vertices are node names and carry `node`. Edges carry `port` and `slot`, both None on a control edge."""
    import networkx as nx

    result: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    result.add_nodes_from((node.name, {"node": node}) for node in graph)
    for node in graph:
        for slot, value in enumerate(node.inputs):
            result.add_edge(value.node, node.name, port=value.port, slot=slot)
        for name in node.controls:
            result.add_edge(name, node.name, port=None, slot=None)
    return result
