"""The tiny modules that calibration runs. Each repeats one piece of work in sequence, so that it can be timed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from passman import ir
from passman.clusters.calibration.probing import Probe
from passman.clusters.virtual import Op
from passman.ir import DType, Editor, Function, Module, Node, Value

Build = Callable[[Editor, Sequence[Value]], Node]


def op_of(probe: Probe) -> Op:
    """The probe as the cost model sees it."""
    body = copies(probe, 1, compiled=False).body()
    node = next(node for node in body if node.op == probe.op)
    ports = body.ports(node)
    outputs = [body.type(node.output(port)) for port in range(len(ports.outputs) if ports else 0)]
    return Op(node, tuple(map(body.type, node.inputs)), tuple(outputs))


def copies(probe: Probe, count: int, compiled: bool) -> Module:
    """Compiled copies are separate calls: within one function XLA would merge them or run them side by side."""

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        given = iter(values)
        operands = [next(given) if isinstance(o, tuple) else edit.constant(o).output() for o in probe.operands]
        return edit.add(probe.op, *operands, **probe.attributes)

    shapes = [operand for operand in probe.operands if isinstance(operand, tuple)]
    return program(shapes, build, compiled, count, fresh=probe.weights)


def chain(op: str, count: int) -> Module:
    """An op of one input, applied again and again to a few numbers."""

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        *_, last = itertools.accumulate(range(count), lambda x, _: edit.add(op, x), initial=edit.add(op, values[0]))
        return last

    return program([(4,)], build, compiled=False)


def calls(count: int, arguments: int) -> Module:
    """Compiled calls that do next to nothing."""
    return program([(4,)] * arguments, lambda edit, values: edit.add("AddN", *values), compiled=True, count=count)


def stencil(shape: tuple[int, int, int, int], side: int) -> Module:
    """A weighted sum of `side` by `side` shifted windows, which XLA makes into one loop."""

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        size, total = edit.constant([shape[0], shape[1] - 4, shape[2] - 4, shape[3]]), None
        for (row, column), weight in zip(itertools.product(range(side), repeat=2), values[1:], strict=True):
            term = edit.add("Mul", edit.add("Slice", values[0], edit.constant([0, row, column, 0]), size), weight)
            total = edit.add("AddV2", total, term) if total else term
        assert total
        return total

    return program([shape, *[shape[3:]] * side**2], build, compiled=True, count=8)


def loop(trips: int, compiled: bool) -> Module:
    """A While that adds two tiny vectors."""
    dtypes = [DType.INT32, DType.FLOAT32, DType.FLOAT32]

    def trip(edit: Editor, values: list[Value]) -> list[Value]:
        count, total, term = values
        return [edit.add("AddV2", count, edit.constant(1)).output(), edit.add("AddV2", total, term).output(), term]

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        _define(edit, "more", dtypes, lambda e, v: [e.add("Less", v[0], e.constant(trips)).output()])
        _define(edit, "trip", dtypes, trip)
        ended = edit.add(
            "StatelessWhile",
            edit.constant(0),
            *values,
            cond="more",
            body="trip",
            _lower_using_switch_merge=not compiled,
        )
        return edit.add("Neg", ended.output(1))

    return program([(64,), (64,)], build, compiled)


def program(
    shapes: Sequence[tuple[int, ...]], build: Build, compiled: bool, count: int = 1, fresh: int | None = None
) -> Module:
    """A module that runs `build` on variables of these shapes, `count` times in a row.

    Each run has its own variable at position `fresh`. The step fetches nothing, so no result is copied out.
    """
    edit, waits = Module().body().edit(), list[Node]()
    values = [_variable(edit, shape) for shape in shapes]
    if compiled:
        _define(edit, "work", [DType.FLOAT32] * len(values), lambda e, v: [build(e, v).output()])
    for _ in range(count):
        if waits and fresh is not None:
            values[fresh] = _variable(edit, shapes[fresh])
        if compiled:
            node = edit.add("StatefulPartitionedCall", *values, f="work", Tout=["float32"], _XlaMustCompile=True)
        else:
            node = build(edit, values)
        waits = [edit.update(node, controls=waits)]
    done = edit.add("NoOp", controls=waits)
    return ir.with_step(edit.finish(), fetches=[done.name])


def _define(
    outer: Editor, name: str, dtypes: Sequence[DType], build: Callable[[Editor, list[Value]], list[Value]]
) -> None:
    edit = Module().body().edit()
    params = [edit.insert(Function.parameter(f"x{n}", dtype, n)).output() for n, dtype in enumerate(dtypes)]
    results = [(value, edit.dtype(value) or DType.FLOAT32) for value in build(edit, params)]
    for function in (*edit.new_functions, Function.build(name, edit.graph(), results)):
        outer.define(function)


def _variable(edit: Editor, shape: tuple[int, ...]) -> Value:
    handle = edit.add("VarHandleOp", dtype="float32", shape=shape, shared_name=edit.fresh_name("VarHandleOp"))
    noise = edit.add("RandomUniform", edit.constant(shape), dtype="float32", seed=1)
    edit.add("AssignVariableOp", handle, noise)
    return edit.add("ReadVariableOp", handle, dtype="float32").output()
