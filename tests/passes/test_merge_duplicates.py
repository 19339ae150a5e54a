import pytest
from sketches import F32, feeding, listing, placeholder, variable
from support import build, run


def test_equal_subgraphs_merge_in_either_operand_order():
    def make(e):
        x = placeholder(e)
        first, second = e.add("Mul", x, e.constant(2.0)), e.add("Mul", e.constant(2.0), x)
        return e.add("Sub", first, second, controls=[second])

    assert listing(run("merge-duplicates", build(make)).module) == {
        "x": "Placeholder()",
        "Const__opt": "Const()",  # to feed either under its old name would now feed its twin too
        "Mul__opt": "Mul(x, Const__opt)",
        "Sub": "Sub(Mul__opt, Mul__opt, ^Mul__opt)",
    }


def twice(op, source=None, **more):
    def make(e, x):
        operand = source(e) if source else x
        return [e.add(op, operand, **more) for _ in range(2)]

    return make


@pytest.mark.parametrize(
    "pair",
    [
        lambda e, x: [placeholder(e), placeholder(e)],
        lambda e, x: [e.constant(0.0), e.constant(-0.0)],
        lambda e, x: [e.add("Sub", x, c := e.constant(1.0)), e.add("Sub", c, x)],
        lambda e, x: [e.add("Neg", x), e.add("Neg", x, device="/cpu:0")],
        lambda e, x: [e.add("Neg", x), e.add("Neg", x, controls=[e.add("Custom")])],
        lambda e, x: [e.add("Neg", x), e.add("Neg", x, _gradient_op_type="G")],
        twice("Custom"),
        twice("RandomUniform", lambda e: e.constant([2]), dtype=F32),
        twice("ReadVariableOp", variable, dtype=F32),
        twice("Identity", lambda e: e.add("VariableV2", dtype=F32, shape=[2])),
    ],
)
def test_nodes_that_stay_apart(pair):
    module = build(lambda e: e.add("Sub", *pair(e, placeholder(e)), T=F32))
    assert run("merge-duplicates", module).module is module


def test_fed_and_fetched_nodes_stay_apart():
    fed = feeding(build(lambda e: e.add("Sub", e.constant(1.0), e.constant(1.0))), "Const")
    fetched = build(lambda e: [e.constant(1.0), e.constant(1.0)])
    assert run("merge-duplicates", fed).module is fed
    assert run("merge-duplicates", fetched).module is fetched
