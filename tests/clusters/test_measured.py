"""The measured clusters, with a real worker."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import attrs
import numpy as np
import pytest
from tensorflow_runs import run_step

from passman import ir
from passman.clusters import ClusterError, Cost, Settings
from passman.clusters.measured import LocalCluster, RemoteCluster

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def traced(make, shape=(8, 16), dtype=tf.float32):
    with tf.Graph().as_default() as graph:
        tf.identity(make(v1.placeholder(dtype, shape, name="x")), name="y")
    return ir.with_step(ir.from_bytes(graph.as_graph_def().SerializeToString()), fetches=["y"])


def training(rate=1e-4, finish=tf.identity):
    def make(x):  # unseeded weights, no `init` node, and a bias whose true gradient is zero
        weights, bias = v1.Variable(tf.random.normal([16, 16]), name="w"), v1.Variable(tf.ones([8, 1]), name="b")
        loss = 1e3 * tf.reduce_sum(tf.nn.softmax(finish(x) @ weights + bias) ** 2)
        with tf.control_dependencies([v1.train.AdamOptimizer(rate).minimize(loss)]):
            return tf.identity(loss)

    return traced(make)


@pytest.fixture(scope="module")
def shared():
    with LocalCluster(timing_seconds=0.1, settings=Settings(detailed_statistics=True, peak_memory=True)) as cluster:
        yield cluster


@pytest.fixture
def compare(shared):
    def compare(*modules, **options):
        shared.initialize(modules[0])
        return shared.compare(modules, **options)

    return compare


def test_run_step():
    assert run_step(traced(tf.negative, [2]), {"x:0": [1, 2]})["y:0"].tolist() == [-1, -2]


def test_wrong_and_failing_candidates_are_dropped(compare):
    makers = [lambda x: x * 2, lambda x: x * 2.01, lambda x: tf.debugging.check_numerics(x / 0, "bad"), lambda x: x + x]
    original, wrong, failing, same = compare(*map(traced, makers))
    assert original.is_measured and same.is_measured
    assert "output 'y:0' is " in str(wrong)
    assert "bad : Tensor had" in str(failing) and len(str(failing)) < 200


def test_a_candidate_that_ties_meets_the_hard_inputs_too(compare, monkeypatch):
    def race(expected, *_):
        return {key: Cost(1 + n / 100, noise_seconds=0.1, is_measured=True) for n, key in enumerate(expected)}

    monkeypatch.setattr("passman.clusters.measured.cluster.race", race)
    _, tied = compare(traced(lambda x: x / x), traced(tf.ones_like))
    assert "answers differ from the original's on " in str(tied)


def test_an_op_that_tensorflow_lacks_is_not_blamed_on_the_inputs(compare):
    module = traced(tf.square)
    graph = attrs.evolve(module.graph, nodes=(*module.graph.nodes, ir.Node("custom", "Unheard")))
    [error] = compare(module.with_graphs({None: graph}))
    assert str(error).endswith("cannot load it: Op type not registered 'Unheard'")


def test_training_starts_from_the_same_variables_and_must_update_them_alike(compare):
    _, rounded, idle = compare(training(), training(finish=lambda x: x * 3 / 7 * 7 / 3), training(rate=0.0))
    assert isinstance(rounded, Cost) and not any("not checked" in text for text in rounded.assumptions)
    assert "variable 'w'" in str(idle)


def test_random_outputs_are_stated_and_seeded_ones_checked(compare):
    _, other = compare(*(traced(lambda x, k=k: x + k * tf.random.normal([16])) for k in (1, 2)))
    assert "not checked: output 'y:0'" in other.assumptions[-2]
    _, other = compare(*(traced(lambda x, k=k: x + k * tf.random.normal([16], seed=1)) for k in (1, 2)))
    assert "answers differ" in str(other)


def test_tables_are_initialised_and_indices_shrink_to_fit(compare):
    def make(x):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([0, 1], [1.0, 2.0]), 0.0)
        return table.lookup(x) + tf.gather([1.0, 2.0], x)

    assert compare(traced(make, dtype=tf.int32))[0].is_measured


def test_a_saved_model_is_restored_from_its_source(compare, tmp_path):
    model = tf.Module()
    model.weights = tf.Variable(np.arange(3.0))
    serve = tf.function(lambda x: x * model.weights).get_concrete_function(tf.TensorSpec([None, 3], tf.float64))
    tf.saved_model.save(model, str(tmp_path), serve)
    module = ir.read(tmp_path)
    assert run_step(module, {"x": [[2.0, 2, 2]]})["output_0"].tolist() == [[0, 2, 4]]
    edit = module.body().edit()
    edit.add("NoOp")
    assert all("the unknown batch size of 'x' is 1" in cost.assumptions for cost in compare(module, edit.finish()))


def test_timeline_and_peak_memory(compare):
    [cost] = compare(traced(lambda x: tf.reduce_sum(x @ tf.transpose(x)), [512, 4]))
    assert 512 * 512 * 4 <= max(cost.peak_bytes.values()) < 2 * 512 * 512 * 4
    [product] = [span for span in cost.timeline if "MatMul" in span.op]
    assert product.seconds > 0 and product.live_bytes >= 512 * 512 * 4


def test_a_spent_budget_still_reaches_two_candidates_and_the_loaded_ones(compare):
    a, b, c = (traced(lambda x, k=k: x + k - k) for k in range(3))
    assert "budget" in str(compare(a, b, c, budget_seconds=0)[2])
    assert all(price.is_measured for price in compare(a, c, b, budget_seconds=0))


def test_a_crash_while_timing_costs_one_candidate(compare, shared):
    killed = []

    def kill_once(text):
        if text.startswith("timing") and not killed:
            killed.append(shared._pool.start().process.pid)
            os.kill(killed[0], signal.SIGKILL)

    original, crashed = compare(traced(tf.square), traced(lambda x: x * x), progress=kill_once)
    assert original.is_measured and "crashed" in str(crashed)


def test_a_hang_is_an_error():
    forever = traced(lambda x: tf.while_loop(lambda x: x[0, 0] < 2, tf.sin, [x])[0])
    with LocalCluster(settings=Settings(timeout_seconds=1)) as cluster:
        process = cluster._pool.start().process
        with pytest.raises(ClusterError, match="did not finish within 1 s"):
            cluster.run(forever)
        assert process.poll() is not None


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_no_worker_outlives_its_parent(how):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from passman.comparing.worker import Worker\n"
        "worker = Worker(); print(worker.process.pid, flush=True); worker.call('caveats', timeout=99); signal.pause()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/status")
        parent.send_signal(getattr(signal, how))
    deadline = time.monotonic() + 60
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while "zombie" not in status.read_text():
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_remote_measures_a_graph_placed_across_two_servers():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        addresses = [f"127.0.0.1:{held.getsockname()[1]}" for held in (first, second)]
    script = (
        "import sys, tensorflow as tf\n"
        "servers = [tf.distribute.Server({'worker': sys.argv[1:]}, 'worker', task) for task in (0, 1)]\n"
        "print(flush=True); sys.stdin.read(); import os; os._exit(0)"
    )

    def split(x, scale=1.0):
        with tf.device("/job:worker/task:1"):
            x = tf.tanh(x @ v1.Variable(tf.random.normal([16, 16])))
        with tf.device("/job:worker/task:0"):
            return tf.exp(x) * scale

    modules = [traced(split), traced(lambda x: split(x) + 0), traced(lambda x: split(x, 2.0))]
    cluster = RemoteCluster(target=f"grpc://{addresses[0]}", timing_seconds=0.1)
    cluster.settings = attrs.evolve(cluster.settings, detailed_statistics=True)
    with subprocess.Popen(
        [sys.executable, "-c", script, *addresses], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as p:
        p.stdout.readline()
        with cluster:
            tasks = [f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1)]
            assert [str(name) for name in cluster.device_names if name.type == "CPU"] == tasks
            assert cluster.estimator.device_names == cluster.device_names
            cluster.initialize(modules[0])
            original, same, wrong = cluster.compare(modules)
    assert {span.device for span in original.timeline} >= {*tasks, f"{tasks[1]} -> {tasks[0]}"}
    assert same.is_measured and "answers differ" in str(wrong)
