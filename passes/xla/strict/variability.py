"""Which values, and which shapes, depend on data rather than on constants and the shapes of the feeds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from passman.ir import Body, DType, Module, Node, Shape, analysis, calls, index, traits
from passman.ir.dataflow.copies import is_loop_invariant
from passman.ir.index import Edges, Ids, Mask
from passman.ir.inference import infer
from passman.ir.jit import kernel
from passman.ir.traits import Trait, families
from passman.passes.xla import masks, ops
from passman.passes.xla.callers import called, callers_first
from passman.passes.xla.constants import constant_edges

_VARIABLE_ACCESSES = traits.ops_with(Trait.READS_VARIABLE) | {"AssignVariableOp"}


class Variability(NamedTuple):
    """For each node: whether the values, and whether the shapes, of its outputs depend on data."""

    value: Mask
    shape: Mask


def variability(body: Body) -> Variability:
    return _by_body(body.module)[body.name]


def varying_constants(body: Body, found: Variability) -> Mask:
    """The edges that bring data to an input which XLA needs as a constant."""
    return constant_edges(body) & found.value[index.edges(body.graph).source]


def resizable_accesses(body: Body) -> Mask:
    """The ops on a variable that may change its shape. XLA refuses such a write, and compiles again after one."""
    graph = body.graph
    found: Mask = index.is_op(graph, _VARIABLE_ACCESSES) & _has_resizable_variable(body.module)
    for n in np.flatnonzero(found).tolist():
        held = infer(body).fact(graph.nodes[n].inputs[0]).holds
        found[n] = held is None or held.shape.static is None
    for n in np.flatnonzero(index.is_op(graph, {"AssignVariableOp"}) & ~found).tolist():
        found[n] = _may_resize(body, graph.nodes[n])
    return found


def _may_resize(body: Body, write: Node) -> bool:
    """Unless it validates shapes, a write gives its variable the value's shape, whatever the variable declares."""
    if write.attrs.get("validate_shape"):
        return False
    handle, value = infer(body).inputs(write)
    return value.shape.static is None or (
        handle.holds is not None and not handle.holds.shape.is_compatible(value.shape)
    )


@analysis
def _has_resizable_variable(module: Module) -> bool:
    nodes = (node for body in module.bodies() for node in index.by_attrs(body.graph).values)
    shapes = (node.attrs.get("shape") for node in nodes if node.op == "VarHandleOp")
    return any(isinstance(shape, Shape) and shape.static is None for shape in shapes)


@analysis
def self_shaping(module: Module) -> set[str]:
    """The functions in which a shape depends on data whatever the arguments are."""
    found = module.functions.keys() - set(calls.bottom_up(module))
    for name in calls.bottom_up(module):
        body = module.body(name)
        nowhere = np.zeros(len(body.graph), np.bool_)
        given = Variability(nowhere, nowhere)
        if _solve(body, given, found, refine=False).shape.any():
            found.add(name)
    return found


@analysis
def _by_body(module: Module) -> Mapping[str | None, Variability]:
    """Callers before callees. A parameter varies if it does at any call, or if anyone may call the function."""
    closed = called(module).intersection(calls.bottom_up(module)) - module.exported_functions
    passed = defaultdict[str | None, dict[str, tuple[bool, bool]]](dict)
    found = {}
    for body in callers_first(module):
        name, params = body.name, passed[body.name]
        value = masks.feeds(body.graph)
        if name in closed and params:
            value = index.mask(body.graph, (param for param, (varies, _) in params.items() if varies))
        shape = index.mask(body.graph, (param for param, (_, varies) in params.items() if varies))
        found[name] = _solve(body, Variability(value, shape), self_shaping(module), refine=True)
        for call in calls.sites(body):
            _pass_on(body, call, found[name], passed)
    return found


def _pass_on(
    body: Body, call: Node, found: Variability, passed: defaultdict[str | None, dict[str, tuple[bool, bool]]]
) -> None:
    module, sources = body.module, [body.graph.ids[value.node] for value in call.inputs]
    loop = module.functions.get(call.attrs["body"].name) if call.op in calls.WHILES else None
    is_understood = loop or calls.callee(module, call) or call.op in calls.BRANCHES
    for name in module.functions.keys() & calls.callees(module, call):
        params = module.functions[name].params
        for position, param in enumerate(params):
            slot = position + len(sources) - len(params)
            value, shape = True, False
            if is_understood and slot >= 0:
                is_carried = loop is not None and not is_loop_invariant(loop, position)
                value, shape = bool(found.value[sources[slot]]) or is_carried, bool(found.shape[sources[slot]])
            earlier = passed[name].get(param.node, (False, False))
            passed[name][param.node] = earlier[0] or value, earlier[1] or shape


def _solve(body: Body, given: Variability, shaping: set[str], refine: bool) -> Variability:
    graph, module, edges = body.graph, body.module, index.edges(body.graph)
    signatures = index.by_signature(graph)
    stateful = signatures.map(lambda n: n.op not in ("_Arg", "CheckNumerics") and calls.has_effects(module, n))
    value = given.value | (stateful & ~index.is_op(graph, ops.SHAPE_READERS)) | index.is_op(graph, families.MERGES)
    shape = given.shape | index.with_trait(graph, Trait.DATA_SHAPED) | masks.runs_any(body, shaping)
    shape |= _growing(body) | resizable_accesses(body)
    followed = (edges.slot == 0) | ((edges.slot > 0) & ~index.is_op(graph, families.SWITCHES)[edges.target])
    rules = edges, index.order(graph), followed, constant_edges(body), index.is_op(graph, ops.SHAPE_READERS)

    fixed = np.zeros(len(graph), np.bool_)
    found = Variability(*_propagate(*rules, fixed, value.copy(), shape.copy()))
    if not (refine and found.shape.any()):
        return found
    for n in np.flatnonzero(found.shape).tolist():
        fixed[n] = all(fact.shape.static is not None for fact in infer(body).outputs(graph.nodes[n]))
    return Variability(*_propagate(*rules, fixed, value | shape, shape & ~fixed))


def _growing(body: Body) -> Mask:
    """The loop variables of Switch/Merge loops that lose some of their shape on the way round."""
    graph = body.graph
    growing = index.is_op(graph, families.MERGES)
    for n in np.flatnonzero(growing).tolist():
        merge = graph.nodes[n]
        starts = [value for value in merge.inputs if graph[value].op in families.ENTERS]
        is_tensor = merge.attrs.get("T") is not DType.VARIANT
        growing[n] = is_tensor and any(body.type(start) != body.type(merge.output()) for start in starts)
    return growing


@kernel
def _propagate(
    edges: Edges,
    order: Ids,
    followed: Mask,
    is_constant: Mask,
    reads_shape: Mask,
    fixed: Mask,
    value: Mask,
    shape: Mask,
) -> tuple[Mask, Mask]:
    changed = True
    while changed:  # once more for each turn that it takes through a loop
        changed = False
        for n in order:
            varies, reshapes = value[n], shape[n]
            for e in range(edges.in_start[n], edges.in_start[n + 1]):
                if followed[e]:
                    source = edges.source[e]
                    varies |= shape[source] or (value[source] and not reads_shape[n])
                    reshapes |= not fixed[n] and (shape[source] or (value[source] and is_constant[e]))
            varies |= reshapes
            changed |= varies != value[n] or reshapes != shape[n]
            value[n], shape[n] = varies, reshapes
    return value, shape
