"""What an author can tell the fuzzer, and what it tells the author."""

import numpy as np
import pytest

from passman import ir, testing
from passman.patterns import const, op, rewrite
from passman.testing.generation.recipes import RECIPES

X = "x = Placeholder() {dtype=float32, shape=[2,3]}\n"


@rewrite(op("MatMul", op("Neg", "a"), "b"))
def negate_late(match, a, b):
    return match.add("Neg", match.add("MatMul", a, b, like=match.root))


def test_a_survivor_is_told_what_it_was_tried_on():
    summary = testing.fuzz(negate_late, examples=30)
    tried = summary.tried["MatMul"]
    assert tried["transpose_a"] == tried["transpose_b"] == {"true", "false"}
    assert len(tried["T"]) > 2
    assert "transpose_a: false" in summary.details()


def test_pieces_of_a_model_reach_what_nothing_else_would():
    def by_name(edit):
        for node in edit.body:
            if node.name == "block/gate" and len(node.inputs) == 2:
                edit.update(node, inputs=node.inputs[::-1])

    model = X + 'a = Tanh(x)\nb = Relu(x)\n"block/gate" = Sub(a, b)\ny = Exp("block/gate")\nfetch y'
    with pytest.raises(testing.NeverFired):
        testing.fuzz(by_name, examples=5)
    with pytest.raises(testing.Failure) as caught:
        testing.fuzz(by_name, model=model, examples=30)
    assert caught.value.nodes == 3


@rewrite(op("Sigmoid", "x").typed("float32"))
def hard_sigmoid(match, x):
    """It is off by 0.08 at most."""
    return match.add("Minimum", match.add("Maximum", match.add("AddV2", match.add("Mul", x, 0.2), 0.5), 0.0), 1.0)


def test_a_tolerance_allows_that_much_and_no_more():
    assert testing.fuzz(hard_sigmoid, tolerance=0.1, examples=20).changed
    with pytest.raises(testing.Failure):
        testing.fuzz(hard_sigmoid, tolerance=0.01, examples=20)


def test_a_plugin_can_have_its_own_op_generated():
    arguments = {
        "inputs": (ir.ArgDef("x", dtype=ir.DType.FLOAT32),),
        "outputs": (ir.ArgDef("y", dtype=ir.DType.FLOAT32),),
    }
    twice = ir.OpDef("FuzzedTwice", **arguments)
    testing.implements("FuzzedTwice")(lambda attributes, x: 2 * x)
    testing.recipe(twice)(lambda draw, x: [x])

    @rewrite(op("FuzzedTwice", "x"))
    def lower(match, x, how="AddV2"):
        return match.add(how, x, x)

    try:
        assert testing.fuzz(lower, examples=10).changed
        with pytest.raises(testing.Failure):
            testing.fuzz(rewrite(op("FuzzedTwice", "x"))(lambda match, x: match.add("Square", x)), examples=10)
    finally:
        del RECIPES["FuzzedTwice"]


def test_a_fault_of_one_of_tensorflows_kernels_is_not_blamed_on_the_pass():
    """oneDNN's Softmax gives zeros beside a NaN."""
    model = (
        X + "k = Const() {value=int32[](-1)}\ne = Exp(x)\ns = Sum(e, k) {keep_dims=true}\ny = RealDiv(e, s)\nfetch y"
    )
    fuse = rewrite(op("RealDiv", op("Exp", "x"), op("Sum", "e", const())))(lambda match, x: match.add("Softmax", x))
    assert testing.check(fuse, model).graph["y"].op == "Softmax"


def test_only_the_strict_standard_requires_the_same_errors():
    pytest.importorskip("tensorflow")
    model = (
        X + "i = Placeholder() {dtype=int32, shape=[2]}\nk = Const() {value=int32[](0)}\ny = GatherV2(x, i, k)\nfetch y"
    )

    @rewrite(op("GatherV2", "x", "i", "k"))
    def wrap(match, x, i, k):
        return match.add("GatherV2", x, match.add("FloorMod", i, 2), k)

    testing.check(wrap, model, feeds={"x": np.eye(2, 3)})
    with pytest.raises(testing.Failure, match="succeeds, but the original raises InvalidArgumentError"):
        testing.check(wrap, model, feeds={"x": np.eye(2, 3)}, strict=True)
