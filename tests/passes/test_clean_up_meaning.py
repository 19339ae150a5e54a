"""All the clean-up and loop passes together leave TensorFlow's answers alone."""

import json

import numpy as np
import pytest
from loop_programs import style, tf, v1
from support import run

import passman
from passman import ir
from passman.ir import calls

CLEAN_UP = (
    "select-implementation,inline,forward-identities,fold-constants,merge-duplicates,fold-padding,fold-batch-norm,prune"
)

LOOPS = "select-implementation,inline,raise-control-flow,simplify-loops,unroll-loops,batch-matmuls"


def cleaned(module, passes=CLEAN_UP):
    return run(passes, module, "CPU:0").module


@pytest.fixture
def switch_and_merge():
    with style(switches=True):
        yield


def session_answers(graph_def, runs):
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        session.run("init")
        return [session.run("out:0", feeds).tolist() for feeds in runs]


def test_effects_in_branches_and_loops(switch_and_merge):
    with tf.Graph().as_default() as graph:
        counter = v1.get_variable("counter", initializer=0.0, use_resource=True)
        v1.global_variables_initializer()

        @tf.function(autograph=False)
        def bump(unused, step):
            counter.assign_add(step * (tf.constant(2.0) + 3.0))
            return tf.constant(1.0) + 1.0

        x, p = v1.placeholder(tf.float32, [], "x"), v1.placeholder(tf.bool, [], "p")
        y = v1.cond(p, lambda: bump(x, tf.constant(1.0)), lambda: tf.identity(-tf.constant(4.0)))
        count, z = v1.while_loop(
            lambda i, z: i < x, lambda i, z: (i + bump(i, y), z + tf.cast(tf.size(i), tf.float32)), [0.0, y], None, 1
        )
        with tf.control_dependencies([count, z]):
            tf.stack([counter.read_value(), z], name="out")

    module = cleaned(ir.with_step(ir.from_bytes(graph.as_graph_def().SerializeToString()), fetches=["out"]))
    assert not module.functions
    runs = [{"x:0": x, "p:0": p} for x in (0, 5) for p in (True, False)]
    after = session_answers(v1.GraphDef.FromString(ir.to_bytes(module)), runs)
    assert after == session_answers(graph.as_graph_def(), runs)


def test_a_saved_model_keeps_its_custom_gradient(tmp_path):
    @tf.custom_gradient
    def odd(x):
        doubled = tf.identity(x * 2)
        return x * x, lambda dy: dy * doubled * 7

    model = tf.Module()
    model.w = tf.Variable([1.0, 2.0])
    inner, scale = tf.function(lambda x: odd(x * model.w)), tf.function(lambda x: tf.identity(x * model.w))
    model.f = tf.function(lambda x: scale(inner(x)), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, str(tmp_path / "before"))
    passman.write(cleaned(passman.read(tmp_path / "before")), tmp_path / "after")

    def answers(name):
        loaded = tf.saved_model.load(str(tmp_path / name))
        with tf.GradientTape() as tape:
            y = loaded.f(tf.constant([3.0, 4.0]))
        return y.numpy().tolist(), tape.gradient(y, loaded.w).numpy().tolist()

    assert answers("after") == answers("before")


def test_public_graphs_still_import(public_graph):
    module = passman.read(public_graph)
    result = cleaned(module, f"{LOOPS},{CLEAN_UP}{{sinks=true}}")

    def imports(module):
        graph = v1.GraphDef.FromString(ir.to_bytes(module, ir.Container.GRAPH_DEF))
        with tf.Graph().as_default():
            try:
                tf.import_graph_def(graph, name="")
            except (ValueError, tf.errors.OpError):
                return False
        return True

    assert imports(result) or not imports(module)


@pytest.mark.parametrize(
    ("name", "feeds", "fetches"),
    [
        ("cifar_saved_model", {}, []),
        ("half_plus_two_tf2_cpu", {}, []),
        ("keras_lstm", {}, []),
        ("multiple_signatures", {}, []),
        ("nested_loop.pbtxt", {}, ["while/Exit", "while/Exit_1"]),
        ("lstm_frozen.pb", {"keep_prob:0": np.float32(1)}, []),
        ("hey_snips_3.pb", {"inputs:0": np.linspace(-1, 1, 8000, dtype=np.float32).reshape(200, 40)}, []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_public_models_give_the_same_answers(public_graphs, name, feeds, fetches):
    from tensorflow_runs import run_step

    module = ir.with_step(passman.read(public_graphs / name), fetches=fetches)
    result = cleaned(module, f"{LOOPS},{CLEAN_UP}")
    for ours, theirs in zip(run_step(result, feeds).values(), run_step(module, feeds).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_zoo_models_give_the_same_answers(zoo_model, tmp_path):
    import referee

    if zoo_model.name.startswith(("deep_", "densenet201")):
        pytest.skip("it is there to time passes, not to be run")
    interface = json.loads(zoo_model.with_suffix(".json").read_text())
    module = cleaned(ir.with_step(passman.read(zoo_model), fetches=interface["fetches"]), f"{LOOPS},{CLEAN_UP}")
    passman.write(module, tmp_path / zoo_model.name)
    answers = (referee.Runner(path, interface).answer for path in (tmp_path / zoo_model.name, zoo_model))
    assert referee.relative_error(*answers) < 1e-4

    needed = ir.index.ancestors(module.graph, ir.step(module).roots)
    assert not any(calls.callee(module, node) for node, runs in zip(module.graph, needed, strict=True) if runs)
