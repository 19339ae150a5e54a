"""Whether the marked XLA clusters could each be replaced by one call."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterator

from passman.ir import Body, ModelError, Module, Node, analysis, index
from passman.ir.dataflow.frames import frames
from passman.ir.directives import xla_cluster
from passman.ir.traits import families

_Part = tuple[str, str]  # of the graph once its XLA clusters are contracted: a kind, and a name


@analysis
def illegal_xla_cluster(module: Module) -> ModelError | None:
    marked = (body for body in module.bodies() if any(map(xla_cluster, index.by_attrs(body.graph).values)))
    return next((error for body in marked for check in (_members, _cycles) for error in check(body)), None)


def _members(body: Body) -> Iterator[ModelError]:
    ids, loops, first = body.graph.ids, frames(body.graph).of_node, dict[str | None, str]()
    for node in filter(xla_cluster, body):
        other = first.setdefault(xla_cluster(node), node.name)
        if node.op in families.CONTROL_FLOW:
            cause = f"it is in the XLA cluster {xla_cluster(node)!r}, but control flow cannot be compiled"
            yield ModelError(cause, node=node.name, function=body.name)
        elif loops[ids[other]] != loops[ids[node.name]]:
            cause = f"it shares the XLA cluster {xla_cluster(node)!r} with {other!r}, but not its loop"
            yield ModelError(cause, node=node.name, function=body.name)


def _cycles(body: Body) -> Iterator[ModelError]:
    """Back edges are left out. In their place, all that leaves a loop waits for all that enters it."""
    graph, awaited = body.graph, defaultdict[_Part, list[_Part]](list)
    for node in graph:
        sources = (graph[name] for name in (*(value.node for value in node.inputs), *node.controls))
        parts = (_part(source) for source in sources if source.op not in families.BACK_EDGES)
        awaited[_part(node)] += (part for part in parts if part != _part(node))
        loop = ("loop", "/".join(frames(graph).nest(frames(graph).of_node[graph.ids[node.name]])))
        if node.op in families.ENTERS:
            awaited[loop].append(_part(node))
        elif node.op in families.EXITS:
            awaited[_part(node)].append(loop)
    try:
        graphlib.TopologicalSorter(awaited).prepare()
    except graphlib.CycleError as error:
        path = " -> ".join(repr(name) for _, name in error.args[1])
        yield ModelError(f"an XLA cluster closes a cycle: {path}", function=body.name)


def _part(node: Node) -> _Part:
    return ("cluster", name) if (name := xla_cluster(node)) else ("node", node.name)
