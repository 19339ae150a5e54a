"""Rewriting and cutting SavedModels such as Keras 3 exports, whose ops sit two calls deep."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from passman.cli import main

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras", minversion="3")

RELU_TO_TANH = Path(__file__).parents[2] / "examples" / "relu_to_tanh.py"
X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def network(activation):
    x = keras.Input([4], name="x")
    hidden = keras.layers.Dense(8, activation, name="hidden")(x)
    return keras.Model(x, keras.layers.Dense(3, "swish", name="head")(hidden), name="net")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, folder = network("relu"), tmp_path_factory.mktemp("keras") / "model"
    model.export(folder, verbose=False)
    return model, folder


def optimised(source, target, pipeline):
    done = CliRunner().invoke(main, ["opt", str(source), "-o", str(target), "-p", str(pipeline)])
    assert done.exit_code == 0, done.output
    return tf.saved_model.load(target)


def test_relu_becomes_tanh_in_ten_lines(exported, tmp_path):
    (model, folder), twin = exported, network("tanh")
    twin.set_weights(model.get_weights())
    loaded = optimised(folder, tmp_path / "tanh", RELU_TO_TANH)
    assert len(RELU_TO_TANH.read_text().splitlines()) <= 10
    for answer in (loaded.serve(X), *loaded.signatures["serving_default"](x=X).values()):
        np.testing.assert_allclose(answer, twin(X), atol=1e-6)
        assert not np.allclose(answer, model(X), atol=1e-3)


def test_a_cut_export_loads_with_its_weights_and_its_new_signature(exported, tmp_path):
    model, folder = exported
    front = optimised(folder, tmp_path / "front", "cut{outputs='features=Relu'}")
    back = optimised(folder, tmp_path / "back", "cut{inputs='features=Relu'}")
    features = front.signatures["serving_default"](x=X)
    np.testing.assert_allclose(features["features"], model.get_layer("hidden")(X), atol=1e-6)
    [answer] = back.signatures["serving_default"](**features).values()
    np.testing.assert_allclose(answer, model(X), atol=1e-6)
    assert list(back.signatures) == ["serving_default"]


def test_a_cut_model_still_fills_its_tables_from_its_assets(tmp_path):
    (tmp_path / "words.txt").write_text("zero\none\ntwo\n")
    model = tf.Module()
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    model.table = tf.lookup.StaticHashTable(words, -1)
    serve = tf.function(lambda word: -tf.square(model.table.lookup(word), name="squared"))
    tf.saved_model.save(model, tmp_path / "whole", serve.get_concrete_function(tf.TensorSpec([], tf.string)))
    (tmp_path / "words.txt").unlink()
    part = optimised(tmp_path / "whole", tmp_path / "part", "cut{outputs=squared}")
    assert part.signatures["serving_default"](word=tf.constant("two"))["squared"] == 4
