"""Whether the marked XLA clusters could each be replaced by one call."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterator

from passman.ir import Body, ModelError, Module, Node, analysis, index, sequencing
from passman.testing.frames import ENTERS, EXITS, frames

MARK = "_XlaCluster"
_Part = tuple[str, str]  # of the graph once its XLA clusters are contracted: a kind, and a name


@analysis
def illegal_xla_cluster(module: Module) -> ModelError | None:
    marked = (body for body in module.bodies() if any(map(_cluster, index.forms(body.graph).values)))
    return next((error for body in marked for check in (_members, _cycles) for error in check(body)), None)


def _cluster(node: Node) -> str:
    return str(node.attrs.get(MARK, ""))


def _members(body: Body) -> Iterator[ModelError]:
    loops, first = frames(body.graph), dict[str, str]()
    for node in filter(_cluster, body):
        other = first.setdefault(_cluster(node), node.name)
        if node.op in sequencing.CONTROL_FLOW:
            cause = f"it is in the XLA cluster {_cluster(node)!r}, but control flow cannot be compiled"
            yield ModelError(cause, node=node.name, function=body.name)
        elif loops[other] != loops[node.name]:
            cause = f"it shares the XLA cluster {_cluster(node)!r} with {other!r}, but not its loop"
            yield ModelError(cause, node=node.name, function=body.name)


def _cycles(body: Body) -> Iterator[ModelError]:
    """Back edges are left out. In their place, all that leaves a loop waits for all that enters it."""
    graph, awaited = body.graph, defaultdict[_Part, list[_Part]](list)
    for node in graph:
        sources = (graph[name] for name in (*(value.node for value in node.inputs), *node.controls))
        parts = (_part(source) for source in sources if source.op not in index.BACK_EDGE_OPS)
        awaited[_part(node)] += (part for part in parts if part != _part(node))
        loop = ("loop", "/".join(frames(graph)[node.name]))
        if node.op in ENTERS:
            awaited[loop].append(_part(node))
        elif node.op in EXITS:
            awaited[_part(node)].append(loop)
    try:
        graphlib.TopologicalSorter(awaited).prepare()
    except graphlib.CycleError as error:
        path = " -> ".join(repr(name) for _, name in error.args[1])
        yield ModelError(f"an XLA cluster closes a cycle: {path}", function=body.name)


def _part(node: Node) -> _Part:
    return ("cluster", _cluster(node)) if _cluster(node) else ("node", node.name)
