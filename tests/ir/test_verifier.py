import attrs
import pytest

from passman import ir
from passman.ir import ModelError, Node, Value

X = "x = Placeholder() {dtype=float32}\ni = Placeholder() {dtype=int32}\n"
F = "\nfunc f(p: float32) -> (r: float32) {\n return p\n}"
POOL = 'AvgPool(x) {ksize=(1, 1, 1, 1), strides=(1, 1, 1, 1), padding="SAME"}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = Neg(x, x)", "node 'y': Neg takes 1 inputs, but it has 2"),
        ("y = Neg(x:1) {T=float32}", "node 'y': it reads x:1, but that node has 1 outputs"),
        ("y = Mul(x, i)", "its input i:0 is int32, but this Mul takes float32"),
        ("y = Sin(i)", "Sin does not take T=int32"),
        ("y = Cast(x)", "Cast needs the attribute 'DstT'"),
        ("y = Pack(x) {axis=1.0}", "'axis' of Pack must be of type int"),
        ("a = Neg(x) ^b\nb = Neg(a)", "in a cycle that is no loop"),
        ("y = PartitionedCall(x) {f=@ff, Tout=()}" + F, "calls 'ff', which does not exist; did you mean 'f'"),
        ("y = PartitionedCall(i) {f=@f, Tout=(float32)}" + F, r"passes \(int32\), but 'f' has \(float32\)"),
        ("y = PartitionedCall(x) {f=@f, Tout=()}" + F, r"expects \(\), but 'f' has \(float32\)"),
        ("y = f(i)" + F, "is int32, but this f takes float32"),
        ("func g(p: bool) -> (r: int8) {\n return p\n}", "function 'g': .* declared int8, but p:0 is bool"),
        ("func g(p: bool) -> (r: bool) {\n return p:1\n}", "function 'g': .* is p:1, but that node has 1 outputs"),
        ("export @absent", "function 'absent': it is referred to from outside"),
        # A sound node of the same op and dtypes does not hide a faulty one.
        (f"a = {POOL}\nb = {POOL.replace('SAME', 'same')}\nc = {POOL}", "node 'b': .* does not take padding=same"),
        (f"a = {POOL}\nb = {POOL.replace('ksize', '_ksize')}\nc = {POOL}", "node 'b': .* needs the attribute 'ksize'"),
        (f"a = {POOL}\nb = {POOL.replace('1)', '1.0)')}\nc = {POOL}", r"node 'b': .* of type list\(int\)"),
    ],
)
def test_a_fault_is_located_and_explained(text, message):
    with pytest.raises(ModelError, match=message):
        ir.verify(ir.parse(X + text))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (ir.Graph((Node("a", "NoOp"), Node("a", "NoOp"))), "node 'a': 2 nodes have this name"),
        (ir.Graph((Node("", "NoOp"),)), "has no name"),
        (ir.Graph((Node("a", "Neg", (Value("gone"),)),)), "node 'a': its input 'gone' does not exist"),
        (ir.Graph((Node("a", "NoOp", controls=("gone",)),)), "node 'a': its input 'gone' does not exist"),
        (ir.Graph(exports={"gone": "gone"}), "node 'gone': it is referred to from outside"),
    ],
)
def test_a_broken_name_is_found(graph, message):
    with pytest.raises(ModelError, match=message):
        ir.verify(ir.Module(graph))


@pytest.mark.parametrize(
    "text",
    [
        "y = AcmeWarp(x, i) {any=1}\nz = Neg(y:7) {T=float32}",
        'e = Enter(x) {frame_name="f"}\nm = Merge(e, n)\nn = NextIteration(m)',
        "y = Neg(x) {_hint=@absent}",
    ],
)
def test_unknown_ops_loops_and_hints_are_no_fault(text):
    assert ir.verifier.problems(ir.parse(X + text)) == ()


@pytest.mark.parametrize("text", ['y = Neg(x) {_class=("loc:@gone")}', "y = Neg(x) {_output_shapes=()}"])
def test_a_flaw_that_real_files_have_is_accepted_but_may_not_be_added(text):
    flawed = ir.parse(X + text)
    ir.verify(flawed)
    ir.verify(attrs.evolve(flawed), since=flawed)
    with pytest.raises(ModelError, match="node 'y'"):
        ir.verify(flawed, since=ir.parse(X))


def test_a_custom_op_is_checked_once_it_is_declared():
    with pytest.raises(ModelError, match="is int32, but this AcmeWarp takes float32"):
        ir.verify(ir.parse(f"op AcmeWarp(a: float32) -> ()\n{X}y = AcmeWarp(i)"))


def test_a_public_graph_has_no_faulty_attribute(public_graph):
    causes = [problem.cause for problem in ir.verifier.problems(ir.read(public_graph))]
    assert [cause for cause in causes if "attribute" in cause or "does not take" in cause] == []
