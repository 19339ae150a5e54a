"""Where XLA would answer otherwise than TensorFlow, the strict rules keep it out."""

import numpy as np
import pytest
from support import run
from xla.compiled import COMPILE, X, check, codes, compiled_nodes, compiled_ops, placeholder, read, session, work
from xla.programs import new_graph

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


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


def as_function(f):
    return tf.function(f, autograph=False)


ON_A_THRESHOLD = {
    "floor division": lambda n: n // 41.0,
    "mean": lambda n: tf.floor(tf.reduce_mean(tf.tile(n[:, None], [1, 41]), 1)),
    "two quotients": lambda n: tf.cast(tf.cast(n * 6 * n / n / (n * 2), tf.int32), tf.float32),
    "compared": lambda n: tf.where(tf.reduce_mean(tf.tile(n[:, None], [1, 41]), 1) >= n, 1.0, 0.0),
    "rounded by the caller": lambda n: tf.floor(as_function(lambda n: tf.reduce_mean(n[:, None] * tf.ones(41), 1))(n)),
    "rounded by a callee": lambda n: as_function(lambda n: tf.floor(n))(tf.reduce_mean(n[:, None] * tf.ones(41), 1)),
    "after rounding a layer": lambda n: (tf.round(tf.tanh(n)) * n) // 41.0,
}


@pytest.mark.parametrize("case", ON_A_THRESHOLD)
def test_a_quotient_on_a_threshold_stays_on_it(case):
    with new_graph() as graph:
        whole_numbers = tf.abs(tf.negative(placeholder(shape=[500]))) + 1
        tf.identity(work(ON_A_THRESHOLD[case](whole_numbers)), name="y")
    assert "rounding-shows" in codes(check(read(graph), ("y:0", {"x:0": np.arange(500)})))


def test_a_quotient_before_or_after_a_layer_is_compiled():
    with new_graph() as graph:
        tf.where(tf.matmul(placeholder() / 255.0, X.T) / 3.0 > 0.5, 1.0, 2.0, name="y")
    module = check(read(graph), ("y:0", {"x:0": X})).module
    assert [node.op for node in compiled_nodes(module)].count("RealDiv") == 2


def test_a_variable_may_outgrow_the_shape_that_it_declares():
    with new_graph() as graph:
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[1, 3], shared_name="v")
        tf.raw_ops.AssignVariableOp(resource=handle, value=X[:1], name="init")
        value = work(placeholder())
        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=value)]):
            tf.identity(work(value), name="y")
    check(read(graph), ("init",), ("y:0", {"x:0": X}))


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
