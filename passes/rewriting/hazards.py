"""What a rewrite must not disturb, beyond the values that flow along edges."""

from __future__ import annotations

import numpy as np

from passman.ir import Body, Editor, Graph, Node, analysis, calls, index, sequencing
from passman.ir.traits import families

_RETIRED = "__opt"


@analysis
def anchors(graph: Graph) -> frozenset[str]:
    """The nodes that another node's `_class` names."""
    tied = index.by_attrs(graph).map(lambda node: "_class" in node.attrs)
    nodes = (graph.nodes[n] for n in np.flatnonzero(tied).tolist())
    return frozenset(name for node in nodes for name in node.colocated_with if name != node.name)


def pinned_anchors(graph: Graph) -> list[str]:
    """The anchors that have a device. They decide where others run, even if nothing reads them."""
    return [name for name in anchors(graph) if name in graph and graph[name].device]


@analysis
def opaque(body: Body) -> frozenset[str]:
    """The calls, branches and loops that have effects.

    TensorFlow takes them apart before it runs them. To read an output then waits only for what computes it, and to wait
    for the node only for its function's targets. So neither kind of edge can stand in for the other.
    """
    is_functional = index.by_signature(body.graph).map(lambda node: bool(calls.callees(body.module, node)))
    return frozenset(index.names(body.graph, is_functional & sequencing.effects(body)))


def is_generic(body: Body) -> bool:
    """Whether this is a function whose dtypes or other attributes come from its caller."""
    return body.function is not None and bool(body.function.definition.attrs)


def retire_name(edit: Editor, node: Node) -> None:
    """Rename a node of the top graph that no longer means what its name did, whether fetched or fed.

    A session then refuses the old name, where it would have given a wrong answer.
    """
    graph = edit.body.graph
    is_interface = node.name in graph.exported or node.name in graph.feeds or node.op in families.INPUTS
    if edit.body.name is None and not (is_interface or _RETIRED in node.name or edit.is_removed(node)):
        edit.rename(node, edit.fresh_name(node.name + _RETIRED))
