"""Groups, moves and quick prices, and the simulation of a step that is spread over devices."""

import random

import attrs
import numpy as np
import placing_models as models
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from placement.cases import R, cases, sparse_update, variable
from sketches import call, function, placeholder
from support import TASK, build, devices

import passman
from passman import ir
from passman.clusters.virtual import VirtualCluster
from passman.partitioning import Partition
from passman.placement import place
from passman.testing import modules

CLUSTER = VirtualCluster(models.TWO_T4S)
CPU, GPU0, GPU1 = CLUSTER.device_names


def shuffled(partition, draw):
    for group in partition.groups:
        partition = partition.move(group, draw.choice(group.devices))
    return partition


def assert_as_simulated(partition, cluster):
    simulated = cluster.run(partition.module)
    assert partition.cost.step_seconds == pytest.approx(simulated.step_seconds, rel=1e-9)
    assert partition.cost.peak_bytes == simulated.peak_bytes


@given(st.integers(0, 10**6))
def test_the_quick_price_is_the_simulators(seed):
    module, cluster = models.random_case(seed)
    assert_as_simulated(shuffled(Partition.of(module, cluster), random.Random(seed)), cluster)


@given(modules(), st.randoms(use_true_random=True))
def test_any_partition_of_any_program_is_valid_and_priced_as_simulated(module, draw):
    cluster = VirtualCluster(["CPU:0", "CPU:1", "CPU:2"])
    module = passman.PassManager("place{write=unmet}", cluster, price=False).run(module).module
    partition = shuffled(Partition.of(module, cluster), draw)
    ir.verify(partition.module)
    flat = partition.space.flat.module
    if not flat.functions and not any("_XlaCluster" in node.attrs for node in flat.graph):  # those are estimates
        assert_as_simulated(partition, cluster)


@given(cases, st.randoms(use_true_random=True))
def test_tensorflow_accepts_any_partition_of_a_graph_that_it_accepts(case, draw):
    oracle = pytest.importorskip("tf_oracle")
    module, names = case[0], list(map(str, case[1]))
    assume(not place(module.body(), case[1], soft=False, lenient=True).conflicts)
    assume(all(name.type in ("CPU", "GPU") for name in case[1]))
    written = shuffled(Partition.of(module, VirtualCluster(names)), draw).module
    placed = oracle.place(oracle.GraphDef.FromString(ir.to_bytes(written)), names, soft=False).graph
    for node in (node for node in placed.node if node.name in module.graph):
        before, after = (each.graph[node.name].device for each in (module, written))
        assert after.satisfies(before) and (after == before or str(after) == node.device)


def test_a_group_has_what_must_stay_together_and_only_legal_devices():
    partition = Partition.of(build(sparse_update), CLUSTER)
    group = partition.group_of("table")
    assert {"table", "update"} <= set(group.nodes) and group.devices == (CPU,)
    with pytest.raises(passman.UsageError, match=r"cannot go to .*GPU:1, only to .*CPU:0"):
        partition.move(group, GPU1)


def test_a_move_leaves_the_first_partition_alone():
    start = Partition.of(models.chain(2), CLUSTER)
    group = start.group_of("tower0/layer1/kernel")
    moved = start.move(group, GPU1)
    assert (start.device_of(group), moved.device_of(group), group.weight_bytes) == (GPU0, GPU1, 2**30)
    assert moved.cost.step_seconds - start.cost.step_seconds > 2**30 / 25e9 / 2
    # The copy of the weights takes room where they are used.
    assert moved.cost.peak_bytes[str(GPU1)] == 2**30 and moved.cost.peak_bytes[str(GPU0)] > 2 * 2**30


def read(edit, handle):
    return edit.add("ReadVariableOp", handle, dtype="float32", name="read")


def test_a_handle_stays_with_its_users_through_calls_and_identities():
    def make(e):
        passed = e.add("IdentityN", variable(e, "v"), T=[R])
        return call(e, function("f", lambda e, v: e.add("Neg", read(e, v)), [("v", R)]), passed)

    assert set(Partition.of(build(make), CLUSTER).group_of("v").nodes) == {"v", "IdentityN", "read@f"}


def test_a_function_outside_the_step_limits_a_variable_by_its_kernels_but_not_by_its_pins():
    def update(e, v):
        e.add("ResourceApplyProximalGradientDescent", v, *[x := e.constant(1.0)] * 4)
        return x

    def save(e, v):
        return e.add("ReadVariableOp", v, dtype="float32", device="/device:CPU:0")

    def make(e):
        a, b = (e.add("VarHandleOp", name=name, dtype="float32", shape=[2], shared_name=name) for name in "ab")
        call(e, function("update", update, [("v", R)]), a)
        call(e, function("save", save, [("v", R)]), b)
        return e.add("AddV2", read(e, a), read(e, b))

    partition = Partition.of(build(make), CLUSTER)
    assert [partition.group_of(name).devices for name in "ab"] == [(CPU,), (CPU, GPU0, GPU1)]


