"""The `place-by-cost` pass, in simulation and then in TensorFlow."""

import math
import re

import attrs
import numpy as np
import placing_models as models
import pytest
from placement.cases import R
from sketches import call, function, messages, placeholder
from support import build

import passman
from passman import explaining, ir
from passman.clusters.virtual import Hardware, Link, VirtualCluster
from passman.ir.workload import focused, with_workload, workload
from passman.passes.place_by_cost import PlaceByCost

T4S = VirtualCluster(models.TWO_T4S)
CPU, GPU0, GPU1 = map(str, T4S.device_names)
IF_NEEDED = PlaceByCost(only_if_needed=True, effort=0.1)
WIDE = models.GIGABYTE_WIDTH


def place(module, cluster=T4S, pass_=PlaceByCost(effort=0.1)):  # noqa: B008
    return passman.PassManager(pass_, cluster).run(module)


def crossings(result):
    return [span for span in result.cost_after.timeline if span.op == "transfer"]


@pytest.mark.parametrize("constant", [False, True])
def test_a_chain_that_is_too_large_for_one_card_is_cut_once(constant):
    result = place(models.chain(22, constant=constant), pass_=IF_NEEDED)
    assert result.cost_before.out_of_memory == (GPU0,) and not result.cost_after.out_of_memory
    assert result.cost_after.peak_bytes[CPU] < 1e8
    assert len([span for span in crossings(result) if CPU not in span.device]) == 1
    assert "needs 23.6 GB on GPU:0 (of 16.0 GB)" in messages(result)


def test_what_the_cards_cannot_hold_spills_to_the_cpu():
    result = place(models.chain(32))
    assert not result.cost_after.out_of_memory
    assert result.cost_after.peak_bytes[CPU] // 2**30 == 4
    assert "on CPU:0 (whose memory was not given)" in messages(result)


def test_a_table_spills_before_a_layer_does():
    def make(e):
        table = e.add("VarHandleOp", name="table", dtype="float32", shape=[10 * WIDE, WIDE], shared_name="table")
        h = e.add("ResourceGather", table, placeholder(e, shape=(32,), dtype="int32"), dtype="float32")
        for n in range(12):
            h = e.add("MatMul", h, models.weights(e, f"w{n}", WIDE, WIDE))
        return h

    graph = place(build(make), VirtualCluster(["CPU:0", "GPU:0=t4"])).module.graph
    assert [node.name for node in graph if node.op == "VarHandleOp" and node.device.type == "CPU"] == ["table"]


def test_a_model_that_cannot_fit_is_refused_with_what_is_missing():
    with pytest.raises(passman.PassError) as caught:
        place(models.chain(3), models.with_memory(models.TWO_T4S, [1e8, 1.5e9, 1.5e9]), IF_NEEDED)
    text = str(caught.value)
    assert "does not fit in memory" in text and re.search(
        r"GPU:.: 2.[12] GB of 1.5 GB, so 6\d\d.\d MB is missing", text
    )
    assert "1.1 GB 'tower0/layer" in text


def test_weights_that_outweigh_all_memory_are_refused_without_a_search(monkeypatch):
    monkeypatch.delattr("passman.passes.placing.search.refine")
    with pytest.raises(passman.PassError, match=r"weights alone take 32.2 GB, and the devices have 32.0 GB"):
        place(models.chain(30), VirtualCluster(models.TWO_T4S[1:]))


def test_the_default_pipeline_makes_a_model_fit_and_claims_no_speed_up():
    result = passman.PassManager("default", T4S).run(models.chain(22))
    assert not result.cost_after.out_of_memory and result.speed_up is None
    diagnosis = explaining.diagnose(result)
    [first] = (memory for memory in diagnosis.memory if memory.device == GPU0)
    assert first.peak_bytes <= first.limit_bytes == 16e9 < first.peak_bytes_before
    assert [each.nbytes for each in diagnosis.transfers] == [32 * WIDE * 4]


