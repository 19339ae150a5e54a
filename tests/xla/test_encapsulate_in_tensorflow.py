"""What `mark-for-compilation{strict=true},encapsulate` writes, loaded and run by stock TensorFlow."""

import json

import numpy as np
import pytest
from support import run
from xla.programs import new_graph

import passman
from passman import ir
from passman.passes.xla import must_compile

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

COMPILE = "mark-for-compilation{strict=true},encapsulate"
X = np.array([[0.5, -1.0, 2.0], [3.0, 0.25, -0.75]], np.float32)


def work(x):
    """Enough ops for an XLA cluster."""
    return tf.tanh(tf.sin(x) * x + tf.cos(x))


def placeholder(name="x", shape=(None, 3), dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def read(graph, feeds=(), fetches=()):
    module = ir.from_bytes(graph.as_graph_def().SerializeToString())
    return ir.with_step(module, dict.fromkeys(feeds, ir.Shape()), fetches) if fetches else module


def calls_in(module):
    return [node for body in module.bodies() for node in body if must_compile(node)]


def compiled_nodes(module):
    callees = ir.calls.reachable(module, (call.attrs["f"].name for call in calls_in(module)))
    return [node for name in callees for node in module.body(name)]


def compiled_ops(module):
    return {node.op for node in compiled_nodes(module)}


def session(module):
    """A session with every setting at its default, so Grappler runs."""
    with tf.Graph().as_default():
        tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(module, ir.Container.GRAPH_DEF)), name="")
        return v1.Session()


def check(module, *runs, pipeline=COMPILE):
    """Compile the module, and compare it with the original over these (fetches, feeds)."""
    result = run(pipeline, module, "CPU:0")
    assert calls_in(result.module)
    with session(result.module) as ours, session(module) as theirs:
        for each in runs:
            assert_close(ours.run(*each), theirs.run(*each))
    return result


def assert_close(found, expected):
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        if theirs is not None:
            assert np.shape(ours) == np.shape(theirs)
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def codes(result):
    return {remark.reason.code for remark in result.remarks()}


# Grappler


def test_a_fusible_chain_reaches_xla_through_grappler():
    with new_graph() as graph:
        layer = tf.nn.relu(tf.nn.bias_add(placeholder() @ tf.constant(X.T), [1.0, 2.0]))
        tf.sin(tf.tanh(layer), name="y")
    module = check(read(graph), ("y:0", {"x:0": X})).module
    assert {"MatMul", "BiasAdd", "Relu"} <= compiled_ops(module)
    assert not any("_XlaCluster" in node.attrs for body in module.bodies() for node in body)

    trace = v1.RunMetadata()
    with session(module) as loaded:
        loaded.run("y:0", {"x:0": X}, v1.RunOptions(output_partition_graphs=True), trace)
    ran = [node for part in trace.partition_graphs for node in part.node]
    assert [node.attr["_XlaMustCompile"].b for node in ran if "PartitionedCall" in node.op] == [True]
    assert not any("MatMul" in node.op for node in ran)


def test_marks_that_close_a_cycle_become_two_calls():
    with new_graph() as graph:
        first = work(placeholder())
        tf.identity(work(tf.debugging.check_numerics(first, "") + first), name="y")
    module = read(graph)
    edit = module.body().edit()
    for node in module.graph:
        edit.update(node, attrs=node.attrs | {"_XlaCluster": "all"})
    result = check(edit.finish(), ("y:0", {"x:0": X}), pipeline="encapsulate")
    assert len(calls_in(result.module)) == 2
    assert {"cycle-split", "uncompilable", "fed"} <= codes(result)


# Entry points and names


def test_each_output_needs_only_its_own_feeds():
    with new_graph() as graph:
        shared = work(placeholder())
        tf.identity(work(shared), name="prediction")
        tf.identity(work(shared - placeholder("label")), name="loss")
    check(read(graph), ("prediction:0", {"x:0": X}), ("loss:0", {"x:0": X, "label:0": -X}))


