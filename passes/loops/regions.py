"""What raising a cond and raising a loop have in common: checking a set of nodes, and making a function of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from passman.ir import (
    Body,
    DType,
    Editor,
    Function,
    Graph,
    ModelError,
    Node,
    Shape,
    Value,
    analysis,
    calls,
    index,
)
from passman.ir.dataflow import copies
from passman.ir.traits import families
from passman.passes.loops import effects, functions
from passman.passes.rewriting.finding import predecessors
from passman.passes.rewriting.splicing import retied


class Declined(Exception):
    """The control flow must stay as it is. The argument says why."""


def upstream(graph: Graph, roots: Iterable[str], is_inside: Callable[[str], bool]) -> dict[str, Node]:
    """The roots and all that they need, as far as `is_inside` holds."""
    found, stack = dict[str, Node](), list(roots)
    while stack:
        name = stack.pop()
        if name not in found and is_inside(name):
            node = found[name] = graph[name]
            stack += predecessors(node)
    return found


def check_movable(body: Body, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.name in body.graph.feeds:
            raise Declined(f"{node.name} is fed")
        if any(copies.may_be_reference(body, each) for each in (node, *map(body.graph.__getitem__, node.inputs))):
            raise Declined(f"{node.name} may use a reference variable")
        if op := effects.immovable(body.module, node) or (node.op if node.op in families.PLACEHOLDERS else None):
            raise Declined(f"it holds {op}, which may act otherwise in a function")


def check_fusable(body: Body, results: Sequence[str]) -> None:
    """One node is to compute all these results, so to ask for one is to run what any of them needs."""
    graph = body.graph
    if body.name is not None:  # a call has all its arguments, and runs all its effects
        return
    affected = index.descendants(graph, results)
    for name in _demands(body, results):
        if others := index.names(graph, affected & _independent_of(body, name)):
            raise Declined(f"{others[0]} would come to need {name}")


def are_fusable_together(before: Body, after: Body, results: Sequence[Sequence[Node]]) -> bool:
    """Whether raising several regions has closed no cycle, and has made no fetch need another feed or effect."""
    try:
        index.order(after.graph)
    except ModelError:
        return False
    if before.name is not None or all(len(nodes) == 1 for nodes in results):
        return True
    old, new = before.graph, after.graph
    for name in _demands(before, (node.name for nodes in results for node in nodes)):
        led_to = index.descendants(old, [name])  # it may have moved into a function, so follow the results too
        tied = (node.name for nodes in results if any(led_to[old.ids[n.name]] for n in nodes) for node in nodes)
        needs = index.descendants(new, filter(new.__contains__, (name, *tied)))
        if any(needs[new.ids[root]] for root in index.names(old, _independent_of(before, name)) if root in new):
            return False
    return True


def _demands(body: Body, results: Iterable[str]) -> list[str]:
    """The placeholders and the effects that these results need."""
    graph = body.graph
    written = effects.writes(body) & ~index.is_op(graph, {"VariableV2", "Identity"})
    demands = written | index.is_op(graph, families.PLACEHOLDERS)
    return index.names(graph, demands & index.ancestors(graph, results))


@analysis
def _independent_of(body: Body, demand: str) -> index.Mask:
    """The fetches that must go on doing without a placeholder or an effect."""
    graph = body.graph
    roots = index.mask(graph, graph.roots) & ~index.descendants(graph, [demand])
    if graph[demand].op in families.PLACEHOLDERS:
        # A loop has an Exit for each variable, wanted or not. An unused one may come to need the loop's feeds.
        roots &= ~(index.is_op(graph, {"Exit"}) & index.mask(graph, presumed(body)))
    return roots


@analysis
def presumed(body: Body) -> set[str]:
    """The nodes that are exported only because they are sinks."""
    graph, sinks = body.graph, body.module.presumed_fetches if body.name is None else frozenset()
    declared = graph.feeds.union(*(signature.roots for signature in graph.signatures.values()))
    named = {name for key, name in graph.exports.items() if key not in sinks}
    return set(graph.exported - named - declared)


def outline(
    edit: Editor,
    name: str,
    nodes: Mapping[str, Node],
    params: Sequence[tuple[DType, Shape]],
    bound: Mapping[Value, int],
    results: Sequence[Value],
) -> Function:
    """A function of these nodes. `bound` says which parameter stands for each value that they read from outside."""
    body, names = edit.body, functions.unused_names("arg", nodes)
    args = [functions.parameter(next(names), dtype, position, shape) for position, (dtype, shape) in enumerate(params)]
    inside = {name: name for name in nodes}

    def moved(value: Value) -> Value:
        return args[bound[value]].output() if value in bound else value

    def copy(node: Node) -> Node:
        controls = tuple(name for name in node.controls if name in nodes)
        inputs = tuple(map(moved, node.inputs))
        return Node(node.name, node.op, inputs, controls, retied(node, inside), node.device, lineage=node.lineage)

    ordered = sorted(nodes.values(), key=lambda node: body.graph.ids[node.name])
    targets = [node.name for node in ordered if calls.has_effects(body.module, node)]
    returned = [(moved(value), dtype_of(body, value)) for value in results]
    name = re.sub(r"^[^A-Za-z]*", "", name)
    function = Function.build(name, [*args, *map(copy, ordered)], returned, targets=targets, is_stateful=bool(targets))
    inner = body.module.with_functions([function]).body(function.name)
    graph = inner.graph if effects.writes_around_calls(inner) else functions.tidied(inner).graph
    return functions.define(edit, Function(function.definition, graph))


def dtype_of(body: Body, value: Value) -> DType:
    dtype = body.dtype(value)
    assert dtype, "check_movable refuses unknown ops"
    return dtype


def become_identity(edit: Editor, node: Node, value: Value, controls: Sequence[Node] = ()) -> None:
    """A Merge or an Exit keeps its name, and now hands on a result of the If or the While."""
    edit.update(node, op="Identity", inputs=[value], controls=controls, attrs={"T": node.attrs["T"]})
