"""Run one body as TensorFlow's executor does: each node fires once per loop iteration, when its inputs have come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import attrs
import numpy as np

from passman.ir import Body, Node, Signature, Value, analysis, index, sequencing
from passman.testing.outcome import RunError

Tag: TypeAlias = tuple[tuple[str, int], ...]  # the loops around a firing, each with its iteration
DEAD: Any = object()  # what flows down a branch that is not taken


class Host(Protocol):
    def apply(self, body: Body, node: Node, inputs: Sequence[Any]) -> Sequence[Any]: ...

    def choose(self, count: int) -> int:
        """Which of so many ready effects, in the graph's order, comes next."""

    def count_trip(self) -> None: ...


class _Edge(NamedTuple):
    user: Node
    port: int
    slot: int


@attrs.define
class _Firing:
    node: Node
    tag: Tag
    inputs: dict[int, Any] = attrs.Factory(dict)
    controls: int = 0
    is_dead: bool = False
    is_ready: bool = False


@attrs.define
class _Frame:
    iterations: int = 1
    invariants: list[tuple[Node, Sequence[Any] | None]] = attrs.Factory(list)


@analysis
def _plan(body: Body, roots: tuple[str, ...], fed: frozenset[str]) -> tuple[list[Node], Mapping[str, list[_Edge]]]:
    """The nodes that a run needs, and the edges out of each."""
    needed = [body.graph.nodes[n] for n in np.flatnonzero(index.ancestors(body.graph, roots, stop=fed)).tolist()]
    users = defaultdict(list)
    for node in (node for node in needed if node.name not in fed):
        for slot, value in enumerate(node.inputs):
            users[value.node].append(_Edge(node, value.port, slot))
        for name in node.controls:
            users[name].append(_Edge(node, index.CONTROL, index.CONTROL))
    return needed, users


