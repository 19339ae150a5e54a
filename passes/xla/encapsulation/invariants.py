"""Values that a loop returns unchanged. In a compiled body, their readers take them from before the loop.

XLA moves such a value past the loop itself when it is a constant, and rebuilds each reader to do so. If a reader is a
loop or a branch that XLA has specialised already, it is specialised again, and its new function "cannot be found".
"""

from __future__ import annotations

from passman.ir import Attrs, Body, DType, Graph, Node, Value, calls, index
from passman.ir.dataflow import copies

_NEVER_CONSTANT = (DType.RESOURCE, DType.VARIANT)


def read_invariants(body: Body) -> list[Value]:
    """The outputs of a function's loops that repeat an input and are read."""
    if not index.is_op(body.graph, calls.WHILES).any():
        return []
    assert body.function
    read = dict.fromkeys([*(value for node in body for value in node.inputs), *body.function.results])
    outputs = (value for value in read if body.graph[value].op in calls.WHILES)
    return [
        value for value in outputs if copies.repeated_input(body, value) and body.dtype(value) not in _NEVER_CONSTANT
    ]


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
