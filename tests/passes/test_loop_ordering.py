"""A signature goes on waiting for its effects when the loop passes replace a root that is not exported."""

import pytest
from support import run

from passman import ir
from passman.ir import index

PROGRAM = """
x = Placeholder() {dtype=float32, shape=[2]}
v = VarHandleOp() {dtype=float32, shape=[2], shared_name="v"}
write = AssignVariableOp(v, x)
zero = Const() {value=int32[](0)}
loop = StatelessWhile(zero, x, x) {cond=@goes_on, body=@step} ^write
quiet = Neg(x)

func goes_on(i: int32, a: float32, b: float32) -> (r: bool) {
  two = Const() {value=int32[](2)}
  r = Less(i, two)
  return r
}

func step(i: int32, a: float32, b: float32) -> (j: int32, c: float32, d: float32) {
  one = Const() {value=int32[](1)}
  j = AddV2(i, one)
  c = Sin(a)
  return j, c, b
}
"""


def signature_after(passes, results):
    """The signature with these results, and a test of whether some roots then need the write."""
    module = ir.parse(f"{PROGRAM}\nsignature main(x = x) -> {results}")
    graph = run(passes, module).module.graph
    assert graph != module.graph
    return graph.signatures["main"], lambda *roots: index.ancestors(graph, roots)[graph.ids["write"]]


@pytest.mark.parametrize("passes", ["simplify-loops", "unroll-loops"])
@pytest.mark.parametrize("output", ["loop:0", "loop:1", "loop:2"], ids=["counter", "changing", "invariant"])
def test_an_output_still_waits_for_the_write(passes, output):
    signature, needs_write = signature_after(passes, f"(y = {output}, quiet = quiet)")
    assert needs_write(signature.outputs["y"].node)
    assert not needs_write(signature.outputs["quiet"].node)


def test_a_target_still_waits_for_the_write():
    signature, needs_write = signature_after("unroll-loops", "(quiet = quiet) ^loop")
    assert needs_write(*signature.targets)
