import math

import attrs
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLE, build

import passman
from passman import ir
from passman.clusters import Settings
from passman.clusters.calibration import programs
from passman.clusters.virtual import Hardware, Link, OpEstimator, OpTime, Profile, Rate, ReadyPolicy, VirtualCluster
from passman.clusters.virtual.policies import POLICIES
from passman.clusters.virtual.scheduler import schedule
from passman.clusters.virtual.tasks import TaskGraph
from passman.clusters.virtual.work import Work

CPU, GPU = (ir.DeviceName("localhost", 0, 0, kind, 0) for kind in ("CPU", "GPU"))
# One second for each arithmetic operation and nothing for anything else, so that times can be worked out by hand.
COUNTING = Profile(kernels={"default": Rate(ops_per_second=1.0)})


def price(module, profile=COUNTING, **options):
    return VirtualCluster(Hardware({CPU: profile}), **options).run(module)


def feed(edit, *shape, dtype="float32", **more):
    return edit.add("Placeholder", dtype=dtype, shape=shape, **more)


def chain(edit, x, count, op="Neg", **more):
    for _ in range(count):
        x = edit.add(op, x, **more)
    return x


SAME = {"strides": [1, 2, 2, 1], "padding": "SAME"}


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "operations"),
    [
        ("MatMul", [(10, 20), (20, 30)], {}, 2 * 10 * 20 * 30),
        ("MatMul", [(20, 10), (20, 30)], {"transpose_a": True}, 2 * 10 * 20 * 30),
        ("BatchMatMulV2", [(4, 1, 10, 20), (5, 20, 30)], {}, 2 * 20 * 10 * 20 * 30),
        ("Einsum", [(2, 8, 16), (16, 4, 5)], {"equation": "abc,cde->abde"}, 2 * 16 * 16 * 20),
        ("Einsum", [(2, 3, 8, 16), (2, 3, 16, 5)], {"equation": "...ij,...jk->...ik"}, 2 * 6 * 8 * 16 * 5),
        ("Conv2D", [(2, 16, 16, 3), (3, 3, 3, 8)], SAME, 2 * (2 * 8 * 8 * 8) * 27),
        ("DepthwiseConv2dNative", [(2, 16, 16, 3), (3, 3, 3, 2)], SAME, 2 * (2 * 8 * 8 * 6) * 9),
        ("AddV2", [(7, 1), (1, 9)], {}, 63),
    ],
)
def test_operations_are_counted(op, shapes, attributes, operations):
    module = build(lambda edit: edit.add(op, *(feed(edit, *shape) for shape in shapes), **attributes))
    assert price(module).step_seconds == operations


def test_independent_ops_share_the_cores():
    def make(edit):
        x = feed(edit, 10)
        return [chain(edit, x, 3), chain(edit, x, 3, "Abs")]

    module, two_cores = build(make), attrs.evolve(COUNTING, cores=2)
    assert price(module).step_seconds == 60
    assert price(module, two_cores).step_seconds == 30
    assert price(module, two_cores, settings=Settings(threads=1)).step_seconds == 60


def test_only_what_the_fetches_need_and_constants_do_not_give_is_priced():
    def make(edit):
        x = feed(edit, 10)
        chain(edit, x, 5)
        return edit.add("AddV2", x, chain(edit, edit.constant(np.ones(10, np.float32)), 4))

    assert price(build(make)).step_seconds == 10
    assert price(build(make), settings=Settings(disable_optimizer=True)).step_seconds == 50


def test_bias_and_activation_fuse_into_a_product():
    def make(edit):
        return edit.add(
            "Relu", edit.add("BiasAdd", edit.add("MatMul", feed(edit, 2, 3), feed(edit, 3, 4)), feed(edit, 4))
        )

    assert price(build(make)).step_seconds == 48
    assert price(build(make), settings=Settings(disable_optimizer=True)).step_seconds == 48 + 8 + 8


