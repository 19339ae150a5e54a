"""No conversion loses weights or assets, and each says what else it leaves behind."""

import shutil

import numpy as np
import pytest
from formats import samples
from formats.samples import load, message, store

from passman import ir
from passman.ir.formats.losses import left_behind
from passman.ir.formats.writing import destination


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def save_meta_graph(tf, prefix, version=2):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        tf.identity(tf.Variable(3.0), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=version).save(session, str(prefix), write_state=False)
    return prefix.with_name(f"{prefix.name}.meta")


def restored(tf, meta, prefix):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph(str(meta)).restore(session, str(prefix))
        return session.run("y:0")


def notes(module, path):
    return " ".join(left_behind(module, destination(module, path)[1]))


@pytest.mark.parametrize("kind", samples.TEXTS)
@pytest.mark.parametrize(("source", "target"), [("in.pb", "out.pb"), ("in.pb.gz", "out.pbtxt"), ("in.pbtxt", "out.pb")])
def test_a_file_named_like_a_graph_def_keeps_its_container(kind, source, target, tmp_path):
    module = ir.read(store(message(kind), tmp_path / source, "txt" in source))
    ir.write(module, tmp_path / target)
    assert load(kind, tmp_path / target, "txt" in target) == message(kind)
    assert not notes(module, tmp_path / target)


def test_a_graph_def_says_what_it_lacks(tmp_path):
    said = notes(ir.read(samples.saved_model(tmp_path / "in")), tmp_path / "out.pb")
    assert "stay behind: notes, outputs." in said
    assert "For serving_default, feed input:0 and fetch head/output:0." in said
    assert "tfhub_module.pb" in said


@pytest.mark.parametrize("version", [1, 2])
def test_the_checkpoint_goes_with_a_meta_graph(tf, version, tmp_path):
    module = ir.read(save_meta_graph(tf, tmp_path / "in.ckpt-1", version))
    for _ in range(2):  # the second time replaces the first
        ir.write(module, tmp_path / "to" / "out.meta")
    assert restored(tf, tmp_path / "to" / "out.meta", tmp_path / "to" / "out") == 3


def test_the_checkpoint_moves_between_a_meta_graph_and_a_saved_model(tf, tmp_path):
    ir.write(ir.read(save_meta_graph(tf, tmp_path / "in")), tmp_path / "saved" / "saved_model.pb")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "saved"))
        assert session.run("y:0") == 3
    ir.write(ir.read(tmp_path / "saved"), tmp_path / "out.meta")
    assert restored(tf, tmp_path / "out.meta", tmp_path / "out") == 3


def test_no_other_checkpoint_is_replaced(tf, tmp_path):
    module = ir.read(save_meta_graph(tf, tmp_path / "in"))
    shutil.copy(tmp_path / "in.index", tmp_path / "other.index")
    before = samples.files(tmp_path)
    for name, cause in [("other.meta", "would replace"), ("in.index", "change the input"), ("out.pb", "weights")]:
        with pytest.raises(ir.UsageError, match=cause):
            ir.write(module, tmp_path / name)
    assert samples.files(tmp_path) == before
    ir.write(module, tmp_path / "in.meta.txt")  # it shares the input's
    assert samples.files(tmp_path).keys() - before.keys() == {"in.meta.txt"}


def test_a_meta_graph_and_its_checkpoint_appear_together_or_not_at_all(tf, tmp_path):
    module = ir.read(save_meta_graph(tf, tmp_path / "in"))
    (tmp_path / "in.index").unlink()
    with pytest.raises(ir.ModelError):
        ir.write(module, tmp_path / "to" / "out.meta")
    assert not list((tmp_path / "to").iterdir())


@pytest.mark.parametrize("state", ["variable", "mutable table", "asset", "static table"])
def test_one_file_must_hold_all_the_state(tf, state, tmp_path):
    model = tf.Module()
    if state == "variable":
        model.state = tf.Variable(np.int64(1))
    elif state == "mutable table":
        model.state = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    elif state == "asset":
        (tmp_path / "words").write_text("a\nb\n")
        lines = tf.lookup.TextFileInitializer(str(tmp_path / "words"), tf.string, -2, tf.int64, -1)
        model.state = tf.lookup.StaticHashTable(lines, 0)
    else:
        model.state = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    tf.saved_model.save(model, tmp_path / "in")
    module = ir.read(tmp_path / "in")
    if state == "static table":
        assert "run NoOp once" in notes(module, tmp_path / "out.pb")
        ir.write(module, tmp_path / "out.pb")
        return
    for name in ("out.pb", "out.pbtxt.gz", "out.pmir"):
        with pytest.raises(ir.UsageError, match=r"no place for the (weights|model's assets)"):
            ir.write(module, tmp_path / name)
    assert not list(tmp_path.glob("out*"))
