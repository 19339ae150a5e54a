"""`infer`, `infer_step`, and the `Inference` that they return."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from passman.ir import calls, directives, index
from passman.ir.caching import analysis, bulk_allocation
from passman.ir.graph import Node, Value
from passman.ir.inference import trips
from passman.ir.inference.fact import Array, Fact, join_all
from passman.ir.inference.library import library
from passman.ir.inference.plan import CONSTS, marks, shapes_in
from passman.ir.inference.solver import Facts, Override, Solution
from passman.ir.module import Body, Module
from passman.ir.origins import has_legacy_placeholders
from passman.ir.steps import step
from passman.ir.tensor import Tensor
from passman.ir.types import Shape, TensorType

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderWithDefault"})


@attrs.frozen(eq=False)
class Inference:
    """What is known of every value in one body."""

    body: Body
    _solution: Solution = attrs.field(repr=False)

    def fact(self, value: Value) -> Fact:
        fact = self._solution.fact(value)
        if fact.value is None and not value.port:
            # Weights are kept out of the solution, whose facts go into a cache that outlives the model.
            node = self.body.graph[value]
            if node.op in CONSTS and node.name not in self._solution.given:
                tensor = node.attrs.get("value")
                return Fact(value=tensor) if isinstance(tensor, Tensor) and tensor.type == fact.type else fact
        return fact

    def type(self, value: Value) -> TensorType:
        return self._solution.fact(value).type

    def constant(self, value: Value) -> Array | None:
        """The value, as an array that must not be written to, if it is known and NumPy has its dtype."""
        tensor = self.fact(value).value
        return None if tensor is None or tensor.dtype.numpy is None else tensor.numpy()

    def inputs(self, node: Node) -> tuple[Fact, ...]:
        return tuple(map(self.fact, node.inputs))

    def outputs(self, node: Node) -> tuple[Fact, ...]:
        """One fact for each output. An op that passman does not know has those that its `_output_shapes` lists."""
        outputs = self._solution.outputs(node)
        return (self.fact(node.output()),) if node.op in CONSTS and outputs else outputs

    def callee(self, node: Node, function_name: str) -> Inference | None:
        """A function as this call, If, Case or While runs it. None if it does not, or if the function is recursive."""
        solver = library(self.body.module)
        arguments = self._arguments(node).get(function_name)
        if arguments is None:
            return None
        return _inference(self.body.module, function_name, solver.enter(function_name, arguments))

    def trip_count(self, node: Node) -> int | None:
        """How often a While, or the loop of a LoopCond, runs its body. None unless the exact number is known."""
        if node.op == "LoopCond":
            return trips.frame_trips(self._solution, node)
        op = self._solution.plan.ops[self._solution.id(node.name)]
        return library(self.body.module).trip_count(op, self._solution.inputs(node))

    @functools.cached_property
    def instances(self) -> index.Column[Node]:
        """Nodes by op, attributes and input facts. Names, colocation and the values of weights make no difference."""
        solution, nodes, alike = self._solution, self.body.graph.nodes, index.by_attrs(self.body.graph)
        plan, fact, numbers = solution.plan, solution.facts.__getitem__, dict[Hashable, int]()
        marked: list[Any] = list(map([marks(node.attrs) for node in alike.values].__getitem__, alike.ids.tolist()))
        for name in solution.given:
            marked[solution.id(name)] = solution.outputs(self.body.graph[name])
        with bulk_allocation():
            rows = zip(plan.ops, marked, plan.start, plan.start[1:], strict=False)
            keys = ((op, mark, *map(fact, plan.sources[start:stop])) for op, mark, start, stop in rows)
            ids = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
        return index.Column([nodes[n] for n in np.unique(ids, return_index=True)[1].tolist()], ids)

    def _arguments(self, node: Node) -> Mapping[str, Facts]:
        op = self._solution.plan.ops[self._solution.id(node.name)]
        return library(self.body.module).arguments(op, self._solution.inputs(node))


@analysis
def infer(body: Body) -> Inference:
    """What holds of a body's values in every valid run."""
    module = body.module
    if body.name is None:
        fed = {value: None for signature in body.graph.signatures.values() for value in signature.inputs.values()}
        return _infer_top(module, fed, is_step=False)
    return _inference(module, body.name, library(module).enter(body.name, _CallSites.of(module).arguments(body.name)))


