"""Our placements and refusals, compared with those of TensorFlow's own placer."""

import numpy as np
import pytest
from hypothesis import event, given
from placement.cases import cases, devices
from support import Counting, run

import passman
from passman import ir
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
    result = run("place{write=unmet}", module, *map(str, cluster))
    if not any(remark.reason.code == "unplaceable" for remark in result.remarks()):
        assert tensorflows(result.module, cluster, soft=False)
    if tensorflows(module, cluster, soft=False) and not module.functions:
        assert result.module is module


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
