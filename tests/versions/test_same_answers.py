"""Where XLA would change an answer or swallow an error, a result still gives what the original does."""

import numpy as np
import pytest
from versions.versioned import (
    COMPILE_ALL,
    graph_of,
    noise,
    optimised,
    outcome,
    saved,
    served,
    session,
    tf,
    v1,
    variants,
)

from passman import ir

PIXELS = np.arange(256, dtype=np.float32)
TABLE = noise(10, 8)


def floats(values):
    return np.array(values, np.float32)


def ints(values):
    return np.array(values, np.int32)


def around(x):
    """Exact work that XLA can take, so that a variant is worth making."""
    return tf.abs(tf.abs(x * 2.0) * 0.5)


def deviation(x):
    return tf.sqrt(tf.reduce_mean(x * x, 1) - tf.square(tf.reduce_mean(x, 1)))


def standardised(x):
    centred = x - tf.reduce_mean(x, 1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), 1, keepdims=True) + 1e-12)


def filled(x, count):
    def trip(i, x, items):
        return i + 1, x * 2.0, items.write(i, x)

    items = tf.TensorArray(tf.float32, 4, element_shape=x.shape)
    return tf.while_loop(lambda i, *_: i < count, trip, (0, x, items))[2].stack()


def labelled(x, labels):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x * 2.0)


def asserted(x):
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_sum(x) > 0, [x])]):
        return x * 2.0


def pool_gradient(x):
    window = {"ksize": [1, 2, 2, 1], "strides": [1] * 4, "padding": "SAME"}
    return tf.raw_ops.MaxPoolGrad(orig_input=x, orig_output=tf.nn.max_pool2d(x, **window), grad=x, **window)


