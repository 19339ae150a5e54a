"""Every name here is found through the entry points, so install the plugin first."""

import pytest

import passman
from passman import ir, testing

MODEL = """
x = Placeholder() {dtype=float32, shape=[3]}
y = Placeholder() {dtype=float32, shape=[3]}
minus_y = Neg(y)
"""


def test_a_sum_becomes_a_difference():
    result = testing.check("absorb-negation", MODEL + "z = AddV2(minus_y, x)\nfetch z")
    assert (result.graph["z"].op, result.graph["z"].inputs) == ("Sub", (ir.Value("x"), ir.Value("y")))
    assert "minus_y" not in result.graph


def test_a_negation_on_the_left_of_a_difference_stays():
    module = ir.parse(MODEL + "z = Sub(minus_y, x)\nfetch z")
    assert testing.check("absorb-negation", module) is module


def test_the_pass_survives_fuzzing():
    testing.fuzz("absorb-negation", ops=["Neg>AddV2", "Neg>Sub"], examples=50)


def test_two_layers_that_overfill_one_card_get_one_each():
    module = ir.parse("""
    x = Placeholder() {dtype=float32, shape=[1,50000]}
    w1 = Const() {value=float32[50000,50000](0.5, ...)}
    h = MatMul(x, w1)
    w2 = Const() {value=float32[50000,50000](0.25, ...)}
    y = MatMul(h, w2)
    fetch y
    """)
    result = passman.PassManager("split-in-two", 'virtual{devices=["GPU:0", "GPU:1"], gpu=t4}').run(module)
    assert result.cost_before.out_of_memory and not result.cost_after.out_of_memory
    assert [result.module.graph[name].device.id for name in ("w1", "h", "w2", "y")] == [0, 0, 1, 1]


def test_the_pipeline_pays_on_the_cluster():
    manager = passman.PassManager("tidy", "dispatch{microseconds=3}")
    result = manager.run(ir.parse(MODEL + "z = Sub(x, minus_y)\nfetch z"))
    assert (result.cost_before.step_seconds, result.cost_after.step_seconds) == pytest.approx((6e-6, 3e-6))