def test_cost_grows_with_the_batch_and_an_unknown_one_is_stated():
    module = ir.read(EXAMPLE)
    costs = [VirtualCluster().run(ir.with_step(module, {"image": ir.Shape([n, 48, 48, 3])})) for n in (1, 4, 64)]
    assert costs[0].step_seconds < costs[1].step_seconds < costs[2].step_seconds
    assert costs[0].peak_bytes[str(CPU)] < costs[1].peak_bytes[str(CPU)] < costs[2].peak_bytes[str(CPU)]
    assert not any("batch size" in text for text in costs[0].assumptions)
    assert any("batch size of 'image:0' is 1" in text for text in VirtualCluster().run(module).assumptions)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_loop_costs_its_trips(compiled):
    ten, twenty, thirty = (price(programs.loop(trips, compiled)).step_seconds for trips in (10, 20, 30))
    assert twenty - ten == thirty - twenty >= 10 * 64


def switch_merge_loop(limit):
    def make(edit):
        def enter(value, **more):
            return edit.add("Enter", value, frame_name="loop", **more)

        starts = [enter(edit.constant(0)), enter(feed(edit, 100))]
        merges = [edit.add("Merge", start, start) for start in starts]
        bound = enter(feed(edit, dtype="int32") if limit is None else edit.constant(limit), is_constant=True)
        more = edit.add("LoopCond", edit.add("Less", merges[0], bound))
        count, x = (edit.add("Switch", merge, more) for merge in merges)
        inside = edit.add("Identity", count.output(1))
        nexts = [edit.add("AddV2", inside, edit.constant(1, controls=[inside])), edit.add("Neg", x.output(1))]
        for merge, start, value in zip(merges, starts, nexts, strict=True):
            edit.update(merge, inputs=[start, edit.add("NextIteration", value)])
        return edit.add("Exit", x)

    return build(make)


def test_a_switch_merge_loop_costs_its_trips_and_an_unknown_count_is_stated():
    assert price(switch_merge_loop(7)).step_seconds == 7 * 102
    assert any("trip count is unknown" in text for text in price(switch_merge_loop(None)).assumptions)


@pytest.mark.parametrize(("predicate", "seconds"), [(True, 30), (False, 10), (None, 20)])
def test_a_branch_costs_the_side_that_runs(predicate, seconds):
    def make(edit):
        chooser = feed(edit, dtype="bool") if predicate is None else edit.constant(predicate)
        switch = edit.add("Switch", feed(edit, 10), chooser)
        return edit.add("Merge", chain(edit, switch.output(0), 1), chain(edit, switch.output(1), 3))

    cost = price(build(make))
    assert cost.step_seconds == seconds
    assert any("equally likely" in text for text in cost.assumptions) == (predicate is None)


@pytest.mark.parametrize("width", [1, 4, 5])
def test_shapes_that_cannot_run_together_are_stated(width):
    cost = price(build(lambda edit: edit.add("AddV2", feed(edit, 3, 4), feed(edit, 3, width))))
    assert any("[3,4] and [3,5] do not broadcast" in text for text in cost.assumptions) == (width == 5)


def test_an_unknown_op_is_stated():
    cost = price(build(lambda edit: edit.add("Mystery", feed(edit, 3), name="odd")))
    assert any("no cost rule" in text and "'odd'" in text for text in cost.assumptions)


def test_a_tensor_is_sent_once_to_each_device_at_the_links_rate():
    def make(edit):
        x = edit.add("Neg", feed(edit, 1000, device="/cpu:0"), device="/cpu:0")
        return edit.add("NoOp", controls=[edit.add(op, x, device="/gpu:0") for op in ("Neg", "Abs")])

    hardware = Hardware({CPU: COUNTING, GPU: COUNTING}, (Link(("CPU", "GPU"), 2.0, latency_seconds=7.0),))
    cost = VirtualCluster(hardware).run(build(make))
    assert cost.step_seconds == 1000 + (7 + 4000 / 2) + 2000
    assert [span.seconds for span in cost.timeline if span.op == "transfer"] == [2007]


def test_feeds_and_fetches_cross_from_and_to_the_host():
    hardware = Hardware({CPU: COUNTING, GPU: COUNTING}, (Link(("CPU", "GPU"), 1.0),))
    assert VirtualCluster(hardware).run(build(lambda edit: chain(edit, feed(edit, 10), 1))).step_seconds == 40 + 10 + 40


def test_memory_follows_lifetimes_and_can_run_out():
    def products(edit):
        x = weights = feed(edit, 10, 10)
        for _ in range(5):
            x = edit.add("MatMul", x, weights)
        return x

    assert price(build(products)).peak_bytes == {str(CPU): 800}
    assert price(build(lambda edit: chain(edit, feed(edit, 100), 5))).peak_bytes == {str(CPU): 400}  # in place
    assert price(build(products), attrs.evolve(COUNTING, memory_bytes=799)).out_of_memory == (str(CPU),)
    assert not price(build(products), attrs.evolve(COUNTING, memory_bytes=800)).out_of_memory


