"""`passman reduce` and `passman fuzz`, from the command line to the test that they write."""

import runpy

import planted
import pytest
from click.testing import CliRunner

from passman import ir, testing
from passman.cli import main
from passman.testing.inputs import Inputs
from passman.testing.reduction.functions import narrower
from passman.testing.reduction.specimen import Specimen

FAULTY = planted.__file__
IMAGES = """
x = Placeholder() {dtype=float32, shape=[?,16,16,8]}
widths = Const() {value=int32[4,2](0, 0, 1, 1, 1, 1, 0, 0)}
w = Const() {value=float32[3,3,8,8](0.5, -0.25, 0.125, ...)}
first = Tanh(x)
layer = StatefulPartitionedCall(first, widths, w) {f=@outer, Tout=(float32,)}
count = Size(layer)
doubled = AddV2(layer, layer)
y = Relu(doubled)
signature serving_default(images = x) -> (y = y, count = count)

func outer(a: float32, b: int32, c: float32) -> (r: float32) {
  negated = Neg(a)
  call = inner(negated, b, c)
  return call
}

func inner(a: float32, b: int32, c: float32) -> (r: float32) {
  padded = Pad(a, b)
  conv = Conv2D(padded, c) {strides=(1, 1, 1, 1), padding="VALID"}
  return conv
}
"""
TIED = IMAGES.replace("y = Relu(doubled)", 'unused = Neg(x)\ny = Relu(doubled) {_class=("loc:@unused",)}')