def test_a_loop_moves_with_its_variables():
    params = [("i", ir.DType.INT32), ("v", R)]
    cond = function("cond", lambda e, i, v: e.add("Less", i, e.constant(3)), params)
    body = function("body", lambda e, i, v: [e.add("AddV2", i, e.constant(1), controls=[read(e, v)]), v], params)

    def make(e):
        e.define(cond)
        e.define(body)
        return e.add("While", e.constant(0), variable(e, "v"), cond="cond", body="body", name="loop")

    group = Partition.of(build(make), CLUSTER).group_of("loop")
    assert (group.nodes, group.devices) == (("v", "loop"), (CPU, GPU0, GPU1))


def test_a_resource_that_two_nodes_name_stays_where_it_is():
    def make(e):
        one, _ = (e.add("VarHandleOp", name=name, dtype="float32", shape=[2], shared_name="v") for name in "ab")
        return read(e, one)

    assert Partition.of(build(make), CLUSTER).group_of("a").devices == (GPU0,)


def test_a_file_is_read_in_the_task_that_tensorflow_would_use():
    tasks = devices("/job:w/replica:0/task:0/device:CPU:0", "/job:w/replica:0/task:1/device:CPU:0")
    module = build(lambda e: e.add("StringLength", e.add("ReadFile", placeholder(e, shape=(), dtype="string"))))
    partition = Partition.of(module, VirtualCluster(map(str, tasks)))
    assert (partition.group_of("ReadFile").devices, partition.group_of("StringLength").devices) == (tasks[:1], tasks)


LAYER = function("layer", lambda e, a: e.add("Tanh", a, name="tanh"))


def test_calls_get_a_function_each_only_if_their_devices_differ():
    module = build(lambda e: call(e, LAYER, call(e, LAYER, call(e, LAYER, placeholder(e)))))
    start = Partition.of(module, CLUSTER)
    assert list(start.module.functions) == ["layer"]
    written = start.move(start.group_of("tanh@layer#2"), GPU1).module
    assert {name: f.graph["tanh"].device for name, f in written.functions.items()} == {
        "layer": GPU0,
        "layer_placed_1": GPU1,
    }
    assert [node.attrs["f"].name for node in written.graph if node.inputs] == ["layer", "layer_placed_1", "layer"]


def test_a_constant_in_a_function_is_one_weight_however_often_it_is_called():
    scale = function("scale", lambda e, a: e.add("Mul", a, e.constant(np.ones((1000, 2), np.float32))))
    partition = Partition.of(build(lambda e: call(e, scale, call(e, scale, placeholder(e)))), CLUSTER)
    assert sum(group.weight_bytes for group in partition.groups) == 8000


def test_the_timeline_shows_a_spread_function_under_its_own_names():
    def spread(e, a):
        return e.add("Abs", e.add("Neg", a, name="neg", device="/gpu:0"), name="abs", device="/gpu:1")

    spans = CLUSTER.run(build(lambda e: call(e, function("f", spread), placeholder(e)))).timeline
    rows = [(s.node, s.function, s.depth, s.device.replace(TASK, "")) for s in spans]
    assert rows == [
        ("call", None, 0, "GPU:0"),
        ("neg", "f", 1, "GPU:0"),
        ("neg:0", "f", 1, "GPU:0 -> GPU:1"),
        ("abs", "f", 1, "GPU:1"),
    ]
    assert spans[0].is_call and spans[0].seconds == pytest.approx(spans[-1].start + spans[-1].seconds)


def test_a_tensor_that_crosses_takes_room_on_both_sides_even_behind_a_view():
    def make(e):
        x = e.add("Neg", placeholder(e, shape=(1000,)), device="/gpu:0")
        return e.add("Cumsum", e.add("Identity", x, device="/gpu:1"), e.constant(0), device="/gpu:1")

    peaks = CLUSTER.run(build(make)).peak_bytes
    assert (peaks[str(GPU0)], peaks[str(GPU1)]) == (4000, 8004)


def test_a_large_tensor_that_comes_from_constants_takes_room():
    def make(e):
        return e.add(
            "MatMul", placeholder(e, shape=(1, 4096)), e.add("Fill", e.constant([4096, 4096]), e.constant(1.0))
        )

    assert CLUSTER.run(build(make)).peak_bytes[str(GPU0)] > 4 * 4096**2


def test_a_cluster_that_is_no_simulation_lends_its_devices_and_their_memory():
    class Small(passman.Cluster):
        devices = tuple(attrs.evolve(device, memory_bytes=10**9) for device in CLUSTER.devices)

        def run(self, module):
            raise passman.ClusterError("not needed")

    assert Partition.of(models.chain(1), Small()).cost.out_of_memory == (str(GPU0),)
