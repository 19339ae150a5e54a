"""What a value is a copy of."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

from passman.ir import calls
from passman.ir.caching import analysis
from passman.ir.graph import Graph, Node, Value
from passman.ir.module import Body, Function

_IDENTITIES = ("Identity", "IdentityN")


def chain(graph: Graph, value: Value, through: Container[str] = ("Identity",)) -> Iterator[Value]:
    """A value, the one that it copies, and so on. A feed ends the chain."""
    yield value
    while graph[value].op in through and value.node not in graph.feeds:
        yield (value := graph[value].inputs[value.port])


def source(graph: Graph, value: Value, through: Container[str] = ("Identity",)) -> Value:
    """The end of its `chain`."""
    *_, last = chain(graph, value, through)
    return last


def may_be_reference(body: Body, node: Node) -> bool:
    """Whether a node's output may be a reference variable. An Identity of one is no copy, but a reading."""
    ports = body.ports(node)
    return ports is None or any(port.is_ref for port in ports.outputs)


def is_loop_invariant(body: Function, position: int) -> bool:
    """Whether a loop's body hands this parameter on through nothing but Identity nodes, as XLA can see."""
    if position >= min(len(body.params), len(body.results)):
        return False
    return source(body.graph, body.results[position], _IDENTITIES) == body.params[position]


def repeated_input(body: Body, value: Value) -> Value | None:
    """The input of an Identity, a call or a While that this output of it always equals."""
    node, module = body.graph[value], body.module
    if node.op in _IDENTITIES:
        return node.inputs[value.port]
    if node.op in calls.WHILES:
        is_invariant = _returned_params(module.body(node.attrs["body"].name)).get(value.port) == value.port
        return node.inputs[value.port] if is_invariant else None
    if (callee := calls.callee(module, node)) and callee.name in module.functions:
        slot = _returned_params(module.body(callee.name)).get(value.port)
        return None if slot is None else node.inputs[slot]
    return None


@analysis
def _returned_params(body: Body) -> Mapping[int, int]:
    """For each result that is a parameter, the positions of both."""
    assert body.function
    positions = {param: position for position, param in enumerate(body.function.params)}
    origins = (_origin(body, result) for result in body.function.results)
    return {port: positions[origin] for port, origin in enumerate(origins) if origin in positions}


def _origin(body: Body, value: Value) -> Value:
    while earlier := repeated_input(body, value):
        value = earlier
    return value
