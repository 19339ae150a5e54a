"""Find the nodes that a rewrite works on, and their neighbours."""

from __future__ import annotations

from collections.abc import Iterable

from passman.ir import Graph, Node, index


def nodes_of(graph: Graph, ops: Iterable[str]) -> list[Node]:
    """The nodes with one of these ops, each after its inputs."""
    return index.in_order(graph, index.is_op(graph, set(ops)))


def sole_reader(graph: Graph, node: Node) -> Node | None:
    """The one node that can tell this one exists, if it reads the first output, and only once."""
    edges, n = index.edges(graph), graph.ids[node.name]
    out = edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]
    if len(out) != 1 or edges.port[out[0]] != 0 or node.name in graph.roots or node.name in graph.feeds:
        return None
    return graph.nodes[int(edges.target[out[0]])]


def predecessors(node: Node) -> tuple[str, ...]:
    """The nodes that this one reads, and then those that it waits for."""
    return (*(value.node for value in node.inputs), *node.controls)


def has_channels_first(node: Node) -> bool:
    return node.attrs.get("data_format") in ("NCHW", "NCDHW")
