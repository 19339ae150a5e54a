"""Turn a specialised module, once passes have optimised it, into a function of the model."""

from __future__ import annotations

import attrs

from passman.ir import Attrs, Function, Module, Node, Shape, Value, calls, directives, index, steps
from passman.ir.inference import Inference, infer
from passman.ir.traits import families
from passman.passes.rewriting.naming import renamed
from passman.passes.versions.building import control_outputs
from passman.passes.versions.outlining import Outline

_GRADIENT = "_gradient_op_type"


def shapes_of(outline: Outline, facts: Inference) -> tuple[Shape, ...]:
    """The shape that each argument must have. It is left open for one whose shape no caller can change."""
    graph, always = outline.region.graph, infer(outline.region.body)
    fed = index.descendants(graph, index.names(graph, index.is_op(graph, families.INPUTS)) + list(graph.feeds))

    def may_vary(value: Value) -> bool:
        fact = always.fact(value)
        return fact.holds is None and (bool(fed[graph.ids[value.node]]) or fact.shape.static is None)

    return tuple(facts.type(value).shape if may_vary(value) else Shape() for value in outline.arguments)


def needs_xla(module: Module) -> bool:
    return any(directives.must_compile(node) for _, node in steps.nodes_of_step(module))


def as_functions(name: str, module: Module, outline: Outline) -> list[Function]:
    """The variant, and then the functions that it calls and the model lacks. Their names begin with `name`."""
    params, signature = {param.name: param for param in outline.params.values()}, steps.step(module)
    nodes = [*map(_without_shape, params.values()), *(node for node in module.graph if node.name not in params)]
    results = [(value, dtype) for value in signature.outputs.values() if (dtype := module.body().dtype(value))]
    variant = Function.build(name, nodes, results, targets=control_outputs(module, nodes), is_stateful=True)

    own = _new_functions(module, outline.region.body.module)
    names = {old: f"{name}_{number}" for number, old in enumerate(own)}
    made = (variant, *(_without_interface(module.functions[old]) for old in own))
    return [renamed(_without_gradients(function), names) for function in made]


def _without_gradients(function: Function) -> Function:
    """No variant is differentiated, and tf.saved_model.load warns of each custom gradient that it cannot restore."""
    nodes = tuple(
        attrs.evolve(n, attrs=n.attrs.without(_GRADIENT)) if _GRADIENT in n.attrs else n for n in function.graph
    )
    return attrs.evolve(function, graph=function.graph.with_same_edges(nodes=nodes))


def _without_shape(param: Node) -> Node:
    """Shapes are settled in the body, and the dispatcher may be given any."""
    return attrs.evolve(param, attrs=Attrs({key: param.attrs[key] for key in ("T", "index")}))


def _new_functions(specialised: Module, model: Module) -> list[str]:
    """The functions in use that differ from the model's, or that call one that does."""
    live, found = calls.reachable(specialised, [None]), dict[str, None]()
    for name in filter(live.__contains__, calls.bottom_up(specialised)):
        calls_one = not found.keys().isdisjoint(calls.call_graph(specialised)[name])
        if calls_one or specialised.functions[name] != model.functions.get(name):
            found[name] = None
    return list(found)


def _without_interface(function: Function) -> Function:
    """A changed copy of an implementation must not be swapped for another, nor another for it."""
    return attrs.evolve(function, attrs=function.attrs.without(*directives.SWAPPING))
