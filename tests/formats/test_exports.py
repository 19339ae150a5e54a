"""The tensors that custom gradients capture can move to another function."""

import numpy as np
import pytest
from formats import samples

import passman
from passman import ir
from passman.ir.formats.exports import with_exports_moved

X = np.linspace(-2, 2, 6, dtype=np.float32)


@pytest.fixture(scope="module")
def swish(tmp_path_factory):
    tf = pytest.importorskip("tensorflow")
    model = tf.Module()
    model.w = tf.Variable(1.5)
    model.f = tf.function(lambda x: tf.nn.silu(x * model.w), input_signature=[tf.TensorSpec([None])])
    folder = tmp_path_factory.mktemp("swish")
    tf.saved_model.save(model, folder)
    return folder


def outlined(module, suffix):
    """Move the whole body of each function that exports a node into a new function."""
    for old in [function for function in module.functions.values() if function.graph.exports]:
        body = module.body(old.name)
        results = [(value, body.dtype(value)) for value in old.results]
        new = ir.Function.build(old.name + suffix, old.graph, results, targets=old.targets, is_stateful=True)
        module = with_exports_moved(module.with_functions([new]), old.name, new.name, list(new.graph.ids))

        edit = module.body(old.name).edit()
        dtypes = tuple(dtype for _, dtype in results)
        call = edit.add("StatefulPartitionedCall", *old.params, f=ir.FuncRef(new.name), Tout=dtypes)
        for port, value in enumerate(old.results):
            edit.redirect(value, call.output(port))
        for node in old.graph:
            if node.op != "_Arg":
                edit.remove(node, after=call)
        module = edit.finish()
    return module


def value_and_gradients(folder):
    import tensorflow as tf

    model, x = tf.saved_model.load(folder), tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model.f(x)
    return np.hstack([y, *tape.gradient(y, [x, model.w])])


def test_a_moved_custom_gradient_loads_differentiates_and_saves_again(swish, tmp_path):
    import tensorflow as tf

    source, expected = swish, value_and_gradients(swish)
    for suffix in ("_once", "_twice"):
        module = outlined(ir.read(source), suffix)
        exporting = [function.name for function in module.functions.values() if function.graph.exports]
        assert exporting
        assert all(name.endswith(suffix) for name in exporting)
        source = tmp_path / suffix
        ir.write(passman.PassManager("prune", price=False).run(module).module, source)
        assert [name for name, f in ir.read(source).functions.items() if f.graph.exports] == exporting
        np.testing.assert_allclose(value_and_gradients(source), expected, rtol=1e-6)

    tf.saved_model.save(tf.saved_model.load(source), tmp_path / "again")
    np.testing.assert_allclose(value_and_gradients(tmp_path / "again"), expected, rtol=1e-6)


def capturing(tmp_path):
    text = f"""meta_info_def {{ tags: "serve" }} graph_def {{ {samples.calls("Neg", "Neg")} }}
        object_graph_def {{ nodes {{ captured_tensor {{ name: "call:0" concrete_function: "f0" }} }} }}"""
    return ir.read(samples.store(samples.message("MetaGraphDef", text), tmp_path / "in.meta"))


def test_renames_before_and_after_a_move_reach_the_object_graph(tmp_path):
    edit = capturing(tmp_path).body("f0").edit()
    edit.rename("call", "before")
    edit = with_exports_moved(edit.finish(), "f0", "f1", {"before": "call"}).body("f1").edit()
    edit.rename("call", "after")
    ir.write(edit.finish(), tmp_path / "out.meta")
    captured = samples.load("MetaGraphDef", tmp_path / "out.meta").object_graph_def.nodes[0].captured_tensor
    assert (captured.concrete_function, captured.name) == ("f1", "after:0")


def test_an_export_cannot_move_to_a_missing_node(tmp_path):
    with pytest.raises(ir.ModelError, match="no such node"):
        with_exports_moved(capturing(tmp_path), "f0", "f1", {"call": "absent"})
