"""Where fetching only some results of a branch, loop or call skips a write to a variable.

TensorFlow dissolves such a node and then prunes result by result, so a write that only one result waits for may not
run. A compiled call gives all its results or none, and would run it.
"""

from __future__ import annotations

import numpy as np

from passman.ir import Body, Module, Node, analysis, calls, index, walks
from passman.ir.index import Mask
from passman.passes.xla import masks
from passman.passes.xla.encapsulation.entries import changes_variable


def may_skip_a_write(body: Body) -> Mask:
    """The nodes that must stay apart, so that no result comes to wait for a write that it did not wait for."""
    found = _exposed(body.module).get(body.name)
    return np.zeros(len(body.graph), np.bool_) if found is None else found


@analysis
def _exposed(module: Module) -> dict[str | None, Mask]:
    writers, optional_writers, entered = set[str](), set[str](), set[str]()
    exposed: dict[str | None, Mask] = {}
    for body in map(module.body, [*(name for name in calls.bottom_up(module) if name is not None), None]):
        graph, function = body.graph, body.function
        writes = index.kinds(graph).map(changes_variable) | masks.runs_any(body, writers)
        if not writes.any():
            continue
        if function:  # its targets always run
            writers.add(function.name)
            writes &= ~index.ancestors(graph, function.targets)
        inner, edges = masks.runs_any(body, optional_writers), index.edges(graph)
        tainted = walks.downstream(edges, writes | inner)
        follows = masks.readers(graph, tainted[edges.source])
        dissolved = (inner | follows) & _runs_functions_for_several_results(body)
        entered.update(name for n in np.flatnonzero(dissolved) for name in calls.callees(module, graph.nodes[n]))
        on_the_way = tainted & walks.upstream(edges, dissolved, np.zeros_like(writes))
        exposed[body.name] = on_the_way | walks.downstream(edges, dissolved)
        if function and (writes | inner).any():
            optional_writers.add(function.name)
    whole = entered | calls.reachable(module, entered)
    return exposed | {name: np.ones(len(module.body(name).graph), np.bool_) for name in whole & module.functions.keys()}


def _runs_functions_for_several_results(body: Body) -> Mask:
    def holds(node: Node) -> bool:
        ports = body.ports(node)
        return bool(calls.callees(body.module, node)) and (ports is None or len(ports.outputs) > 1)

    return index.kinds(body.graph).map(holds)
