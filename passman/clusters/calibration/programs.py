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
    shapes = [operand for operand in probe.operands if isinstance(operand, tuple)]

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        given, results = iter(values), list[Node]()
        operands = [next(given) if isinstance(o, tuple) else edit.constant(o).output() for o in probe.operands]
        varying = next((n for n, operand in enumerate(probe.operands) if isinstance(operand, tuple)), 0)
        for _ in range(count):
            if results and probe.has_weights:
                operands[1] = next(given)
            result = edit.add(probe.op, *operands, controls=results[-1:], **probe.attributes)
            if compiled:  # XLA ignores control edges, merges equal copies, and computes only what is used
                barrier = edit.add("XlaOptimizationBarrier", operands[varying], result)
                operands[varying], flat = barrier.output(0), edit.add("Reshape", barrier.output(1), edit.constant([-1]))
                result = edit.add("Slice", flat, edit.constant([0]), edit.constant([1]))
            results.append(result)
        return edit.add("AddN", *results) if compiled else results[-1]

    return program(shapes + shapes[1:2] * (count - 1) * probe.has_weights, build, compiled)


def chain(op: str, count: int) -> Module:
    """An op of one input, applied again and again to a few numbers."""

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        *_, last = itertools.accumulate(range(count), lambda x, _: edit.add(op, x), initial=edit.add(op, values[0]))
        return last

    return program([(4,)], build, compiled=False)


def calls(count: int, arguments: int) -> Module:
    """Compiled calls that do next to nothing."""
    return program([(4,)] * arguments, lambda edit, values: edit.add("AddN", *values), compiled=True, calls=count)


def stencil(shape: tuple[int, int, int, int], side: int) -> Module:
    """A weighted sum of `side` by `side` shifted windows, which XLA makes into one loop."""

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        size, total = edit.constant([shape[0], shape[1] - 4, shape[2] - 4, shape[3]]), None
        for (row, column), weight in zip(itertools.product(range(side), repeat=2), values[1:], strict=True):
            term = edit.add("Mul", edit.add("Slice", values[0], edit.constant([0, row, column, 0]), size), weight)
            total = edit.add("AddV2", total, term) if total else term
        assert total
        return total

    return program([shape, *[shape[3:]] * side**2], build, compiled=True, calls=4)


def loop(trips: int, compiled: bool) -> Module:
    """A While that adds two tiny vectors."""
    dtypes = [DType.INT32, DType.FLOAT32, DType.FLOAT32]

    def trip(edit: Editor, values: list[Value]) -> list[Value]:
        count, total, term = values
        return [edit.add("AddV2", count, edit.constant(1)).output(), edit.add("AddV2", total, term).output(), term]

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        edit.define(_function("more", dtypes, lambda e, v: [e.add("Less", v[0], e.constant(trips)).output()]))
        edit.define(_function("trip", dtypes, trip))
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


def program(shapes: Sequence[tuple[int, ...]], build: Build, compiled: bool, calls: int = 1) -> Module:
    """A module that runs `build` on variables of these shapes. Its step fetches nothing, so no result is copied out."""
    edit = Module().body().edit()
    values = [_variable(edit, shape) for shape in shapes]
    if compiled:
        inner = Module().body().edit()
        params = [inner.insert(Function.parameter(f"x{n}", DType.FLOAT32, n)).output() for n in range(len(values))]
        result = build(inner, params).output()
        for function in (*inner.new_functions, Function.build("work", inner.graph(), [(result, DType.FLOAT32)])):
            edit.define(function)
        waits: list[Node] = []
        for _ in range(calls):
            waits = [
                edit.add(
                    "StatefulPartitionedCall", *values, controls=waits, f="work", Tout=["float32"], _XlaMustCompile=True
                )
            ]
    else:
        waits = [build(edit, values)]
    done = edit.add("NoOp", controls=waits)
    return ir.with_step(edit.finish(), fetches=[done.name])


def _function(name: str, dtypes: Sequence[DType], build: Callable[[Editor, list[Value]], list[Value]]) -> Function:
    edit = Module().body().edit()
    results = build(
        edit, [edit.insert(Function.parameter(f"x{n}", dtype, n)).output() for n, dtype in enumerate(dtypes)]
    )
    return Function.build(name, edit.graph(), [(value, edit.dtype(value) or DType.FLOAT32) for value in results])


def _variable(edit: Editor, shape: tuple[int, ...]) -> Value:
    handle = edit.add("VarHandleOp", dtype="float32", shape=shape, shared_name=edit.fresh_name("VarHandleOp"))
    noise = edit.add("RandomUniform", edit.constant(shape), dtype="float32", seed=1)
    edit.add("AssignVariableOp", handle, noise)
    return edit.add("ReadVariableOp", handle, dtype="float32").output()
