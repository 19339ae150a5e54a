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


def test_the_pipeline_pays_on_the_cluster():
    manager = passman.PassManager("tidy", "dispatch{microseconds=3}")
    result = manager.run(ir.parse(MODEL + "z = Sub(x, minus_y)\nfetch z"))
    assert (result.cost_before.step_seconds, result.cost_after.step_seconds) == pytest.approx((6e-6, 3e-6))
