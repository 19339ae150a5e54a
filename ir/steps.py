"""The step: the run of a model that is priced and measured."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from passman.ir import calls, index, input_pipelines, walks
from passman.ir.caching import analysis
from passman.ir.errors import UsageError, suggest
from passman.ir.graph import Graph, Node, Signature, Value
from passman.ir.module import Module
from passman.ir.origins import has_legacy_placeholders
from passman.ir.traits import Trait, families
from passman.ir.types import DType, Shape

Feeds: TypeAlias = Mapping[str, Shape | Sequence[int | None]]

SERVING_DEFAULT = "serving_default"
INTERNAL = "passman/"  # starts the name of a signature that is not written as one
STEP = f"{INTERNAL}step"  # the declared step that is in focus. The others are `passman/step/N`
DEFAULT_STEP = f"{STEP}/default"  # in focus, but not declared: so it does not say that other sinks are unwanted
_NO_FEEDS: Feeds = {}
_PLACEHOLDERS = families.PLACEHOLDERS | {"_Arg"}
CHECKPOINT_OPS = families.SAVES | families.RESTORES


def with_step(module: Module, feeds: Feeds = _NO_FEEDS, fetches: Iterable[str] = ()) -> Module:
    """Say what a typical run feeds and fetches, by tensor name or by key of a signature.

    The names become part of the model's interface. This replaces any workload that the module had.
    """
    return with_steps(module, {STEP: describe(module, feeds, fetches)})


@analysis
def step(module: Module) -> Signature:
    """The step in focus. If none was declared: the serving signature, or the sinks that depend on an input."""
    signatures = module.graph.signatures
    return signatures.get(STEP) or signatures.get(DEFAULT_STEP) or describe(module)


def is_step(name: str) -> bool:
    """Whether the signature with this name is a step of the workload."""
    return name == STEP or name.startswith(f"{STEP}/")


def with_steps(module: Module, steps: Mapping[str, Signature]) -> Module:
    """The module with these steps in place of its own, and with all that they feed and fetch exported."""
    names = (name for s in steps.values() for name in (*s.roots, *(value.node for value in s.inputs.values())))
    graph = module.graph.exporting(names)
    others = {name: signature for name, signature in graph.signatures.items() if not is_step(name)}
    return module.with_graphs({None: graph.with_same_edges(signatures={**others, **steps})})


def describe(
    module: Module, feeds: Feeds = _NO_FEEDS, fetches: Iterable[str] = (), name: str | None = None
) -> Signature:
    """The step with these feeds and fetches. It starts from the signature `name`, or else from the likeliest one."""
    fed = {find(module, text, "feed", name): s if isinstance(s, Shape) else Shape(s) for text, s in feeds.items()}
    fetched = [find(module, text, "fetch", name) for text in ([fetches] if isinstance(fetches, str) else fetches)]
    for value, shape in fed.items():
        if not (declared := declared_shape(module, value)).is_compatible(shape):
            raise UsageError(f"cannot feed {value} with shape {shape}: the model declares {declared}")
    chosen = _signature_for(module.graph, fed) if name is None else module.graph.signatures[name]
    if fetched or chosen is None:
        fetched = fetched or [Value(sink) for sink in _likely_fetches(module.graph, {value.node for value in fed})]
        targets = tuple(value.node for value in fetched if _has_no_output(module, value))
        outputs = {str(value): value for value in fetched if value.node not in targets}
        chosen = attrs.evolve(chosen or Signature(), outputs=outputs, targets=targets)
    return _with_inputs(module, chosen, fed)


def needed_by(graph: Graph, signature: Signature) -> index.Mask:
    """The nodes that a run of this signature reaches. It does not look behind a feed."""
    return index.ancestors(graph, signature.roots, stop=(value.node for value in signature.inputs.values()))


def nodes_of_step(module: Module) -> Iterator[tuple[str | None, Node]]:
    """The nodes that a step may run, each with the name of its function, or None in the top graph."""
    top = [module.graph.nodes[n] for n in np.flatnonzero(needed_by(module.graph, step(module))).tolist()]
    yield from ((None, node) for node in top)
    if module.functions:
        for name in sorted(calls.reachable(module, (name for node in top for name in calls.callees(module, node)))):
            yield from ((name, node) for node in module.body(name))


def public_signatures(graph: Graph) -> dict[str, Signature]:
    """The signatures that a user calls, `serving_default` first."""
    names = sorted(graph.signatures, key=lambda name: (name != SERVING_DEFAULT, name))
    return {name: graph.signatures[name] for name in names if not name.startswith((INTERNAL, "__"))}


def _signature_for(graph: Graph, fed: Mapping[Value, Shape]) -> Signature | None:
    """The first of the signatures that take most of the feeds."""
    candidates = public_signatures(graph).values()
    return max(candidates, key=lambda signature: len(fed.keys() & signature.inputs.values()), default=None)


def _with_inputs(module: Module, signature: Signature, fed: Mapping[Value, Shape]) -> Signature:
    """Add the user's feeds, and the placeholders and batches that the fetches need."""
    graph = module.graph
    shapes = {value: signature.shapes.get(key, Shape()) for key, value in signature.inputs.items()} | dict(fed)
    needed = index.ancestors(graph, signature.roots, stop=(value.node for value in shapes))
    if batches := _next_batches(module, needed, fed):
        shapes = batches | shapes
        needed = index.ancestors(graph, signature.roots, stop=(value.node for value in shapes))
    for n in np.flatnonzero(needed & index.is_op(graph, _PLACEHOLDERS)).tolist():
        shapes.setdefault(graph.nodes[n].output(), Shape())
    keys = {value: str(value) for value in shapes} | {value: key for key, value in signature.inputs.items()}
    used = [value for value in shapes if value in fed or needed[graph.ids[value.node]]]
    return attrs.evolve(
        signature,
        inputs={keys[value]: value for value in used},
        shapes={keys[value]: shapes[value].refine(declared_shape(module, value)) for value in used},
    )


