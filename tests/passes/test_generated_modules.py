"""The passes keep their promises on generated modules."""

import contextlib

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from passman import testing

CLEAN_UP = "inline,forward-identities,fold-constants,merge-duplicates,fold-padding,fold-batch-norm,prune"
CONTROL_FLOW = ["Switch", "Enter", "While", "StatelessWhile", "TensorListStack", "AssignAddVariableOp"]


@pytest.mark.parametrize(
    ("passes", "ops"),
    [
        (CLEAN_UP, ["StatefulPartitionedCall", "Identity", "Pad>Conv2D>FusedBatchNormV3", "Switch"]),
        ("raise-control-flow,simplify-loops", CONTROL_FLOW),
        ("raise-control-flow,unroll-loops,batch-matmuls{min_count=2}", CONTROL_FLOW),
    ],
    ids=["clean-up", "simplified", "unrolled"],
)
@settings(max_examples=settings().max_examples // 2, phases=[Phase.generate])  # `passman reduce` shrinks far sooner
@given(st.data())
def test_promises_hold(passes, ops, data):
    module = data.draw(testing.modules(ops=ops, without=["xla"], max_steps=5))
    with contextlib.suppress(testing.RunError):  # the module itself fails on the inputs, so it has no answers to keep
        testing.check(passes, module, skip=["deterministic"])
