import numpy as np
import pytest
from sketches import listing
from support import EXAMPLE, run
from tensorflow_runs import run_step

from passman import UsageError, ir

MODEL = """
x = Placeholder() {dtype=float32, shape=[2]}
z = Placeholder() {dtype=float32, shape=[]}
left/act = Relu(x)
right/act = Tanh(x)
parts = Unpack(left/act) {num=2}
head/sum = AddV2(parts:1, z) ^parts
y = f(head/sum)
v = VarHandleOp() {dtype=float32, shape=[], shared_name="v"}
unused = VarHandleOp() {dtype=float32, shape=[], shared_name="unused"}
ten = Const() {value=float32[](10.0)}
init = AssignVariableOp(v, ten)
init_unused = AssignVariableOp(unused, ten)
read = ReadVariableOp(v) {dtype=float32}
scaled = Mul(right/act, read)
a/twin = g(x)
b/twin = g(x)
enter = Enter(x) {frame_name="loop"}
exit = Exit(enter)
signature serving_default(first = x, second = z) -> (result = y)
export x, z, y
fetch init, init_unused, scaled, exit
func f(p: float32) -> (r: float32) {
  inner = Neg(p)
  return inner
}
func g(p: float32) -> (r: float32) with {_noinline=true} {
  hidden = Neg(p)
  return hidden
}
"""


def cut(options, module=None):
    return run(f"cut{{{options}}}", module or ir.parse(MODEL)).module


def interface(module):
    signature = module.graph.signatures["serving_default"]
    return [{key: str(value) for key, value in side.items()} for side in (signature.inputs, signature.outputs)]


def test_the_two_halves_of_a_model_compute_the_whole():
    whole, image = ir.read(EXAMPLE), np.random.default_rng(0).random((2, 48, 48, 3), np.float32)
    front, back = cut('outputs="middle=block2/sum"', whole), cut('inputs="middle=block2/sum"', whole)
    assert len(front.graph) + len(back.graph) == len(whole.graph) + 1
    [expected] = run_step(whole, {"image:0": image}).values()
    [logits] = run_step(back, run_step(front, {"image": image})).values()
    np.testing.assert_allclose(logits, expected, rtol=1e-5)


def test_only_what_the_outputs_need_is_left_and_inputs_keep_their_keys():
    part = cut("outputs=left/act")
    assert (listing(part), part.functions) == ({"x": "Placeholder()", "left/act": "Relu(x)"}, {})
    assert interface(part) == [{"first": "x:0"}, {"left_act": "left/act:0"}]


def test_an_input_becomes_a_placeholder_of_its_name_and_type():
    part = cut("inputs=sum")
    assert listing(part) == {"head/sum": "Placeholder()", "y": "f(head/sum)"}
    assert str(part.body().type(ir.Value("head/sum"))) == "float32[]"
    assert interface(part) == [{"sum": "head/sum:0"}, {"result": "y:0"}]


def test_one_output_of_several_is_cut_with_the_waits_for_it():
    part = cut("inputs=[parts:1,second]")
    assert listing(part)["head/sum"].startswith("AddV2(parts_1, z") and "x" not in part.graph
    assert run_step(part, {"parts_1": np.float32(1), "second": np.float32(2)}) == {"result": -3}


def test_the_variables_that_the_part_reads_keep_their_initializers():
    part = cut("inputs=right/act,outputs=scaled")
    assert "init" in part.graph and "unused" not in part.graph
    assert run_step(part, {"right_act": np.float32([1, 2])})["scaled"].tolist() == [10, 20]


def test_a_tensor_inside_a_function_is_reached_by_inlining():
    assert listing(cut("inputs=sum,outputs=inner")) == {"head/sum": "Placeholder()", "y/inner": "Neg(head/sum)"}


def test_a_short_name_means_the_tensor_that_the_step_computes():
    assert interface(cut("outputs=act"))[1] == {"act": "left/act:0"}


def test_with_nothing_named_nothing_is_cut():
    result = run("cut", ir.parse(MODEL))
    assert result.module is result.original
    assert [remark.reason.code for remark in result.remarks()] == ["nothing-to-cut"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("outputs=scalde", "no such tensor; did you mean 'scaled'"),
        ("outputs=twin", "it could be 'a/twin' or 'b/twin'"),
        ("outputs=hidden", "inside the function 'g', which is a branch, a loop or a call that cannot be inlined"),
        ("outputs=parts:2", "'parts' has 2 outputs"),
        ("outputs=enter", "inside a loop"),
        ("outputs=['a=x','a=z']", "two tensors would have the key 'a'"),
        ("inputs=left/act", "still need the input 'z'"),
        ("inputs=right/act", "no output depends on it"),
        ("inputs=v,outputs=read", "nobody can feed it"),
    ],
)
def test_an_impossible_cut_is_explained(options, message):
    with pytest.raises(UsageError, match=message):
        cut(options)


BRANCHING = """
x = Placeholder() {dtype=float32, shape=[]}
training = Placeholder() {dtype=bool, shape=[]}
switch = Switch(x, training)
pivot = Identity(switch:1)
two = Const() {value=float32[](2.0)} ^pivot
doubled = Mul(pivot, two)
merge = Merge(switch, doubled)
y = Neg(merge)
fetch y
"""


@pytest.mark.parametrize(
    "options", ["outputs=doubled", "outputs=switch:1", "outputs=two", "inputs=[doubled,x,training]"]
)
def test_a_tensor_inside_a_branch_is_refused(options):
    with pytest.raises(UsageError, match="inside a branch, so training:0 decides"):
        cut(options, ir.parse(BRANCHING))


def test_the_result_of_a_cond_can_be_cut():
    part = cut("outputs=merge", ir.parse(BRANCHING))
    assert run_step(part, {"x": np.float32(3), "training": np.True_}) == {"merge": 6}
