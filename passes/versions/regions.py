"""Find the part of a step that a variant may compute in place of the original ops.

A variant is speculative: if a check fails, its results are dropped and the original ops run. So the region writes no
state. Writes stay around it, where they happen once whichever version ran. So do the ops that must keep TensorFlow's
own rounding, and the names that someone may feed.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from passman import Reason, Remark
from passman.ir import (
    Body,
    DeviceName,
    DType,
    Graph,
    Module,
    Node,
    Value,
    calls,
    directives,
    index,
    rounding,
    sequencing,
    steps,
    traits,
    versions,
    walks,
)
from passman.ir.dataflow import copies
from passman.ir.dataflow.frames import OUTSIDE, frames
from passman.ir.dataflow.liveness import liveness
from passman.ir.index import Edges, Ids, Mask
from passman.ir.inference import Inference, infer_step
from passman.ir.jit import kernel
from passman.ir.traits import Trait, families
from passman.passes.loops import effects
from passman.passes.versions import exposure
from passman.passes.xla import masks
from passman.passes.xla.classes import combined
from passman.passes.xla.encapsulation import entries, partial

EFFECT = Reason("has-effect", "stays outside the versions: this {op} must run exactly once")
FED = Reason("fed", "stays outside the versions: a caller may feed it")
STATE = Reason("shares-state", "stays outside the versions: this {op} reads a reference variable, or gives a handle")
PARTIAL = Reason("optional-work", "stays outside the versions: a fetch could come to need another feed or write")
CONDITIONAL = Reason("conditional", "stays outside the versions: it is inside Switch/Merge control flow")
PINNED = Reason("pinned", "stays outside the versions: they are for the local CPU, and it is pinned elsewhere")
MIXED_PINS = Reason(
    "mixed-pins", "stays outside the versions: its layer is pinned in part, and in a function would be fused otherwise"
)
WAITS = Reason(
    "layer-waits", "stays outside the versions: its layer waits for a node, and in a function would be fused otherwise"
)
SINKS = Reason(
    "sinks-layout",
    "stays outside the versions: Grappler would move an NCHW op into its branch, where no kernel runs it",
)
FETCHED_RANKING = Reason(
    "fetched-ranking", "stays outside the versions: unless it is fetched, Grappler may change how it breaks ties"
)
OPEN_SHAPE = Reason("open-shape", "stays outside the versions: the workload does not settle the shape of its input")
LOOKS_UP = Reason(
    "looks-up", "stays outside the versions: TensorFlow cannot freeze a ResourceGather that is left in a function"
)
VERSIONED = Reason("versioned", "stays outside the versions: it follows the versions of another step")
AMPLIFIED = Reason(
    "rounding-shows",
    "keeps TensorFlow's own kernel: a last bit that differs here could change the result of {amplifier!r}, a {op}",
)
APART = Reason("apart", "stays outside the versions: an effect or a name divides it from the bulk of the step")

_HERE = DeviceName("localhost", 0, 0, "CPU", 0)
_DATAFLOW = families.SWITCHES | families.MERGES
_KEPT_WHOLE = (directives.XLA_MUST_COMPILE, directives.XLA_COMPILE, directives.COMPOSITE)
_LAYER_WEIGHT = 20  # how many other ops a product, a call or a loop counts for


@attrs.frozen(eq=False, slots=False)
class Region:
    """Nodes of one body that no path leaves and enters again."""

    facts: Inference  # the body, as the step runs it
    is_member: Mask
    needed: Mask  # what the signatures run. The rest of a top graph runs only if someone fetches it by name

    @property
    def body(self) -> Body:
        return self.facts.body

    @property
    def graph(self) -> Graph:
        return self.body.graph

    def __contains__(self, name: str) -> bool:
        return bool(self.is_member[self.graph.ids[name]])

    @functools.cached_property
    def members(self) -> list[Node]:
        order = index.order(self.graph)
        return [self.graph.nodes[n] for n in order[self.is_member[order]].tolist()]

    @functools.cached_property
    def inputs(self) -> list[Value]:
        """What the members read from outside, constants included."""
        return list(dict.fromkeys(value for node in self.members for value in node.inputs if value.node not in self))

    @functools.cached_property
    def results(self) -> list[Value]:
        """The values that the signatures need, or that have a name which must live on."""
        graph = self.graph
        named = (graph[name] for name in sorted(graph.exported) if self.body.name is None and name in self)
        ports = (node.output(port) for node in named for port in range(len(self.facts.outputs(node))))
        returned = (value for s in graph.signatures.values() for value in s.outputs.values() if value.node in self)
        return list(dict.fromkeys([*returned, *ports, *self._read_by(self.needed)]))

    @functools.cached_property
    def side_results(self) -> list[Value]:
        """The values that only other nodes read, such as the many that differentiation leaves unused."""
        is_named = self.graph.exported.__contains__
        return [value for value in dict.fromkeys(self._read_by(~self.needed)) if not is_named(value.node)]

    @functools.cached_property
    def used(self) -> Mask:
        """The members whose values reach a result or an effect. The rest are only waited for, or for side readers."""
        graph = self.graph
        ends = index.mask(graph, (value.node for value in self.results)) | sequencing.effects(self.body)
        return self.is_member & walks.upstream(index.data_edges(graph), ends, ~self.is_member)

    @functools.cached_property
    def lookahead(self) -> Mask:
        """The ops after the region that could as well be computed inside it, so that a variant can check them."""
        graph, found = self.graph, np.zeros(len(self.graph), np.bool_)
        at_hand = {*self.inputs, *(Value(name) for name in index.names(graph, constants(self.body)))}
        for node in index.in_order(graph, self.followers & ~masks.feeds(graph)):
            is_ready = all(v in at_hand or v.node in self or found[graph.ids[v.node]] for v in node.inputs)
            found[graph.ids[node.name]] = is_ready and _is_plain_value(self.body, node)
        return found

    @functools.cached_property
    def followers(self) -> Mask:
        """The nodes that the results flow into."""
        edges = index.data_edges(self.graph)
        is_result = index.mask(self.graph, (value.node for value in self.results))[edges.source]
        is_named = index.mask(self.graph, self.graph.exported)[edges.source]
        first = np.zeros(len(self.graph), np.bool_)
        first[edges.target[is_result & (self.needed[edges.target] | is_named) & ~self.is_member[edges.target]]] = True
        return walks.downstream(edges, first)

    def _read_by(self, readers: Mask) -> Iterator[Value]:
        edges = index.data_edges(self.graph)
        leaves = self.is_member[edges.source] & (readers & ~self.is_member)[edges.target]
        for n, port in zip(edges.source[leaves].tolist(), edges.port[leaves].tolist(), strict=True):
            yield self.graph.nodes[n].output(port)


class _LeftOut(NamedTuple):
    reason: Reason
    nodes: Mask
    amplifier: Ids | None = None  # by node, the one that it is kept exact for


@attrs.frozen
class Search:
    """The largest region of a step, if it has one, and why its other ops are not in it."""

    body: Body
    region: Region | None
    left_out: Sequence[_LeftOut]

    def remarks(self) -> Iterator[Remark]:
        graph = self.body.graph
        unexplained = ~_is_no_work(graph)
        for reason, nodes, amplifier in self.left_out:
            for n in np.flatnonzero(nodes & unexplained).tolist():
                cause = graph.nodes[n if amplifier is None else amplifier[n]]
                details = {"op": cause.op} | ({} if amplifier is None else {"amplifier": cause.name})
                yield Remark(reason, graph.nodes[n].name, self.body.name, details)
            unexplained &= ~nodes


def constants(body: Body) -> Mask:
    """The constants that nobody can feed, and that wait for nothing."""
    graph = body.graph
    is_free = np.diff(index.edges(graph).in_start) == 0
    return np.asarray(index.is_op(graph, {"Const"}) & is_free & ~index.mask(graph, graph.feeds | graph.exported))


def main_body_facts(module: Module) -> Inference:
    """The body that does the step's work. A SavedModel's top graph and wrappers only pass their inputs on."""
    facts = infer_step(module)
    while True:
        body = facts.body
        work = index.names(body.graph, in_step(body) & ~_is_no_work(body.graph))
        callee = calls.callee(module, body.graph[work[0]]) if len(work) == 1 else None
        inner = callee and facts.callee(body.graph[work[0]], callee.name)
        if not inner or not _may_enter(body.graph[work[0]], inner.body):
            return facts
        facts = inner


def in_step(body: Body) -> Mask:
    if body.name is None:
        return steps.needed_by(body.graph, steps.step(body.module))
    return index.ancestors(body.graph, body.graph.roots)


def search(module: Module) -> Search:
    facts = main_body_facts(module)
    body, graph = facts.body, facts.body.graph
    runs, needed = in_step(body), _needed(body)
    left_out = [_LeftOut(reason, nodes & runs) for reason, nodes in _excluded(facts)]
    while True:
        free = runs & ~constants(body) & ~np.any([nodes for _, nodes, _ in left_out], axis=0)
        region = Region(facts, _heaviest_phase(body, free), needed)
        if not (region.is_member & ~_is_no_work(graph)).any():
            return Search(body, None, left_out)
        if not (more := [found for found in _excluded_at_boundary(region) if (found.nodes & region.is_member).any()]):
            return Search(body, region, [*left_out, _LeftOut(APART, free & ~region.is_member)])
        left_out += more


def _is_no_work(graph: Graph) -> Mask:
    return index.with_trait(graph, Trait.NO_WORK)


def _may_enter(call: Node, body: Body) -> bool:
    """A function's other callers get its variants too, so they must not depend on its rounding either."""
    function, module = body.function, body.module
    assert function
    is_special = directives.interface(function.attrs) or any(map(function.attrs.get, _KEPT_WHOLE))
    is_kept = function.name in versions.parts(module) or function.name in module.custom_gradients
    return not (is_special or is_kept or directives.must_compile(call) or rounding.feeds_amplifier(body))


