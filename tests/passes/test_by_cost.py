"""The passes that ask the cluster, and the implementations that they choose among."""

import numpy as np
import pytest
from support import build
from tensorflow_runs import run_step

import passman
from passman import ir, registry
from passman.clusters.virtual import Hardware, Profile, Rate, VirtualCluster
from passman.ir import directives
from passman.passes.xla import marks
from passman.testing.legality import illegal_xla_cluster

RANDOM = np.random.default_rng(0)
MARK = "mark-for-compilation{min_size=0}"


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ops(module):
    return [node.op for body in module.bodies() for node in body]


def layer(op, shape, *weights, constant=True, **attributes):
    def make(edit):
        x = edit.add("Placeholder", name="x", dtype="float32", shape=(None, *shape[1:]))
        given = [
            edit.constant(w) if constant else edit.add("Placeholder", dtype="float32", shape=w.shape) for w in weights
        ]
        return edit.add("Identity", edit.add(op, x, *given, **attributes), name="y")

    return build(make), {"x:0": noise(*shape)}


def window(stride=1, padding="SAME", **more):
    return {"strides": [1, stride, stride, 1], "padding": padding, **more}


IMAGE = (2, 9, 8, 4)
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}
EMPTY = np.zeros(0, np.float32)
CASES = {
    "depthwise-as-slices": [
        layer("DepthwiseConv2dNative", IMAGE, noise(3, 3, 4, 1), **window()),
        layer("DepthwiseConv2dNative", IMAGE, noise(2, 3, 4, 1), constant=False, **window(2)),
        layer("DepthwiseConv2dNative", IMAGE, noise(3, 3, 4, 1), **window(2, "VALID")),
        layer("Conv2D", IMAGE, noise(3, 3, 1, 4), **window(dilations=[1, 2, 2, 1])),
    ],
    "weights-on-the-left": [
        layer("MatMul", (3, 5), noise(5, 7)),
        layer("MatMul", (3, 5), noise(7, 5), transpose_b=True),
        layer("Conv2D", IMAGE, noise(1, 1, 4, 6), **window(2)),
        layer("Conv2D", IMAGE, noise(3, 2, 4, 6), **window(2, **EXPLICIT)),
    ],
    "pooling-as-slices": [
        layer("MaxPool", IMAGE, ksize=[1, 3, 3, 1], **window(2)),
        layer("AvgPool", IMAGE, ksize=[1, 3, 2, 1], **window(2)),
        layer("AvgPool", IMAGE, ksize=[1, 2, 2, 1], **window(1, "VALID")),
    ],
    "normalization-as-arithmetic": [
        layer("FusedBatchNormV3", IMAGE, noise(4), noise(4), EMPTY, EMPTY, epsilon=0.01),
        layer("FusedBatchNormV3", IMAGE, noise(9), noise(9), EMPTY, EMPTY, data_format="NCHW"),
    ],
    "sine-as-polynomial": [layer("Sin", (50,)), layer("Cos", (50,))],
}


def forced(name, module):
    pipeline = f"{MARK},select-by-cost{{only=[{name}],margin=-1e9}},prune,encapsulate{{min_size=1}}"
    result = passman.PassManager(pipeline, price=False).run(module)
    return result.module, [r.details["name"] for r in result.remarks() if r.reason.code == "cheaper-implementation"]


def test_every_built_in_implementation_has_cases():
    assert set(CASES) == set(registry.plugins(registry.IMPLEMENTATIONS))


@pytest.mark.parametrize(
    ("name", "module", "feeds"),
    [(name, *case) for name in CASES for case in CASES[name]],
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_an_implementation_gives_tensorflows_answer(name, module, feeds):
    result, chosen = forced(name, module)
    assert chosen == [name]
    np.testing.assert_allclose(run_step(result, feeds)["y:0"], run_step(module, feeds)["y:0"], atol=2e-5)


@pytest.mark.parametrize("op", ["Sin", "Cos"])
@pytest.mark.parametrize("largest", [1e-3, 10, 4000, 1e7, np.inf])
def test_the_polynomial_holds_for_any_angle(op, largest):
    module, _ = layer(op, (1,))
    angles = np.append(np.linspace(-1, 1, 2001) * min(largest, 1e7), [largest, np.nan]).astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = getattr(np, op.lower())(angles.astype(np.float64))
    found = run_step(forced("sine-as-polynomial", module)[0], {"x:0": angles})["y:0"]
    np.testing.assert_allclose(found, expected, atol=3e-7 * min(largest * 2, 1) if op == "Sin" else 3e-7)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("depthwise-as-slices", layer("DepthwiseConv2dNative", IMAGE, noise(3, 3, 4, 2), **window())),
        ("depthwise-as-slices", layer("Conv2D", IMAGE, noise(3, 3, 4, 4), **window())),
        ("depthwise-as-slices", layer("DepthwiseConv2dNative", IMAGE, noise(11, 11, 4, 1), **window())),
        ("weights-on-the-left", layer("Conv2D", IMAGE, noise(3, 3, 2, 4), **window())),
        ("weights-on-the-left", layer("MatMul", (3, 5), noise(5, 7), constant=False)),
        ("normalization-as-arithmetic", layer("FusedBatchNormV3", IMAGE, *[noise(4) ** 2] * 4, is_training=False)),
    ],
    ids=["multiplier", "dense", "too many taps", "groups", "variable weights", "inference"],
)
def test_an_implementation_declines_what_it_cannot_do(name, case):
    assert forced(name, case[0])[1] == []