AMPLIFIED = {
    "gamma of a white pixel": (lambda x: tf.pow(1 - x / 255.0, 2.2), PIXELS),
    "deviation of a constant row": (deviation, np.tile(noise(500, 1), 4)),
    "quantiser": (lambda x: tf.floor(x * 0.1 + 0.5), PIXELS - 128),
    "epsilon": (lambda p: tf.math.log(tf.reshape(1 - p, [-1, 8]) + 1e-9), floats(np.linspace(0, 1, 64))),
    "standardised constant row": (standardised, np.full((16, 60), 200, np.float32)),
    "mean deviation": (lambda x: 1 / tf.reduce_mean(tf.abs(x - tf.reduce_mean(x))), 1.1 + PIXELS[:255] * floats(3e-7)),
    "comparison": (lambda x: tf.cast(x / 41.0 >= 1.0, tf.float32), PIXELS),
    "negative zero": (lambda x, m: tf.math.top_k((x - 1) * m, 3)[1], floats([[0, 3, 4, 0]]), floats([[0, 0, 1, 0]])),
    "large offset": (lambda x: (x @ np.eye(8, dtype="f") - 1.7e9) / 3.0, np.full((4, 8), 1.7e9 + 128, np.float32)),
    "inputs that cancel": (lambda a, b: a * 1.1 + b, PIXELS + 1e7, (PIXELS + 1e7) * floats(-1.1)),
    "overflow under a logarithm": (lambda x: tf.math.log(tf.exp(x)), PIXELS),
    "infinite logit": (lambda x: tf.nn.softmax_cross_entropy_with_logits([[1, 0]], tf.math.log(x)), floats([[1, 0]])),
    "NaN beside large angles": (lambda x: tf.sin(around(x)), floats([1.6e9, 1.65e9, np.nan, 1])),
    "NaN in a ranking": (lambda x: tf.argmax(around(x), 1), floats([[1, np.nan, 3, 0.5]])),
    "NaN in a maximum": (lambda x: tf.reduce_max(around(x), 1), floats([[1, np.nan, 3, 0.5]])),
    "NaN in a pool": (lambda x: tf.nn.max_pool2d(x * 2.0, 2, 2, "VALID"), floats([[[[1], [np.nan]], [[3], [0]]]])),
    "ties in a pool's gradient": (pool_gradient, np.round(noise(8, 2, 4, 1))),
    "square that overflows": (lambda x: tf.abs(tf.square(x)) - 10**8, ints([1, 1000003])),
    "cast out of range": (lambda x: tf.cast(around(x), tf.int32), floats([3e9, 1e20, np.nan])),
}
INVALID = {
    "id": (lambda ids: tf.gather(TABLE, ids), [ints([1, 9])], [ints([1, 10])]),
    "negative id": (lambda ids: tf.gather(TABLE, ids), [ints([1, 0])], [ints([1, -1])]),
    "coordinates": (lambda ids: tf.gather_nd(TABLE, ids), [ints([[9, 7]])], [ints([[7, 9]])]),
    "segment": (
        lambda x, i: tf.math.unsorted_segment_sum(x, i, 3),
        [TABLE[:2], ints([0, 2])],
        [TABLE[:2], ints([0, 3])],
    ),
    "label": (labelled, [TABLE[:2], ints([0, 7])], [TABLE[:2], ints([0, 8])]),
    "divisor": (lambda a, b: a // b, [ints([7]), ints([2])], [ints([7]), ints([0])]),
    "modulus": (lambda a, b: a % b, [ints([7]), ints([2])], [ints([7]), ints([0])]),
    "overrun": (filled, [TABLE, ints(4)], [TABLE, ints(6)]),
    "assertion": (asserted, [floats([1, 2])], [floats([1, -2])]),
    "numerics": (lambda x: tf.debugging.check_numerics(x * 2.0, ""), [floats([1])], [floats([np.inf])]),
}


def with_variant(function, inputs):
    """The original and the result, in sessions."""
    specs = [tf.TensorSpec(value.shape, value.dtype) for value in inputs]
    original = graph_of(lambda *values: around(tf.cast(function(*values), tf.float32)), *specs)
    result = optimised(original)
    assert [variant.needs_xla for variant in variants(result)] == [True]
    return session(original), session(result)


@pytest.mark.parametrize("case", AMPLIFIED)
def test_a_last_bit_is_not_amplified(case):
    function, *inputs = AMPLIFIED[case]
    expected, found = (outcome(opened, *inputs) for opened in with_variant(function, inputs))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", INVALID)
def test_invalid_input_raises_what_it_did(case):
    function, valid, invalid = INVALID[case]
    original, result = with_variant(function, valid)
    assert outcome(result, *invalid) is outcome(original, *invalid) is tf.errors.InvalidArgumentError
    np.testing.assert_allclose(outcome(result, *valid), outcome(original, *valid), rtol=1e-5)


def test_both_loaders_break_ties_as_they_did_where_grappler_drops_a_sigmoid(tmp_path):
    x = noise(4, 64)
    original = saved(tmp_path / "in", lambda x: tf.argmax(tf.sigmoid(around(x) * 40), 1), tf.TensorSpec(x.shape))
    ir.write(optimised(original), tmp_path / "out")
    np.testing.assert_array_equal(served(tmp_path / "out", x), served(tmp_path / "in", x))
    before, after = (tf.saved_model.load(str(tmp_path / name)) for name in ("in", "out"))
    np.testing.assert_array_equal(after.step(x), before.step(x))


def test_a_fetched_ranking_keeps_its_sigmoid():
    x, w = noise(4, 64), noise(64, 64)
    module = graph_of(lambda x: tf.argmax(tf.sigmoid(around(x @ w) * 40), 1, name="best"), tf.TensorSpec(x.shape))
    result = optimised(ir.with_workload(module, fetches=["best"]))
    assert variants(result)
    np.testing.assert_array_equal(*(session(each).run("best:0", {"x0:0": x}) for each in (result, module)))


def test_a_constant_that_was_copied_can_no_longer_be_fed():
    def model(x):
        scale = tf.constant(2.0, name="scale")
        tf.multiply(v1.placeholder(tf.float32, []), scale, name="other")
        return around(x * scale)

    result = optimised(graph_of(model, tf.TensorSpec([4])))
    assert variants(result) and "other" in result.graph and "scale" not in result.graph


def test_a_layer_loses_its_name_with_its_value():
    def model(x):
        return tf.tanh(tf.matmul(x, TABLE, name="product") * PIXELS[1:9] + 1)

    original = graph_of(model, tf.TensorSpec([2, 10]))
    result = optimised(original, "clean-up")
    assert "Mul" not in {node.op for node in result.graph} and "product" not in result.graph


def test_grappler_does_not_swap_biases_of_two_layouts():
    module = ir.parse("""passman-ir 1
    x0 = Placeholder() {dtype=float64, shape=[?,2,1,1]}
    x1 = Placeholder() {dtype=float64, shape=[2]}
    bias = Const() {value=float64[1](0.5)}
    first = BiasAdd(x0, x1) {data_format="NCHW"}
    y = BiasAdd(first, bias)
    signature serving_default(x0 = x0, x1 = x1) -> (y)
    export x0, x1, y
    """)
    result, inputs = optimised(module), (np.full((1, 2, 1, 1), np.inf), np.ones(2))
    assert variants(result)
    np.testing.assert_array_equal(outcome(session(result), *inputs), inputs[0])


def pooled(x):
    return tf.nn.max_pool2d(x, 2, 1, [[0, 0], [1, 1], [1, 0], [0, 0]])


def deconvolved(x):
    sizes, weights = tf.constant([6, 6]), noise(3, 3, 4, 4)
    return tf.raw_ops.Conv2DBackpropInput(
        input_sizes=sizes, filter=weights, out_backprop=x, strides=[1] * 4, padding="SAME"
    )


FORMS_THAT_XLA_LACKS = {
    "explicit padding": pooled,
    "its gradient": lambda x: tf.gradients(pooled(x), x)[0],
    "two sizes": deconvolved,
    "ignored indices": lambda x: tf.raw_ops.GatherNd(params=x, indices=[[5], [0]], bad_indices_policy="IGNORE"),
}


@pytest.mark.parametrize("form", FORMS_THAT_XLA_LACKS)
def test_a_form_that_xla_lacks_keeps_its_kernel(form):
    module = graph_of(lambda x: around(FORMS_THAT_XLA_LACKS[form](x)), tf.TensorSpec([2, 6, 6, 4]))
    result, x = (
        optimised(module, "version(mark-for-compilation{strict, min_size=1}, encapsulate{min_size=1})"),
        noise(2, 6, 6, 4),
    )
    assert variants(result)
    np.testing.assert_allclose(outcome(session(result), x), outcome(session(module), x), atol=1e-5)


@pytest.mark.parametrize("scope", [lambda y: tf.control_dependencies([y]), lambda y: tf.device("/cpu:0")])
def test_a_rectifier_keeps_or_loses_a_nan_as_it_did(scope):
    """A control edge stops the fusion that loses it. A pin does not."""

    def layer(x, y):
        biased = tf.nn.bias_add(around(x) @ noise(8, 8), noise(8))
        with scope(y):
            return tf.nn.relu(biased)

    x = floats([[np.nan] * 8] * 4)
    expected, found = (outcome(opened, x, x) for opened in with_variant(layer, [x, x]))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("shape", "axes"), [((4, 16), [1]), ((2, 4, 4, 16), [1, 2])], ids=["layer", "instance"])