def _needed(body: Body) -> Mask:
    graph = body.graph
    if body.name is not None:
        return np.ones(len(graph), np.bool_)
    signatures = [steps.step(body.module), *graph.signatures.values()]
    return np.asarray(np.any([steps.needed_by(graph, signature) for signature in signatures], axis=0))


def _excluded(facts: Inference) -> Iterator[tuple[Reason, Mask]]:
    body, graph, module = facts.body, facts.body.graph, facts.body.module
    signatures, edges = index.by_signature(graph), index.data_edges(graph)
    is_reference = signatures.map(lambda node: copies.may_be_reference(body, node))
    is_named_constant = index.is_op(graph, {"Const"}) & index.mask(graph, graph.exported if body.name is None else ())
    yield FED, masks.feeds(graph) | is_named_constant
    yield EFFECT, index.by_attrs(graph).map(lambda node: not _is_repeatable(body, node))
    yield STATE, is_reference | masks.readers_of(graph, is_reference)
    yield PARTIAL, partial.may_skip_a_write(body) | partial.may_skip_a_feed(body)
    yield (
        LOOKS_UP,
        signatures.map(lambda node: any(n.op == "ResourceGather" for n in effects.effects_within(module, node))),
    )
    yield CONDITIONAL, (liveness(graph).ids != 0) | (frames(graph).of_node != OUTSIDE) | index.is_op(graph, _DATAFLOW)
    yield PINNED, index.devices(graph).map(lambda pin: not _HERE.satisfies(pin))
    yield MIXED_PINS, exposure.after_partly_pinned_norms(graph) & (body.name is None)
    yield SINKS, exposure.whole_branches_after_channels_first(graph)
    yield FETCHED_RANKING, exposure.named_rankings(graph) & (body.name is None)
    yield VERSIONED, walks.downstream(edges, masks.runs_any(body, versions.versions(module).keys()))