def test_a_saved_model_can_be_fine_tuned_through_a_barrier(tmp_path):
    tf = pytest.importorskip("tensorflow")
    model, image = tf.Module(), noise(*IMAGE)
    model.weights = tf.Variable(noise(3, 3, 4, 1))
    model.apply = tf.function(
        lambda x: tf.tanh(tf.nn.depthwise_conv2d(tf.tanh(x), model.weights, [1, 1, 1, 1], "SAME")),
        input_signature=[tf.TensorSpec([None, *IMAGE[1:]])],
    )
    tf.saved_model.save(model, str(tmp_path / "before"), signatures=model.apply)
    result, _ = forced("depthwise-as-slices", ir.read(tmp_path / "before"))
    assert "XlaOptimizationBarrier" in ops(result)
    ir.write(result, tmp_path / "after")

    def gradients(name):
        loaded, x = tf.saved_model.load(str(tmp_path / name)), tf.constant(image)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = loaded.apply(x)
        return np.concatenate([np.ravel(gradient) for gradient in tape.gradient(y, [x, loaded.weights])])

    np.testing.assert_allclose(gradients("after"), gradients("before"), atol=1e-4)


def machine(call_seconds=0.0, compile_seconds=0.0, **compiled):
    """Every kernel of TensorFlow's takes a millisecond. XLA's are free, but for the given families."""
    xla = {"default": Rate()} | {family: Rate(fixed_seconds=seconds) for family, seconds in compiled.items()}
    kernels = {"default": Rate(fixed_seconds=1e-3)}
    profile = Profile(kernels=kernels, xla=xla, call_seconds=call_seconds, compile_seconds=compile_seconds)
    return VirtualCluster(Hardware({ir.DeviceName("localhost", 0, 0, "CPU", 0): profile}))


def sandwich():
    def make(edit):
        x = edit.add("Placeholder", dtype="float32", shape=IMAGE)
        for n in range(11):
            convolve = ("DepthwiseConv2dNative", x, edit.constant(noise(3, 3, 4, 1)))
            x = edit.add(*convolve, name="filling", **window()) if n == 5 else edit.add("Tanh", x)
        return x

    return build(make)


def decide(pipeline, cluster):
    result = passman.PassManager(f"{MARK},{pipeline}", cluster).run(sandwich())
    return result.module, {remark.reason.code for remark in result.remarks()}


@pytest.mark.parametrize(("seconds", "code"), [(1.0, "cheaper-implementation"), (0.0, "dearer-implementation")])
def test_the_cluster_chooses_the_implementation(seconds, code):
    module, codes = decide("select-by-cost,prune", machine(depthwise=seconds))
    assert code in codes
    assert ("DepthwiseConv2dNative" in ops(module)) == (not seconds)
    assert len(marks.xla_clusters(module.graph)) == 1


def test_an_xla_cluster_is_cut_at_an_op_that_it_slows_down():
    module, codes = decide("decluster-by-cost", machine(depthwise=1.0))
    assert "slower-compiled" in codes
    assert directives.xla_cluster(module.graph["filling"]) is None
    assert [sum(node.op == "Tanh" for node in nodes) for nodes in marks.xla_clusters(module.graph).values()].count(
        5
    ) == 2


@pytest.mark.parametrize(("call_seconds", "count"), [(1e-3, 1), (20e-3, 0)])
def test_an_xla_cluster_must_pay_for_its_call(call_seconds, count):
    module, codes = decide("decluster-by-cost", machine(call_seconds))
    assert len(marks.xla_clusters(module.graph)) == count
    assert ("unprofitable" in codes) == (not count)


@pytest.mark.parametrize(("steps", "is_kept"), [(500, False), (2000, True), ("none", True)])
def test_an_xla_cluster_must_repay_its_compile_time(steps, is_kept):
    module, codes = decide(f"decluster-by-cost{{payback_steps={steps}}}", machine(compile_seconds=1.0))
    assert bool(marks.xla_clusters(module.graph)) == is_kept
    assert ("slow-to-repay" in codes) != is_kept


def test_no_barrier_is_left_outside_xla():
    selected, _ = decide("select-by-cost,prune", machine(depthwise=1.0))
    result = passman.PassManager("decluster-by-cost", machine(call_seconds=100.0)).run(selected)
    assert "XlaOptimizationBarrier" in ops(selected)
    assert "XlaOptimizationBarrier" not in ops(result.module)


def test_weights_that_are_prepared_outside_xla_close_no_cycle():
    module, _ = layer("MatMul", (2, 8), noise(8, 128))
    result = passman.PassManager(f"{MARK}, select-by-cost", machine(matmul_thin=1.0)).run(module).module
    assert "Transpose" in ops(result)
    assert illegal_xla_cluster(result) is None
