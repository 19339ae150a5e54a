"""What counts as a difference between two models, in this process."""

import numpy as np
import pytest

from passman import ir
from passman.comparing.hard_inputs import KINDS, hard_array, hard_inputs
from passman.comparing.inputs import Inputs, complete
from passman.comparing.programs import SessionOptions
from passman.comparing.referee import first_difference
from passman.comparing.rounding import difference

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
WEIGHTS = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32) / 8


def traced(make, shape=(8, 64), dtype=tf.float32):
    with tf.Graph().as_default() as graph:
        tf.identity(make(v1.placeholder(dtype, shape, name="x")), name="y")
    return ir.with_step(ir.from_bytes(graph.as_graph_def().SerializeToString()), fetches=["y"])


def compared(first, second, **kwargs):
    found = first_difference(traced(first, **kwargs), traced(second, **kwargs))
    return found and f"{found[0].name}: {found[1]}"


def reversed_product(x):
    return tf.reverse(x, [1]) @ tf.cast(WEIGHTS[::-1], x.dtype)


def normalised(x):
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-12)


def in_double(make):
    return lambda x: tf.cast(make(tf.cast(x, tf.float64)), tf.float32)


DIFFERENT = {
    "both signs": (tf.nn.relu, tf.identity),
    "zeros": (lambda x: tf.math.divide_no_nan(x, x), lambda x: x / x),
    "ones": (lambda x: tf.math.log(tf.abs(1 - x) + 1e-9), lambda x: tf.math.log(tf.abs(1 - x) + 1e-8)),
    "ties": (tf.round, lambda x: tf.floor(x + 0.5)),
    "negative zero": (lambda x: 1 / x > 0, lambda x: x >= 0),
    "whole numbers": (tf.nn.softmax, lambda x: tf.exp(x) / tf.reduce_sum(tf.exp(x), 1, keepdims=True)),
    "large values": (lambda x: x * 2, lambda x: tf.clip_by_value(x, -1000, 1000) * 2),
    "extremes": (tf.abs, lambda x: tf.sqrt(x * (x + 1e-30))),
    "NaN": (tf.tanh, lambda x: tf.where(tf.math.is_nan(x), 0.0, tf.tanh(x))),
    "infinities": (lambda x: tf.where(x > 0, x, 0.0 * tf.tanh(x)), lambda x: x * tf.cast(x > 0, tf.float32)),
    "the model's own constants": (lambda x: x > 0.37, lambda x: x >= 0.37),
}


@pytest.mark.parametrize("kind", DIFFERENT)
def test_each_kind_of_hard_input_finds_its_fault(kind):
    assert compared(*DIFFERENT[kind]).startswith(f"{kind}: output 'y:0' is ")


def test_amplified_rounding_is_a_difference():
    def first(make, kind):
        modules = traced(make, (256, 60)), traced(in_double(make), (256, 60))
        cases = hard_inputs(modules[0], complete(modules[0], {}).arrays)
        return first_difference(*modules, [case for case in cases if case.name == kind])

    assert first(normalised, "constant rows")
    assert first(lambda x: tf.floor(x * np.float64(np.float32(0.7)) + 0.5), "whole numbers")
    offset = traced(lambda x: (x - 1.7e9) / 3), traced(lambda x: x / 3 - 1.7e9 / 3)
    assert first_difference(*offset, [Inputs({"x:0": np.full((8, 64), 1.7e9 + 128, np.float32)})])


def test_swallowed_and_changed_errors():
    def lookup(ids):
        return tf.gather(WEIGHTS, ids)

    assert "ids out of range: the step succeeds, but the original raises InvalidArgumentError" in compared(
        lookup, lambda ids: lookup(tf.minimum(ids, 63)), shape=[4], dtype=tf.int32
    ).replace("whole numbers", "ids out of range")
    assert compared(lookup, lambda ids: lookup(ids + 0) * 1, shape=[4], dtype=tf.int32) is None
    assert compared(tf.identity, lambda x: tf.reshape(x, [1, 4]), shape=[None, 4]).startswith("another batch size")


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_another_order_of_summing_is_no_difference(dtype):
    def product(x):
        return x @ tf.cast(WEIGHTS, x.dtype)

    for finish in (tf.identity, tf.tanh, lambda y: tf.cast(tf.nn.softmax(y), tf.float64)):
        assert (
            compared(lambda x, f=finish: f(product(x)), lambda x, f=finish: f(reversed_product(x)), dtype=dtype) is None
        )


def test_a_result_that_is_only_rounding_error_is_no_difference():
    def dust(product):
        return lambda x: tf.reduce_sum(tf.nn.softmax(product(x)), 1) - 1

    assert compared(dust(lambda x: x @ WEIGHTS), dust(reversed_product)) is None


def test_elu_has_few_good_digits_near_zero():
    def elu(x):
        return tf.nn.elu(x * 1e-6)

    assert compared(elu, in_double(elu)) is None
    assert compared(elu, lambda x: elu(x) + 1e-5)


