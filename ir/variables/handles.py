"""Where the handle of a resource, or a reference to a variable, can flow: through calls, branches and loops."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from passman.ir import calls, directives, index
from passman.ir.caching import analysis
from passman.ir.graph import Node, Value
from passman.ir.module import Body, Function, Module
from passman.ir.ops import ArgDef, Port
from passman.ir.traits import families
from passman.ir.types import DType

# Each hands its first input to all its outputs, or for a Merge any input to its first output.
_RELAYS = families.CONTROL_FLOW - {"LoopCond"} | {"Identity", "RefIdentity"}


class Place(NamedTuple):
    """A value in a function, or in the top graph if `function` is None."""

    function: str | None
    value: Value


class Use(NamedTuple):
    function: str | None
    node: Node
    slot: int


OUTSIDE = Place(None, Value(""))  # whoever calls a function in a way that is not understood


class Flows:
    """A graph over places. It does not tell one call of a function from another."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.successors = defaultdict[Place, list[Place]](list)
        self.predecessors = defaultdict[Place, list[Place]](list)
        self._relayed = set[tuple[str | None, str, int]]()  # the inputs that only hand a handle on
        for body in module.bodies():
            matters = index.by_signature(body.graph).map(functools.partial(self._matters, body))
            for n in np.flatnonzero(matters).tolist():
                self._add(body, body.graph.nodes[n])

    @staticmethod
    @analysis
    def of(module: Module) -> Flows:
        return Flows(module)

    def reach(self, starts: Iterable[Place]) -> frozenset[Place]:
        """These places, and all that what they hold can get to."""
        seen, stack = set[Place](), list(starts)
        while stack:
            if (place := stack.pop()) not in seen:
                seen.add(place)
                stack += self.successors.get(place, ()) if place != OUTSIDE else ()
        return frozenset(seen)

    def uses(self, place: Place) -> Iterator[Use]:
        """The nodes that do something with what a place holds."""
        users = index.users(self.module.body(place.function).graph, place.value)
        for node in {user.name: user for user in users}.values():
            slots = (slot for slot, value in enumerate(node.inputs) if value == place.value)
            yield from (
                Use(place.function, node, s) for s in slots if (place.function, node.name, s) not in self._relayed
            )

    def _matters(self, body: Body, node: Node) -> bool:
        ports = body.ports(node)
        is_relay = node.op in _RELAYS or node.op == "IdentityN"
        return bool(calls.callees(self.module, node) or (is_relay and ports and any(map(is_handle, ports.inputs))))

    def _add(self, body: Body, node: Node) -> None:
        callees = [self.module.functions.get(name) for name in calls.callees(self.module, node)]
        if not callees:
            self._add_relay(body, node)
        elif all(function and _fits(self.module, node, function) for function in callees):
            for function in filter(None, callees):
                self._add_call(body, node, function)
        else:
            for function in filter(None, callees):
                self._add_unknown_call(function)

    def _add_relay(self, body: Body, node: Node) -> None:
        ports = body.ports(node)
        assert ports
        for slot in (slot for slot, port in enumerate(ports.inputs) if is_handle(port)):
            outputs = [slot] if node.op == "IdentityN" else [0, 1] if node.op.endswith("Switch") else [0]
            self._hand_on(body, node, slot, [Place(body.name, node.output(port)) for port in outputs])

    def _add_call(self, body: Body, node: Node, function: Function) -> None:
        params = [Place(function.name, value) for value in function.params]
        is_loop, first = node.op in calls.WHILES, len(node.inputs) - len(params)
        for position in _handles(function.definition.inputs):
            exits = [Place(body.name, node.output(position))] * is_loop  # the loop may not run at all
            self._hand_on(body, node, first + position, [params[position], *exits])
        for position in _handles(function.definition.outputs):
            result = Place(function.name, function.results[position])
            self._link(result, Place(body.name, node.output(position)))
            for name in calls.callees(self.module, node) if is_loop else ():
                self._link(result, Place(name, self.module.functions[name].params[position]))

    def _add_unknown_call(self, function: Function) -> None:
        for value in function.params:
            self._link(OUTSIDE, Place(function.name, value))
        for value in function.results:
            self._link(Place(function.name, value), OUTSIDE)

    def _hand_on(self, body: Body, node: Node, slot: int, targets: Iterable[Place]) -> None:
        self._relayed.add((body.name, node.name, slot))
        for target in targets:
            self._link(Place(body.name, node.inputs[slot]), target)

    def _link(self, source: Place, target: Place) -> None:
        self.successors[source].append(target)
        self.predecessors[target].append(source)


def is_handle(port: Port) -> bool:
    return port.is_ref or port.dtype is DType.RESOURCE


def _handles(args: Iterable[ArgDef]) -> list[int]:
    return [position for position, arg in enumerate(args) if arg.dtype is DType.RESOURCE]


def _fits(module: Module, node: Node, function: Function) -> bool:
    """Whether a node passes its inputs straight to this function, for which TensorFlow will substitute no other."""
    is_branch = node.op in calls.BRANCHES
    is_known = is_branch or node.op in calls.WHILES or calls.callee(module, node) is not None
    is_swappable = directives.interface(function.attrs)
    is_plain = not (function.definition.attrs or is_swappable or function.name in module.custom_gradients)
    return is_known and is_plain and len(function.params) == len(node.inputs) - is_branch
