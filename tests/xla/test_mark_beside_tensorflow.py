"""Our marks, judged by TensorFlow's own analyses and compared with its own pass."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Counting

import passman
from passman import ir
from passman.passes.mark_for_compilation import MarkForCompilation
from passman.passes.xla.deadness import liveness

tf = pytest.importorskip("tensorflow")
oracle = pytest.importorskip("tf_oracle")
v1 = tf.compat.v1

MACHINES = [oracle.CPU], [oracle.CPU, oracle.GPU0, oracle.GPU1]
MAX_NODES = 20_000  # beyond this TensorFlow's pass is too slow for a test, and benchmarks/mark.py compares


def marked_by_us(placed, **options):
    manager = passman.PassManager(MarkForCompilation(**options), Counting(*MACHINES[-1]), price=False, verify=False)
    result = manager.run(ir.from_bytes(placed.SerializeToString()))
    assert all(remark.message for remark in result.remarks())
    return oracle.GraphDef.FromString(ir.to_bytes(result.module))


def partition(graph):
    return sorted(map(sorted, oracle.clusters(graph).values()))


def clustered(graph):
    return sum(map(len, partition(graph)))


def compare_file(path):
    module = passman.read(path)
    if len(module.graph) > MAX_NODES:
        pytest.skip("too large")
    graph = oracle.GraphDef.FromString(ir.to_bytes(module))
    for devices in MACHINES:
        try:
            placed = oracle.place(graph, devices).graph
        except oracle.Refused as refusal:
            pytest.skip(f"TensorFlow cannot place it: {refusal}")
        ours = marked_by_us(placed)
        assert oracle.violations(ours) == []
        assert clustered(ours) >= 0.98 * clustered(oracle.mark(placed).graph)
        assert oracle.violations(marked_by_us(placed, decluster=True)) == []


def test_public_graph(public_graph):
    compare_file(public_graph)


def test_zoo_model(zoo_model):
    compare_file(zoo_model)


def statements(kinds, depth):
    """Each is (kind, two operands counted back from the latest value, device, nested blocks)."""
    back, device = st.integers(0, 4), st.sampled_from(["", "", "", "/cpu:0", "/gpu:0", "/gpu:1"])
    plain = st.tuples(st.sampled_from(kinds), back, back, device, st.just(()))
    if depth == 0:
        return st.lists(plain, min_size=1, max_size=5)
    blocks = st.tuples(statements(kinds, depth - 1), statements(kinds, depth - 1))
    nested = st.tuples(st.sampled_from(["cond", "while"]), back, back, device, blocks)
    return st.lists(st.one_of(plain, plain, plain, nested), min_size=2 * depth, max_size=7 * depth)


def emit(block, values, variable):
    values = list(values)
    for kind, i, j, device, inner in block:
        a, b = values[-1 - i % len(values)], values[-1 - j % len(values)]
        with tf.device(device) if device and not inner else contextlib.nullcontext():
            values.append(emit_one(kind, a, b, inner, values, variable))
    return values[-1]


def emit_one(kind, a, b, inner, values, variable):
    if kind == "cond":
        return v1.cond(a > b, lambda: emit(inner[0], values, variable), lambda: emit(inner[1], values, variable))
    if kind == "while":
        step = lambda i, x: (i + 1, emit(inner[0], [*values, x], variable))  # noqa: E731
        return v1.while_loop(lambda i, x: i < 3, step, [0, a], [tf.TensorShape([]), tf.TensorShape(None)])[1]
    if kind == "read":
        with tf.control_dependencies([a]):
            return tf.raw_ops.ReadVariableOp(resource=variable, dtype=tf.float32)
    if kind in ("AssignVariableOp", "AssignAddVariableOp"):
        with tf.control_dependencies([getattr(tf.raw_ops, kind)(resource=variable, value=a)]):
            return tf.identity(b)
    if kind == "reshape":
        return tf.reshape(a, tf.shape(b, name="shape") * 1)
    return {"add": lambda: a + b, "sin": lambda: tf.sin(a), "check": lambda: tf.debugging.check_numerics(a, "")}[kind]()


def placed_program(block, devices, functional=False):
    was_functional = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            variable = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="v")
            emit(block, [v1.placeholder(tf.float32), v1.placeholder(tf.float32)], variable)
    finally:
        (v1.enable_control_flow_v2 if was_functional else v1.disable_control_flow_v2)()
    return oracle.place(graph.as_graph_def(), devices).graph


KINDS = ["add", "add", "sin", "sin", "check", "reshape", "read", "AssignVariableOp", "AssignAddVariableOp"]


@given(statements(KINDS, 2), st.sampled_from(MACHINES), st.booleans())
def test_marks_are_legal_and_candidates_are_the_same(block, devices, functional):
    placed = placed_program(block[:6] if functional else block, devices, functional)
    ours, theirs = marked_by_us(placed, min_size=0), oracle.mark(placed, 0).graph
    assert oracle.violations(ours) == []
    assert {name for each in partition(ours) for name in each} == {name for each in partition(theirs) for name in each}
    assert oracle.violations(marked_by_us(placed, min_size=2, decluster=True)) == []


@given(statements(["add", "sin"], 2))
def test_nodes_live_together_just_when_tensorflow_says_so(block):
    placed = placed_program(block, [oracle.CPU])
    graph = ir.from_bytes(placed.SerializeToString()).graph
    theirs, ours = oracle.liveness(placed), liveness(graph).ids
    pairs = {(number, ours[graph.ids[name]]) for name, number in theirs.items()}
    assert len(pairs) == len({number for number, _ in pairs}) == len({number for _, number in pairs})
