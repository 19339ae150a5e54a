"""`passman compare`. All tests but the last share one worker, since starting it takes seconds."""

import numpy as np
import pytest
from click.testing import CliRunner

from passman.cli import main
from passman.comparing import comparison
from passman.comparing.shrinking import shrink, summary
from passman.comparing.worker import Worker

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


@pytest.fixture(scope="module")
def worker():
    yield (shared := Worker())
    shared.stop()


@pytest.fixture
def compare(worker, tmp_path, monkeypatch):
    class Borrowed:
        call = staticmethod(worker.call)

        class stop:
            alive = True

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(comparison, "Worker", Borrowed)
    return run


def run(*arguments, options=""):
    result = CliRunner().invoke(main, ["compare", *arguments, f"--cluster=local{{timing_seconds=0{options}}}"])
    return result.exit_code, result.output


def graph(path, make, shape=(None, 64), dtype=tf.float32):
    with tf.Graph().as_default() as built:
        tf.identity(make(v1.placeholder(dtype, shape, name="x")), name="y")
    tf.io.write_graph(built, ".", path, as_text=path.endswith("txt"))


def saved(path, scale):
    model = tf.Module()
    model.scale = tf.Variable(scale)
    spec = tf.TensorSpec([None, 64], name="x")
    tf.saved_model.save(model, path, tf.function(lambda x: x * model.scale).get_concrete_function(spec))


def test_models_that_agree_in_any_container(compare):
    saved("a", 2.0), saved("b", 2.0), graph("c.pbtxt", lambda x: x + x)
    status, said = compare("a", "b", "--feed=x=2,64", "--feed=x=5,64")
    assert status == 0 and said.count("no difference") == 4 and "warm-up" in said
    assert "serving_default(x=[5,64]), in tf.saved_model.load" in said
    assert compare("a", "c.pbtxt")[0] == compare("c.pbtxt", "a")[0] == 0


def test_a_frozen_model_is_checked_under_both_loaders(compare):
    saved("a", 2.0)
    assert CliRunner().invoke(main, ["opt", "a", "-o", "frozen", "-p", "freeze"]).exit_code == 0
    status, said = compare("a", "frozen")
    assert status == 0 and "in tf.saved_model.load" in said


def test_other_weights_differ(compare):
    saved("a", 2.0), saved("b", 2.002)
    status, said = compare("a", "b")
    assert status == 1 and "The models differ" in said
    assert compare("a", "b", "--tolerance=0.01")[0] == 0


def test_the_smallest_input_is_shown_and_saved(compare):
    graph("a.pb", tf.identity), graph("b.pb", lambda x: tf.where(tf.equal(x, 255), 0.0, x))
    status, said = compare("a.pb", "b.pb", "--feed=x=32,64", "--save=found.npz")
    assert status == 1 and "x:0: float32[1,64] = all 0.0, except [0, " in said and "] = 255.0\n" in said
    assert "- request 1: output 'y:0' is 0.0" in compare("a.pb", "b.pb", "--requests=found.npz")[1]


def test_a_checkpoint_beside_a_meta_graph_is_restored(compare):
    for name, value in [("a", 2.0), ("b", 3.0)]:
        with tf.Graph().as_default(), v1.Session() as session:
            tf.multiply(v1.placeholder(tf.float32, [4], name="x"), scale := v1.Variable(1.0), name="y")
            session.run(scale.assign(value))
            v1.train.Saver().save(session, f"./{name}")
    assert (compare("a.meta", "a.meta", "--fetch=y")[0], compare("a.meta", "b.meta", "--fetch=y")[0]) == (0, 1)


def test_what_cannot_be_compared_is_no_agreement(compare):
    graph("a.pb", lambda x: tf.debugging.check_numerics(x / 0, "bad"))
    status, said = compare("a.pb", "a.pb")
    assert status == 1 and "the first model does not run" in said and "--requests" in said
    graph("open.pb", tf.tanh, [None, None])
    assert compare("open.pb", "open.pb")[0] == 2
    graph("b.pb", tf.tanh)
    with open("odd.pbtxt", "w") as file:  # noqa: PTH123
        file.write('node {name: "y" op: "Unheard"}')
    status, said = compare("b.pb", "odd.pbtxt")
    assert status == 1 and "cannot be loaded: Op type not registered 'Unheard'" in said


def test_a_hang_is_a_difference_and_a_crash_of_the_first_model_is_not(tmp_path, monkeypatch):
    class Fragile(Worker):
        def call(self, method, *arguments, timeout):
            if method == "expected" and arguments[0].name == "both signs":
                super().call("time", ["A"], timeout=timeout)
                self.process.kill()
            return super().call(method, *arguments, timeout=timeout)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(comparison, "Worker", Fragile)
    graph("a.pb", tf.identity), graph("b.pb", lambda x: tf.while_loop(lambda x: tf.equal(x[0, 0], 0), tf.sin, [x])[0])
    status, said = run("a.pb", "b.pb", options=",timeout_seconds=2")
    assert "the first model fails on both signs, so that is not checked: TensorFlow crashed" in said
    assert status == 1 and "- zeros: the step fails: TensorFlow did not finish within 2 s" in said


def test_shrinking_keeps_what_matters():
    def differs(arrays):
        return arrays["a"].shape == arrays["b"].shape and bool(((arrays["a"] > 2.9) & (arrays["b"] != 0)).any())

    start = {"a": np.linspace(0, 3.14, 4096, dtype=np.float32).reshape(64, 64), "b": np.full((64, 64), 7)}
    small = shrink(start | {"c": np.ones(20)}, {"a": (0,), "b": (0,), "c": ()}, differs, 60)
    assert differs(small) and small["a"].shape == (1, 64) and summary(small["c"]) == "all 0.0"
    assert small["a"][small["a"] != 0].tolist() == [3] and np.count_nonzero(small["b"]) == 1
