"""The loop passes leave TensorFlow's answers and effects alone, and do get rid of the control flow that they should."""

import numpy as np
import pytest
from loop_programs import (
    CLEAN_UP,
    COMPILE,
    SIMPLIFY,
    UNROLL,
    answers,
    assert_same,
    ops,
    recurrent,
    repeat,
    style,
    tf,
    traced,
    v1,
    weight,
)
from support import run

import passman
from passman.ir import calls

PROGRAMS = {}


def program(loops_left=0, raises=True, compiles=False):
    """`loops_left` counts those that cannot be unrolled, if known. `raises` says that no Merge outlives raising."""
    return lambda function: PROGRAMS.setdefault(function.__name__, (function, loops_left, raises, compiles))[0]


@program()
def counted(x, n, p):
    return repeat(3, lambda i, y, unused: (tf.sin(y) + x * 2, unused + 1), x, 0.0)[0]


@program()
def no_trips(x, n, p):
    return repeat(0, lambda i, y: y + tf.gather(x, 99), x)


@program(loops_left=1)
def unknown_trips_guard_an_error(x, n, p):
    return repeat(n, lambda i, y: y + tf.cast(6 // n, tf.float32), x)


@program(loops_left=1)
def until_converged(x, n, p):
    return tf.while_loop(lambda y: tf.reduce_max(tf.abs(y)) > 0.1, lambda y: [y / 2], [x])


@program()
def counting_down_by_twos(x, n, p):
    return tf.while_loop(lambda i, y: i >= 0, lambda i, y: (i - 2, y * tf.cast(i, tf.float32) + 1), (5, x))[1]


@program()
def limited(x, n, p):
    return tf.while_loop(lambda i, y: i < 9, lambda i, y: (i + 1, y + 1), (0, x), maximum_iterations=2)[1]


@program()
def swapping(x, n, p):
    return repeat(3, lambda i, a, b, c: (b, c, a), 1.0, 2.0, tf.cast(n, tf.float32))


@program()
def growing(x, n, p):
    def step(i, y, total):
        return i + 1, tf.concat([y, y], 0), total + tf.shape(y)[0]

    shapes = (tf.TensorShape([]), tf.TensorShape([None, None, 3]), tf.TensorShape([]))
    return tf.while_loop(lambda i, *_: i < 3, step, (0, x, 0), shapes)[1:]


@program()
def triangular(x, n, p):
    return repeat(3, lambda i, y: repeat(i, lambda j, z: z * 0.5 + tf.cast(i * j, tf.float32), y), x)


@program(loops_left=1)
def counted_in_uncounted(x, n, p):
    return repeat(n, lambda i, y: repeat(2, lambda j, z: tf.cos(z) + y, y), x)


@program(compiles=True)
def branch_in_loop(x, n, p):
    return repeat(3, lambda i, y: tf.cond(i % 2 > 0, lambda: y + 1, lambda: y * x), x)


@program()
def loop_in_branch(x, n, p):
    return tf.cond(p, lambda: repeat(2, lambda i, y: y * x, x)[0], lambda: -x)


@program()
def nested_branches(x, n, p):
    def inner():
        return tf.cond(n > 0, lambda: (x + 1, x / tf.cast(6 // n, x.dtype)), lambda: (x, -x))

    return tf.cond(p, lambda: (x * x, x), inner)


@program()
def two_loops_in_a_row(x, n, p):
    count, y = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y + 1), (0, x))
    return repeat(count, lambda i, z: z * y, x)


@program()
def updates(x, n, p):
    v = weight(3)

    def step(i, y):
        before = v.read_value()
        with tf.control_dependencies([before]), tf.control_dependencies([v.assign_add(y[0, 0], read_value=False)]):
            return y * before + v.read_value()

    (y,) = repeat(3, step, x)
    with tf.control_dependencies([y]):
        return y, v.read_value()


@program()
def only_the_effect_is_wanted(x, n, p):
    v = weight(3)

    def step(i, kept):
        with tf.control_dependencies([v.assign(v * 0.5 + 1, read_value=False)]):
            return tf.identity(kept)

    with tf.control_dependencies(repeat(3, step, 1.0)):
        return v.read_value()


@program()
def reads_between_writes(x, n, p):
    v = weight(3)
    with tf.control_dependencies([v.assign_add(x[0, 0], read_value=False)]):
        (y,) = repeat(3, lambda i, y: y + v * 2, tf.identity(x))
    with tf.control_dependencies([y]), tf.control_dependencies([v.assign(y[0, 0], read_value=False)]):
        return y, v.read_value()


@program()
def an_empty_loop_orders_two_effects(x, n, p):
    v = weight(3)
    with tf.control_dependencies([v.assign_add(x[0, 0], read_value=False)]):
        start = tf.identity(1.0)
    with tf.control_dependencies(repeat(2, lambda i, y: y, start)):
        return v.read_value()


@program()
def update_in_branch(x, n, p):
    v = weight(3)
    with tf.control_dependencies([tf.cond(p, lambda: tf.identity(v.assign_add(x[0, 0])), lambda: x[0, 0])]):
        return v.read_value()


def bump_if(flag, v, result):
    def bump():
        with tf.control_dependencies([v.assign(v * 0.5 + 1, read_value=False)]):
            return tf.identity(result)

    return tf.cond(flag, bump, lambda: result)


@program()
def only_the_effect_of_a_branch_is_wanted(x, n, p):
    v = weight(3)
    with tf.control_dependencies([tf.size(bump_if(p, v, 1.0))]):
        return v.read_value()


@program(loops_left=1)
def branch_with_an_effect_in_a_loop(x, n, p):
    v = weight(3)

    def step(i, y):
        with tf.control_dependencies([bump_if(i > 0, v, tf.identity(y))]):
            return y + v.read_value()

    return repeat(3, step, x)


@program(loops_left=None)
def an_empty_loop_follows_a_branch_with_an_effect(x, n, p):
    v = weight(3)
    with tf.control_dependencies(repeat(2, lambda i, y: y, bump_if(p, v, 1.0))):
        return v.read_value()


@program()
def the_effect_hangs_on_one_of_two_results(x, n, p):
    v = weight(3)

    def step(i, kept, y):
        with tf.control_dependencies([i]), tf.control_dependencies([v.assign_add(tf.ones(3), read_value=False)]):
            kept = tf.identity(kept)
        return i + 1, kept, y * 2

    with tf.control_dependencies(tf.while_loop(lambda i, *_: i < 2, step, (0, 1.0, x))):
        return v.read_value()


@program()
def assertion(x, n, p):
    def step(i, y):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.not_equal(n, 1) | (i < 1), data=[i])]):
            return y + 1

    return repeat(2, step, x)