def passman(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def replay(path):
    [test] = (value for name, value in runpy.run_path(str(path)).items() if name.startswith("test_"))
    with pytest.raises(testing.Failure) as caught:
        test()
    return caught.value


@pytest.mark.parametrize(
    ("model", "pipeline", "guilty", "check", "nodes"),
    [
        (IMAGES, "inline,forward-identities,{}:inline_padding{{planted}},prune", "inline-padding", "answers", 5),
        (IMAGES, "prune,{}:fold_size{{planted}},inline", "fold-size", "valid", 2),
        (TIED, "inline,{}:remove_dead_nodes{{planted}}", "remove-dead-nodes", "valid", 4),
    ],
    ids=["wrong answers", "a crash", "invalid output"],
)
def test_the_guilty_pass_is_found_and_the_model_shrunk(model, pipeline, guilty, check, nodes, tmp_path):
    (path := tmp_path / "model.pmir").write_text(ir.to_text(ir.parse(model)))
    done = passman("reduce", path, "--pipeline", pipeline.format(FAULTY), "-o", tmp_path / "test_it.py")
    assert done.exit_code == 0, done.output
    assert f"the pass {guilty!r}" in done.output
    failure = replay(tmp_path / "test_it.py")
    assert (failure.pass_.name, failure.check) == (guilty, check)
    assert failure.nodes <= nodes
    assert "16" not in "".join(str(node.attrs.get("shape")) for node in failure.module.graph)


def test_a_sound_pipeline_leaves_nothing_to_reduce(tmp_path):
    (path := tmp_path / "model.pmir").write_text(ir.to_text(ir.parse(IMAGES)))
    done = passman("reduce", path, "--pipeline", "inline,prune", "-o", tmp_path / "test_it.py")
    assert (done.exit_code, "nothing to reduce" in done.output) == (1, True)
    assert not (tmp_path / "test_it.py").exists()


def test_shrinking_does_not_drift_to_another_failure():
    def fragile(module):
        ops = {node.op for node in module.graph}
        if "Relu" not in ops:
            raise KeyError
        return 1 / ("Tanh" not in ops) and module

    failure = testing.reduce(fragile, IMAGES)
    assert "ZeroDivisionError" in failure.cause
    assert sorted(node.op for node in failure.module.graph) == ["Placeholder", "Relu", "Tanh"]


def test_ops_that_the_interpreter_lacks_run_in_tensorflow():
    pytest.importorskip("tensorflow")
    model = IMAGES.replace("Tanh(x)", "Softsign(x)").replace("AddV2(layer, layer)", "Sub(half, layer)")
    model = model.replace("count = Size", "half = Const() {value=float32[](0.5)}\ncount = Size")
    failure = testing.reduce(f"{FAULTY}:constants_to_the_right{{planted}}", model)
    assert sorted(node.op for node in failure.module.graph) == ["Const", "Placeholder", "Sub"]


def test_large_feeds_and_odd_names_survive_in_the_reproducer(tmp_path):
    name = r'"a\"\"\"\\\n\x1b"'
    model = f"{name} = Placeholder() {{dtype=float32, shape=[300]}}\nc = Const() {{value=float32[](1.0)}}\n"
    model += f"y = Sub(c, {name})\nsignature serving_default(x = {name}) -> (y = y)"
    with pytest.raises(testing.Failure) as caught:
        testing.check(f"{FAULTY}:constants_to_the_right{{planted}}", model, feeds={"x": range(300)})
    caught.value.write_test(tmp_path / "test_it.py")
    again = replay(tmp_path / "test_it.py")
    assert again.module == caught.value.module
    assert again.inputs.feeds["x"].tolist() == list(range(300))


def test_a_reproducer_moves_with_its_pass(tmp_path):
    (folder := tmp_path / "first {place}").mkdir()
    (folder / "tests").mkdir()
    (folder / "mine.py").write_text("def broken(module, level=1):\n    raise KeyError(level)")
    with pytest.raises(testing.Failure) as caught:
        testing.check(f'"{folder}/mine.py"{{level=2}}', IMAGES)
    caught.value.write_test(folder / "tests/test_it.py")
    assert "KeyError: 2" in replay(folder.rename(tmp_path / "second, place") / "tests/test_it.py").cause


def test_a_failure_on_a_longer_model_shows_only_the_change():
    def relu_to_neg(edit):
        edit.update(edit.body.graph["y"], op="Neg")

    chain = "".join(f"x{n + 1} = Identity(x{n})\n" for n in range(20))
    with pytest.raises(testing.Failure) as caught:
        testing.check(relu_to_neg, f"x0 = Placeholder() {{dtype=float32, shape=[8]}}\n{chain}y = Relu(x20)\nfetch y")
    assert "+y = Neg(x20)" in str(caught.value) and "x10" not in str(caught.value)


def test_fuzz_on_the_command_line(tmp_path):
    done = passman("fuzz", f"{FAULTY}:skip_monotonic{{planted}}", "-o", tmp_path / "test_it.py")
    assert (done.exit_code, "Shrunk to 4 nodes" in done.output) == (1, True)
    assert replay(tmp_path / "test_it.py").check == "answers"
    assert "No failure: prune changed" in passman("fuzz", "prune", "-n", 10).output
    idle = passman("fuzz", "none", "--seconds", 0)
    assert (idle.exit_code, "never fired in 1 modules" in idle.output, "--from MODEL" in idle.output) == (3, True, True)
    for mistake in (["--favour", "Rellu"], ["--without", "loop"], ["--skip", "valid"]):
        assert passman("fuzz", "prune", *mistake).exit_code == 2


def test_a_fault_on_resnet50(request):
    zoo = request.config.getoption("--zoo") or pytest.skip("needs --zoo")
    failure = testing.reduce(f"inline,{FAULTY}:inline_padding{{planted}},prune", ir.read(zoo / "resnet50.pb"))
    assert failure.pass_.name == "inline-padding"
    assert failure.nodes <= 10


def test_a_loop_keeps_a_parameter_that_it_only_hands_to_another():
    module = ir.parse("""
    x = Placeholder() {dtype=bool, shape=[]}
    loop = While(x, x, x) {cond=@test, body=@trip}
    signature serving_default(x = x) -> (y = loop)
    func test(a: bool, b: bool, c: bool) -> (r: bool) {
      return a
    }
    func trip(a: bool, b: bool, c: bool) -> (r: bool, s: bool, t: bool) {
      return b, b, c
    }
    """)
    [narrowed] = narrower(Specimen.of(module, Inputs(), may_use_tensorflow=False))
    assert [value.node for value in narrowed.module.functions["trip"].params] == ["a", "b"]