def test_a_compiled_normalization_is_not_fused_for_onednn(shape, axes):
    def normalized(x):
        x = tf.tanh(x)
        mean, variance = tf.nn.moments(x, axes, keepdims=True)
        return tf.tanh(tf.nn.batch_normalization(x, mean, variance, noise(16), noise(16, seed=1), 1e-3))

    x = noise(*shape)
    result = optimised(graph_of(normalized, tf.TensorSpec(shape)), "mark-for-compilation, encapsulate")
    np.testing.assert_allclose(outcome(session(result), x), normalized(x), atol=1e-5)


def test_a_case_that_reads_a_sized_tensor_still_runs():
    def chosen(x, i):
        spec = tf.TensorSpec([None, 8])
        branches = [tf.function(f).get_concrete_function(spec) for f in (lambda y: y, lambda y: tf.constant(TABLE))]
        for branch in branches:
            branch.add_to_graph()
        filled = tf.fill(tf.shape(x), tf.cast(i, tf.float32))
        return around(tf.raw_ops.StatelessCase(branch_index=i, input=[filled], Tout=[tf.float32], branches=branches)[0])

    module = graph_of(chosen, tf.TensorSpec([None, 8]), tf.TensorSpec([], tf.int32))
    result = optimised(ir.with_workload(module, feeds=[{"x0": TABLE.shape}], fetches=["y", "x0"]))
    assert variants(result)
    np.testing.assert_array_equal(*(outcome(session(each), TABLE, 0) for each in (result, module)))


