"""A model as a session on several devices sees it: one graph, with the bodies of partitioned calls in their place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import attrs
import numpy as np

from passman.clusters.virtual.invocations import compiles
from passman.ir import Body, DeviceName, Function, Graph, Module, Node, Value, calls, directives, index, step
from passman.ir.caching import analysis, bulk_allocation
from passman.ir.dataflow import demand
from passman.ir.graph import COLOCATION_PREFIX, NO_DEVICE
from passman.ir.steps import STEP
from passman.placement.refusals import is_made_for_a_device

MAX_COPIED = 500_000  # nodes; calls multiply, so a small library can describe a vast tree
_SHARED_BYTES = 1024  # a constant of this size is a weight, which all the copies of its function share


@attrs.define(eq=False)
class Copy:
    """One body in the flat graph: the top graph, or a function at one of its calls."""

    body: Body
    is_in_step: bool = True
    depth: int = 0
    ids: list[int] = attrs.Factory(list)  # in the flat graph, of each of its nodes; -1 for a parameter
    callees: dict[int, Copy] = attrs.Factory(dict)  # by the id of the call in `body`


@attrs.frozen(eq=False)
class Flat:
    """The nodes of the top graph keep their names and ids. An expanded call is a NoOp that awaits its effects."""

    module: Module
    copies: list[Copy]  # callers first
    origins: list[tuple[Copy, str]]  # of each node: where it was copied from, and its name there

    def origin(self, name: str) -> tuple[Copy, str]:
        return self.origins[self.module.graph.ids[name]]


@analysis
def flatten(module: Module) -> Flat:
    """Calls outside the step are expanded too, without their pins: their use of a variable limits where it can be."""
    with bulk_allocation():
        return _Flattener(module).finish()


class _Flattener:
    def __init__(self, module: Module) -> None:
        self.module, self.nodes = module, list(module.graph.nodes)
        self.copies = [top := Copy(module.body(), ids=list(range(len(self.nodes))))]
        self.origins = [(top, node.name) for node in self.nodes]
        self.stands_for: dict[Value, Value] = {}  # for each parameter, and each result of a call
        self.effects: list[str] = []  # the calls that the step must finish
        self.weights: dict[tuple[str, str], int] = {}
        self.counts = Counter[str]()
        for copy in self.copies:  # it grows
            for n, function in _expandable(copy.body):
                if len(self.nodes) + len(function.graph) <= len(module.graph) + MAX_COPIED:
                    self._expand(copy, n, function)

    def finish(self) -> Flat:
        if len(self.copies) == 1:
            return Flat(self.module, self.copies, self.origins)
        nodes = [attrs.evolve(node, inputs=tuple(map(self._resolve, node.inputs))) for node in self.nodes]
        signature = step(self.module)
        outputs = {key: self._resolve(value) for key, value in signature.outputs.items()}
        signature = attrs.evolve(signature, outputs=outputs, targets=(*signature.targets, *self.effects))
        flat = attrs.evolve(self.module, graph=Graph(tuple(nodes), {STEP: signature}), exported_functions=frozenset())
        flat = flat.without_functions(flat.functions.keys() - calls.reachable(flat, [None]))
        return Flat(flat, self.copies, self.origins)

    def _expand(self, caller: Copy, n: int, function: Function) -> None:
        call, body = self.nodes[caller.ids[n]], self.module.body(function.name)
        is_in_step = caller.is_in_step and bool(demand.needed(caller.body, None)[n])
        copy = caller.callees[n] = Copy(body, is_in_step, caller.depth + 1)
        self.copies.append(copy)
        self.counts[function.name] += 1
        suffix = f"@{function.name}" + (f"#{count}" if (count := self.counts[function.name]) > 1 else "")
        names = {node.name: self._shared_name(function, node) or node.name + suffix for node in body}
        copy.ids = [self._copy(node, copy, call, names) for node in body]

        for param, argument in zip(function.params, call.inputs, strict=True):
            self.stands_for[Value(names[param.node])] = argument
        for port, result in enumerate(function.results):
            self.stands_for[call.output(port)] = Value(names[result.node], result.port)
        effects = [names[name] for name in demand.effects(body) if body.graph[name].op != "_Arg"]
        if is_in_step and effects:
            self.effects.append(call.name)
        self.nodes[caller.ids[n]] = Node(call.name, "NoOp", (), (*effects, *call.controls))

    def _copy(self, node: Node, copy: Copy, call: Node, names: dict[str, str]) -> int:
        """The id of the copy. A node that reads nothing but parameters waits for what the call waited for."""
        graph, key = copy.body.graph, (str(copy.body.name), node.name)
        if node.op == "_Arg":
            return -1
        if key in self.weights:
            return self.weights[key]
        controls = tuple(names[name] for name in node.controls if graph[name].op != "_Arg")
        if _is_weight(node) and copy.is_in_step:
            self.weights[key] = len(self.nodes)
        elif call.controls and not controls and all(graph[value].op == "_Arg" for value in node.inputs):
            controls = call.controls
        values = node.attrs
        if "_class" in values:
            values |= {"_class": tuple(COLOCATION_PREFIX + names[tie] for tie in node.colocated_with if tie in names)}
        inputs = tuple(Value(names[value.node], value.port) for value in node.inputs)
        self.nodes.append(Node(names[node.name], node.op, inputs, controls, values, _pin(node, call, copy)))
        self.origins.append((copy, node.name))
        return len(self.nodes) - 1

    def _shared_name(self, function: Function, node: Node) -> str | None:
        n = self.weights.get((function.name, node.name))
        return None if n is None else self.nodes[n].name

    def _resolve(self, value: Value) -> Value:
        path = []
        while value in self.stands_for:
            path.append(value)
            value = self.stands_for[value]
        self.stands_for.update(dict.fromkeys(path, value))
        return value


def _expandable(body: Body) -> Iterator[tuple[int, Function]]:
    module, graph = body.module, body.graph
    for n in np.flatnonzero(index.is_op(graph, calls.PARTITIONED_CALLS)).tolist():
        node = graph.nodes[n]
        callee = calls.callee(module, node)
        is_whole = compiles(module, node) or directives.XLA_CLUSTER in node.attrs or node.name in graph.feeds
        if callee and callee.name in _plain_functions(module) and not is_whole:
            yield n, module.functions[callee.name]


@analysis
def _plain_functions(module: Module) -> frozenset[str]:
    """Not those that TensorFlow swaps, compiles or differentiates as a whole, nor generic or recursive ones."""

    def is_plain(function: Function) -> bool:
        return not is_made_for_a_device(function) and not function.definition.attrs

    finite = set(calls.bottom_up(module)) - module.custom_gradients
    return frozenset(name for name in finite if is_plain(module.functions[name]))


def _is_weight(node: Node) -> bool:
    value = node.attrs.get("value") if node.op == "Const" and not node.controls else None
    return value is not None and value.size * (value.dtype.itemsize or 1) >= _SHARED_BYTES


def _pin(node: Node, call: Node, copy: Copy) -> DeviceName:
    """A call fills in what a node's pin leaves open."""
    if not copy.is_in_step:
        return NO_DEVICE
    if not call.device:
        return node.device
    is_alike = node.device.type in (None, call.device.type)
    return node.device.filled_from(call.device if is_alike else call.device.address_space)
