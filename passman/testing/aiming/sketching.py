"""Sketches of what a pass looks for: from a pattern, or from nodes that it was seen to work on."""

from __future__ import annotations

import attrs
import numpy as np

from passman.evaluation import Array
from passman.ir import Body, DType, Module, Node, Shape, Tensor, Value
from passman.patterns import forms
from passman.testing.generation import catalogue
from passman.testing.generation.sketches import ANY, Sketch

_MOST_ELEMENTS = 200  # of a value whose shape is copied


def of_pattern(pattern: forms.Pattern) -> Sketch:
    """All but its `where` tests, which are left to chance."""
    match pattern:
        case forms.Operation():
            ops = tuple(sorted(filter(catalogue.can_generate, pattern.ops)))
            operands = tuple(map(of_pattern, pattern.operands))
            commutes = bool(pattern.commutative) or any(_commutes(op) for op in ops if pattern.commutative is None)
            return Sketch(ops, operands, attributes=pattern.attributes, port=pattern.port, commutes=commutes)
        case forms.Constant():
            return Sketch(is_constant=True, values=None if pattern.equal_to is None else np.asarray(pattern.equal_to))
        case forms.Either():
            return Sketch(alternatives=tuple(map(of_pattern, pattern.parts)))
        case forms.Narrowed(inner=inner, test=forms.HasType(dtypes=dtypes, shape=shape)):
            sketch = of_pattern(inner)
            return attrs.evolve(sketch, dtypes=dtypes or sketch.dtypes, shape=shape.refine(sketch.shape))
        case forms.Narrowed(inner=inner, name=name):
            sketch = of_pattern(inner)
            # A value may have two names. The inner one needs a sketch of its own.
            return attrs.evolve(
                Sketch(alternatives=(sketch,)) if sketch.name and name else sketch, name=name or sketch.name
            )
    return ANY


def _commutes(op: str) -> bool:
    return catalogue.recipe_for(op) is not None and (op == "Add" or catalogue.definition_of(op).is_commutative)


def of_node(body: Body, node: Node, depth: int) -> Sketch:
    """The node and its producers, down to a `depth`, as they are."""
    if catalogue.recipe_for(node.op) is None:
        return Sketch((node.op,)) if catalogue.can_generate(node.op) else ANY
    return attrs.evolve(_of_value(body, node.output(), depth), port=None)


def _of_value(body: Body, value: Value, depth: int) -> Sketch:
    node, known = body.graph[value], body.type(value)
    dtypes = (known.dtype,) if known.dtype and known.dtype.numpy is not None else ()
    is_small = known.shape.dims is not None and np.prod([size or 2 for size in known.shape.dims]) <= _MOST_ELEMENTS
    shape = known.shape if is_small else Shape(known.shape.dims and [None] * len(known.shape.dims))
    sketch = Sketch(name=str(value), dtypes=dtypes)
    if isinstance(tensor := node.attrs.get("value"), Tensor) and dtypes:
        return attrs.evolve(sketch, is_constant=True, shape=shape if is_small else Shape(), values=_values(tensor))
    if not depth or catalogue.recipe_for(node.op) is None:
        return attrs.evolve(sketch, shape=shape)
    specs = catalogue.definition_of(node.op).attrs
    attributes = {name: each for name, each in node.attrs.items() if name in specs and not _is_implied(name, each)}
    operands = tuple(_of_value(body, each, depth - 1) for each in node.inputs)
    return attrs.evolve(sketch, ops=(node.op,), operands=operands, attributes=attributes, port=value.port)


def _values(tensor: Tensor) -> Array | None:
    if not 0 < tensor.size <= _MOST_ELEMENTS:
        return None
    values = tensor.numpy()
    return np.asarray(values.flat[0]) if (values == values.flat[0]).all() and values.dtype != object else values


def _is_implied(name: str, value: object) -> bool:
    """Dtypes and counts follow from the operands, and may change with them."""
    first = value[0] if isinstance(value, tuple) and value else value
    return name == "N" or isinstance(first, DType | Shape)


def changed_nodes(before: Module, after: Module) -> list[tuple[Body, Node]]:
    """The nodes that a pass rewrote or removed. If it only rewired some, those."""
    rewritten, rewired = [], []
    for body in before.bodies():
        graph = after.body(body.name).graph if body.name is None or body.name in after.functions else None
        for node in body if graph and graph is not body.graph else ():
            new = graph[node.name] if graph and node.name in graph else None
            if new is None or (new.op, new.attrs, new.device) != (node.op, node.attrs, node.device):
                rewritten.append((body, node))
            elif new.inputs != node.inputs:
                rewired.append((body, node))
    return [(body, node) for body, node in rewritten if node.inputs] or rewired or rewritten
