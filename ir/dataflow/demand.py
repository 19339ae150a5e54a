"""Which nodes a run needs. TensorFlow prunes the rest, through calls and around loops too."""

from __future__ import annotations

from passman.ir import calls, index
from passman.ir.caching import analysis
from passman.ir.graph import Node
from passman.ir.module import Body, Module
from passman.ir.steps import needed_by, step


@analysis
def needed(body: Body, results: frozenset[int] | None) -> index.Mask:
    """In the top graph, what the step needs. In a function, what these results and its effects need."""
    graph, function = body.graph, body.function
    if function is None:
        return needed_by(graph, step(body.module))
    wanted = [value.node for port, value in enumerate(function.results) if results is None or port in results]
    return index.ancestors(graph, [*wanted, *effects(body)])


def effects(body: Body) -> list[str]:
    """The nodes of a function that every call runs, whatever becomes of its results."""
    assert body.function
    must_run = index.by_signature(body.graph).map(lambda node: _must_run(body.module, node))
    return list(dict.fromkeys([*body.function.targets, *index.names(body.graph, must_run)]))


def used_outputs(body: Body, n: int, runs: index.Mask) -> frozenset[int] | None:
    """The outputs of node `n` that a running node reads. None, for all, if the caller of the body may read them."""
    if body.graph.nodes[n].name in body.graph.roots:
        return None
    edges = index.edges(body.graph)
    out = edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]
    return frozenset(edges.port[out[runs[edges.target[out]]]].tolist()) - {index.CONTROL}


def live_loop_variables(condition: Body, body: Body, outputs: frozenset[int] | None) -> frozenset[int]:
    """The loop variables that the condition, the effects and these outputs depend on."""
    assert body.function
    every = frozenset(range(len(body.function.params)))
    live = every if outputs is None else outputs | params_among(condition, needed(condition, None))
    while (more := live | params_among(body, needed(body, live))) != live:
        live = more
    return live


def params_among(body: Body, chosen: index.Mask) -> frozenset[int]:
    assert body.function
    return frozenset(port for port, value in enumerate(body.function.params) if chosen[body.graph.ids[value.node]])


def _must_run(module: Module, node: Node) -> bool:
    return node.op not in ("_Arg", "ReadVariableOp") and calls.has_effects(module, node)
