"""Which nodes read state, which do more than that, and which of those may move to another graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from passman.ir import Body, Module, Node, analysis, calls, index, sequencing, traits
from passman.ir.dataflow import copies
from passman.ir.traits import Trait


@analysis
def writes(body: Body) -> index.Mask:
    """The nodes with an effect other than reading a resource variable. Any use of a reference variable counts."""
    graph, signatures, edges = body.graph, index.by_signature(body.graph), index.edges(body.graph)
    reads = signatures.map(
        lambda node: all(traits.has(part.op, Trait.READS_VARIABLE) for part in effects_within(body.module, node))
    )
    found: index.Mask = sequencing.effects(body) & ~reads
    is_reference = signatures.map(lambda node: copies.may_be_reference(body, node))
    found[edges.target[is_reference[edges.source] & (edges.slot != index.CONTROL)]] = True
    return found & ~index.is_op(graph, {"_Arg"})


@analysis
def after_writes(body: Body) -> index.Mask:
    return sequencing.downstream(body.graph, writes(body))


def writes_around_calls(body: Body) -> bool:
    """Whether it would take a look inside other functions to tell which edges order a body's effects."""
    return bool(calls.called_from(body) and writes(body).any())


@analysis
def after_loose_writes(body: Body) -> index.Mask:
    """What follows a call or a branch with a write that is no target, so that no control edge can wait for it."""
    module = body.module

    def is_loose(node: Node) -> bool:
        inner = map(module.body, calls.reachable(module, calls.callees(module, node)))
        return node.op not in calls.WHILES and any(map(_has_loose_write, inner))

    return sequencing.downstream(body.graph, index.by_signature(body.graph).map(is_loose))


def _has_loose_write(body: Body) -> bool:
    assert body.function
    return bool((writes(body) & ~index.ancestors(body.graph, body.function.targets)).any())


@analysis
def strays(body: Body) -> Mapping[str, Node]:
    """The nodes of a function that could be seen to run, but that neither its results nor its targets wait for.

    TensorFlow runs them or not, depending on how the function is called.
    """
    graph, found = body.graph, {}
    for name in index.names(graph, writes(body) & ~index.ancestors(graph, graph.roots)):
        ops = (part.op for part in effects_within(body.module, graph[name]))
        if not all(op == "VarHandleOp" or traits.has(op, Trait.RANDOM | Trait.READS_VARIABLE) for op in ops):
            found[name] = graph[name]
    return found


def immovable(module: Module, node: Node) -> str | None:
    """An op, in the node or in its callees, that may act otherwise if it is copied or moved to another graph."""
    return next((part.op for part in effects_within(module, node) if not _is_movable(module, part)), None)


def _is_movable(module: Module, node: Node) -> bool:
    ports = module.body().ports(node)
    is_update = traits.has(node.op, Trait.WRITES_VARIABLE) and ports is not None and not ports.inputs[0].is_ref
    return is_update or is_repeatable(node) or traits.has(node.op, Trait.REPORTS)


def is_repeatable(node: Node) -> bool:
    """Whether nobody could tell that an op with an effect had run twice, or that a copy had run in its place."""
    if traits.has(node.op, Trait.RANDOM):
        return not node.attrs.get("seed") and not node.attrs.get(
            "seed2"
        )  # each seeded copy would draw the same numbers
    return traits.has(node.op, Trait.READS_VARIABLE | Trait.CHECKS)


def effects_within(module: Module, node: Node) -> Iterator[Node]:
    """The node or the nodes of its callees, as far as they have effects of their own."""
    if not calls.has_effects(module, node):
        return
    bodies = (module.functions[name].graph for name in sorted(calls.reachable(module, calls.callees(module, node))))
    for part in (node, *(part for graph in bodies for part in index.by_attrs(graph).values)):
        is_call = part.op in calls.FUNCTIONAL or part.op in module.functions
        is_understood = is_call and all(name in module.functions for name in calls.callees(module, part))
        if part.op != "_Arg" and not is_understood and calls.has_effects(module, part):
            yield part
