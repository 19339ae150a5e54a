"""`check`, `fuzz` and the golden files, as a pass author meets them."""

import attrs
import pytest

import passman
from passman import ir, testing

pytest_plugins = ["passman.testing.fixtures"]

X = "x = Placeholder() {dtype=float32, shape=[8]}\n"
RELU = X + "y = Relu(x)\nsignature serving_default(x = x) -> (y = y)\n"


def swapping(old, new):
    def swap(edit):
        for node in edit.body:
            if node.op == old:
                edit.update(node, op=new)

    return swap


def becoming(text):
    return lambda module: ir.parse(text)


def failure_of(*arguments, **options):
    with pytest.raises(testing.Failure) as caught:
        testing.check(*arguments, **options)
    return caught.value


def test_a_change_of_answers_fails_unless_it_is_meant():
    failure = failure_of(swapping("Relu", "Tanh"), RELU)
    assert "output 'y' is" in str(failure)
    assert "y = Relu(x)" in str(failure).partition("After:")[0]
    assert "y = Tanh(x)" in str(failure).partition("After:")[2]
    assert testing.check(swapping("Relu", "Tanh"), RELU, skip=["answers"]).graph["y"].op == "Tanh"


def test_given_feeds_are_used():
    testing.check(swapping("Relu", "Abs"), RELU, feeds={"x": range(8)})
    failure_of(swapping("Relu", "Abs"), RELU, feeds={"x": range(-1, 7)})


def test_rounding_is_no_failure_even_where_it_tips_a_floor():
    model = X + "a = Const() {value=float32[](%s)}\ns = Mul(x, a)\ny = Floor(s)\nfetch y"
    testing.check(becoming(model % "0.99999994"), model % "1.0", feeds={"x": [n + 0.5 for n in range(8)]})
    with pytest.raises(testing.RunError, match="turns on rounding"):
        testing.check(becoming(model % "0.99999994"), model % "1.0", feeds={"x": range(8)})
    failure_of(becoming(model % "0.9"), model % "1.0", feeds={"x": [n + 0.5 for n in range(8)]})


def test_random_nodes_may_be_renamed_but_not_merged():
    model = "s = Const() {value=int32[1](4)}\nA = RandomUniform(s) {dtype=float32}\n"
    model += "B = RandomUniform(s) {dtype=float32}\ny = Sub(A, B)\nfetch y"
    testing.check(becoming(model.replace("A", "second").replace("B", "first")), model)
    failure_of(becoming(model.replace("(A, B)", "(A, A)")), model)


def test_a_lost_print_is_a_lost_effect():
    model = X + 't = Const() {value=string[]("tick")}\np = PrintV2(t)\ny = Neg(x) ^p\nfetch y'
    assert "what is printed" in failure_of(becoming(model.replace(" ^p", "")), model).cause


def test_only_what_is_fetched_must_be_kept():
    model = X + "y = Relu(x)\nunused = Neg(y)\nfetch y"
    assert "unused" not in testing.check("prune", model).graph
    failure_of(swapping("Relu", "Tanh"), model)


def test_a_lost_signature_fails():
    assert failure_of(becoming(RELU.replace("serving_default", "other")), RELU).check == "interface"


def test_an_attribute_that_cannot_be_written_fails():
    def annotate(edit):
        edit.update("y", attrs=edit.node("y").attrs | {"_note": frozenset()})

    assert "cannot be written" in failure_of(annotate, RELU).cause


def test_an_xla_cluster_may_not_wait_for_a_loop_that_it_feeds():
    model = X + (
        'p = Placeholder() {dtype=bool, shape=[]}\nc = Enter(p) {frame_name="f", is_constant=true}\n'
        'a = Neg(x) MARK\ni = Enter(a) {frame_name="f", is_constant=true}\ne = Enter(x) {frame_name="f"}\n'
        "m = Merge(e, n)\ns = Switch(m, c)\nb = AddV2(s:1, i)\nn = NextIteration(b)\nout = Exit(s)\n"
        "y = Neg(out) MARK\nfetch y"
    )
    failure = failure_of(becoming(model.replace("MARK", '{_XlaCluster="c"}')), model.replace("MARK", ""))
    assert (failure.check, "closes a cycle" in failure.cause) == ("xla", True)


def test_answers_that_cannot_be_compared_do_not_pass_in_silence():
    model = X + "z = Const() {value=int32[1](5)}\nr = Reshape(x, z)\ny = Relu(r)\nfetch y"
    with pytest.raises(testing.RunError, match=r"cannot be compared.*'r'"):
        testing.check(swapping("Relu", "Tanh"), model)


def test_tensorflow_runs_what_the_interpreter_lacks():
    pytest.importorskip("tensorflow")
    assert failure_of(swapping("Relu", "Softsign"), RELU).check == "answers"


def test_a_pass_that_never_fires_is_reported():
    with pytest.raises(testing.NeverFired, match="never fired in 5 modules"):
        testing.fuzz(swapping("MyOwnOp", "Neg"), examples=5)


def test_a_seed_fixes_the_round():
    def round_of(seed):
        seen = []
        with pytest.raises(testing.NeverFired):
            testing.fuzz(lambda module: seen.append(module) or module, examples=3, seed=seed)
        return seen

    assert round_of(1) == round_of(1) != round_of(2)


def test_a_pass_gets_what_it_requires():
    is_placed = passman.Property("placed", lambda module: all(node.device for node in module.graph), "place")

    @attrs.frozen
    class Unplace(passman.BodyPass):
        requires = (is_placed,)

        def edit(self, edit, context):
            for node in edit.body:
                edit.update(node, device="")

    assert testing.fuzz(Unplace, examples=3).changed == 3


def test_golden_files_are_written_on_request_and_then_compared(tmp_path, monkeypatch):
    path, module = tmp_path / "golden" / "relu.pmir", ir.parse(RELU)
    monkeypatch.delenv("PASSMAN_UPDATE_GOLDEN", raising=False)
    with pytest.raises(AssertionError, match="there is no golden file"):
        testing.assert_golden(module, path)
    with monkeypatch.context() as patch:
        patch.setenv("PASSMAN_UPDATE_GOLDEN", "1")
        testing.assert_golden(module, path)
    testing.assert_golden(module, path)
    with pytest.raises(AssertionError, match=r"-y = Relu\(x\).*\n\+y = Tanh\(x\)"):
        testing.assert_golden(ir.parse(RELU.replace("Relu", "Tanh")), path)


def test_the_fixtures(run_passes, golden):
    golden(run_passes("prune", "unused = Neg(x)\n" + RELU).module)
