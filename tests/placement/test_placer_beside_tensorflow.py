"""Our placements and refusals, compared with those of TensorFlow's own placer."""

from random import Random

import attrs
import numpy as np
import pytest
from hypothesis import event, given
from placement.cases import cases, variable
from sketches import F32, call, function
from support import Counting, build, devices, run

import passman
from passman import ir
from passman.ir import facts
from passman.placement import PlacementError, place

tf = pytest.importorskip("tensorflow")
oracle = pytest.importorskip("tf_oracle")
v1 = tf.compat.v1

WORKSTATION = devices("CPU:0", "GPU:0", "GPU:1")


def tensorflows(module, cluster, soft):
    """The device of each of the module's own nodes, or None for a refusal."""
    try:
        placed = oracle.place(oracle.GraphDef.FromString(ir.to_bytes(module)), list(map(str, cluster)), soft).graph
    except oracle.Refused:
        return None
    return {node.name: node.device for node in placed.node if node.name in module.graph}


def ours(module, cluster, soft):
    try:
        placement = place(module.body(), cluster, soft=soft)
    except PlacementError:
        return None
    return {node.name: str(placement.device_of(node.name)) for node in module.graph}


def written(module):
    return {node.name: str(node.device) for node in module.graph}


@given(cases)
def test_random_graphs(case):
    for soft in (True, False):
        expected = tensorflows(*case, soft)
        event(f"soft={soft}: {'refused' if expected is None else 'placed'}")
        assert ours(*case, soft) == expected


@given(cases)
def test_a_strict_placer_accepts_loosened_pins(case):
    module, cluster = case
    try:
        result = run("place{write=unmet}", module, *map(str, cluster))
    except passman.PassError:
        assert module.functions or not tensorflows(module, cluster, soft=True)
        return
    if not any(remark.reason.code == "unplaceable" for remark in result.remarks()):
        assert tensorflows(result.module, cluster, soft=False)
    if tensorflows(module, cluster, soft=False) and not module.functions:
        assert result.module is module


FILLERS = {"type": F32, "int": 2, "float": 0.0, "bool": False, "string": "", "shape": ir.Shape(())}


def lone_node(op, random):
    """The op with attributes that suit one of its kernels, fed by placeholders. None if that is not enough."""
    definition, kernel = facts.op(op), random.choice(facts.kernels(op))
    values = {}
    for name, attr in definition.attrs.items():
        kind = attr.type.removeprefix("list(").removesuffix(")")
        if choices := kernel.dtypes.get(name) or kernel.literals.get(name) or attr.allowed:
            value = random.choice(sorted(choices, key=str))
        elif name in definition.defaults:
            continue
        elif kind in FILLERS:
            value = FILLERS[kind]
        else:
            return None
        values[name] = value if kind == attr.type else (value,)
    node = ir.Node("n", op, attrs=definition.with_defaults(ir.Attrs(values)))
    ports = definition.ports(node.attrs).inputs
    sources = [
        ir.Node(
            f"x{n}",
            "VariableV2" if port.is_ref else "Placeholder",
            attrs=ir.Attrs({"dtype": port.dtype, "shape": ir.Shape(())}),
        )
        for n, port in enumerate(ports)
    ]
    return ir.Module(ir.Graph((*sources, attrs.evolve(node, inputs=tuple(source.output() for source in sources)))))


def test_every_op_by_itself():
    random, compared, wrong = Random(0), 0, []
    for module in filter(None, (lone_node(op, random) for op in facts.op_names() if facts.kernels(op))):
        if expected := tensorflows(module, WORKSTATION, soft=False):  # the made-up attributes may be invalid
            compared += 1
            wrong += [module.graph["n"]] * (ours(module, WORKSTATION, soft=False) != expected)
    assert wrong == []
    assert compared > 1000


def test_a_function_body_in_a_real_session():
    def body(e, v):
        return e.add("Neg", e.add("ReadVariableOp", v, dtype=F32, name="read"), name="neg")

    def make(e):
        v = variable(e, device="/cpu:1")
        assign = e.add("AssignVariableOp", v, e.constant([1.0, 2.0], F32))
        return call(e, function("f", body, [("v", ir.DType.RESOURCE)]), v, device="/cpu:2", controls=[assign])

    module, trace = build(make), v1.RunMetadata()
    config = v1.ConfigProto(device_count={"CPU": 3})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(oracle.GraphDef.FromString(ir.to_bytes(module)), name="")
        session.run("call:0", options=v1.RunOptions(trace_level=v1.RunOptions.SOFTWARE_TRACE), run_metadata=trace)
    ran_on = {node.node_name: stats.device for stats in trace.step_stats.dev_stats for node in stats.node_stats}
    placement = place(module.body("f"), devices("CPU:0", "CPU:1", "CPU:2"))
    assert [str(placement.device_of(name)) for name in ("read", "neg")] == [ran_on["read"], ran_on["neg"]]


def compare_file(path):
    module = passman.read(path)
    expected = tensorflows(module, WORKSTATION, soft=True)
    if expected is None:
        pytest.skip("TensorFlow refuses it")
    manager = passman.PassManager("place", Counting(*map(str, WORKSTATION)), price=False, verify=False)
    assert written(manager.run(module).module) == expected
    if len(module.graph) < 50_000:
        assert ours(module, WORKSTATION, soft=False) == tensorflows(module, WORKSTATION, soft=False)


def test_public_graph(public_graph):
    compare_file(public_graph)


def test_zoo_model(zoo_model):
    compare_file(zoo_model)


@pytest.mark.parametrize("pipeline", ["place", "select-implementation,place{write=unmet}"])
def test_a_gpu_model_runs_on_a_cpu_without_soft_placement(public_graphs, tmp_path, pipeline):
    def answer(path):
        with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"GPU": 0})) as session:
            signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def["serving_default"]
            return session.run(signature.outputs["y"].name, {signature.inputs["x"].name: [[1.0], [2.0], [5.0]]})

    original = public_graphs / "half_plus_two_gpu"
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot assign a device"):
        answer(original)
    passman.write(run(pipeline, passman.read(original), "CPU:0").module, tmp_path / "model")
    np.testing.assert_array_equal(answer(tmp_path / "model"), [[2.5], [3.0], [4.5]])
