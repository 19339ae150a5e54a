"""Small SavedModels, written as users write them, answer as before once every change has been forced on them."""

import numpy as np
import pytest
from support import EAGER, run

from passman import ir

tf = pytest.importorskip("tensorflow")


def assert_answers_as_before(tmp_path, function, model=None):
    model = model or tf.Module()
    model.serve = tf.function(function, input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    tf.saved_model.save(model, str(tmp_path / "in"), model.serve)
    result = run(EAGER, ir.read(tmp_path / "in")).module
    assert any(node.attrs.get("_XlaMustCompile") for body in result.bodies() for node in body)
    ir.write(result, tmp_path / "out")
    before, after = (tf.saved_model.load(str(tmp_path / name)) for name in ("in", "out"))
    for batch in (0, 1, 5):
        x = np.random.default_rng(batch).normal(size=(batch, 3)).astype(np.float32)
        np.testing.assert_allclose(after.serve(x), before.serve(x), atol=1e-5, strict=True)


def each_row(x):
    return tf.map_fn(tf.tanh, x)


def first_row_if_any(x):
    return tf.cond(tf.shape(x)[0] > 0, lambda: x[0], lambda: tf.zeros(3))


def padded_if_short(x):
    missing = 3 - tf.shape(x)[0]
    return tf.cond(missing > 0, lambda: tf.reduce_sum(tf.pad(tf.ones(2), [[0, missing]]) + 1), lambda: 1.0)


@pytest.mark.parametrize("function", [each_row, first_row_if_any, padded_if_short])
def test_code_that_is_skipped_need_not_suit_the_shapes(function, tmp_path):
    assert_answers_as_before(tmp_path, lambda x: function(x * 2) + 1)


@pytest.mark.parametrize("shape", [[None, 3], None])
def test_a_variable_may_change_its_shape(shape, tmp_path):
    model = tf.Module()
    model.history = tf.Variable(tf.zeros([0, 3]), shape=tf.TensorShape(shape))

    def remember(x):
        model.history.assign(tf.concat([model.history, tf.tanh(x)], 0))
        return tf.reduce_sum(model.history, 0)

    assert_answers_as_before(tmp_path, remember, model)


def grown(row):
    return tf.TensorArray(tf.float32, 1, dynamic_size=True).write(0, row).write(1, row * 2).stack()


def grown_in_a_loop(row):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return tf.while_loop(lambda i, _: i < 3, lambda i, rows: (i + 1, rows.write(i, row)), (0, rows))[1].stack()


def grown_in_a_branch(row):
    return tf.cond(row[0] < 100, lambda: tf.reduce_sum(grown(row), 0), lambda: row)


def partly_filled(row):
    kind = {"element_shape": [3], "element_dtype": tf.float32}
    rows = tf.raw_ops.EmptyTensorList(max_num_elements=4, **kind)
    return tf.raw_ops.TensorListStack(input_handle=tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=row), **kind)


def uneven(row):
    rows = tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, row).write(1, row[:2])
    return tf.concat([rows.read(0), rows.read(1)], 0)


@pytest.mark.parametrize("function", [grown, grown_in_a_loop, grown_in_a_branch, partly_filled, uneven])
def test_a_tensor_array_need_not_fit_a_dense_buffer(function, tmp_path):
    assert_answers_as_before(tmp_path, lambda x: function(tf.reduce_sum(x, 0)) + 1)
