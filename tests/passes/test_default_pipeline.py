import contextlib

import numpy as np
import pytest
from support import EAGER, EXAMPLE, build
from tensorflow_runs import run_step

import passman
from passman import ir
from passman.comparing.inputs import complete
from passman.ir import steps


def optimise(module, *cluster):
    return passman.PassManager("default", *cluster).run(module)


def assert_same_answers(original, result):
    expected, found = run_step(original), run_step(result)
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=1e-4 * np.abs(value).max())


def test_the_example_is_compiled_and_stays_portable():
    original = ir.read(EXAMPLE)
    result = optimise(original)
    assert result.speed_up > 1.2
    assert [
        variant.needs_xla for each in ir.versions.versions(result.module).values() for variant in each.variants
    ] == [True]
    assert not any(node.device for body in result.module.bodies() for node in body)
    assert result.module.graph["image"].attrs["shape"].dims[0] is None
    assert_same_answers(original, result.module)


def test_the_result_is_the_same_to_the_byte():
    assert len({ir.to_bytes(optimise(ir.read(EXAMPLE)).module) for _ in range(2)}) == 1


def test_a_model_with_nothing_to_gain_is_left_alone():
    def make(edit):
        x = edit.add("Placeholder", dtype="float32", shape=(512, 512))
        return edit.add("MatMul", x, x)

    module = build(make)
    assert optimise(module).module is module


def test_a_cluster_that_measures_tries_more_and_keeps_the_answers():
    pytest.importorskip("tensorflow")
    original = ir.read(EXAMPLE)
    result = optimise(original, "local{timing_seconds=0.2}")
    assert result.cost_before.is_measured
    assert [record.changed for record in result.records if record.name == "if-measured"] == [True]
    assert not [
        remark.message for record in result.records for remark in record.remarks() if remark.reason.code == "dropped"
    ]
    assert_same_answers(original, result.module)


def test_the_guessed_step_leaves_out_stray_views_but_not_an_update():
    edit = ir.Module().body().edit()
    x = edit.add("Tanh", edit.add("Placeholder", dtype="float32", shape=()))
    edit.add("ZerosLike", x, name="stray")
    edit.add("Identity", edit.add("Exp", x), name="answer")
    update = edit.add("AssignAddVariableOp", edit.add("VarHandleOp", dtype="float32", shape=ir.Shape(())), x)
    edit.add("Identity", x, name="loss", controls=[update])
    assert set(ir.step(edit.finish()).outputs) == {"answer:0", "loss:0"}


def test_real_files_go_through(public_graph):
    ir.verify(optimise(ir.read(public_graph)).module)


def answers_under_both_loaders(path):
    """Each signature's outputs on made-up inputs, where the loader takes the model and the signature takes those."""
    tf = pytest.importorskip("tensorflow")
    module, found = ir.read(path), {}
    with contextlib.suppress(Exception):
        found["loaded"] = loaded = tf.saved_model.load(str(path))
    for name, signature in steps.public_signatures(module.graph).items():
        graph = module.graph.with_same_edges(signatures={**module.graph.signatures, steps.STEP: signature})
        stepped = module.with_graphs({None: graph})
        with contextlib.suppress(Exception):
            feeds = complete(stepped, {}).arrays
            found |= {("session", name, key): value for key, value in run_step(stepped, feeds).items()}
            outputs = loaded.signatures[name](**{key: tf.constant(value) for key, value in feeds.items()})
            found |= {("object", name, key): value.numpy() for key, value in outputs.items()}
    return found | {"loaded": np.array("loaded" in found)}


@pytest.mark.parametrize("pipeline", ["default", EAGER], ids=["default", "eager"])
def test_real_saved_models_load_and_answer_as_before(public_graph, pipeline, tmp_path):
    if not public_graph.is_dir():
        pytest.skip("not a SavedModel")
    ir.write(passman.PassManager(pipeline).run(ir.read(public_graph)).module, tmp_path / "out")
    expected, found = map(answers_under_both_loaders, (public_graph, tmp_path / "out"))
    assert found["loaded"] >= expected.pop("loaded")
    for key, value in expected.items():
        if value.dtype.kind == "f":
            np.testing.assert_allclose(found[key], value, atol=1e-4 * np.abs(value).max(), err_msg=str(key))
        else:
            np.testing.assert_array_equal(found[key], value, err_msg=str(key))