@pytest.mark.parametrize("fetches", [(), ["train"]], ids=["undeclared", "declared"])
@pytest.mark.parametrize("use_resource", [True, False], ids=["resource", "reference"])
def test_predicting_does_not_train_and_training_does_not_initialize(use_resource, fetches):
    with new_graph() as graph:
        w = v1.get_variable("w", initializer=work(tf.constant(X[0])), use_resource=use_resource)
        y = tf.identity(work(placeholder() * w), name="y")
        loss = tf.reduce_sum(tf.square(y - placeholder("label")))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss, name="train")
        v1.global_variables_initializer()
    predict, train = ("y:0", {"x:0": X}), ("train", {"x:0": X, "label:0": -X})
    module = read(graph, fetches=fetches)
    check(module.with_graphs({None: module.graph.exporting(["y"])}), ["init"], predict, predict, train, train, predict)


def test_a_checkpoint_is_restored_and_saved(tmp_path):
    with new_graph(), v1.Session() as original:
        w = v1.get_variable("w", initializer=X, use_resource=True)
        tf.group(w.assign(work(w * placeholder())), name="step")
        saver = v1.train.Saver()
        original.run(w.initializer)
        saver.save(original, str(tmp_path / "before"))
        original.run("step", {"x:0": X})
        expected = original.run(w)
    module = run(COMPILE, passman.read(tmp_path / "before.meta"), "CPU:0").module
    assert "Tanh" in compiled_ops(module)
    passman.write(module, tmp_path / "after.meta")
    with tf.Graph().as_default(), v1.Session() as loaded:
        saver = v1.train.import_meta_graph(str(tmp_path / "after.meta"))
        saver.restore(loaded, str(tmp_path / "before"))
        loaded.run("step", {"x:0": X})
        assert_close(loaded.run(v1.global_variables()), [expected])
        assert_close(tf.train.load_variable(saver.save(loaded, str(tmp_path / "later")), "w"), expected)


def test_a_value_in_the_middle_can_be_fed_or_left_unfed():
    with new_graph() as graph:
        tf.identity(work(tf.tanh(work(placeholder()), name="middle")), name="y")
    module = read(graph, feeds=["middle"], fetches=["y"])
    check(module, ("y:0", {"middle:0": X}), ("y:0", {"x:0": X}), ("middle:0", {"x:0": X}))


@pytest.mark.parametrize("through_constant", [True, False])
def test_feeding_a_value_skips_no_effect_that_other_work_waits_for(through_constant):
    with new_graph() as graph:
        x, total = placeholder(shape=X.shape), v1.get_variable("total", initializer=X, use_resource=True)
        tf.identity(total, name="state")
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=total.handle, value=x)]):
            middle = tf.math.lgamma(x, name="middle")
            other = tf.constant(X) if through_constant else tf.sin(x)
        tf.identity(work(middle + other), name="y")
    module = read(graph, feeds=["middle"], fetches=["y"])
    check(module, ["total/Assign"], ("y:0", {"x:0": X, "middle:0": X}), ["state:0"])


def test_a_constant_can_be_fed():
    with new_graph() as graph:
        scale = tf.constant(2.0, name="scale") * v1.placeholder_with_default(3.0, [], "rate")
        tf.identity(work(placeholder() * scale), name="y")
    runs = [("y:0", {"x:0": X, **more}) for more in ({}, {"scale:0": 5}, {"rate:0": 7})]
    check(read(graph, feeds=["scale"], fetches=["y"]), *runs)


def test_every_output_of_a_fetched_node_keeps_its_name():
    with new_graph() as graph:
        first, _, last = tf.split(work(placeholder()), 3, 1, name="parts")
        tf.identity(work(first * last), name="y")
    module = check(read(graph, fetches=["y", "parts:1"]), (["y:0", "parts:1", "parts:2"], {"x:0": X})).module
    assert "Split" in compiled_ops(module)


# Control flow and variables


