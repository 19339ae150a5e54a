"""Nodes that XLA can compile, but that might then answer otherwise, fail, or compile again for every run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np

from passman import Reason, Remark
from passman.ir import Body, DType, Module, Node, analysis, calls, index, rounding, versions, walks
from passman.ir.dataflow.copies import is_loop_invariant
from passman.ir.index import Mask
from passman.ir.inference import Fact, infer
from passman.ir.traits import Trait, families
from passman.passes.xla import masks
from passman.passes.xla.constants import constant_edges, constant_inputs, constant_parameters
from passman.passes.xla.strict import tested
from passman.passes.xla.strict.variability import (
    resizable_accesses,
    self_shaping,
    variability,
    varying_constants,
)

_UNTESTED = "turn off strict and avoid_untested_ops"
_DYNAMIC = "give the tensor a fixed shape, or turn off strict and avoid_dynamic_shapes"
RANDOM = Reason("random", "{op} gives other numbers under XLA", "turn off strict and avoid_random_ops")
UNTESTED = Reason("untested-op", "no test compares XLA's {op} for {dtypes} with TensorFlow's", _UNTESTED)
SATURATES = Reason("cast-differs", "XLA clamps a cast from {dtypes} where TensorFlow wraps around", _UNTESTED)
LOSES_NAN = Reason("nan-differs", "XLA's {op} treats NaN otherwise than TensorFlow's", _UNTESTED)
THRESHOLD = Reason(
    "rounding-shows", "XLA may change the last bit of this {op}, which a later op may amplify", _UNTESTED
)
NO_GRADIENT = Reason("gradient-uncompilable", "XLA cannot compile the gradient of {op}, as training would", _UNTESTED)
FORM = Reason("unsupported-form", "XLA rejects this form of {op}, or answers otherwise", _UNTESTED)
DYNAMIC_SHAPE = Reason("data-dependent-shape", "the shape of one of its tensors depends on data", _DYNAMIC)
VARYING_CONSTANT = Reason("varying-constant", "XLA needs an input of it as a constant, but that is data", _DYNAMIC)
UNSTEADY = Reason("unsteady-shape", "its results may differ in shape between branches or iterations", _DYNAMIC)
MAY_NOT_RUN = Reason("guarded-shape", "XLA compiles even what it skips, and that may not suit the shapes", _DYNAMIC)
UNEVEN_LIST = Reason("uneven-list", "XLA needs one shape for all the items of a tensor list", _DYNAMIC)
CALLEE = Reason("hazard-in-callee", "it runs function {function!r}, whose node {node!r} stays out: {why}", "{advice}")

_RANDOM = re.compile("Random|Multinomial|TruncatedNormal|^Rng|^Stateful(Uniform|Standard)|Stochastic|StatelessShuffle")
_NO_GRADIENT = frozenset({"ResizeNearestNeighbor"})
_UNSUPPORTED_ATTRS = {
    "MaxPool": ("padding", "EXPLICIT"),
    "GatherNd": ("bad_indices_policy", "IGNORE"),
    "TopKV2": ("sorted", False),  # XLA sorts all the same
}
_LIST_WRITES = frozenset({"TensorListPushBack", "TensorListSetItem"})


def hazards(body: Body, *, untested_ops: bool, random_ops: bool, dynamic_shapes: bool) -> Mapping[str, Remark]:
    """The nodes that the stricter rules keep out of XLA, each with the first rule that does."""
    rules = untested_ops, random_ops, dynamic_shapes
    return _hazards(body, _in_functions(body.module, *rules), *rules)


@analysis
def _in_functions(module: Module, untested_ops: bool, random_ops: bool, dynamic_shapes: bool) -> Mapping[str, Remark]:
    """One hazard of each function that has any, as a remark for its callers."""
    found: dict[str, Remark] = {}
    for name in calls.bottom_up(module):
        first = next(iter(_hazards(module.body(name), found, untested_ops, random_ops, dynamic_shapes).values()), None)
        if first:
            details = {"function": name, "node": first.node, "why": first.message, "advice": first.advice}
            found[name] = first if first.reason is CALLEE else Remark(CALLEE, details=details)
    return found


def _hazards(
    body: Body, callees: Mapping[str, Remark], untested_ops: bool, random_ops: bool, dynamic_shapes: bool
) -> dict[str, Remark]:
    graph, signatures, found = body.graph, index.by_signature(body.graph), dict[str, Remark]()

    def note(n: int, cause: Remark) -> None:
        name = graph.nodes[n].name
        found.setdefault(name, Remark(cause.reason, name, body.name, cause.details))

    causes = [_by_signature(body.module, node, callees, untested_ops, random_ops) for node in signatures.values]
    for n in np.flatnonzero(np.array(list(map(bool, causes)), np.bool_)[signatures.ids]).tolist():
        note(n, causes[signatures.ids[n]] or Remark(UNTESTED))
    rules = [*(_by_value(body) if untested_ops else ()), *(_by_shape(body) if dynamic_shapes else ())]
    for reason, nodes in rules:
        for n in np.flatnonzero(nodes & ~index.is_op(graph, {"_Arg"})).tolist():
            note(n, Remark(reason, details={"op": graph.nodes[n].op}))
    return found


def _by_signature(
    module: Module, node: Node, callees: Mapping[str, Remark], untested_ops: bool, random_ops: bool
) -> Remark | None:
    dtypes = tested.typing(node)
    details = {"op": node.op, "dtypes": " to ".join(map(str, dtypes)) or "these types"}
    if random_ops and _RANDOM.search(node.op) and node.op not in module.functions:
        return Remark(RANDOM, details=details)
    if untested_ops and node.op != "_Arg" and node.op not in module.functions and not tested.is_tested(node):
        return Remark(_why_untested(node.op, dtypes), details=details)
    return next((callees[name] for name in calls.callees(module, node) if name in callees), None)


def _why_untested(op: str, dtypes: tested.Typing) -> Reason:
    is_float = bool(dtypes) and dtypes[0].is_float
    if op == "Cast" and is_float and dtypes[-1].is_integer and (dtypes[-1].itemsize or 0) < 4:
        return SATURATES
    return NO_GRADIENT if op in _NO_GRADIENT else UNTESTED


def _by_value(body: Body) -> Iterator[tuple[Reason, Mask]]:
    yield FORM, _unsupported_forms(body) | _cases_after_shaping(body)
    if not versions.is_speculative(body.module):  # a variant checks these at run time
        yield LOSES_NAN, _hiding_nan(body) | _float_extremes(body)
        rounds = index.with_trait(body.graph, Trait.ROUNDS) & masks.touches_floats(body)
        yield THRESHOLD, rounds & rounding.before_amplifiers(body, only_likely=True)


def _unsupported_forms(body: Body) -> Mask:
    def is_unsupported(node: Node) -> bool:
        if node.op == "Conv2DBackpropInput":  # TensorFlow also takes only the height and the width as its sizes
            return infer(body).type(node.inputs[0]).shape.dims != (4,)
        if node.op in ("BiasAdd", "BiasAddGrad"):
            return node.attrs.get("data_format") == "NCHW" and (infer(body).type(node.inputs[0]).shape.rank or 0) < 3
        name, value = _UNSUPPORTED_ATTRS[node.op]
        return bool(node.attrs.get(name) == value)

    graph = body.graph
    suspects = index.names(
        graph, index.is_op(graph, {*_UNSUPPORTED_ATTRS, "Conv2DBackpropInput", "BiasAdd", "BiasAddGrad"})
    )
    return index.mask(graph, (name for name in suspects if is_unsupported(graph[name])))


def _cases_after_shaping(body: Body) -> Mask:
    """Grappler sinks an op into the one branch that reads it. In a Case, XLA then takes its sizes for data."""
    graph, is_case = body.graph, index.is_op(body.graph, calls.CASES)
    if not is_case.any():
        return is_case
    return is_case & walks.downstream(index.data_edges(graph), masks.readers(graph, constant_edges(body)))


def _float_extremes(body: Body) -> Mask:
    return index.is_op(body.graph, {"Max", "Min"}) & masks.touches_floats(body)


def _hiding_nan(body: Body) -> Mask:
    """A model that looks for NaN expects to meet it, so nothing on the way there may lose one."""
    graph, testing = body.graph, _testing_for_nan(body.module)
    sensitive: Mask = index.by_signature(graph).map(
        lambda node: node.op in tested.NAN_SENSITIVE and _may_hide_nan(node.op, tested.typing(node))
    )
    if testing - {body.name} or (testing and body.name is not None):
        return sensitive
    return sensitive & walks.upstream(
        index.edges(graph), index.is_op(graph, families.FINITENESS_TESTS), np.zeros_like(sensitive)
    )


def _may_hide_nan(op: str, dtypes: tested.Typing) -> bool:
    return bool(dtypes) and dtypes[0].is_float and not (op == "Cast" and dtypes[-1].is_float)


@analysis
def _testing_for_nan(module: Module) -> set[str | None]:
    return {
        body.name
        for body in module.bodies()
        if any(n.op in families.FINITENESS_TESTS for n in index.by_signature(body.graph).values)
    }


def _by_shape(body: Body) -> Iterator[tuple[Reason, Mask]]:
    graph, edges, found = body.graph, index.edges(body.graph), variability(body)
    sources = (
        index.with_trait(graph, Trait.DATA_SHAPED)
        | resizable_accesses(body)
        | masks.runs_any(body, self_shaping(body.module))
    )
    yield DYNAMIC_SHAPE, sources | masks.readers(graph, found.shape[edges.source] & (edges.slot != index.CONTROL))
    yield VARYING_CONSTANT, masks.readers(graph, varying_constants(body, found))
    functional = [graph.nodes[n] for n in np.flatnonzero(index.is_op(graph, calls.BRANCHES_AND_LOOPS)).tolist()]
    yield UNSTEADY, index.mask(graph, (node.name for node in functional if not _is_steady(body, node)))
    writes = (graph.nodes[n] for n in np.flatnonzero(index.is_op(graph, _LIST_WRITES)).tolist())
    yield UNEVEN_LIST, index.mask(graph, (node.name for node in writes if _differs_from_the_others(body, node)))
    yield MAY_NOT_RUN, index.mask(graph, (node.name for node in functional if _may_guard_a_shape(body, node)))


def _is_steady(body: Body, node: Node) -> bool:
    """XLA needs one shape for each result of a branch or a loop. Only a static shape is sure to be one."""
    module, facts = body.module, infer(body).outputs(node)
    ports = [port for port, fact in enumerate(facts) if fact.dtype not in (DType.RESOURCE, DType.VARIANT)]
    if node.op in calls.WHILES:
        loop = module.functions.get(node.attrs["body"].name)
        needed = (i for name in node.attrs.callees for i in constant_parameters(module).get(name, ()))
        if loop is None or not all(is_loop_invariant(loop, position) for position in needed):
            return False
        ports = [port for port in ports if not is_loop_invariant(loop, port)]
    return all(facts[port].shape.static is not None for port in ports)


def _differs_from_the_others(body: Body, write: Node) -> bool:
    items, *_, item = infer(body).inputs(write)
    return any(other.shape != item.shape for other in items.parts or ())


def _may_guard_a_shape(body: Body, node: Node) -> bool:
    """A branch that is not taken, or a loop that makes no trip, may hold `x[0]` of an empty `x`. XLA rejects that."""
    inference = infer(body)
    if node.op in calls.WHILES and inference.trip_count(node):
        return False
    facts = inference.inputs(node)
    sizes = (facts[slot] for slot in constant_inputs(body.module, node))
    return not all(map(_has_one_shape, facts)) or any(size.value is None for size in sizes)


def _has_one_shape(fact: Fact) -> bool:
    if fact.dtype is DType.VARIANT:
        return fact.length is not None and all(map(_has_one_shape, fact.parts or ()))
    return fact.dtype is DType.RESOURCE or fact.shape.static is not None
