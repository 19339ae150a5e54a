"""Where fetching only some results of a branch, loop or call skips a write to a variable, or needs fewer feeds.

TensorFlow dissolves such a node and then prunes result by result, so what only one result waits for may not run. A
compiled call gives all its results or none, and would run it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from passman.ir import Body, Module, Node, analysis, calls, index, walks
from passman.ir.index import Mask
from passman.passes.xla import masks
from passman.passes.xla.encapsulation.entries import changes_state
from passman.passes.xla.encapsulation.unfed import optional_placeholders

_ByBody = Mapping[str | None, Mask]


def may_skip_a_write(body: Body) -> Mask:
    """The nodes that must stay apart, so that no result comes to wait for a write that it did not wait for."""
    return _after_writes(body.module).get(body.name, np.zeros(len(body.graph), np.bool_))


def may_skip_a_feed(body: Body) -> Mask:
    """The nodes that must stay apart, so that no result comes to need a feed that it did not need."""
    return _after_feeds(body.module).get(body.name, np.zeros(len(body.graph), np.bool_))


@analysis
def _after_writes(module: Module) -> _ByBody:
    writers, optional_writers, entered = set[str](), set[str](), set[str]()
    exposed: dict[str | None, Mask] = {}
    for body in map(module.body, [*calls.bottom_up(module), None]):
        graph, function = body.graph, body.function
        writes = index.by_signature(graph).map(changes_state) | masks.runs_any(body, writers)
        if not writes.any():
            continue
        if function:  # its targets always run
            writers.add(function.name)
            writes &= ~index.ancestors(graph, function.targets)
        inner, edges = masks.runs_any(body, optional_writers), index.edges(graph)
        tainted = walks.downstream(edges, writes | inner)
        follows = masks.readers(graph, tainted[edges.source])
        dissolved = (inner | follows) & _runs_functions_for_several_results(body)
        entered.update(_callees(body, dissolved))
        exposed[body.name] = _around(body, dissolved, tainted)
        if function and (writes | inner).any():
            optional_writers.add(function.name)
    return exposed | _whole(module, entered)


@analysis
def _after_feeds(module: Module) -> _ByBody:
    if not module.functions or not (optional := optional_placeholders(module)).any():
        return {}
    top = module.body()
    tainted = walks.downstream(index.edges(top.graph), optional)
    dissolved = tainted & masks.runs_any(top, module.functions.keys())
    return {None: _around(top, dissolved, tainted), **_whole(module, _callees(top, dissolved))}


def _around(body: Body, dissolved: Mask, tainted: Mask) -> Mask:
    """The tainted nodes on the way to a dissolved one, and all that follows it."""
    edges = index.edges(body.graph)
    return tainted & walks.upstream(edges, dissolved, np.zeros_like(tainted)) | walks.downstream(edges, dissolved)


def _whole(module: Module, functions: Iterable[str]) -> dict[str | None, Mask]:
    return {name: np.ones(len(module.body(name).graph), np.bool_) for name in calls.reachable(module, functions)}


def _callees(body: Body, chosen: Mask) -> set[str]:
    return {name for n in np.flatnonzero(chosen) for name in calls.callees(body.module, body.graph.nodes[n])}


def _runs_functions_for_several_results(body: Body) -> Mask:
    def holds(node: Node) -> bool:
        ports = body.ports(node)
        return bool(calls.callees(body.module, node)) and (ports is None or len(ports.outputs) > 1)

    return index.by_signature(body.graph).map(holds)
