"""A placeholder that was widened by hand leaves recorded shapes that are no longer true."""

import numpy as np
import pytest
from support import run
from tensorflow_runs import run_step

from passman import ir
from passman.ir import Shape, stale

tf = pytest.importorskip("tensorflow")


def mean_by_hand(h):
    return tf.reduce_sum(h, 0) / tf.cast(tf.raw_ops.Shape(input=h)[0], tf.float32)


def in_a_branch(x):
    return mean_by_hand(tf.cond(x[0, 0] > 0, lambda: x * mean_by_hand(-x), lambda: x))


MODELS = {
    "directly": lambda x: mean_by_hand(tf.abs(x)),
    "through a shape": lambda x: mean_by_hand(tf.fill(tf.raw_ops.Shape(input=x), 2.0)),
    "in a function": lambda x: tf.function(lambda t: mean_by_hand(-t), autograph=False)(x),
    "in a branch": in_a_branch,
    "in a loop": lambda x: tf.while_loop(lambda i, _: i < 2, lambda i, t: (i + 1, t + mean_by_hand(-t)), (0, x))[1],
}


def recorded(model, shape):
    with tf.Graph().as_default() as graph:
        tf.identity(model(tf.compat.v1.placeholder(tf.float32, shape, name="x")), name="y")
    return ir.from_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())


@pytest.mark.parametrize("shape", [Shape([None, 3]), Shape()], ids=str)
@pytest.mark.parametrize("own_record", ["widened", "deleted"])
@pytest.mark.parametrize("model", MODELS)
def test_a_widened_model_gives_what_one_built_wide_does(model, own_record, shape):
    edit = recorded(MODELS[model], [1, 3]).body().edit()
    kept = edit.node("x").attrs.without("_output_shapes")
    edit.update("x", attrs=kept | {"shape": shape} | ({"_output_shapes": (shape,)} if own_record == "widened" else {}))
    modules = run("clean-up", edit.finish()).module, recorded(MODELS[model], [None, 3])
    x = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
    got, want = (run_step(ir.with_step(module, {"x": x.shape}, ["y"]), {"x": x}) for module in modules)
    np.testing.assert_allclose(*got.values(), *want.values())


@pytest.mark.parametrize("model", MODELS)
def test_true_records_are_kept(model):
    assert not stale.widened_inputs(recorded(MODELS[model], [None, 3]))


def test_a_model_that_no_pass_changes_keeps_even_its_stale_records():
    edit = recorded(MODELS["directly"], [1, 3]).body().edit()
    edit.update("x", shape=Shape([None, 3]))
    assert stale.widened_inputs(module := edit.finish()) == ["x"]
    assert run("none", module).module is module


@pytest.mark.parametrize("declared", [[5, 3], [None, 3]], ids=str)
@pytest.mark.parametrize("pipeline", ["fold-constants", "clean-up"])
def test_a_variable_that_was_enlarged_is_not_taken_for_its_old_shape(declared, pipeline):
    with tf.Graph().as_default() as graph:
        table = tf.Variable(tf.compat.v1.placeholder(tf.float32, [2, 3]), name="table")
        rows = tf.function(lambda: tf.raw_ops.Shape(input=-table.read_value())[0], autograph=False)
        tf.identity(tf.function(lambda: rows() + 0, autograph=False)(), name="y")
    graph_def = graph.as_graph_def()
    next(n for n in graph_def.node if n.name == "table").attr["shape"].shape.CopyFrom(
        tf.TensorShape(declared).as_proto()
    )
    module = ir.with_step(ir.from_bytes(graph_def.SerializeToString()), fetches=["y"])
    result = run(f"cut{{outputs=[y]}}, {pipeline}", module).module
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        [y] = tf.import_graph_def(
            tf.compat.v1.GraphDef.FromString(ir.to_bytes(result)), name="", return_elements=["y:0"]
        )
        other = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=declared, shared_name="table")
        session.run(tf.raw_ops.AssignVariableOp(resource=other, value=tf.zeros([5, 3])))
        assert session.run(y) == 5