@analysis
def infer_step(module: Module, unknown_dim: int | None = None) -> Inference:
    """What holds of the top graph in the module's step. `unknown_dim` stands in for the feeds' unknown dimensions."""
    signature, fed = step(module), dict[Value, Shape | None]()
    for key, value in signature.inputs.items():
        annotated = shapes_in(module.graph[value].attrs, "_output_shapes")[value.port :]
        shape = signature.shapes.get(key, Shape()).refine(annotated[0] if annotated else Shape())
        fed[value] = Shape(shape.dims and (unknown_dim if size is None else size for size in shape.dims))
    return _infer_top(module, fed, is_step=True)


@analysis
def _inference(module: Module, name: str | None, solution: Solution) -> Inference:
    return Inference(module.body(name), solution)


def _infer_top(module: Module, fed: Mapping[Value, Shape | None], is_step: bool) -> Inference:
    graph, overrides = module.graph, dict[str, Override]()
    is_legacy = has_legacy_placeholders(module)
    for n in np.flatnonzero(index.is_op(graph, PLACEHOLDERS)).tolist():
        node = graph.nodes[n]
        if node.op == "PlaceholderWithDefault" and is_step:
            overrides[node.name] = _default
        elif node.op == "Placeholder" and is_legacy and node.attrs.get("shape") == Shape(()):
            overrides[node.name] = functools.partial(_fed, node, {0: None}, False)
    ports = defaultdict[str, dict[int, Shape | None]](dict)
    for value, shape in fed.items():
        ports[value.node][value.port] = shape
    for name in filter(graph.__contains__, ports):
        node = graph[name]
        # A caller is bound by a shape that the node declares, but not by one that follows from inputs which it skips.
        is_bound = is_step or node.op == "PlaceholderWithDefault" or not node.inputs
        is_open = node.op == "Placeholder" and name in overrides
        overrides[name] = functools.partial(_fed, node, ports[name], is_bound and not is_open)
    return _inference(module, None, library(module).solve(None, (is_step, is_legacy, *fed.items()), overrides))


def _default(inputs: Facts, outputs: Facts) -> Facts:
    return (inputs[0].refine(outputs[0].type),) if inputs else outputs


def _fed(node: Node, ports: Mapping[int, Shape | None], is_bound: bool, inputs: Facts, outputs: Facts) -> Facts:
    annotated, facts = shapes_in(node.attrs, "_output_shapes"), list(outputs)
    for port in ports.keys() & range(len(outputs)):
        annotation = annotated[port] if port < len(annotated) else Shape()
        shape = (ports[port] or Shape()).refine(outputs[port].shape if is_bound else annotation)
        facts[port] = Fact(TensorType(outputs[port].dtype, shape), holds=outputs[port].holds if is_bound else None)
    return tuple(facts)


class _CallSites:
    """The join of what all callers pass to each function, found from the top down as far as anyone asks."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.callers = defaultdict[str | None, list[str | None]](list)
        for caller, callees in calls.call_graph(module).items():
            for callee in callees:
                self.callers[callee].append(caller)
        self.rank = {name: rank for rank, name in enumerate(calls.bottom_up(module))}
        self.joined: dict[str, Facts | None] = {}  # None once a use is not understood
        self.visited: set[str | None] = set()

    @staticmethod
    @analysis
    def of(module: Module) -> _CallSites:
        return _CallSites(module)

    def arguments(self, name: str) -> Facts | None:
        if not self._is_private(name):
            return None
        pending, above = list(self.callers[name]), set[str | None]()
        while pending:
            caller = pending.pop()
            if caller not in above and caller not in self.visited:
                above.add(caller)
                pending += self.callers[caller] if caller and self._is_private(caller) else ()
        for caller in sorted(above, key=lambda caller: -self.rank.get(caller or "", len(self.rank))):
            self._visit(self.module.body(caller))
        return self.joined.get(name)

    def _is_private(self, name: str) -> bool:
        """TensorFlow may send a call to any implementation of an interface, so those have hidden callers."""
        is_swappable = directives.interface(self.module.functions[name].attrs)
        return name in self.rank and name not in self.module.exported_functions and not is_swappable

    def _visit(self, body: Body) -> None:
        inference = infer(body)
        self.visited.add(body.name)
        sites = index.by_signature(body.graph).map(lambda node: bool(calls.callees(self.module, node)))
        for n in np.flatnonzero(sites).tolist():
            node = body.graph.nodes[n]
            passed = inference._arguments(node)
            for name in calls.callees(self.module, node):
                arguments = passed.get(name)
                earlier = self.joined.get(name, arguments)
                self.joined[name] = None if earlier is None or arguments is None else join_all(earlier, arguments)