@program()
def each_iteration_draws_anew(x, n, p):
    a, b = repeat(2, lambda i, a, b: (b, tf.random.uniform([], dtype=tf.float64)), *[tf.zeros([], tf.float64)] * 2)
    return tf.equal(a, b)


@program(loops_left=1, raises=False)
def seeded_draws(x, n, p):
    return repeat(3, lambda i, y: y * 2 + tf.random.uniform([], seed=1), x)


@program(raises=False)
def scan(x, n, p):
    return recurrent(x, weight(3, 3), weight(3, 3) * 0.5, weight(3))


@program(raises=False)
def partly_written_array(x, n, p):
    empty = tf.TensorArray(tf.float32, 5, element_shape=[3], clear_after_read=False)
    (array,) = repeat(2, lambda i, array: array.write(2 * i, x[i, 0]), empty)
    return array.stack(), array.read(1), array.read(n), array.size()


@program(raises=False)
def growing_array(x, n, p):
    (array,) = repeat(3, lambda i, array: array.write(i, x[i]), tf.TensorArray(tf.float32, 0, dynamic_size=True))
    return array.concat(), array.size()


@program(raises=False)
def gradient(x, n, p):
    w = weight(3)
    return tf.gradients(repeat(3, lambda i, y: tf.tanh(y * w), x), [x, w])


@program(loops_left=2, raises=False)
def gradient_of_unknown_trips(x, n, p):
    w = weight(3)
    return tf.gradients(repeat(n + 1, lambda i, y: tf.tanh(y * w), x), [x, w])


@program(raises=False)
def gradient_of_a_branch(x, n, p):
    return tf.gradients(tf.cond(p, lambda: tf.sin(x) * x, lambda: x * x), x)


@program(raises=False, compiles=True)
def gradient_of_a_scan(x, n, p):
    weights = weight(3, 3), weight(3, 3), weight(3)
    return tf.gradients(tf.square(recurrent(recurrent(x, *weights), *weights)), [x, *weights])