def _is_plain_value(body: Body, node: Node) -> bool:
    is_pure = not calls.has_effects(body.module, node) or traits.has(node.op, Trait.CHECKS)
    return is_pure and not calls.callees(body.module, node) and node.op not in _DATAFLOW | families.ENTERS


def _is_repeatable(body: Body, node: Node) -> bool:
    """In a top graph a second call may give side results, and it must see the same variables and random numbers."""
    module = body.module
    if node.op == "_Arg" or node.op in families.IN_PLACE or (node.attrs.callees and node.op not in calls.FUNCTIONAL):
        return False
    if body.name is None and not calls.callees(module, node):
        return _is_plain_value(body, node)
    return all(map(effects.is_repeatable, effects.effects_within(module, node)))


def _excluded_at_boundary(region: Region) -> Iterator[_LeftOut]:
    """What must leave a region, given where it begins and ends."""
    graph, facts = region.graph, region.facts
    open_inputs = (value for value in region.inputs if not has_one_shape(facts, value))
    yield _LeftOut(OPEN_SHAPE, index.mask(graph, (n.name for value in open_inputs for n in index.users(graph, value))))
    yield _LeftOut(WAITS, exposure.waiting_rectifiers(region.body, region.is_member))
    handles = (value.node for value in region.results if region.body.dtype(value) is DType.RESOURCE)
    yield _LeftOut(STATE, index.mask(graph, handles))
    among, checkable = region.used | region.followers, region.is_member | region.lookahead
    amplifier = rounding.must_be_exact(facts, among, checkable)
    yield _LeftOut(AMPLIFIED, np.isin(amplifier, amplifier[region.is_member & (amplifier >= 0)]), amplifier)


def has_one_shape(facts: Inference, value: Value) -> bool:
    fact = facts.fact(value)
    if fact.dtype is DType.RESOURCE:
        return fact.holds is not None and fact.holds.dtype is not None and fact.holds.shape.static is not None
    return fact.dtype not in (None, DType.VARIANT) and fact.shape.static is not None


def _heaviest_phase(body: Body, free: Mask) -> Mask:
    """Free nodes share a phase if the same entry points need them, and as many obstacles lie between them and the end.

    A path that leaves a phase can never come back to it. An exported node ends its phase, so that it can still be fed.
    """
    graph = body.graph
    if not free.any():
        return free
    is_named = index.mask(graph, graph.exported if body.name is None else ())
    height = _heights(index.edges(graph), index.order(graph), free, is_named, _needed(body))
    phase = combined(height, entries.needs(body), entries.after_inner_feeds(graph))
    is_layer = index.with_trait(graph, Trait.CONTRACTS) | index.is_op(graph, calls.FUNCTIONAL)
    weight = np.where(is_layer, _LAYER_WEIGHT, ~_is_no_work(graph))
    return np.asarray(free & (phase == np.bincount(phase[free], weight[free]).argmax()))


@kernel
def _heights(edges: Edges, order: Ids, free: Mask, is_named: Mask, needed: Mask) -> Ids:
    height = np.zeros(len(order), np.int32)
    for n in order[::-1]:
        for e in edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]:
            user = edges.target[e]
            if needed[user]:
                height[n] = max(height[n], height[user] + (is_named[n] or not free[user]))
    return height