def test_an_alternative_is_too_large_only_beside_a_winner_that_fits():
    result = passman.PassManager("keep-if-cheaper{margin=0.5}(mark-for-compilation)", T4S).run(models.chain(22))
    assert [remark.reason.code for remark in result.remarks()] == ["not-cheaper"]


def test_pins_hold_even_if_the_model_then_cannot_fit():
    edit = models.chain(16).body().edit()
    for node in edit.body:
        edit.update(node, device=ir.DeviceName.parse("/gpu:1" if node.op == "VarHandleOp" else ""))
    with pytest.raises(passman.PassError, match=r"(?s)GPU:1: 17.2 GB of 16.0 GB.*may use only GPU:1"):
        place(edit.finish())


@pytest.mark.parametrize(("layers", "cluster"), [(3, T4S), (22, VirtualCluster()), (22, VirtualCluster(["CPU:0"]))])
def test_it_is_not_needed_for_a_model_that_fits(layers, cluster):
    module = models.chain(layers)
    assert place(module, cluster, IF_NEEDED).module is module


def test_towers_are_balanced_the_same_way_each_time():
    result = place(models.towers([12, 3, 4, 5]))
    assert result.speed_up >= 1.75
    assert place(models.towers([12, 3, 4, 5])).module.graph == result.module.graph
    assert place(result.module).module is result.module
    oracle = pytest.importorskip("tf_oracle")
    graph = oracle.GraphDef.FromString(ir.to_bytes(result.module))
    placed = oracle.place(graph, [CPU, GPU0, GPU1], soft=False).graph
    assert {node.name: node.device for node in placed.node} == {node.name: node.device for node in graph.node}


def test_a_chain_goes_to_the_faster_card_or_stays_unpinned():
    module = models.towers([4])
    assert place(module).module is module
    result = place(module, VirtualCluster(["CPU:0", "GPU:0=t4", "GPU:1=a100"]))
    assert {str(node.device) for node in result.module.graph if node.op == "MatMul"} == {GPU1}


@pytest.mark.parametrize(("bytes_per_second", "is_spread"), [(1e10, True), (1e6, False)])
def test_tasks_are_used_only_if_their_link_is_fast_enough(bytes_per_second, is_spread):
    tasks = Hardware.of(f"/job:worker/task:{n}/device:GPU:0=t4" for n in range(2))
    hardware = attrs.evolve(tasks, links=(Link(("/job:worker", "/job:worker"), bytes_per_second),))
    assert (place(models.towers([6, 6]), VirtualCluster(hardware)).speed_up > 1.5) == is_spread


@pytest.mark.parametrize("seed", range(12))
def test_it_is_as_good_as_exhaustive_search(seed):
    module, cluster = models.random_case(seed, most_groups=8)
    if (best := models.exhaustive(module, cluster)) == math.inf:
        with pytest.raises(passman.PassError, match="does not fit"):
            place(module, cluster)
    else:
        cost = place(module, cluster).cost_after
        assert not cost.out_of_memory and cost.step_seconds <= 1.02 * best


def test_layers_that_share_one_function_are_parted():
    def dense(e, a, w):
        return e.add("MatMul", a, e.add("ReadVariableOp", w, dtype="float32"))

    def make(e):
        layer, h = function("dense", dense, ["a", ("w", R)]), placeholder(e, shape=(8, WIDE))
        for n in range(22):
            h = call(e, layer, h, e.add("VarHandleOp", dtype="float32", shape=[WIDE, WIDE], shared_name=f"w{n}"))
        return h

    result = place(build(make))
    assert not result.cost_after.out_of_memory and result.cost_after.peak_bytes[CPU] < 1e8
    assert list(result.module.functions) == ["dense", "dense_placed_1"]


def test_every_shape_of_the_workload_fits():
    def make(e):
        h = placeholder(e, shape=(None, WIDE))
        for n in range(14):
            h = e.add("MatMul", h, models.weights(e, f"w{n}", WIDE, WIDE), name=f"h{n}")
        return h

    module = with_workload(build(make), [{"x": [1, WIDE]}, {"x": [WIDE, WIDE]}], ["h13"])
    placed = place(module, pass_=IF_NEEDED).module
    assert [T4S.run(focused(module, step)).out_of_memory for step in workload(module).steps] == [(), (GPU0,)]
    assert [T4S.run(focused(placed, step)).out_of_memory for step in workload(placed).steps] == [(), ()]