@pytest.mark.parametrize("functional", [True, False], ids=["functional", "switch-merge"])
def test_only_the_branch_that_is_taken_changes_a_variable(functional):
    with new_graph(functional) as graph:
        x, total = placeholder(shape=X.shape), v1.get_variable("total", initializer=X, use_resource=True)
        v1.cond(
            placeholder("p", [], tf.bool), lambda: tf.identity(total.assign_add(work(x))), lambda: work(-x), name="c"
        )
        taken = graph.get_operations()[-1].outputs[0].name
        tf.identity(total, name="state")
    steps = [each for p in (False, True, True) for each in [(taken, {"x:0": X, "p:0": p}), ["state:0"]]]
    module = check(read(graph), ["total/Assign"], *steps).module
    assert "AssignAddVariableOp" in compiled_ops(module)


@pytest.mark.parametrize("tensor_lists", ["true", "false"])
@pytest.mark.parametrize("functional", [True, False], ids=["functional", "switch-merge"])
def test_a_recurrent_layer_trains(functional, tensor_lists):
    with new_graph(functional) as graph:
        w = v1.get_variable("w", initializer=X[0], use_resource=True)
        y = tf.scan(lambda state, row: work(state * w + row), placeholder(), tf.zeros(3))
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y, name="loss"), name="train")
    steps = [(fetch, {"x:0": rows}) for fetch in ("train", "loss:0") for rows in (X, X[:1])]
    pipeline = f"mark-for-compilation{{strict=true,tensor_lists={tensor_lists}}},encapsulate"
    assert "Tanh" in compiled_ops(check(read(graph), ["w/Assign"], *steps, pipeline=pipeline).module)


def test_two_handles_of_one_variable():
    with new_graph() as graph:
        one, other = (tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=X.shape, shared_name="v") for _ in range(2))
        tf.raw_ops.AssignVariableOp(resource=one, value=X, name="init")
        value = work(tf.raw_ops.ReadVariableOp(resource=one, dtype=tf.float32) * placeholder())
        tf.group(tf.raw_ops.AssignAddVariableOp(resource=other, value=value), name="step")
        tf.raw_ops.ReadVariableOp(resource=other, dtype=tf.float32, name="state")
    module = check(read(graph), ["init"], ("step", {"x:0": X}), ["state:0"]).module
    assert {"ReadVariableOp", "AssignAddVariableOp"} <= compiled_ops(module)


# Devices


def test_no_device_is_invented_or_written_inside_a_compiled_body():
    with new_graph() as graph:
        tf.identity(work(placeholder("free")), name="z")
        with tf.device("/cpu:0"):
            layer = tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(x @ tf.constant(X.T), [1.0, 2.0])))
            tf.identity(work(layer(placeholder())), name="y")
    module = check(read(graph), (["y:0", "z:0"], {"x:0": X, "free:0": X})).module
    assert sorted(str(call.device) for call in calls_in(module)) == ["", "/device:CPU:0"]
    assert "MatMul" in compiled_ops(module)
    assert not any(node.device for node in compiled_nodes(module))


def test_marking_for_a_machine_with_a_gpu_leaves_the_model_portable():
    with new_graph() as graph:
        tf.identity(work(placeholder()), name="y")
    module = run(COMPILE, read(graph), "CPU:0", "GPU:0").module
    assert calls_in(module)
    assert not any(node.device for body in module.bodies() for node in body)


# Where XLA would answer otherwise


def tiled_by_count(x):
    return tf.cast(tf.tile([1, 2, 3], tf.shape(tf.where(x > -0.9))[:1]), tf.float32)


DIFFERENT = {
    "random": lambda x: tf.random.stateless_uniform([3], [1, 2]) + x,
    "stateful-random": lambda x: tf.random.uniform([3], seed=1) + x,
    "nan-differs": lambda x: tf.reduce_max(tf.sqrt(x), 1),
    "cast-differs": lambda x: tf.cast(tf.cast(x * 100, tf.uint8), tf.float32),
    "data-dependent-shape": tiled_by_count,
    "varying-constant": lambda x: tf.reshape(x, [tf.cast(x[1, 0], tf.int32), -1]),
    "gradient-uncompilable": lambda x: tf.image.resize(x[None, ..., None], [4, 6], "nearest"),
}