def test_an_xla_cluster_pays_for_one_call_and_one_pass_over_memory():
    rates = {"default": Rate(bytes_per_second=1.0)}
    profile = Profile(kernels=rates, xla=rates, call_seconds=5.0, compile_seconds=3.0)
    plain = price(build(lambda edit: chain(edit, feed(edit, 10), 6)), profile)
    marked = price(build(lambda edit: chain(edit, feed(edit, 10), 6, _XlaCluster="c")), profile)
    assert (plain.step_seconds, plain.warm_up_seconds) == (6 * 80, 0)
    assert (marked.step_seconds, marked.warm_up_seconds) == (5 + 80, 6 * 3)


def test_marks_that_close_a_cycle_are_refused():
    def make(edit):
        first = edit.add("Neg", feed(edit, 3), _XlaCluster="c")
        return edit.add("AddV2", first, edit.add("Abs", first), _XlaCluster="c")

    with pytest.raises(passman.ClusterError, match="closes a cycle"):
        price(build(make))


def test_the_estimator_can_be_replaced():
    class Flat(OpEstimator):
        def kernel(self, op, work, profile):
            return OpTime(2.5)

    assert price(build(lambda edit: chain(edit, feed(edit, 9), 4)), op_estimator=Flat()).step_seconds == 10


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        (POLICIES["first-ready"], "abAB"),
        (POLICIES["fifo"], "abAB"),
        (POLICIES["lifo"], "bBaA"),
        (ReadyPolicy(priority=lambda node: "aAbB".find(node.name)), "aAbB"),
    ],
)
def test_the_policy_orders_ready_ops(policy, order):
    def make(edit):
        x = feed(edit, 3)
        return [edit.add("Neg", edit.add("Neg", x, name=name), name=name.upper()) for name in "ab"]

    assert "".join(span.node for span in price(build(make), policy=policy).timeline) == order


def test_the_critical_path_is_the_longer_branch():
    def make(edit):
        x = feed(edit, 10)
        return edit.add("AddV2", chain(edit, x, 3), edit.add("Abs", x))

    cost = price(build(make), attrs.evolve(COUNTING, cores=2))
    assert [span.op for span in cost.timeline if span.is_critical] == ["Neg", "Neg", "Neg", "AddV2"]


@given(st.data())
def test_a_schedule_respects_edges_and_capacity_and_leaves_no_gap(data):
    count = data.draw(st.integers(1, 15))
    column = lambda most: np.array(data.draw(st.lists(st.integers(0, most), min_size=count, max_size=count)), np.int32)  # noqa: E731
    pairs = data.draw(st.lists(st.tuples(st.integers(0, count - 1), st.integers(0, count - 1)), max_size=25))
    edges = np.array([sorted(pair) for pair in pairs if pair[0] != pair[1]], np.int32).reshape(-1, 2)
    capacity = np.array([1, 3], np.int32)
    tasks = TaskGraph(column(5).astype(float), column(1), column(2) + 1, np.zeros(count), *edges.T).finish(capacity)
    start = schedule(tasks, capacity, 1.0, 0.0).start
    end = start + tasks.seconds

    assert all(end[a] <= start[b] for a, b in edges)
    for moment in start:
        running = (start <= moment) & (moment < end)
        assert (np.bincount(tasks.resource[running], tasks.lanes[running], 2) <= capacity).all()
    graph = nx.DiGraph([(a, b, {"weight": tasks.seconds[a]}) for a, b in edges])
    assert nx.dag_longest_path_length(graph) <= end.max() <= tasks.seconds.sum()


@pytest.mark.parametrize(
    ("text", "is_guessed"),
    [("virtual{devices=[GPU:0]}", True), ("virtual{devices=[GPU:0], gpu=a100}", False), ("virtual", False)],
)
def test_a_gpu_without_a_profile_is_stated(text, is_guessed):
    cost = passman.load_cluster(text).run(build(lambda edit: chain(edit, feed(edit, 3), 1)))
    assert ("no profile was named for GPU:0, so an A100" in cost.assumptions[0]) == is_guessed


