"""A SavedModel with compiled calls in its functions, under both of TensorFlow's loaders."""

import pytest
from support import run
from xla.compiled import COMPILE, X, assert_close, compiled_ops, work

import passman

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


class Model(tf.Module):
    """Its ops are two calls deep, as in a Keras export. swish has a custom gradient."""

    def __init__(self):
        self.w, self.calls = tf.Variable(X.T @ X), tf.Variable(0.0)
        layer = tf.function(lambda x: work(tf.nn.silu(x @ self.w + 1)), autograph=False)

        def predict(x):
            image = tf.image.resize(layer(x)[:, :, None, None], [6, 1], "nearest")
            return {"y": work(tf.nn.silu(image * 2))}

        def count(x):
            return {"y": self.calls.assign_add(tf.reduce_sum(work(layer(x))))}

        spec = [tf.TensorSpec([None, 3], name="x")]
        self.predict, self.count = (tf.function(f, spec, autograph=False) for f in (predict, count))


@pytest.fixture(scope="module", params=[COMPILE, f"inline,{COMPILE}"], ids=["as-exported", "inlined"])
def saved(request, tmp_path_factory):
    """The folders of a SavedModel before and after."""
    folder, model = tmp_path_factory.mktemp("saved"), Model()
    tf.saved_model.save(model, str(folder / "before"), {"serving_default": model.predict, "count": model.count})
    module = run(request.param, passman.read(folder / "before"), "CPU:0").module
    assert {"MatMul", "Sigmoid", "Tanh"} <= compiled_ops(module)
    passman.write(module, folder / "after")
    return folder / "after", folder / "before"


CALLS = [("serving_default", X), ("count", X), ("serving_default", X[:1]), ("count", X)]


def test_the_object_loader(saved):
    def answers(folder):
        loaded = tf.saved_model.load(str(folder))
        return [loaded.signatures[name](x=x) for name, x in CALLS], loaded.predict(X), loaded.calls.numpy()

    assert_close(*map(answers, saved))


def test_the_session_loader(saved):
    def answers(folder):
        with tf.Graph().as_default(), v1.Session() as loaded:
            signatures = v1.saved_model.load(loaded, ["serve"], str(folder)).signature_def
            return [loaded.run(signatures[n].outputs["y"].name, {signatures[n].inputs["x"].name: x}) for n, x in CALLS]

    assert_close(*map(answers, saved))


def test_fine_tuning_gets_the_same_gradients(saved):
    def gradient(folder):
        loaded = tf.saved_model.load(str(folder))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(loaded.predict(X)["y"])
        return tape.gradient(loss, loaded.w)

    assert_close(*map(gradient, saved))


def test_the_old_fingerprint_is_not_kept(saved):
    after, before = (folder / "fingerprint.pb" for folder in saved)
    assert not after.exists() or after.read_bytes() != before.read_bytes()


def test_a_custom_gradient_still_holds(tmp_path):
    @tf.custom_gradient
    def odd(x):
        inner = work(x)
        return work(inner), lambda dy: dy * inner * 7

    model = tf.Module()
    model.f = tf.function(lambda x: work(odd(work(x))), [tf.TensorSpec(X.shape)], autograph=False)
    tf.saved_model.save(model, str(tmp_path / "before"))
    module = run(COMPILE, passman.read(tmp_path / "before"), "CPU:0").module
    assert "Tanh" in compiled_ops(module)
    passman.write(module, tmp_path / "after")

    def answers(name):
        loaded, x = tf.saved_model.load(str(tmp_path / name)), tf.Variable(X)
        with tf.GradientTape() as tape:
            y = loaded.f(x)
        return y, tape.gradient(y, x)

    assert_close(answers("after"), answers("before"))
