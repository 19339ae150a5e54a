"""Find recorded shapes that are out of date, because a placeholder or a variable was changed after they were written.

TensorFlow does not check them as it runs, so such a model works. A pass that believed them would break it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

import attrs

from passman.ir import calls, index, steps, variables
from passman.ir.attributes import Attrs
from passman.ir.formats.functions import without_handle_shapes
from passman.ir.graph import Graph, Node, Signature, Value
from passman.ir.inference.analyses import PLACEHOLDERS, Inference, infer_step
from passman.ir.inference.library import declared_parameters
from passman.ir.inference.plan import shapes_in
from passman.ir.module import Function, Module
from passman.ir.types import DType, Shape

_RECORDED = "_output_shapes"
_ODD_SIZE = 1009  # stands for every unknown dimension: what follows from it fits no size that was written down


def trusted(module: Module) -> Module:
    """The module without its false records. No pass, a user's included, may meet one."""
    if _RECORDED in index.attribute_names(module.graph) and (inputs := widened_inputs(module)):
        module = without_records(module, inputs)
    if resized := _misdescribed_variables(module):
        places = {place for name in resized for place in variables.find(module)[name].places}
        module = without_records(module, resized)
        module = module.with_functions(_undescribed(module, f, places) for f in {f for f, _ in places} if f)
    return module


def widened_inputs(module: Module) -> list[str]:
    """The placeholders that take more shapes than the records allow for. If any does, all that are open are suspect."""
    graph = module.graph
    placeholders = map(graph.__getitem__, index.names(graph, index.is_op(graph, PLACEHOLDERS)))
    shapes = {node.name: shape for node in placeholders if (shape := node.attrs.get("shape", Shape())).static is None}
    is_stale = any(_was_edited(graph, graph[name], shape) for name, shape in shapes.items())
    return list(shapes) if is_stale or (shapes and _contradicts_records(_with_odd_sizes(module, shapes))) else []


def without_records(module: Module, inputs: Iterable[str]) -> Module:
    """Forget the shapes of all that depends on these nodes, in the functions that it calls too."""
    graph, edit = module.graph, module.body().edit()
    nodes = [graph[name] for name in index.names(graph, index.descendants(graph, inputs))]
    for node in nodes:
        edit.update(node, attrs=_forgetting(node))
    callees = {name for node in nodes for name in calls.callees(module, node) if name in module.functions}
    return edit.finish().with_functions(_widened(module, name) for name in sorted(calls.reachable(module, callees)))


def _misdescribed_variables(module: Module) -> list[str]:
    """The variables that are passed for a parameter which is recorded to hold another shape, or a narrower one."""
    recorded = {
        (name, param): fact.holds.shape
        for name, function in module.functions.items()
        for param, fact in zip(function.params, declared_parameters(function), strict=True)
        if fact.holds
    }
    return [
        name
        for name, variable in (variables.find(module).items() if recorded else ())
        if any(
            shape.join(variable.type.shape) != shape
            for shape in (recorded[p] for p in variable.places if p in recorded)
        )
    ]


def _undescribed(module: Module, name: str, places: Collection[tuple[str | None, Value]]) -> Function:
    function, edit = module.functions[name], module.body(name).edit()
    params = {value.node for value in function.params if (name, value) in places}
    for param in params:
        edit.update(param, attrs=edit.node(param).attrs.without(_RECORDED, "_handle_dtypes", "_handle_shapes"))
    return without_handle_shapes(attrs.evolve(function, graph=edit.graph()), params)


def _was_edited(graph: Graph, placeholder: Node, shape: Shape) -> bool:
    """Whether its own record is gone or is narrower than it, or its readers have a rank although it has none."""
    recorded = [found for user in index.users(graph, placeholder.name) for found in shapes_in(user.attrs, _RECORDED)]
    own = shapes_in(placeholder.attrs, _RECORDED)
    if own != (shape,):
        return bool(own or recorded)
    return shape.rank is None and any(found.rank for found in recorded)


def _with_odd_sizes(module: Module, shapes: dict[str, Shape]) -> Inference:
    probe = Signature({name: module.graph[name].output() for name in shapes}, {}, shapes=shapes)
    return infer_step(steps.with_steps(module, {steps.STEP: probe}), unknown_dim=_ODD_SIZE)


def _contradicts_records(top: Inference) -> bool:
    pending, seen = [top], {top}
    while pending:
        facts = pending.pop()
        for node in facts.instances.values:
            pairs = zip(facts.outputs(node), shapes_in(node.attrs, _RECORDED), strict=False)
            if any(not fact.shape.is_compatible(recorded) for fact, recorded in pairs):
                return True
            inner = {facts.callee(node, name) for name in calls.callees(facts.body.module, node)}
            pending += (new := {callee for callee in inner if callee and callee not in seen})
            seen |= new
    return False


def _widened(module: Module, name: str) -> Function:
    function, edit = module.functions[name], module.body(name).edit()
    for node in function.graph:
        edit.update(node, attrs=_forgetting(node))
    return attrs.evolve(function, graph=edit.graph(), attrs=function.attrs.without("_input_shapes"))


def _forgetting(node: Node) -> Attrs:
    if node.op == "_Arg" and node.attrs["T"] is DType.RESOURCE:  # in old files, the shape of the variable
        return node.attrs
    is_branch_or_loop = node.op in calls.IFS | calls.CASES | calls.WHILES
    return node.attrs.without(_RECORDED) | ({"output_shapes": ()} if is_branch_or_loop else {})