@pytest.mark.parametrize(
    ("profile", "family", "teraflops"),
    [
        ("t4", "matmul", {"float32": 8.1, "float16": 65, "bfloat16": 8.1}),
        ("a100", "conv", {"float32": 156, "float16": 312, "bfloat16": 312, "float64": 19.5}),
        ("a100", "exp", {"float32": 19.5, "float16": 78, "bfloat16": 39, "float64": 9.7}),
        ("h100", "matmul", {"float32": 494, "float16": 989, "float64": 67}),
        ("h100", "exp", {"float32": 67, "float16": 134, "float64": 34}),
    ],
)
def test_gpus_have_their_datasheet_rates(profile, family, teraflops):
    [gpu], work = Hardware.of([f"GPU:0={profile}"]).devices.values(), Work(family, 1e12)
    speed = gpu.rate(work.families, compiled=False).ops_per_second
    found = {dtype: speed / gpu.in_float32(work, ir.DType(dtype)).ops for dtype in teraflops}
    assert found == pytest.approx(teraflops, rel=0.02)


MINE = 'devices = [{name = "GPU:0", profile = "mine"}]\n[profiles.mine]\n'


def test_a_cluster_file_describes_several_hosts(tmp_path):
    file = tmp_path / "two hosts.toml"
    text = """format_version = 1
        devices = [{name = "/job:ps/task:0/device:CPU:0"}, {name = "/job:worker/task:1/gpu:0", profile = "small"}]
        links = [{between = ["/job:ps", "/job:worker"], bytes_per_second = 1e8}]
        [profiles.small]
        base = "t4"
        memory_bytes = 1e9
        kernels.conv = {ops_per_second = 1e12}
    """
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    cluster = passman.load_cluster(str(file))
    host, card = cluster.devices
    assert (str(card.name), card.memory_bytes) == ("/job:worker/replica:0/task:1/device:GPU:0", 10**9)
    assert "datasheet" in card.properties["source"]
    assert cluster.hardware.link(card.name, host.name).bytes_per_second == 1e8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a value for 'devices'"),
        ("devices = []", "at least one device"),
        ("devices = [", "not valid TOML"),
        ("format_version = 2", "reads up to 1"),
        ('device = [{name = "CPU:0"}]', "did you mean 'devices'"),
        ('devices = [{name = "CPU:zero"}]', "malformed device name 'CPU:zero'"),
        ('devices = [{name = "CPU:0"}, {name = "/cpu:0"}]', "listed twice"),
        ('devices = [{name = "GPU:0", profile = "h900"}]', "no profile 'h900'"),
        ('devices = [{name = "CPU:0"}]\n[profiles.x]\ncores = "two"', "'cores' must be a whole number"),
        ('devices = [{name = "CPU:0"}]\n[profiles.x]\ncores = 0', "'cores' must be > 0"),
        ('devices = [{name = "CPU:0"}]\n[profiles.x.kernels]\nmatmull = {}', "did you mean 'matmul'"),
        ('devices = [{name = "CPU:0"}]\nlinks = [{between = ["CPU", "GPU"], bytes_per_second = 1}]', "no two devices"),
        (f'{MINE}type = "GPU"', "'mine' has no rate .* kernels.default"),
        (f"{MINE}kernels.matmul.ops_per_second = 1e12", "'mine' has no rate for elementwise"),
        (f'{MINE}base = "t4"\nkernels.conv.fixed_seconds = 1e-6', "'mine' has no rate for conv .* kernels.conv"),
        (f'{MINE}base = "t4"\nxla.matmul = {{}}', "'mine' has no rate for matmul .* xla.matmul"),
    ],
)
def test_a_mistake_in_a_cluster_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(passman.UsageError, match=message) as caught:
        passman.load_cluster(str(tmp_path / "bad.toml"))
    assert "bad.toml" in str(caught.value)


@pytest.mark.parametrize("devices", [["CPU:0"], ["CPU:0", "GPU:0=t4", "GPU:1=h100"]], ids=["cpu", "gpus"])
def test_real_files_have_a_finite_cost(public_graph, devices):
    cost = VirtualCluster(devices).run(ir.read(public_graph))
    assert 0 < cost.step_seconds < math.inf
    assert min(cost.peak_bytes.values()) >= 0
    assert all(span.seconds >= 0 and span.start + span.seconds <= 1.001 * cost.step_seconds for span in cost.timeline)
