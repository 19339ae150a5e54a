"""The tiny modules that calibration runs. Each repeats one piece of work in sequence, so that it can be timed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from passman import ir
from passman.clusters.calibration.probing import Probe
from passman.clusters.virtual import Op
from passman.ir import DType, Editor, Function, Module, Node, Value

Build = Callable[[Editor, Sequence[Value]], Node]


def op_of(probe: Probe) -> Op:
    """The probe as the cost model sees it."""
    body = _side_by_side(probe, 1, compiled=False).body()
    node = next(node for node in body if node.op == probe.op)
    ports = body.ports(node)
    outputs = [body.type(node.output(port)) for port in range(len(ports.outputs) if ports else 0)]
    return Op(node, tuple(map(body.type, node.inputs)), tuple(outputs))


def copies(probe: Probe, count: int, compiled: bool) -> tuple[Module, int]:
    """A module that runs the probe `count` times, and the number of compiled calls that it makes."""
    data, op = int(probe.weights == 0), op_of(probe)
    keeps_shape = op.outputs and op.outputs[0] == op.inputs[data] and probe.op != "Transpose"  # they would cancel out
    if probe.weights is not None or (keeps_shape and isinstance(probe.operands[data], tuple)):
        return _end_to_end(probe, count, compiled, data), int(compiled)
    return _side_by_side(probe, count, compiled), count * compiled


def _end_to_end(probe: Probe, count: int, compiled: bool, data: int) -> Module:
    """Each copy reads the last one's result, as layers do."""
    shapes = _shapes(probe)
    is_reshaped = op_of(probe).outputs[0].shape.static != shapes[data]

    def build(edit: Editor, values: Sequence[Value]) -> Node:
        operands, layers = list(values[: len(shapes)]), iter(values[len(shapes) :])
        for _ in range(count):
            if probe.weights is not None:
                operands[probe.weights] = next(layers)
            node = _apply(probe, edit, operands)
            node = edit.add("XlaOptimizationBarrier", node) if compiled else node  # or XLA fuses the copies
            node = edit.add("Reshape", node, edit.constant(shapes[data])) if is_reshaped else node
            operands[data] = node.output()
        return node

    return program([*shapes, *([] if probe.weights is None else [shapes[probe.weights]] * count)], build, compiled)


def _side_by_side(probe: Probe, count: int, compiled: bool) -> Module:
    """Compiled copies are separate calls: within one function XLA would merge them or run them at once."""
    return program(_shapes(probe), functools.partial(_apply, probe), compiled, count, probe.variables)


def _shapes(probe: Probe) -> list[tuple[int, ...]]:
    return [operand for operand in probe.operands if isinstance(operand, tuple)]


def _apply(probe: Probe, edit: Editor, values: Sequence[Value]) -> Node:
    given = iter(values)
    operands = [next(given) if isinstance(o, tuple) else edit.constant(o).output() for o in probe.operands]
    return edit.add(probe.op, *operands, **probe.attributes)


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
    shapes: Sequence[tuple[int, ...]], build: Build, compiled: bool, count: int = 1, handles: int = 0
) -> Module:
    """A module that runs `build` on variables of these shapes, `count` times in a row.

    The first `handles` are passed unread, and each run has its own. The step fetches nothing, so nothing is copied out.
    """
    edit, waits = Module().body().edit(), list[Node]()
    values = [edit.add("ReadVariableOp", _variable(edit, shape), dtype="float32").output() for shape in shapes]
    if compiled:
        dtypes = [DType.RESOURCE] * handles + [DType.FLOAT32] * (len(values) - handles)
        _define(edit, "work", dtypes, lambda e, v: [build(e, v).output()] if not handles else build(e, v))
    for _ in range(count):
        values[:handles] = [_variable(edit, shape) for shape in shapes[:handles]]
        if compiled:
            results = [] if handles else ["float32"]
            node = edit.add("StatefulPartitionedCall", *values, f="work", Tout=results, _XlaMustCompile=True)
        else:
            node = build(edit, values)
        waits = [edit.update(node, controls=waits)]
    done = edit.add("NoOp", controls=waits)
    return ir.with_step(edit.finish(), fetches=[done.name])


def _define(
    outer: Editor, name: str, dtypes: Sequence[DType], build: Callable[[Editor, list[Value]], list[Value] | Node]
) -> None:
    """`build` gives the function's results, or the one node that it runs for its effect."""
    edit = Module().body().edit()
    made = build(edit, [edit.insert(Function.parameter(f"x{n}", dtype, n)).output() for n, dtype in enumerate(dtypes)])
    if isinstance(made, Node):
        function = Function.build(name, edit.graph(), (), targets=[made.name], is_stateful=True)
    else:
        function = Function.build(name, edit.graph(), [(value, edit.dtype(value) or DType.FLOAT32) for value in made])
    for each in (*edit.new_functions, function):
        outer.define(each)


def _variable(edit: Editor, shape: tuple[int, ...]) -> Value:
    handle = edit.add("VarHandleOp", dtype="float32", shape=ir.Shape(shape), shared_name=edit.fresh_name("VarHandleOp"))
    noise = edit.add("RandomUniform", edit.constant(shape, DType.INT32), dtype="float32", seed=1)
    edit.add("AssignVariableOp", handle, noise)
    return handle.output()
