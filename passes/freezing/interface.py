"""Decide what a model is still for once it is only served, and let go of all else."""

from __future__ import annotations

import attrs

from passman.ir import Editor, Graph, Module, Node, index, steps, traits, variables
from passman.ir.formats import objects, references, trimming
from passman.ir.formats.containers import origin_of
from passman.ir.formats.meta_graph import ASSETS
from passman.ir.traits import families


def requests(graph: Graph) -> list[str]:
    """The nodes that the signatures and the declared steps feed or ask for."""
    declared = (name for name in graph.signatures if steps.is_step(name) and name != steps.DEFAULT_STEP)
    signatures = [graph.signatures[name] for name in (*steps.public_signatures(graph), *declared)]
    return [name for s in signatures for name in (*s.roots, *(value.node for value in s.inputs.values()))]


def served(module: Module) -> list[str]:
    """The nodes whose results someone wants. Where nothing says which those are, any sink may be."""
    graph = module.graph
    assets = graph.signatures[ASSETS].inputs.values() if ASSETS in graph.signatures else ()
    loading = [*objects.initializers(module), *(value.node for value in assets)]
    return [*loading, *(requests(graph) or _without_state_keeping(module))]


def for_serving(module: Module) -> Module:
    """The module that exports only what is served, and what it takes to initialize, restore and save variables."""
    module = trimming.without_object_graph(module).rewrite(_forget_gradients)
    graph = module.graph
    wanted = set(index.names(graph, index.ancestors(graph, served(module))))
    kept = wanted | housekeeping(module)
    sinks = frozenset(key for key in module.presumed_fetches if graph.exports.get(key) in kept)

    def is_unwanted(key: str, nodes: list[str]) -> bool:
        return key.endswith("_context") or not (references.lists_variables(key) or wanted.issuperset(nodes))

    return trimming.without_collected(attrs.evolve(module, presumed_fetches=sinks), is_unwanted)


def housekeeping(module: Module) -> set[str]:
    """The sinks that only set up, restore or save state. A SavedModel's loader needs none, but others' callers do."""
    graph = module.graph
    if origin_of(module).form.is_folder:
        return set()
    writes = {use.node.name for v in variables.find(module).values() for use in v.writes if use.function is None}
    inputs = index.names(graph, index.is_op(graph, families.PLACEHOLDERS))
    computing = index.descendants(graph, [*writes, *inputs])
    saving = index.descendants(graph, index.names(graph, index.is_op(graph, steps.CHECKPOINT_OPS)))
    acting = index.by_signature(graph).map(lambda node: _only_acts(module, node))
    sinks = {graph.exports[key] for key in module.presumed_fetches if key in graph.exports}
    hints = index.is_op(graph, {"DisableCopyOnRead"})  # a saver makes these, and then never runs them
    return sinks.intersection(index.names(graph, saving | (acting & ~computing & ~hints)))


def _without_state_keeping(module: Module) -> list[str]:
    """The exported nodes, but for those that are exported only on account of a variable or a saver."""
    bare = trimming.without_collected(trimming.without_saver(module), lambda key, _: references.lists_variables(key))
    return sorted(bare.graph.exported - housekeeping(module))


def _only_acts(module: Module, node: Node) -> bool:
    ports = module.body().ports(node)
    return ports is not None and (not ports.outputs or traits.has(node.op, traits.Trait.WRITES_VARIABLE))


def _forget_gradients(edit: Editor) -> None:
    """The functions that these names stood for went with the object graph."""
    graph = edit.body.graph
    for name in index.names(graph, index.having(graph, "_gradient_op_type")):
        edit.update(name, attrs=graph[name].attrs.without("_gradient_op_type"))
