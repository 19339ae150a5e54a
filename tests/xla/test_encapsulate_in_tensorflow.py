"""What `mark-for-compilation{strict=true},encapsulate` writes, loaded and run by stock TensorFlow."""

import json

import pytest
from support import run
from xla.compiled import (
    COMPILE,
    X,
    assert_close,
    calls_in,
    check,
    codes,
    compiled_nodes,
    compiled_ops,
    placeholder,
    read,
    session,
    work,
)
from xla.programs import new_graph

import passman
from passman import ir

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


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


TWO_RESULTS = {
    "branch": lambda a, b: v1.cond(
        (a @ X.T)[0, 0] > 0, lambda: (work(a), work(a + b)), lambda: (work(-a), work(a - b))
    ),
    "loop": lambda a, b: v1.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, work(a), a + b), [0, a, b])[1:],
    "call": lambda a, b: tf.function(lambda a, b: (work(a), work(a + b)), autograph=False)(a, b),
}


@pytest.mark.parametrize("is_declared", [False, True], ids=["bare", "with a signature"])
@pytest.mark.parametrize("kind", TWO_RESULTS)
def test_one_result_of_two_needs_only_its_own_feeds(kind, is_declared):
    with new_graph() as graph:
        hidden = work(placeholder(shape=X.shape))
        prediction, loss = TWO_RESULTS[kind](hidden, work(hidden * placeholder("labels", X.shape)))
        tf.identity(work(prediction), "prediction"), tf.identity(work(loss), "loss")
    module = read(graph)
    if is_declared:
        signatures = {"predict": ir.Signature({"x": ir.Value("x")}, {"y": ir.Value("prediction")})}
        module = module.with_graphs({None: module.graph.with_same_edges(signatures=signatures)})
    result = check(module, ("prediction:0", {"x:0": X}), ("loss:0", {"x:0": X, "labels:0": X}))
    assert "optional-feed" in codes(result)


@pytest.mark.parametrize("kind", TWO_RESULTS)
def test_two_results_that_are_used_together_are_compiled(kind):
    with new_graph() as graph:
        first, second = TWO_RESULTS[kind](placeholder(shape=X.shape), placeholder("labels", X.shape))
        tf.identity(work(first + second), "loss")
    assert "optional-feed" not in codes(check(read(graph), ("loss:0", {"x:0": X, "labels:0": X})))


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


# Whole models and loops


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
    def trip(i, x):
        return i + 1, tf.debugging.check_numerics(work(x) * tf.cast(i + 1, tf.float32), "not compiled whole")

    with new_graph(functional) as graph:
        tf.identity(v1.while_loop(lambda i, x: i < 37, trip, [0, placeholder()])[1], "y")
    result = run(COMPILE, read(graph, fetches=["y"])).module
    timeline = passman.load_cluster("virtual").run(result).timeline
    assert {span.repeats for span in timeline if span.is_compiled} == {37}
