"""Reading and writing the values of variables, judged by TensorFlow."""

import numpy as np
import pytest
from support import run

from passman import ir
from passman.ir import variables

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = tf.Module()
    model.fixed, model.counter, model.tuned = (tf.Variable([n, n], name=f"v{n}", dtype=tf.float32) for n in (1, 2, 3))
    model.tune = tf.function(lambda: model.tuned.assign([0, 0]), input_signature=[])
    serve = tf.function(lambda: model.fixed * model.tuned + model.counter.assign_add([1, 1]), input_signature=[])
    folder = tmp_path_factory.mktemp("saved")
    tf.saved_model.save(model, folder, signatures=serve)
    return folder


def served(folder):
    return tf.saved_model.load(folder).signatures["serving_default"]()["output_0"].numpy().tolist()


def test_writes_are_found_in_signatures_and_in_the_functions_of_objects(saved):
    module = ir.read(saved)
    found = {
        name: (v.is_read_only, variables.value(module, name).numpy()[0]) for name, v in variables.find(module).items()
    }
    assert found == {"v1": (True, 1), "v2": (False, 2), "v3": (False, 3)}


def test_a_new_value_is_written_and_the_module_that_it_came_from_is_unchanged(saved, tmp_path):
    module = ir.read(saved)
    ir.write(variables.with_value(module, "v1", [10, 20]), tmp_path / "out")
    assert served(tmp_path / "out") == [33, 63]
    assert served(saved) == [6, 6]
    assert variables.value(module, "v1") == ir.Tensor.of([1.0, 1.0])


def test_mistakes_are_named(saved):
    module = ir.read(saved)
    with pytest.raises(ir.ModelError, match=r"it is a float32\[2\], but the new value is a float32\[3\]"):
        variables.with_value(module, "v1", [1, 2, 3])
    with pytest.raises(ir.ModelError, match="no variable 'V1'; did you mean 'v1'"):
        variables.value(module, "V1")
    with pytest.raises(ir.ModelError, match="run `freeze` or `cut` first"):
        variables.with_new_variable(module, "new", 1.0)


def test_one_part_of_a_partitioned_variable_is_replaced(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.get_variable("w", [5, 2], initializer=v1.ones_initializer(), partitioner=v1.fixed_size_partitioner(2))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "in"))
    module = variables.with_value(ir.read(tmp_path / "in.meta"), "w/part_1", [[2, 3], [4, 5]])
    ir.write(module, tmp_path / "out.meta")
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(str(tmp_path / "out.meta")).restore(session, str(tmp_path / "out"))
        assert np.concatenate(session.run(v1.global_variables())).tolist() == [[1, 1]] * 3 + [[2, 3], [4, 5]]


@pytest.mark.parametrize("saver", ["in the top graph", "in functions", "gone"])
def test_a_new_variable_is_restored_and_saved(saver, saved, tmp_path):
    module = ir.read(saved)
    if saver == "gone":
        model = tf.Module()
        tf.saved_model.save(model, tmp_path / "in", tf.function(lambda: tf.ones(1), input_signature=[]))
        module = ir.read(tmp_path / "in")
    module = run("cut{outputs=[output_0]}" if saver == "in functions" else "freeze", module).module
    edit = variables.with_new_variable(module, "new", [7.0, 8.0]).body().edit()
    edit.add("ReadVariableOp", ir.Value("new"), name="read", dtype=ir.DType.FLOAT32)
    ir.write(edit.finish(), tmp_path / "out")
    assert variables.value(ir.read(tmp_path / "out"), "new") == ir.Tensor.of([7.0, 8.0])
    with v1.Session(graph=tf.Graph()) as session:
        meta = v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        assert session.run("read:0").tolist() == [7, 8]
        v1.train.Saver(saver_def=meta.saver_def).save(session, str(tmp_path / "later"), write_meta_graph=False)
    assert tf.train.load_variable(str(tmp_path / "later"), "new").tolist() == [7, 8]
