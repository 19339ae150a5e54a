"""Grappler as a pass, and faults that fuzzing it found. Such a test fails once TensorFlow mends its fault."""

import pytest

from passman import UsageError, testing

pytest.importorskip("tensorflow")

X = "x = Placeholder() {dtype=float32, shape=[2,4]}\naxis = Const() {value=int32[](1)}\n"


def test_only_the_named_optimizers_run():
    model = "x = Placeholder() {dtype=float32}\na = Neg(x)\nb = Neg(a)\ny = Relu(b)\nfetch y"
    assert [node.op for node in testing.check("grappler{optimizers=[arithmetic]}", model).graph] == [
        "Placeholder",
        "Relu",
    ]
    assert len(testing.check("grappler{optimizers=[constfold]}", model).graph) == 4


def test_a_misspelt_optimizer_is_refused():
    with pytest.raises(UsageError, match="did you mean 'remap'"):
        testing.check("grappler{optimizers=[remapp]}", X + "fetch x")


FAULTS = {
    "ties": ("arithmetic,dependency", X + "r = Relu(x)\nm = ArgMax(r, axis)\ny = Neg(m)\nfetch y", "output 'y:0' is"),
    "a control edge": (
        "arithmetic",
        X + "r = Sqrt(x)\nm = Max(r, axis) ^r\ny = Neg(m)\nfetch y",
        "topological order|cycle",
    ),
    "a print on a branch that is not taken": (
        "",
        X + "p = Placeholder() {dtype=bool, shape=[]}\ns = Switch(x, p)\n"
        "call = StatefulPartitionedCall(s) {Tout=(), f=@f}\nn = Identity(s:1)\nt = Identity(s) ^call\ny = Merge(n, t)\n"
        'fetch y\nfunc f(a: float32) -> () stateful {\n  text = Const() {value=string[]("hello")}\n'
        "  say = PrintV2(text)\n  return ^say\n}",
        "what is printed",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_known_fault_is_caught(name):
    optimizer, model, message = FAULTS[name]
    with pytest.raises(testing.Failure, match=message):
        testing.check(f"grappler{{optimizers=[{optimizer}]}}", model)
