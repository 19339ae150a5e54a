"""Small SavedModels, written as users write them, answer as before once every change has been forced on them."""

import numpy as np
import pytest
from support import EAGER, run

from passman import ir

tf = pytest.importorskip("tensorflow")


def optimise(source, target):
    result = run(EAGER, ir.read(source)).module
    assert any(node.attrs.get("_XlaMustCompile") for body in result.bodies() for node in body)
    ir.write(result, target)


def before_and_after(tmp_path, model, signatures):
    tf.saved_model.save(model, str(tmp_path / "in"), signatures)
    optimise(tmp_path / "in", tmp_path / "out")
    return [tf.saved_model.load(str(tmp_path / name)) for name in ("in", "out")]


def traced(function, spec):
    return tf.function(function, input_signature=[spec], autograph=False)


def assert_close(ours, theirs):
    for a, b in zip(*(tf.nest.flatten(each, expand_composites=True) for each in (ours, theirs)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5, strict=True)


def assert_answers_as_before(tmp_path, function, model=None):
    model = model or tf.Module()
    model.serve = traced(function, tf.TensorSpec([None, 3]))
    before, after = before_and_after(tmp_path, model, model.serve)
    for batch in (0, 1, 5):
        x = np.random.default_rng(batch).normal(size=(batch, 3)).astype(np.float32)
        assert_close(after.serve(x), before.serve(x))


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


def test_examples_are_parsed_and_looked_up_in_an_asset(tmp_path):
    vocabulary, model = tmp_path / "words.txt", tf.Module()
    vocabulary.write_text("a\nb\n")
    columns = tf.string, tf.lookup.TextFileIndex.WHOLE_LINE, tf.int64, tf.lookup.TextFileIndex.LINE_NUMBER
    model.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(vocabulary), *columns), 2)
    model.weights = tf.Variable([1.0, 2.0, 3.0])

    def serve(examples):
        words = tf.io.parse_example(examples, {"words": tf.io.RaggedFeature(tf.string)})["words"]
        scores = tf.gather(tf.tanh(model.weights / 2), words.with_values(model.table.lookup(words.values)))
        return {"ragged": scores, "sparse": scores.to_sparse()}

    def example(*words):
        message = tf.train.Example()
        message.features.feature["words"].bytes_list.value.extend(words)
        return message.SerializeToString()

    model.serve = traced(serve, tf.TensorSpec([None], tf.string))
    before, after = before_and_after(tmp_path, model, model.serve)
    for examples in ([], [example(b"b", b"unknown"), example(), example(b"a")]):
        assert_close(*(each.serve(tf.constant(examples, tf.string)) for each in (after, before)))


def test_signatures_go_on_sharing_their_state(tmp_path):
    model = tf.Module()
    model.total = tf.Variable(tf.ones(3))

    def add(x):
        old = model.total.read_value()
        return old * model.total.assign_add(tf.tanh(x))

    functions = {"serving_default": add, "scale": lambda x: x * model.total + 1}
    signatures = {name: traced(function, tf.TensorSpec([3], name="x")) for name, function in functions.items()}
    before, after = before_and_after(tmp_path, model, signatures)
    for name in [*signatures] * 2:
        assert_close(*(each.signatures[name](x=tf.range(3.0)) for each in (after, before)))


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_meta_graph_still_trains_saves_and_restores(use_resource, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        x, scale = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder_with_default(1.0, [], "scale")
        weights = v1.get_variable("weights", initializer=tf.eye(3), use_resource=use_resource)
        loss = tf.reduce_sum(tf.tanh(x @ weights) * (scale + 1))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss, name="train")
        v1.global_variables_initializer()
        v1.train.Saver().export_meta_graph(str(tmp_path / "in.meta"))
    optimise(tmp_path / "in.meta", tmp_path / "out.meta")

    def trained(name):
        with tf.Graph().as_default(), v1.Session() as session:
            saver, feeds = v1.train.import_meta_graph(str(tmp_path / f"{name}.meta")), {"x:0": np.ones((2, 3))}
            session.run("init")
            session.run("train", feeds)
            checkpoint = saver.save(session, str(tmp_path / f"{name}-checkpoint"))
            session.run("init")
            saver.restore(session, checkpoint)
            session.run("train", {**feeds, "scale:0": 3.0})
            return session.run(v1.global_variables())

    assert_close(trained("out"), trained("in"))
