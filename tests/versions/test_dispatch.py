"""Which version runs. The variants here are wrong on purpose, so that the answer tells."""

import numpy as np
import pytest
from support import EXAMPLE, run
from versions.versioned import (
    COMPILE_ALL,
    XLA,
    graph_of,
    noise,
    optimised,
    outcome,
    saved,
    served,
    session,
    telltale,
    tf,
    v1,
    variants,
    without_xla,
)

from passman import ir
from passman.ir import versions
from passman.passes.xla import must_compile

ROWS = tf.TensorSpec([None, 3])
WEIGHTS = np.abs(noise(3, 64))


def layer(x):
    return tf.nn.softplus(tf.tanh(x @ WEIGHTS))


def negative(rows):
    return -np.ones((rows, 3), np.float32)


def declared(module, name, *rows):
    return ir.with_workload(module, feeds=[{name: (count, 3)} for count in rows])


def is_variant(result):
    assert (result < 0).all() or (result > 0).all()
    return bool(result.max() < 0)


@pytest.mark.parametrize("more", [(), (XLA,)], ids=["interpreted", "compiled"])
def test_each_declared_shape_has_a_variant_and_other_shapes_get_the_original(more):
    result = optimised(declared(graph_of(layer, ROWS), "x0", 2, 5), telltale(*more))
    with session(result) as opened:
        ran = {rows: is_variant(outcome(opened, negative(rows))) for rows in (1, 2, 3, 5)}
    assert ran == {1: False, 2: True, 3: False, 5: True}


@pytest.mark.parametrize("kind", ["variable", "captured", "constant", "none"])
def test_both_loaders_reach_the_variant_whatever_the_weights(kind, tmp_path):
    weights = {"variable": tf.Variable, "captured": tf.constant}.get(kind, np.array)(WEIGHTS)
    product = tf.identity if kind == "none" else lambda x: x @ weights
    module = saved(tmp_path / "in", lambda x: tf.nn.softplus(tf.tanh(product(x))), ROWS, state=weights)
    ir.write(optimised(declared(module, "x", 2), telltale(XLA)), tmp_path / "out")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    for rows in (2, 3):
        assert is_variant(served(tmp_path / "out", negative(rows))) == (rows == 2)
        assert is_variant(loaded.step(negative(rows)).numpy()) == (rows == 2)


def test_a_graph_that_is_one_call_reaches_its_variant():
    result = optimised(declared(graph_of(lambda x: tf.nn.softplus(tf.tanh(x)), ROWS), "x0", 2), telltale(XLA))
    with session(result) as opened:
        assert is_variant(outcome(opened, negative(2)))


def test_an_input_that_is_added_twice_reaches_every_version():
    """Grappler regroups the sum, and only in its second round, with no Identity left, sees `y + y`."""
    original = graph_of(lambda x, y: layer(y + (x + y)), ROWS, tf.TensorSpec([]))
    result = session(optimised(declared(original, "x0", 2), telltale()))
    np.testing.assert_allclose(outcome(result, negative(2), 0.25), np.tanh(negative(2) / 2 @ WEIGHTS), rtol=1e-5)
    np.testing.assert_allclose(*(outcome(each, negative(3), 0.25) for each in (result, session(original))), rtol=1e-5)


def test_a_runtime_without_xla_gets_the_original(tmp_path):
    module = saved(tmp_path / "in", layer, ROWS)
    ir.write(optimised(declared(module, "x", 2), telltale(XLA)), tmp_path / "out")
    with without_xla():
        assert not is_variant(served(tmp_path / "out", negative(2)))


def test_a_request_that_fails_a_check_gets_the_original_and_the_next_does_not():
    result = optimised(declared(graph_of(layer, ROWS), "x0", 2), telltale(XLA))
    with session(result) as opened:
        assert [is_variant(outcome(opened, scale * negative(2))) for scale in (1, 1e20, 1)] == [True, False, True]


@pytest.mark.parametrize("scale", [1, 1e20], ids=["variant", "fallback"])
def test_state_is_written_once(scale, tmp_path):
    total = tf.Variable(0.0)

    def step(x):
        y = layer(x)
        total.assign_add(tf.reduce_mean(y * y) * 0 + 1)
        return y

    ir.write(
        optimised(declared(saved(tmp_path / "in", step, ROWS, state=total), "x", 2), telltale(XLA)), tmp_path / "o"
    )
    loaded = tf.saved_model.load(str(tmp_path / "o"))
    assert is_variant(loaded.step(scale * negative(2)).numpy()) == (scale == 1)
    assert loaded.state.numpy() == 1


def test_no_dimension_but_the_batch_is_guessed():
    result = run("compile", graph_of(lambda x: tf.tanh(tf.exp(x) * x + 1), tf.TensorSpec([None, None, 8])))
    assert not variants(result.module)
    assert "open-shape" in {remark.reason.code for remark in result.remarks()}


def test_versions_share_the_weights():
    weights = noise(256, 256)
    original = graph_of(lambda x: tf.tanh(tf.tanh(x @ WEIGHTS @ weights[:64]) @ weights), ROWS)
    result = optimised(declared(original, "x0", 1, 2, 3))
    assert len(variants(result)) == 3
    assert len(ir.to_bytes(result)) < 1.1 * len(ir.to_bytes(original))


def test_optimising_again_replaces_the_versions():
    once = optimised(declared(graph_of(layer, ROWS), "x0", 2), telltale(XLA))
    twice = optimised(declared(ir.from_bytes(ir.to_bytes(once)), "x0", 3), ["drop-versions, clean-up", telltale(XLA)])
    assert len(versions.versions(twice)) == 1 and len(twice.functions) == len(once.functions)
    with session(twice) as opened:
        assert [is_variant(outcome(opened, negative(rows))) for rows in (2, 3)] == [False, True]


