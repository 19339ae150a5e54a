"""A module that is being shrunk, with its inputs and the values that flow through it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from passman.evaluation import Array
from passman.ir import Body, Graph, Module, Node, Shape, Signature, Tensor, Value, calls
from passman.ir.formats.containers import bare_origin, origin_of
from passman.ir.graph import COLOCATION_PREFIX
from passman.ir.module import CALL
from passman.testing import interpreter, tensorflow_runs
from passman.testing.failure import count_nodes
from passman.testing.inputs import Inputs, promised_step
from passman.testing.interpreter import Conditions
from passman.testing.outcome import RunError, Trace, Unsupported
from passman.testing.values import make_up

SERVING = "serving_default"


@attrs.frozen(eq=False, slots=False)
class Specimen:
    """Each of its bodies has one signature."""

    module: Module
    inputs: Inputs
    may_use_tensorflow: bool
    most_trips: int = Conditions().most_trips

    @staticmethod
    def of(module: Module, inputs: Inputs, may_use_tensorflow: bool) -> Specimen:
        """The module without the file around it, and with its step as its one signature."""
        graph = module.graph.with_same_edges(signatures={SERVING: promised_step(module)})
        bare = attrs.evolve(module, graph=graph, origin=bare_origin(origin_of(module).producer))
        return Specimen(bare, inputs, may_use_tensorflow)

    @functools.cached_property
    def trace(self) -> Trace | None:
        """None if the module does not run."""
        with contextlib.suppress(RunError):
            try:
                conditions = Conditions(keeps_values=True, may_use_tensorflow=self.may_use_tensorflow)
                return interpreter.trace(self.module, self.inputs, attrs.evolve(conditions, most_trips=self.most_trips))
            except Unsupported:
                if self.may_use_tensorflow:
                    return tensorflow_runs.trace(self.module, self.inputs, keeps_values=True)
        return None

    @functools.cached_property
    def size(self) -> tuple[int, int, int]:
        """Every accepted step makes this smaller, so shrinking ends."""
        graphs = [body.graph for body in self.module.bodies()]
        nodes = [node for graph in graphs for node in graph]
        details = sum(len(n.inputs) + len(n.controls) + len(n.attrs) + bool(n.device) for n in nodes)
        details += sum(len(graph.exports) + len(signature_of(graph).roots) for graph in graphs)
        for function in self.module.functions.values():  # so that the last parameters fall out of use
            details += sum(function.graph[value].attrs.get("index", 0) for value in values_read(function.graph))
        arrays = [node.attrs.get("value") or node.attrs.get("shape") for node in nodes]
        elements = sum(array.size for array in arrays if isinstance(array, Tensor))
        elements += sum(size or 0 for array in arrays if isinstance(array, Shape) for size in array.dims or ())
        stored = sum(len(array.data) for array in arrays if isinstance(array, Tensor))
        return count_nodes(self.module), details, elements + stored

    def value(self, body: Body, value: Value) -> Array | None:
        """What a value was in the run. If it was not computed, something of its type."""
        if self.trace and (body.name, value) in self.trace.values:
            return self.trace.values[body.name, value]
        known = body.type(value)
        if known.dtype is None or known.dtype.numpy is None:
            return None
        return make_up(str(value), known.dtype, tuple(1 if size is None else size for size in known.shape.dims or ()))

    def with_module(self, module: Module, feeds: Mapping[str, Array] = {}, **inputs: Any) -> Specimen:
        module = module.without_functions(module.functions.keys() - calls.live_functions(module))
        module = attrs.evolve(module, custom_gradients=module.custom_gradients & module.functions.keys())
        keys = signature_of(module.graph).inputs
        fed = {key: array for key, array in {**self.inputs.feeds, **feeds}.items() if key in keys}
        most_trips = 2 * self.trace.trips + 20 if self.trace else self.most_trips
        return Specimen(module, attrs.evolve(self.inputs, feeds=fed, **inputs), self.may_use_tensorflow, most_trips)

    def with_body(
        self, body: Body, nodes: Iterable[Node], signature: Signature | None = None, feeds: Mapping[str, Array] = {}
    ) -> Specimen:
        graph = rebuilt(body, nodes, signature or signature_of(body.graph))
        return self.with_module(self.module.with_graphs({body.name: graph}), feeds)

    def with_node(self, body: Body, new: Node) -> Specimen:
        return self.with_body(body, (new if node.name == new.name else node for node in body))


def signature_of(graph: Graph) -> Signature:
    return graph.signatures.get(SERVING) or graph.signatures[CALL]


def values_read(graph: Graph) -> list[Value]:
    return [*(value for node in graph for value in node.inputs), *signature_of(graph).outputs.values()]


def sources_of(node: Node) -> list[str]:
    return [*(value.node for value in node.inputs), *node.controls]


def is_source(node: Node) -> bool:
    return node.op in ("Const", "Placeholder", "VarHandleOp")


def rebuilt(body: Body, nodes: Iterable[Node], signature: Signature) -> Graph:
    """A graph of these nodes, less the sources that nothing needs, with no reference left to a node that is gone."""
    nodes = list(nodes)
    needed = {name for node in nodes for name in (*sources_of(node), *node.colocated_with)}.union(signature.roots)
    kept = {node.name: node for node in nodes if node.name in needed or not is_source(node)}
    inputs = {key: value for key, value in signature.inputs.items() if value.node in kept}
    shapes = {key: shape for key, shape in signature.shapes.items() if key in inputs}
    signature = attrs.evolve(signature, inputs=inputs, shapes=shapes)
    exports = {first: name for first, name in body.graph.exports.items() if name in kept}
    graph = Graph(
        tuple(_tied(node, kept) for node in kept.values()), {CALL if body.name else SERVING: signature}, exports
    )
    return graph if body.name else graph.exporting([*signature.roots, *sorted(graph.feeds)])


def _tied(node: Node, present: Mapping[str, Node]) -> Node:
    ties = tuple(COLOCATION_PREFIX + name for name in node.colocated_with if name in present)
    if len(ties) == len(node.colocated_with):
        return node
    return attrs.evolve(node, attrs=node.attrs | {"_class": ties} if ties else node.attrs.without("_class"))
