"""`simplify-layers`, `join-products` and `split-products`, with TensorFlow as the judge."""

from collections import Counter

import numpy as np
import pytest
from versions.versioned import graph_of, noise, optimised, outcome, session, tf

from passman import ir, testing

SIMPLIFY = "clean-up, simplify-layers, clean-up"
TOKENS, IMAGE = (2, 5, 8), (2, 3, 4, 5)
W, B = noise(8, 6, seed=1), noise(6, seed=2)


def dense(x):
    return tf.nn.bias_add(tf.tensordot(x, W, 1), B)


def first(x):
    return tf.transpose(x, [0, 3, 1, 2])


def last(x):
    return tf.transpose(x, [0, 2, 3, 1])


def branches(x, join=tf.maximum):
    h = tf.nn.relu(join(first(x) * noise(5, 1, 1), first(-x)))
    return last(
        tf.concat([tf.pad(h, [[0, 0], [1, 0], [0, 2], [0, 0]]), tf.pad(-h, [[0, 0], [0, 0], [1, 1], [0, 0]])], 1)
    )


# The model, its input's shape, and how many of some ops must be left.
CASES = {
    "tensordot": (dense, TOKENS, {"Transpose": 0, "Reshape": 2}),
    "a batch by a matrix": (lambda x: x @ W + B, TOKENS, {"BatchMatMulV2": 0, "BiasAdd": 1}),
    "a tied head": (lambda x: tf.matmul(x, W.T.copy(), adjoint_b=True), TOKENS, {"BatchMatMulV2": 0}),
    "a batch by a batch": (lambda x: x @ noise(2, 8, 3), TOKENS, {"BatchMatMulV2": 1}),
    "heads": (
        lambda x: tf.einsum("abc,cde->abde", x, noise(8, 2, 3)) + noise(2, 3),
        TOKENS,
        {"Einsum": 0, "BiasAdd": 1},
    ),
    "joined heads": (lambda x: tf.einsum("...cd,cde->...e", x, noise(4, 5, 2)), IMAGE, {"Einsum": 0}),
    "an einsum that transposes": (lambda x: tf.einsum("abc,cd->adb", x, W), TOKENS, {"Einsum": 1}),
    "a bias by row": (lambda x: tf.tensordot(x, noise(8, 5), 1) + noise(5, 1), TOKENS, {"BiasAdd": 0}),
    "a bias that adds an axis": (lambda x: tf.tensordot(x, W, 1) + noise(1, 1, 1, 6), TOKENS, {"BiasAdd": 1}),
    "exact gelu": (lambda x: tf.nn.gelu(dense(x)), TOKENS, {"Erfc": 0, "Erf": 1}),
    "gelu of raw input": (tf.nn.gelu, TOKENS, {"Erfc": 1}),
    "approximate gelu": (lambda x: tf.nn.gelu(dense(x), True) @ W.T, TOKENS, {"Tanh": 1, "Reshape": 2}),
    "a shifted softmax": (lambda x: tf.nn.softmax(x + 1e-9), TOKENS, {"AddV2": 0}),
    "a softmax that loses digits": (lambda x: tf.nn.softmax(x + 1e6), TOKENS, {"AddV2": 1}),
    "transposes in a row": (lambda x: first(first(x)), IMAGE, {"Transpose": 1}),
    "a transpose of a unit axis": (lambda x: tf.transpose(x, [1, 0, 2]), (1, 5, 8), {"Transpose": 0}),
    "an island": (branches, IMAGE, {"Transpose": 0}),
    "an island whose sum may cancel": (lambda x: branches(x, tf.add), IMAGE, {"Transpose": 3}),
    "an island with nothing to cancel": (lambda x: tf.nn.relu(first(x)), IMAGE, {"Transpose": 1}),
    "two orders": (lambda x: last(first(x) + last(x)), (3, 3, 3, 3), {"Transpose": 3}),
    "before a threshold": (lambda x: tf.floor(x @ W), TOKENS, {"BatchMatMulV2": 1}),
}


def rewritten(pipeline, model, shape):
    module = ir.with_step(graph_of(model, tf.TensorSpec(shape)), fetches=["y"])
    result = optimised(module, pipeline)
    with session(module) as before, session(result) as after:
        np.testing.assert_allclose(outcome(after, noise(*shape)), outcome(before, noise(*shape)), rtol=1e-5, atol=1e-5)
    return Counter(node.op for node in result.graph)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_is_simplified_and_keeps_its_meaning(name):
    model, shape, wanted = CASES[name]
    ops = rewritten(SIMPLIFY, model, shape)
    assert {op: ops[op] for op in wanted} == wanted


def test_a_reshape_that_may_fail_stays():
    module = graph_of(lambda x: tf.reshape(tf.reshape(x, [2, 3]), [-1]), tf.TensorSpec([None]))
    result = optimised(ir.with_step(module, fetches=["y"]), SIMPLIFY)
    assert sum(node.op == "Reshape" for node in result.graph) == 2


def test_products_of_one_input_by_constants_are_joined():
    def model(x):
        return tf.concat([x @ W, x @ noise(8, 3), -x @ W, x @ tf.transpose(x), x @ noise(8, 1)], 1)

    assert rewritten("join-products, prune", model, (4, 8))["MatMul"] == 3


def test_joining_withstands_fuzzing():
    model = graph_of(lambda x: tf.concat([x @ W, tf.tanh(x @ noise(8, 3))], 1), tf.TensorSpec([4, 8]))
    assert testing.fuzz("join-products", model=ir.with_step(model, fetches=["y"]), examples=30).changed


@pytest.mark.parametrize(
    ("options", "rows", "columns", "products"),
    [("", 4, 40, 2), ("{pieces=3}", 4, 70, 3), ("", 4, 1, 1), ("{max_rows=3}", 4, 40, 1), ("{pieces=0}", 4, 40, 1)],
)
def test_a_product_of_few_rows_is_split(options, rows, columns, products):
    ops = rewritten(f"split-products{options}, prune", lambda x: x @ noise(8, columns), (rows, 8))
    assert (ops["MatMul"], ops["Slice"]) == (products, products * (products > 1))
