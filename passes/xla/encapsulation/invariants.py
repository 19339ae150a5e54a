"""Values that a loop returns unchanged. In a compiled body, their readers take them from before the loop.

XLA moves such a value past the loop itself when it is a constant, and rebuilds each reader to do so. If a reader is a
loop or a branch that XLA has specialised already, it is specialised again, and its new function "cannot be found".
"""

from __future__ import annotations

from passman.ir import Attrs, Body, DType, Graph, Node, Value, analysis, calls, index

_NEVER_CONSTANT = (DType.RESOURCE, DType.VARIANT)


def read_invariants(body: Body) -> list[Value]:
    """The outputs of a function's loops that repeat an input and are read."""
    if not index.is_op(body.graph, calls.WHILES).any():
        return []
    assert body.function
    read = dict.fromkeys([*(value for node in body for value in node.inputs), *body.function.results])
    outputs = (value for value in read if body.graph[value].op in calls.WHILES)
    return [value for value in outputs if _repeated(body, value) and body.dtype(value) not in _NEVER_CONSTANT]


def bypass_loops(body: Body) -> Graph:
    """Each reader still waits for the loop, since the value may be what orders it after the loop's effects."""
    if not (values := read_invariants(body)):
        return body.graph
    edit = body.edit()
    for value in values:
        loop, name = body.graph[value], edit.fresh_name(f"{value.node}/invariant")
        source, dtype = loop.inputs[value.port], loop.attrs["T"][value.port]
        edit.redirect(value, edit.insert(Node(name, "Identity", (source,), (loop.name,), Attrs({"T": dtype}))))
    return edit.graph()


def _repeated(body: Body, value: Value) -> Value | None:
    """The input of its node that this output always equals."""
    node, module = body.graph[value], body.module
    if node.op in ("Identity", "IdentityN"):
        return node.inputs[value.port]
    if node.op in calls.WHILES:
        is_invariant = _returned_params(module.body(node.attrs["body"].name)).get(value.port) == value.port
        return node.inputs[value.port] if is_invariant else None
    if (callee := calls.callee(module, node)) and callee.name in module.functions:
        slot = _returned_params(module.body(callee.name)).get(value.port)
        return None if slot is None else node.inputs[slot]
    return None


@analysis
def _returned_params(body: Body) -> dict[int, int]:
    """For each result that is a parameter, the positions of both."""
    assert body.function
    positions = {param: position for position, param in enumerate(body.function.params)}
    origins = (_origin(body, result) for result in body.function.results)
    return {port: positions[origin] for port, origin in enumerate(origins) if origin in positions}


def _origin(body: Body, value: Value) -> Value:
    while earlier := _repeated(body, value):
        value = earlier
    return value