def test_a_partly_pinned_layer_keeps_its_nan():
    def layer(x):
        with tf.device("/cpu:0"):
            x = tf.nn.conv2d(around(x), noise(3, 3, 4, 2), 1, "SAME")
        return tf.nn.relu(v1.nn.fused_batch_norm(x, *[floats([0.5, 2])] * 4, is_training=False)[0])

    module, x = graph_of(layer, tf.TensorSpec([1, 3, 3, 4])), np.full((1, 3, 3, 4), np.nan, np.float32)
    result = optimised(module)
    assert variants(result)
    assert np.isnan(outcome(session(result), x)).all()


def biased_across(x):
    return tf.raw_ops.BiasAdd(value=tf.nn.conv2d(x, noise(1, 1, 4, 3), 1, "SAME"), bias=noise(6), data_format="NCHW")


def padded_in_depth(x):
    return tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 1]]), noise(3, 3, 5, 2), 1, "VALID")


@pytest.mark.parametrize("layer", [biased_across, padded_in_depth])
def test_cleaning_up_leaves_nothing_that_tensorflow_fuses_wrongly(layer):
    result, x = optimised(graph_of(layer, tf.TensorSpec([2, 6, 6, 4])), "clean-up"), noise(2, 6, 6, 4)
    np.testing.assert_allclose(outcome(session(result), x), layer(x), atol=1e-5)


def test_a_rectified_variance_is_not_taken_for_the_output():
    def variance(x):
        return tf.nn.relu(v1.nn.fused_batch_norm(around(x), floats([1, 2]), floats([0, 1]))[2])

    result, x = optimised(graph_of(variance, tf.TensorSpec([2, 3, 3, 2])), "clean-up"), noise(2, 3, 3, 2)
    np.testing.assert_allclose(outcome(session(result), x), variance(x), rtol=1e-5)


def test_an_idle_edge_that_stops_a_fusion_stays():
    def layer(x, other):
        weights = tf.constant(noise(1, 2))
        with tf.control_dependencies([other.op]):
            x = x @ weights
        return tf.nn.relu(tf.nn.bias_add(x, noise(2)))

    module, x = graph_of(layer, *[tf.TensorSpec([2, 1])] * 2), floats([[1], [np.nan]])
    np.testing.assert_allclose(outcome(session(optimised(module, "clean-up")), x, x), outcome(session(module), x, x))


@pytest.mark.parametrize("pipeline", ["clean-up", "inference", COMPILE_ALL], ids=["clean-up", "inference", "compiled"])
def test_a_placeholder_that_gave_only_its_shape_can_still_be_fed(pipeline):
    def scaled(x, other):
        return around(x) * tf.cast(tf.raw_ops.Shape(input=other)[0], tf.float32)

    module, x = graph_of(scaled, *[tf.TensorSpec([2, 1])] * 2), noise(2, 1)
    np.testing.assert_array_equal(outcome(session(optimised(module, pipeline)), x, x), 2 * np.abs(x))


def test_a_matrix_with_its_channels_first_keeps_its_kernel():
    """TensorFlow builds such a graph only if the rank is unknown."""

    def biased(x):
        return around(tf.raw_ops.BiasAdd(value=x, bias=noise(4), data_format="NCHW"))

    module, x = ir.with_step(graph_of(biased, tf.TensorSpec(None)), {"x0": (3, 4)}, ["y"]), noise(3, 4)
    result = optimised(module)
    assert variants(result)
    np.testing.assert_allclose(outcome(session(result), x), outcome(session(module), x), atol=1e-6)


def test_a_whole_branch_after_an_nchw_op_stays_outside():
    """Inside, Grappler would move the pool into the branch, which oneDNN does not see."""
    module = ir.parse("""
    x = Placeholder() {dtype=float32, shape=[2,2,4,4]}
    k = Placeholder() {dtype=int32, shape=[]}
    a = Abs(x)
    b = Neg(a)
    c = Abs(b)
    d = Neg(c)
    pool = AvgPool(d) {data_format="NCHW", ksize=(1, 1, 2, 2), strides=(1, 1, 2, 2), padding="SAME"}
    y = Case(k, pool) {Tout=(float32,), branches=(@branch,)}
    signature serving_default(x = x, k = k) -> (y = y)
    func branch(a: float32) -> (r: float32) {
      return a
    }
    """)
    result = optimised(module)
    assert variants(result)
    assert result.graph["y"].op == "Case"