@pytest.mark.parametrize("code", DIFFERENT)
def test_ops_that_would_answer_otherwise_stay_out(code):
    with new_graph() as graph:
        x = placeholder()
        tf.identity(work(DIFFERENT[code](x)), name="y"), tf.identity(work(x), name="z")
    assert code in codes(check(read(graph), (["y:0", "z:0"], {"x:0": X})))


def test_a_masked_reverse_cumsum_runs():
    with new_graph() as graph:
        x = work(placeholder())
        tf.identity(work(tf.cumsum(tf.boolean_mask(x, x > 0.7), reverse=True)), name="y")
    module = check(read(graph), ("y:0", {"x:0": X}), ("y:0", {"x:0": X * 9})).module
    assert compiled_ops(module).isdisjoint({"Where", "Cumsum"})


def test_checks_still_fail():
    with new_graph() as graph:
        tf.identity(work(tf.debugging.check_numerics(work(placeholder()), "it went wrong")), name="y")
    with session(check(read(graph)).module) as loaded, pytest.raises(tf.errors.InvalidArgumentError, match="wrong"):
        loaded.run("y:0", {"x:0": X * np.nan})


@pytest.mark.parametrize(
    ("op", "make"),
    [
        ("GatherV2", lambda i: tf.gather([1, 2, 3], i + 5)),
        ("FloorDiv", lambda i: 6 // i),
        (
            "SparseSoftmaxCrossEntropyWithLogits",
            lambda i: tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=X, labels=i + 5)[0],
        ),
    ],
)
def test_invalid_input_is_an_error_only_outside_xla(op, make):
    """The differences that docs/xla.md lists, and the option that avoids each."""
    with new_graph() as graph:
        i = placeholder("i", [2], tf.int32)
        tf.identity(make(tf.abs(i * i + i) - i), name="y")
    with session(run(COMPILE, read(graph), "CPU:0").module) as loaded:
        assert loaded.run("y:0", {"i:0": [0, 0]}).shape == (2,)
    careful = run(f"mark-for-compilation{{strict=true,exclude_ops=[{op}]}},encapsulate", read(graph), "CPU:0").module
    with session(careful) as loaded, pytest.raises(tf.errors.InvalidArgumentError):
        loaded.run("y:0", {"i:0": [0, 0]})


# Compiling again


def test_an_unknown_dimension_is_reported_and_works():
    with new_graph() as graph:
        x = placeholder()
        tf.identity(work(tf.reshape(x, [tf.shape(x)[0], 1, 3])), name="y")
        tf.identity(work(placeholder("fixed", [3])), name="z")
    result = check(read(graph), ("y:0", {"x:0": X}), ("y:0", {"x:0": X[:1]}))
    assert "Reshape" in compiled_ops(result.module)
    [message] = [remark.message for remark in result.remarks() if remark.reason.code == "compiles-again"]
    assert "axis 0 of x:0" in message


# SavedModels


class Model(tf.Module):
    """Its ops are two calls deep, as in a Keras export. swish has a custom gradient."""

    def __init__(self):
        self.w, self.calls = tf.Variable(X.T @ X), tf.Variable(0.0)
        layer = tf.function(lambda x: work(tf.nn.silu(x @ self.w + 1)), autograph=False)

        def predict(x):
            image = tf.image.resize(layer(x)[:, :, None, None], [6, 1], "nearest")
            return {"y": work(tf.nn.silu(image * 2))}

        def count(x):
            return {"y": self.calls.assign_add(tf.reduce_sum(work(layer(x))))}

        spec = [tf.TensorSpec([None, 3], name="x")]
        self.predict, self.count = (tf.function(f, spec, autograph=False) for f in (predict, count))