def _next_batches(module: Module, needed: index.Mask, fed: Mapping[Value, Shape]) -> dict[Value, Shape]:
    """An input pipeline that needs the training program's help is no part of the step: its batches are fed."""
    graph = module.graph
    sources = [graph[name] for name in index.names(graph, needed & input_pipelines.sources(graph))]
    if not sources:
        return {}
    needs_a_feed = index.descendants(graph, index.names(graph, index.is_op(graph, _PLACEHOLDERS)))
    chosen = {value.node for value in fed}
    return {
        source.output(port): Shape()
        for source in sources
        if source.name in chosen or not input_pipelines.runs_unaided(graph, source, needs_a_feed)
        for port, _ in enumerate(getattr(module.body().ports(source), "outputs", ()))
        if not _has_no_output(module, source.output(port))
    }


def _likely_fetches(graph: Graph, fed: set[str]) -> list[str]:
    """The sinks that depend on an input and on no checkpoint. That leaves out initializers and savers.

    The next batch of an input pipeline is an input too, and what only keeps that pipeline going is left out.
    """
    inputs = fed or index.names(graph, index.is_op(graph, _PLACEHOLDERS) | input_pipelines.sources(graph))
    checkpointing = index.descendants(graph, index.names(graph, index.is_op(graph, CHECKPOINT_OPS)))
    sinks = (np.diff(index.edges(graph).out_start) == 0) & ~checkpointing
    computed = sinks & _computed_from(graph, inputs)
    if fed:
        unfed = set(index.names(graph, index.is_op(graph, _PLACEHOLDERS))) - fed
        runnable = computed & ~_computed_from(graph, unfed)
        computed = runnable if runnable.any() else computed
    # Tracing loops and gradients leaves many views behind. One that waits for an update is how a step is run, though.
    waits = index.descendants(graph, index.names(graph, index.by_signature(graph).map(_is_update)))
    meant = computed & (waits | ~side_views(graph))
    return index.names(graph, next((chosen for chosen in (meant, computed) if chosen.any()), sinks))


def _computed_from(graph: Graph, inputs: Collection[str]) -> index.Mask:
    """What depends on these, other than by way of an input pipeline's upkeep."""
    reached, upkeep = index.descendants(graph, inputs), input_pipelines.upkeep(graph)
    if not upkeep.any():
        return reached
    edges = index.edges(graph)  # walking up reversed edges is walking down, with a way to stop
    turned = edges._replace(source=edges.target[edges.out_edge], in_start=edges.out_start)
    return walks.upstream(turned, index.mask(graph, inputs), upkeep) & ~upkeep


def _is_update(node: Node) -> bool:
    return "Apply" in node.op or "Assign" in node.op


def side_views(graph: Graph) -> index.Mask:
    """Nodes that lead only to cheap views of values which real work goes on to use."""
    edges, nowhere = index.edges(graph), np.zeros(len(graph), np.bool_)
    work = walks.upstream(edges, ~index.with_trait(graph, Trait.VIEWS), nowhere)
    goes_on = nowhere.copy()
    goes_on[edges.source[work[edges.target]]] = True
    return ~work & ~walks.downstream(edges, work & ~goes_on)


def declared_shape(module: Module, value: Value) -> Shape:
    node = module.graph[value]
    if input_pipelines.is_source(node):
        return input_pipelines.batch_shape(module.graph, node, value.port)
    shape = node.attrs.get("shape") if node.op.startswith("Placeholder") else None
    is_open = shape == Shape(()) and node.op == "Placeholder" and has_legacy_placeholders(module)
    return shape if isinstance(shape, Shape) and not is_open else Shape()


def _has_no_output(module: Module, value: Value) -> bool:
    ports = module.body().ports(module.graph[value])
    return ports is None or not ports.outputs or ports.outputs[value.port].dtype in (DType.RESOURCE, DType.VARIANT)


def find(module: Module, name: str, verb: str, signature: str | None = None) -> Value:
    """The tensor to "feed" or "fetch", by its name or by its key in a signature. The keys of `signature` come first."""
    signatures = [*reversed(public_signatures(module.graph).values())]
    signatures += [module.graph.signatures[signature]] if signature is not None else []
    keys = {key: v for s in signatures for key, v in (s.inputs if verb == "feed" else s.outputs).items()}
    value = Value.parse(name)
    if value.node not in module.graph or (name in keys and value not in keys.values()):
        if name not in keys:
            hint = suggest(value.node, [*keys, *module.graph.ids]) or "; `passman show --summary` lists the usual ones"
            raise UsageError(f"cannot {verb} {name!r}: no such tensor{hint}")
        return keys[name]
    ports = module.body().ports(module.graph[value])
    if ports and value.port >= max(len(ports.outputs), 1):
        raise UsageError(f"cannot {verb} {name!r}: {value.node!r} has {len(ports.outputs)} outputs")
    return value
