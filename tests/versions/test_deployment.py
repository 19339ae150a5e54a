"""A Keras export that has compiled variants goes wherever the original went."""

import subprocess
import sys

import numpy as np
import pytest
from versions.versioned import noise, optimised, saved, served, tf, variants, without_xla

from passman import ir

IMAGE = noise(2, 16, 16, 3)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The folders of the original and of the result."""
    import keras

    folder, layers = tmp_path_factory.mktemp("cnn"), keras.layers
    keras.utils.set_random_seed(0)
    stack = [layers.Conv2D(8, 3), layers.BatchNormalization(), layers.Activation("swish"), layers.DepthwiseConv2D(3)]
    stack += [layers.MaxPool2D(), layers.GlobalAveragePooling2D(), layers.Dense(4, "softmax")]
    keras.Sequential([keras.Input(IMAGE.shape[1:], name="image"), *stack]).export(folder / "in", verbose=False)
    result = optimised(ir.with_workload(ir.read(folder / "in"), feeds=[{"image": IMAGE.shape}]))
    assert [variant.needs_xla for variant in variants(result)] == [True]
    ir.write(result, folder / "out")
    return str(folder / "in"), str(folder / "out")


@pytest.fixture(scope="module")
def check(models):
    expected = served(models[0], IMAGE)
    return lambda actual: np.testing.assert_allclose(actual, expected[: len(actual)], rtol=1e-4)


@pytest.mark.parametrize("rows", [1, 2])
def test_serving_with_and_without_xla(models, check, rows):
    check(served(models[1], IMAGE[:rows]))
    with without_xla():
        check(served(models[1], IMAGE[:rows]))


def test_tflite_converts_it_to_the_same_ops(models, check):
    converted = [tf.lite.TFLiteConverter.from_saved_model(path).convert() for path in models]
    before, after = (tf.lite.Interpreter(model_content=model) for model in converted)
    check(after.get_signature_runner("serving_default")(image=IMAGE)["output_0"])
    assert [op["op_name"] for op in after._get_ops_details() if op["op_name"] != "DELEGATE"] == [
        op["op_name"] for op in before._get_ops_details()
    ]


def test_tf2onnx_converts_it(models, check, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    command = [sys.executable, "-m", "tf2onnx.convert", "--saved-model", models[1], "--output", tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    check(*onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"image": IMAGE}))


def test_loading_it_logs_no_warning(models, caplog):
    tf.saved_model.load(models[1])
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_it_can_be_frozen(models, check):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    loaded = tf.saved_model.load(models[1])
    check(*convert_variables_to_constants_v2(loaded.signatures["serving_default"])(tf.constant(IMAGE)))


def test_it_can_be_saved_again_and_optimised_again(models, check, tmp_path):
    loaded = tf.saved_model.load(models[1])
    tf.saved_model.save(loaded, str(tmp_path / "again"), signatures=loaded.signatures)
    check(served(tmp_path / "again", IMAGE))
    module = ir.with_workload(ir.read(tmp_path / "again"), feeds=[{"image": IMAGE.shape}])
    ir.write(result := optimised(optimised(module, "drop-versions")), tmp_path / "twice")
    assert len(variants(result)) == 1
    check(served(tmp_path / "twice", IMAGE))


def test_it_runs_inside_the_users_own_compiled_function(models, check):
    loaded = tf.saved_model.load(models[1])
    check(tf.function(loaded.serve, jit_compile=True)(IMAGE))


def test_keras_loads_it_as_a_layer(models, check):
    import keras

    check(keras.layers.TFSMLayer(models[1])(IMAGE))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "traced"])
def test_it_has_the_same_gradients(models, wrap):
    def gradients(loaded):
        with tf.GradientTape() as tape:
            tape.watch(image := tf.constant(IMAGE))
            loss = tf.reduce_sum(loaded.serve(image) ** 2)
        return tape.gradient(loss, [image, *loaded.trainable_variables])

    for expected, actual in zip(*(wrap(gradients)(tf.saved_model.load(path)) for path in models), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


def test_a_sine_keeps_its_gradient_and_needs_only_tflites_own_ops(tmp_path):
    x = tf.constant(noise(64, 256))
    ir.write(
        result := optimised(saved(tmp_path / "in", lambda x: tf.sin(x) * 2, tf.TensorSpec(x.shape))), tmp_path / "out"
    )
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.saved_model.load(str(tmp_path / "out")).step(x)
    assert variants(result) and tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "out")).convert()
    np.testing.assert_allclose(tape.gradient(y, x), 2 * np.cos(x), atol=1e-5)