@pytest.fixture(scope="module", params=[COMPILE, f"inline,{COMPILE}"], ids=["as-exported", "inlined"])
def saved(request, tmp_path_factory):
    """The folders of a SavedModel before and after."""
    folder, model = tmp_path_factory.mktemp("saved"), Model()
    tf.saved_model.save(model, str(folder / "before"), {"serving_default": model.predict, "count": model.count})
    module = run(request.param, passman.read(folder / "before"), "CPU:0").module
    assert {"MatMul", "Sigmoid", "Tanh"} <= compiled_ops(module)
    passman.write(module, folder / "after")
    return folder / "after", folder / "before"


CALLS = [("serving_default", X), ("count", X), ("serving_default", X[:1]), ("count", X)]


def test_the_object_loader(saved):
    def answers(folder):
        loaded = tf.saved_model.load(str(folder))
        return [loaded.signatures[name](x=x) for name, x in CALLS], loaded.predict(X), loaded.calls.numpy()

    assert_close(*map(answers, saved))


def test_the_session_loader(saved):
    def answers(folder):
        with tf.Graph().as_default(), v1.Session() as loaded:
            signatures = v1.saved_model.load(loaded, ["serve"], str(folder)).signature_def
            return [loaded.run(signatures[n].outputs["y"].name, {signatures[n].inputs["x"].name: x}) for n, x in CALLS]

    assert_close(*map(answers, saved))


def test_fine_tuning_gets_the_same_gradients(saved):
    def gradient(folder):
        loaded = tf.saved_model.load(str(folder))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(loaded.predict(X)["y"])
        return tape.gradient(loss, loaded.w)

    assert_close(*map(gradient, saved))


def test_the_old_fingerprint_is_not_kept(saved):
    after, before = (folder / "fingerprint.pb" for folder in saved)
    assert not after.exists() or after.read_bytes() != before.read_bytes()


def test_a_custom_gradient_still_holds(tmp_path):
    @tf.custom_gradient
    def odd(x):
        inner = work(x)
        return work(inner), lambda dy: dy * inner * 7

    model = tf.Module()
    model.f = tf.function(lambda x: work(odd(work(x))), [tf.TensorSpec(X.shape)], autograph=False)
    tf.saved_model.save(model, str(tmp_path / "before"))
    module = run(COMPILE, passman.read(tmp_path / "before"), "CPU:0").module
    assert "Tanh" in compiled_ops(module)
    passman.write(module, tmp_path / "after")

    def answers(name):
        loaded, x = tf.saved_model.load(str(tmp_path / name)), tf.Variable(X)
        with tf.GradientTape() as tape:
            y = loaded.f(x)
        return y, tape.gradient(y, x)

    assert_close(answers("after"), answers("before"))


def test_zoo_model(zoo_model, tmp_path):
    import referee

    if zoo_model.name.startswith(("deep_", "densenet201")):
        pytest.skip("it is there to time passes, not to be run")
    interface = json.loads(zoo_model.with_suffix(".json").read_text())
    module = run(COMPILE, ir.with_step(passman.read(zoo_model), fetches=interface["fetches"]), "CPU:0").module
    assert calls_in(module)
    passman.write(module, tmp_path / zoo_model.name)
    answers = (referee.Runner(path, interface).answer for path in (tmp_path / zoo_model.name, zoo_model))
    assert referee.relative_error(*answers) < 1e-4


@pytest.mark.parametrize("functional", [True, False], ids=["While", "Switch and Merge"])
def test_a_loop_with_a_compiled_body_keeps_its_known_trip_count(functional):
    was_functional = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:

            def trip(i, x):
                return i + 1, tf.debugging.check_numerics(work(x) * tf.cast(i + 1, tf.float32), "not compiled whole")

            tf.identity(tf.while_loop(lambda i, x: i < 37, trip, [0, placeholder()])[1], "y")
    finally:
        (v1.enable_control_flow_v2 if was_functional else v1.disable_control_flow_v2)()
    result = run(COMPILE, read(graph, fetches=["y"])).module
    timeline = passman.load_cluster("virtual").run(result).timeline
    assert {span.repeats for span in timeline if span.is_compiled} == {37}
