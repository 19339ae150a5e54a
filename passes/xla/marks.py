"""The attributes that say which XLA cluster a node is in, and small questions about one node."""

from __future__ import annotations

from collections.abc import Iterable

import attrs
import numpy as np

from passman.ir import Attrs, Body, DType, Graph, Module, Node, directives, index


def xla_clusters(graph: Graph) -> dict[str, list[Node]]:
    """The members of each XLA cluster, in the graph's order."""
    alike, members = index.by_attrs(graph), dict[str, list[Node]]()
    names = [directives.xla_cluster(node) for node in alike.values]
    marked = np.flatnonzero(alike.map(directives.xla_cluster))
    for n, number in zip(marked.tolist(), alike.ids[marked].tolist(), strict=True):
        members.setdefault(names[number], []).append(graph.nodes[n])
    return members


def marked(values: Attrs, name: str | None) -> Attrs:
    """These attributes with the mark of an XLA cluster, or with no mark. They are the same object if that was so."""
    if name is None:
        return (
            values.without(directives.XLA_CLUSTER, directives.XLA_ALREADY_CLUSTERED)
            if directives.XLA_CLUSTER in values
            else values
        )
    is_marked = values.get(directives.XLA_CLUSTER) == name and directives.XLA_ALREADY_CLUSTERED in values
    return values if is_marked else values | {directives.XLA_CLUSTER: name, directives.XLA_ALREADY_CLUSTERED: True}


def remove_from_xla_cluster(node: Node) -> Node:
    """The node without its mark. Taking a node out of the middle of an XLA cluster leaves that cluster in a cycle."""
    values = marked(node.attrs, None)
    return node if values is node.attrs else attrs.evolve(node, attrs=values)


def without_xla_clusters(graph: Graph, names: Iterable[str] | None = None) -> Graph:
    """The graph without the marks of these XLA clusters, or of all. What remains of legal marks is legal."""
    alike, dropped = index.by_attrs(graph), None if names is None else frozenset(names)
    values = [
        marked(n.attrs, None) if dropped is None or directives.xla_cluster(n) in dropped else n.attrs
        for n in alike.values
    ]
    if all(new is node.attrs for new, node in zip(values, alike.values, strict=True)):
        return graph
    return index.relabel(graph, attrs=index.Column(values, alike.ids))


def opted_out(graph: Graph, chosen: index.Mask) -> Graph:
    """The graph in which nothing compiles these nodes, not even TensorFlow's auto-clustering."""
    if not chosen.any():
        return graph
    alike = index.by_attrs(graph)
    values = [node.attrs for node in alike.values] + [
        node.attrs | {directives.XLA_COMPILE: False} for node in alike.values
    ]
    return index.relabel(graph, attrs=index.Column(values, alike.ids + chosen * np.int32(len(alike.values))))


def has_resource_input_or_output(module: Module, node: Node) -> bool:
    return has_port(module, node, DType.RESOURCE)


def has_port(module: Module, node: Node, dtype: DType) -> bool:
    ports = module.body().ports(node)
    return ports is not None and any(port.dtype is dtype for port in (*ports.inputs, *ports.outputs))


def has_forwarded_ref_input(body: Body, node: Node) -> bool:
    """Whether the node's output is an alias of a reference variable. XLA would hand on a copy instead."""
    if node.op not in ("Identity", "RefIdentity") or not node.inputs:
        return False
    value = node.inputs[0]
    ports = body.ports(body.graph[value])
    return ports is not None and value.port < len(ports.outputs) and ports.outputs[value.port].is_ref