class Dataflow:
    """Nodes without effects fire as soon as they can. That leaves the host every order of effects to choose from."""

    def __init__(self, body: Body, signature: Signature, fed: Mapping[Value, Any], host: Host) -> None:
        self._body, self._signature, self._host = body, signature, host
        self._fed = defaultdict[str, dict[int, Any]](dict)
        for value, array in fed.items():
            self._fed[value.node][value.port] = array
        self._needed, self._users = _plan(body, signature.roots, frozenset(self._fed))
        self._has_effects = sequencing.effects(body)
        self._waiting: dict[tuple[str, Tag], _Firing] = {}
        self._pure: list[_Firing] = []
        self._effects: list[_Firing] = []
        self._frames = defaultdict[tuple[Tag, str], _Frame](_Frame)
        self._exits: dict[tuple[str, Tag], bool] = {}  # whether each has been passed on
        self._fired: set[str] = set()
        self._results: dict[str, Sequence[Any] | None] = {}
        self._roots = frozenset(signature.roots)

    def run(self) -> list[Any]:
        for node in self._needed:
            if node.name in self._fed or not (node.inputs or node.controls):
                self._schedule(_Firing(node, ()))
        while firing := self._next():
            try:
                self._fire(firing)
            except RunError as error:
                if error.node is None:
                    error.node, error.function = firing.node.name, self._body.name
                raise
        if stuck := {node.name for node in self._needed} - self._fired:
            first = next(node for node in index.in_order(self._body.graph) if node.name in stuck)
            raise self._error(first.name, "it never runs: its inputs are in different loops")
        return list(map(self._result, self._signature.outputs.values()))

    def _result(self, value: Value) -> Any:
        if value.node not in self._results:
            raise self._error(value.node, "it is fetched from inside a loop")
        outputs = self._results[value.node]
        if outputs is None or outputs[value.port] is DEAD:
            raise self._error(value.node, "it is fetched, but lies on a branch that was not taken")
        return outputs[value.port]

    def _next(self) -> _Firing | None:
        # An Exit is dead in every iteration but the last. Only once all is still is it known to be dead for good.
        while not (self._pure or self._effects):
            unsent = [key for key, is_sent in self._exits.items() if not is_sent]
            if not unsent:
                return None
            name, tag = max(unsent, key=lambda key: len(key[1]))
            self._exits[name, tag] = True
            self._send(self._body.graph[name], None, tag)
        if self._pure:
            return self._pure.pop()
        self._effects.sort(key=lambda firing: (firing.tag, self._body.graph.ids[firing.node.name]))
        return self._effects.pop(self._host.choose(len(self._effects)))

    def _schedule(self, firing: _Firing) -> None:
        firing.is_ready = True
        is_effect = not firing.is_dead and self._has_effects[self._body.graph.ids[firing.node.name]]
        (self._effects if is_effect else self._pure).append(firing)

    def _fire(self, firing: _Firing) -> None:
        node, tag = firing.node, firing.tag
        self._fired.add(node.name)
        outputs = None if firing.is_dead else self._outputs(node, firing.inputs)
        if node.name in self._fed or node.op not in ("Enter", "Exit", "NextIteration"):
            self._send(node, outputs, tag)
        elif node.op == "Enter":
            self._enter(node, outputs, tag)
        elif not tag:
            raise RunError(f"this {node.op} is in no loop")
        elif node.op == "Exit":
            self._exit(node, outputs, tag[:-1])
        elif outputs is not None:
            self._iterate(node, outputs, tag)

    def _outputs(self, node: Node, arrived: Mapping[int, Any]) -> Sequence[Any]:
        if fed := self._fed.get(node.name):
            ports = self._body.ports(node)
            return [fed.get(port, DEAD) for port in range(len(ports.outputs) if ports else max(fed) + 1)]
        if node.op == "Merge":
            slot = next(slot for slot, value in arrived.items() if value is not DEAD)
            return [arrived[slot], np.asarray(slot, np.int32)]
        inputs = [arrived[slot] for slot in range(len(node.inputs))]
        if node.op == "Switch":
            if inputs[1].shape:
                raise RunError("its predicate is not a scalar")
            return [DEAD, inputs[0]] if inputs[1] else [inputs[0], DEAD]
        return inputs if node.op in ("Enter", "Exit", "NextIteration") else self._host.apply(self._body, node, inputs)

    def _enter(self, node: Node, outputs: Sequence[Any] | None, tag: Tag) -> None:
        name = node.attrs["frame_name"]
        frame, iterations = self._frames[tag, name], range(1)
        if node.attrs.get("is_constant"):
            frame.invariants.append((node, outputs))
            iterations = range(frame.iterations)
        for iteration in iterations:
            self._send(node, outputs, (*tag, (name, iteration)))

    def _exit(self, node: Node, outputs: Sequence[Any] | None, outside: Tag) -> None:
        if outputs is None:
            self._exits.setdefault((node.name, outside), False)
        elif self._exits.get((node.name, outside)):
            raise RunError("it leaves its loop more than once")
        else:
            self._exits[node.name, outside] = True
            self._send(node, outputs, outside)

    def _iterate(self, node: Node, outputs: Sequence[Any], tag: Tag) -> None:
        name, iteration = tag[-1]
        frame, following = self._frames[tag[:-1], name], (*tag[:-1], (name, iteration + 1))
        if frame.iterations == iteration + 1:
            frame.iterations += 1
            self._host.count_trip()
            for invariant, values in frame.invariants:
                self._send(invariant, values, following)
        self._send(node, outputs, following)

    def _send(self, node: Node, outputs: Sequence[Any] | None, tag: Tag) -> None:
        """Pass on a node's outputs, or None if it was dead."""
        if not tag and node.name in self._roots:
            self._results[node.name] = outputs
        for user, port, slot in self._users.get(node.name, ()):
            firing = self._waiting.get((user.name, tag)) or self._waiting.setdefault(
                (user.name, tag), _Firing(user, tag)
            )
            if slot == index.CONTROL:
                firing.controls += 1
            else:
                firing.inputs[slot] = DEAD if outputs is None else outputs[port]
            if user.op == "Merge":
                self._reach_merge(firing)
                continue
            firing.is_dead |= outputs is None or firing.inputs.get(slot) is DEAD
            if firing.controls == len(user.controls) and len(firing.inputs) == len(user.inputs):
                self._schedule(self._waiting.pop((user.name, tag)))

    def _reach_merge(self, firing: _Firing) -> None:
        """A Merge needs one live input. It is dead once all that come from outside its loop are."""
        node, live = firing.node, sum(value is not DEAD for value in firing.inputs.values())
        if live > 1:
            raise self._error(node.name, "two of its inputs are live, so its answer depends on timing")
        if not firing.is_ready and firing.controls == len(node.controls):
            firing.is_dead = not live
            if live or len(firing.inputs) >= self._forward_edges(node.inputs):
                self._schedule(firing)

    def _forward_edges(self, inputs: Iterable[Value]) -> int:
        return sum(self._body.graph[value].op != "NextIteration" for value in inputs)

    def _error(self, node: str, cause: str) -> RunError:
        return RunError(cause, node=node, function=self._body.name)