def test_small_errors_show_at_any_magnitude():
    assert compared(lambda x: x * 1e-12, lambda x: x * 1.001e-12)
    assert compared(lambda x: x * 3, lambda x: x * (3 + 1e-7), dtype=tf.float64)
    assert compared(tf.identity, lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32))
    masked = np.float32([-1e9, -1e9, -1e9, 1, 2])
    assert difference(masked + 0.5, masked) and not difference(masked * (1 + 1e-6), masked)


def training(rate):
    def make(x):
        weights = v1.Variable(tf.random.normal([64, 4]), name="w")
        with tf.control_dependencies([v1.train.AdamOptimizer(rate).minimize(tf.reduce_sum(tf.tanh(x @ weights)))]):
            return tf.constant(0)

    return make


def counting(x):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    total = table.lookup(tf.constant([0], tf.int64)) + tf.reduce_sum(x)
    with tf.control_dependencies([table.insert(tf.constant([0], tf.int64), total)]):
        return tf.identity(total)


UNSTEADY = {
    "noise": lambda x: x + tf.random.normal([64]),
    "coin": lambda x: tf.random.uniform([]) < 0.1,
    "random shape": lambda x: tf.zeros([tf.random.uniform([], 1, 3, tf.int32)]),
    "random error": lambda x: tf.gather([1, 2], tf.random.uniform([], 0, 3, tf.int32)),
    "seeded": lambda x: tf.nn.dropout(x, 0.5, seed=1),
    "unset variable": lambda x: (
        x
        @ tf.raw_ops.ReadVariableOp(
            resource=tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[64, 2], shared_name="w"), dtype=tf.float32
        )
    ),
    "table": counting,
    "training": training(1e-3),
}


@pytest.mark.parametrize("name", UNSTEADY)
def test_a_model_agrees_with_itself(name):
    assert compared(UNSTEADY[name], UNSTEADY[name]) is None


def test_chance_hides_no_more_than_it_must():
    assert compared(tf.identity, UNSTEADY["noise"])
    assert "type of output" in compared(UNSTEADY["noise"], lambda x: UNSTEADY["noise"](x)[1:])
    assert compared(UNSTEADY["unset variable"], lambda x: -UNSTEADY["unset variable"](x))
    assert compared(lambda x: x * v1.Variable(2.0), lambda x: x * v1.Variable(3.0))


def test_variables_after_the_step():
    assert "variable 'w'" in compared(training(1e-3), training(1.1e-3))

    def model(writes):
        def make(x):
            count = v1.Variable(0, name="count")
            with tf.control_dependencies([count.assign_add(1)] if writes else []):
                return tf.identity(x)

        return make

    assert "variable 'count' is 1, not 0" in compared(model(False), model(True))
    assert "variable 'count'" in compared(model(True), model(False))


def test_a_variable_that_stood_still_may_move_by_rounding_alone():
    def model(drift):
        def make(x):
            weights, bias = v1.Variable(1.0, name="w"), v1.Variable(0.0, name="b")
            with tf.control_dependencies([weights.assign_add(1e-3), bias.assign_add(drift)]):
                return tf.identity(x)

        return make

    assert compared(model(0.0), model(1e-12)) is None
    assert "variable 'b'" in compared(model(0.0), model(1e-4))


def test_a_nan_is_not_checked_where_tensorflow_itself_has_two_answers():
    def saturated(x):  # Grappler drops the Sigmoid
        return tf.argmax(tf.sigmoid(x), 1)

    def found(second, row):
        cases = [Inputs({"x:0": np.float32([[0, 1, 0]])}), Inputs({"x:0": np.float32([row])}, is_hard=True)]
        return first_difference(traced(saturated, (1, 3)), traced(second, (1, 3)), cases)

    def as_written(x):
        return tf.argmax(tf.sigmoid(x) + 0 * tf.tanh(x), 1)

    assert found(as_written, [50, np.inf, 0]) is None
    assert found(as_written, [50, 60, 0])
    assert found(lambda x: tf.argmax(tf.where(tf.math.is_inf(x), 0.0, x), 1), [1, np.inf, 0])


def test_grappler_is_on_unless_it_is_turned_off():
    """It drops a monotonic function before ArgMax, and so sees through a saturated one."""
    modules = traced(lambda x: tf.argmax(tf.sigmoid(x), 1)), traced(lambda x: tf.argmax(x, 1))
    large = [Inputs({"x:0": 1000 * WEIGHTS[:8]})]
    assert first_difference(*modules, large) is None
    assert first_difference(*modules, large, options=SessionOptions(optimizers=()))


@pytest.mark.parametrize("dtype", [dtype.numpy for dtype in ir.DType if dtype.numpy])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_hard_arrays_have_the_type_that_was_asked_for(dtype, shape):
    made = [array for kind in KINDS if (array := hard_array(kind, dtype, shape, np.random.default_rng(0))) is not None]
    assert {(array.dtype, array.shape) for array in made} == {(dtype, shape)}
