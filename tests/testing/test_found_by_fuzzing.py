"""Modules on which a built-in pass once failed."""

from passman import testing

COUNTED = """
func below(i: int32, v: resource) -> (r: bool) {
  two = Const() {value=int32[](2)}
  less = Less(i, two)
  return less
}

func update(i: int32, v: resource) -> (j: int32, w: resource) stateful {
  one = Const() {value=int32[](1)}
  add = AssignAddVariableOp(v, one)
  next = AddV2(i, one)
  return next, v ^add
}

func never() -> (r: bool) {
  no = Const() {value=bool[](false)}
  return no
}

func idle() -> () {
  return
}
"""


def test_unrolling_keeps_the_effects_that_a_pure_loop_waited_for():
    model = """
    v = VarHandleOp() {dtype=int32, shape=[], shared_name="v"}
    zero = Const() {value=int32[](0)}
    first = While(zero, v) {cond=@below, body=@update}
    second = While() {cond=@never, body=@idle} ^first
    signature serving_default() -> () ^second
    export second
    """
    assert "While" not in {node.op for node in testing.check("unroll-loops", model + COUNTED).graph}