@program(raises=False)
def gradient_of_a_list_that_two_loops_read(x, n, p):
    rows = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
    first, second = (repeat(3, lambda i, y, k=k: y * rows.read(i // k), x[0])[0] for k in (1, 2))
    return tf.gradients(first * second + rows.read(n), x)


@program(raises=False)
def gradient_of_nested_loops(x, n, p):
    return tf.gradients(repeat(2, lambda i, y: repeat(2, lambda j, z: tf.sin(z) * y, y), x), x)


@pytest.mark.parametrize("switches", [True, False], ids=["switches", "functional"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_answers_stay_the_same(name, switches):
    function, loops_left, raises, _ = PROGRAMS[name]
    module = traced(function, switches)
    expected = answers(module)
    assert not isinstance(expected[0], type)
    for passes in (SIMPLIFY, f"prune{{sinks=true}},{UNROLL},{CLEAN_UP}"):
        result = run(passes, module, "CPU:0").module
        assert_same(answers(result), expected)
    assert ("Merge" in ops(result)) == (switches and not raises)
    if "Merge" not in ops(result) and loops_left is not None:
        assert sum(op in calls.WHILES for op in ops(result)) == loops_left


@pytest.mark.parametrize("name", [name for name, (*_, compiles) in PROGRAMS.items() if compiles])
def test_whole_loops_are_compiled(name):
    function, _, raises, _ = PROGRAMS[name]
    module, runs = traced(function, switches=raises, batch=2), [{"x:0": np.linspace(-1, 1, 24).reshape(4, 2, 3)}]
    result = run(f"{SIMPLIFY},{CLEAN_UP},{COMPILE}", module, "CPU:0").module
    assert calls.WHILES.isdisjoint(ops(result, top_only=True)) and not calls.WHILES.isdisjoint(ops(result))
    assert_same(answers(result, runs), answers(module, runs))


SEQUENCES = np.random.default_rng(0).uniform(-1, 1, (3, 4, 3)).astype(np.float32)
SEQUENCES[1, 2:] = 0


def exported(model, weights, path):
    """A SavedModel with an unknown batch size."""
    saved = tf.Module()
    saved.weights = list(weights)
    saved.f = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([None, 4, 3])], autograph=False)
    tf.saved_model.save(saved, str(path), saved.f)
    return passman.read(path)


def served(path, x):
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def["serving_default"]
        return session.run(signature.outputs["output_0"].name, {signature.inputs["x"].name: x})


def test_masked_keras_layers_answer_under_both_loaders(tmp_path):
    keras = pytest.importorskip("tf_keras")
    both_ways = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))
    model = keras.Sequential([keras.Input([4, 3]), keras.layers.Masking(), both_ways, keras.layers.GRU(2)])
    module = exported(model, model.weights, tmp_path / "before")
    result = run(f"select-implementation,inline,{UNROLL},batch-matmuls,{CLEAN_UP}", module, "CPU:0").module
    assert calls.WHILES.isdisjoint(ops(result))
    passman.write(result, path := tmp_path / "after")
    expected, loaded = served(tmp_path / "before", SEQUENCES), tf.saved_model.load(str(path))
    assert_same([served(path, SEQUENCES[:2]), loaded.f(SEQUENCES).numpy()], [expected[:2], expected])


@pytest.mark.parametrize("passes", [SIMPLIFY, f"{UNROLL},batch-matmuls"], ids=["simplified", "unrolled"])
def test_a_saved_model_still_trains(passes, tmp_path):
    weights = [weight(3, 3), weight(3, 3), weight(3)]

    def model(x):
        return recurrent(tf.transpose(x, [1, 0, 2]), *weights)

    def trained(function, variables):
        with tf.GradientTape() as tape:
            y = function(SEQUENCES)
        return [each.numpy() for each in (y, *tape.gradient(y, list(variables)))]

    result = run(f"{passes},{CLEAN_UP}", exported(model, weights, tmp_path / "before"), "CPU:0")
    assert "hoisted" in {remark.reason.code for remark in result.remarks()}
    passman.write(result.module, tmp_path / "after")
    loaded = tf.saved_model.load(str(tmp_path / "after"))
    assert_same(trained(loaded.f, loaded.weights), trained(model, weights))


def test_a_saved_model_with_control_flow_contexts_loads(tmp_path):
    """Its collections name the nodes of each Switch/Merge loop and cond, and both loaders look them up."""
    with style(switches=True), v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [None, 4, 3])
        (y,) = branch_in_loop(tf.cond(x[0, 0, 0] > 0, lambda: x + 1, lambda: -x), None, None)
        v1.saved_model.simple_save(session, str(tmp_path / "before"), {"x": x}, {"output_0": y})
        expected = session.run(y, {x: SEQUENCES})
    result = run(f"{UNROLL},{CLEAN_UP}", passman.read(tmp_path / "before"), "CPU:0")
    assert "raised" in {remark.reason.code for remark in result.remarks()}
    passman.write(result.module, path := tmp_path / "after")
    loaded = tf.saved_model.load(str(path)).signatures["serving_default"]
    assert_same([served(path, SEQUENCES), loaded(x=tf.constant(SEQUENCES))["output_0"].numpy()], [expected] * 2)