def test_explain_says_what_a_move_would_cost():
    result = passman.PassManager(["place{write=unmet}", IF_NEEDED], T4S).run(models.chain(28))
    [node] = explaining.explain(result, "tower0/layer20/kernel")
    other = "GPU:1" if node.device == GPU0 else "GPU:0"
    said = [finding.message for finding in node.placement]
    assert node.device == str(result.module.graph["tower0/layer20/kernel"].device)
    assert said[0] == "it shares its device with 'tower0/layer20/kernel/read'"
    assert any(f"to {other} would make the step" in text and f"overfill {other} by" in text for text in said)


THREE_CPUS = ("CPU:0", "CPU:1", "CPU:2")


def strict_session(tf):
    config = tf.compat.v1.ConfigProto(device_count={"CPU": 3}, allow_soft_placement=False)
    return tf.compat.v1.Session(graph=tf.Graph(), config=config)


def cramped(module, share):
    return models.with_memory(THREE_CPUS, [share * sum(VirtualCluster().run(module).peak_bytes.values())] * 3)


def test_a_keras_model_is_spread_and_gives_the_same_answers_under_both_loaders(tmp_path):
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("tf_keras")
    layers = [keras.layers.LSTM(64, input_shape=(3, 16)), *(keras.layers.Dense(128, "tanh") for _ in range(5))]
    model, x = keras.Sequential(layers), np.random.default_rng(0).standard_normal((2, 3, 16), np.float32)
    tf.saved_model.save(model, tmp_path / "in")
    module = passman.read(tmp_path / "in")
    result = place(module, cramped(module, 0.5))
    assert not result.cost_after.out_of_memory
    passman.write(result.module, tmp_path / "out")

    with strict_session(tf) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).signature_def
        [source], [output] = (
            ends.values() for ends in (signature["serving_default"].inputs, signature["serving_default"].outputs)
        )
        metadata, options = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(output_partition_graphs=True)
        served = session.run(output.name, {source.name: x}, options, metadata)
    products = {node.device for graph in metadata.partition_graphs for node in graph.node if "MatMul" in node.op}
    assert len(products) > 1
    [loaded] = tf.saved_model.load(tmp_path / "out").signatures["serving_default"](tf.constant(x)).values()
    np.testing.assert_allclose([served, loaded], [model(x)] * 2, atol=1e-5)


def test_a_training_step_keeps_each_layer_with_its_gradient_and_slots():
    tf = pytest.importorskip("tensorflow")
    v1, draw = tf.compat.v1, np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        h = v1.placeholder(tf.float32, [8, 128], name="x")
        for n in range(6):
            h = tf.tanh(h @ tf.Variable(draw.standard_normal((128, 128), np.float32) / 11, name=f"w{n}"))
        v1.train.AdamOptimizer(0.01).minimize(tf.reduce_mean(h * h, name="loss"), name="train")
        v1.global_variables_initializer()
    module = ir.with_step(ir.from_bytes(graph.as_graph_def().SerializeToString()), fetches=["train", "loss"])
    result = place(module, cramped(module, 0.45), PlaceByCost())
    placed = result.module.graph
    assert not result.cost_after.out_of_memory
    assert all(placed[f"w{n}"].device == placed[f"w{n}/Adam"].device == placed[f"w{n}/Adam_1"].device for n in range(6))

    def losses(module):
        with strict_session(tf) as session:
            tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(module)), name="")
            session.run("init")
            feeds = {"x:0": np.linspace(-1, 1, 1024, dtype=np.float32).reshape(8, 128)}
            return [(session.run("train", feeds), session.run("loss:0", feeds))[1] for _ in range(3)]

    np.testing.assert_allclose(losses(result.module), losses(module), rtol=1e-4)