def test_a_result_with_an_embedding_can_be_frozen(tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    table, ids = tf.Variable(WEIGHTS), tf.constant([2, 0])
    module = saved(
        tmp_path / "in", lambda i: tf.tanh(tf.gather(table, i) * 2), tf.TensorSpec([2], tf.int32), state=table
    )
    ir.write(result := optimised(module), tmp_path / "out")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    [found] = convert_variables_to_constants_v2(loaded.signatures["serving_default"])(ids)
    assert variants(result)
    np.testing.assert_allclose(found, np.tanh(WEIGHTS[[2, 0]] * 2), rtol=1e-5)


def test_two_results_share_one_graph():
    models = {"a": graph_of(layer, ROWS), "b": graph_of(lambda x: 2 * layer(x), ROWS)}
    with v1.Session(graph=tf.Graph()) as opened:
        for name, module in models.items():
            tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(optimised(module))), name=name)
        a, b = opened.run(["a/y:0", "b/y:0"], {"a/x0:0": negative(1), "b/x0:0": negative(1)})
    np.testing.assert_allclose(b, 2 * a, rtol=1e-5)


def test_the_portable_pipeline_leaves_no_xla_even_of_an_earlier_run():
    compiled = optimised(ir.read(EXAMPLE), "default")
    assert any(variant.needs_xla for variant in variants(compiled))
    nodes = [node for body in optimised(compiled, "portable").bodies() for node in body]
    assert not [node for node in nodes if must_compile(node) or node.op.startswith("Xla")]


def test_an_excluded_node_is_kept_from_auto_clustering_in_every_version():
    result = optimised(graph_of(layer, ROWS), COMPILE_ALL.replace("strict,", "strict, exclude_ops=[Tanh],"))
    wishes = [node.attrs.get("_XlaCompile") for body in result.bodies() for node in body if node.op == "Tanh"]
    assert wishes == [False, False]


def test_pins_stay_unless_hardware_is_described():
    module = ir.parse("passman-ir 1\n\nx = Placeholder() {dtype=float32}\ny = Neg(x) @/device:GPU:1\n")
    assert optimised(module, "default").graph["y"].device == module.graph["y"].device


def test_a_step_with_no_shape_to_check_runs():
    with session(optimised(graph_of(lambda: layer(tf.random.uniform([2, 3], -2, -1))), telltale(XLA))) as opened:
        assert is_variant(outcome(opened))


def test_an_imported_graph_keeps_its_gradient():
    def gradient(module):
        with session(module) as opened:
            y, x = map(opened.graph.get_tensor_by_name, ("y:0", "x0:0"))
            return opened.run(tf.gradients(y, x), {x: noise(1, 3)})

    original = graph_of(lambda x: tf.tanh(tf.nn.relu(x @ WEIGHTS) * 0.3 + 0.1), ROWS)
    result = optimised(original)
    assert variants(result)
    np.testing.assert_allclose(gradient(result), gradient(original), rtol=1e-4)


def test_a_variant_is_one_call_although_its_checks_read_more_inputs_than_its_result():
    def checked(x, ids):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(ids * ids * 2 < 9), data=["large"])]):
            return tf.tanh(tf.tanh(x) * x + 1)

    result = optimised(graph_of(checked, tf.TensorSpec([2, 3]), tf.TensorSpec([2, 3], tf.int32)))
    [variant] = variants(result)
    assert sum(map(must_compile, result.functions[variant.function].graph)) == 1


def test_variables_go_around_the_switches(tmp_path):
    """A switch for each would cost a model of many small variables a tenth of its speed."""
    scales = [tf.Variable(1.0 + n) for n in range(20)]

    def step(x):
        tf.raw_ops.Assert(condition=tf.reduce_all(x < 9), data=["a long message " * 20])
        return tf.nn.softplus(tf.tanh(tf.add_n([x * scale for scale in scales])))

    result = optimised(declared(saved(tmp_path / "in", step, ROWS, state=scales), "x", 2), telltale(XLA))
    [made] = versions.versions(result).values()
    assert sum(node.op == "Switch" for node in result.functions[made.dispatcher].graph) < 10
    ir.write(result, tmp_path / "out")
    assert [is_variant(served(tmp_path / "out", negative(rows))) for rows in (2, 3)] == [True, False]


def test_a_size_that_is_an_argument_is_compiled_in_and_checked(tmp_path):
    table = tf.Variable(-np.abs(noise(9, 3)))

    def step(ids, like):
        size = tf.shape(like)[0]
        rows = tf.gather(table, ids + size * 0)  # a look-up stays outside the versions, and so does what it needs
        return tf.nn.softplus(tf.tanh(tf.reshape(tf.tanh(rows) * 2, [size, -1])))

    module = saved(tmp_path / "in", step, tf.TensorSpec([4], tf.int32), tf.TensorSpec([None]), state=table)
    result = optimised(ir.with_workload(module, feeds=[{"like": (2,)}]), telltale(XLA))
    [variant] = variants(result)
    assert "Reshape" not in {node.op for node in result.functions[variant.function].graph}
    ir.write(result, tmp_path / "out")
    answers = [served(tmp_path / "out", np.arange(4, dtype=np.int32), np.zeros(size, np.float32)) for size in (2, 3)]
    assert [(answer.shape, is_variant(answer)) for answer in answers] == [((2, 6), True), ((3, 4), False)]
