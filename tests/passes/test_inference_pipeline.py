"""The inference pipeline, on a small transformer that is exported as Hugging Face's are."""

import numpy as np
import pytest
from versions.versioned import XLA, noise, optimised, saved, served, telltale, tf, v1, variants

import passman
from passman import ir
from passman.ir import directives, variables, versions

WIDTH, HEADS = 64, 4
SPECS = tf.TensorSpec([None, None, WIDTH], name="a"), tf.TensorSpec([None, None], name="b")
X, FULL, PADDED = noise(2, 6, WIDTH), np.ones((2, 6), np.float32), np.tri(2, 6, 3, dtype=np.float32)
EVERY_IMPLEMENTATION = XLA.replace("select-by-cost", "select-by-cost{margin=-1e9}")
PREPARING = f"simplify-layers, clean-up, join-products, split-products, {EVERY_IMPLEMENTATION}"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    weights = [tf.Variable(noise(WIDTH, WIDTH, seed=n) / 8) for n in range(4)]
    bias, gamma = tf.Variable(noise(WIDTH)), tf.Variable(noise(WIDTH, seed=1))

    def layer(x, mask):
        def heads(w):
            split = tf.reshape(tf.nn.bias_add(tf.tensordot(x, w, 1), bias), [tf.shape(x)[0], -1, HEADS, WIDTH // HEADS])
            return tf.transpose(split, [0, 2, 1, 3])

        q, k, v = map(heads, weights[:3])
        scores = tf.matmul(q, k, adjoint_b=True) / 4 + (1 - mask[:, None, None]) * -10000
        h = tf.reshape(tf.transpose(tf.nn.softmax(scores + 1e-9) @ v, [0, 2, 1, 3]), tf.shape(x))
        h = tf.nn.gelu(tf.nn.bias_add(tf.tensordot(h, weights[3], 1), bias)) + x
        return tf.nn.softplus(tf.nn.batch_normalization(h, *tf.nn.moments(h, [2], keepdims=True), bias, gamma, 1e-12))

    path = tmp_path_factory.mktemp("transformer")
    module = saved(path, layer, *SPECS, state=[*weights, bias, gamma])
    inputs = module.graph.signatures["serving_default"].inputs
    return path, ir.with_step(module, {str(inputs["a"]): X.shape, str(inputs["b"]): FULL.shape})


@pytest.fixture(scope="module")
def prepared(original):
    return optimised(original[1], f"freeze, clean-up, version(clean-up, {PREPARING})")


def test_a_saved_model_becomes_one_file(original, tmp_path):
    path, module = original
    passman.write(optimised(module, "inference"), tmp_path / "one.pb")
    assert not variables.find(ir.read(tmp_path / "one.pb"))
    signature = module.graph.signatures["serving_default"]
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString((tmp_path / "one.pb").read_bytes()), name="")
        y = session.run(
            str(signature.outputs["output_0"]), {str(signature.inputs[k]): v for k, v in [("a", X), ("b", FULL)]}
        )
    np.testing.assert_allclose(y, served(path, X, FULL), atol=2e-5)


@pytest.mark.parametrize("inputs", [(X, FULL), (X, PADDED), (X, 0 * FULL), (X[:1, :3], FULL[:1, :3])])
def test_prepared_weights_give_the_same_answers_under_both_loaders(original, prepared, inputs, tmp_path):
    passman.write(prepared, tmp_path / "out")
    wanted = served(original[0], *inputs)
    np.testing.assert_allclose(served(tmp_path / "out", *inputs), wanted, atol=2e-5)
    serve = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"]
    np.testing.assert_allclose(serve(a=tf.constant(inputs[0]), b=tf.constant(inputs[1]))["output_0"], wanted, atol=2e-5)


def test_weights_are_stored_once_and_are_prepared_outside_the_variant(prepared):
    [variant] = variants(prepared)
    constants = (node.attrs["value"] for body in prepared.bodies() for node in body if node.op == "Const")
    assert sum(tensor.type.shape.size == WIDTH**2 for tensor in constants) == 4
    assert {"ConcatV2", "Slice", "Transpose"} <= {node.op for node in prepared.graph}
    assert not {"ConcatV2", "Transpose"} & {node.op for node in prepared.functions[variant.function].graph}
    assert sum(directives.KEEP in node.attrs for node in prepared.graph) == 8


def test_optimising_again_leaves_nothing_of_what_was_prepared(prepared):
    plain = optimised(prepared, "drop-versions, clean-up")
    assert not versions.versions(plain)
    assert not [node for node in plain.graph if directives.KEEP in node.attrs or "versions/input" in node.name]


@pytest.mark.parametrize(("mask", "runs_variant"), [(FULL, True), (PADDED, True), (0 * FULL, False)])
def test_a_padded_batch_gets_the_variant_unless_a_row_is_all_padding(original, mask, runs_variant, tmp_path):
    passman.write(optimised(original[1], ["freeze, clean-up", telltale(PREPARING)]), tmp_path / "out")
    assert (served(tmp_path / "out", X, mask).min() < 0) == runs_variant
