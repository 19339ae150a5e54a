import numpy as np
import pytest
from hypothesis import settings
from sketches import listing
from support import run
from tensorflow_runs import run_step

import passman
from passman import PassError, UsageError, ir, testing
from passman.patterns import const, matches, op, rewrite, value

X = "x = Placeholder() {dtype=float32, shape=[2]}\nz = Placeholder() {dtype=float32, shape=[?]}\n"
ONE = "one = Const() {value=float32[](1.0)}\n"


def found(pattern, text):
    return [match.root.name for match in matches(ir.parse(X + text).body().edit(), pattern)]


def rewritten(rule, text):
    after = listing(run(rule, ir.parse(X + text)).module)
    return {name: line for name, line in after.items() if name not in ("x", "z")}


@rewrite(op("Neg", op("Neg", "x")))
def cancel(match, x):
    return x


@rewrite(op("Mul", "x", op("Rsqrt", "y")))
def divide(match, x, y):
    return match.add("RealDiv", x, match.add("Sqrt", y))


@rewrite(op("Square", "x"))
def power(match, x, exponent=2.0):
    return match.add("Pow", x, exponent)


@rewrite(op("Sub", "x", "x"))
def zero(match, x):
    return match.constant([0.0, 0.0])


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (op("Sin|Cos"), "a = Cos(x)\nb = Tan(x)"),
        (op("Sin") | op("Cos", op("Neg")), "n = Neg(x)\na = Cos(n)\nb = Cos(x)"),
        (op("Sub", "p", "p"), "a = Sub(x, x)\nb = Sub(x, z)"),
        (op("Mul|Sub", value(), const()), ONE + "a = Mul(one, x)\nb = Sub(one, x)"),
        (op("Maximum", "p", const(), commutative=True), ONE + "a = Maximum(one, x)\nb = Maximum(x, x)"),
        (const(equal_to=0.1), "a = Const() {value=float32[2](0.1, ...)}\nb = Const() {value=float32[2](0.1, 0.0)}"),
        (const(equal_to=[1, 0]), "a = Const() {value=int32[2](1, 0)}\nb = Const() {value=int32[2](0, 1)}"),
        (const(equal_to="s"), 'a = Const() {value=string[]("s")}\nb = Const() {value=int32[](0)}'),
        (op("LeakyRelu", alpha=0.2), "a = LeakyRelu(x) {alpha=unset}\nb = LeakyRelu(x) {alpha=0.3}"),
        (op("LeakyRelu", alpha=lambda alpha: alpha > 1), "a = LeakyRelu(x) {alpha=2.0}\nb = LeakyRelu(x)"),
        (op("Cast").typed("int8"), "a = Cast(x) {DstT=int8}\nb = Cast(x) {DstT=bool}"),
        (op("Neg", value().typed(shape=[2])), "a = Neg(x)\nb = Neg(z)"),
        (op("Neg", op("Unpack", port=1)), "u = Unpack(x) {num=2}\na = Neg(u:1)\nb = Neg(u)"),
        (op("Neg", op("Sin").used_once()), "s = Sin(x)\na = Neg(s)\nt = Sin(x)\nb = Neg(t)\nfetch t"),
        (op("Neg").where(lambda body, v: v.node < "b"), "a = Neg(x)\nb = Neg(x)"),
    ],
)
def test_a_pattern_finds_a_but_not_b(pattern, text):
    assert found(pattern, text) == ["a"]


@pytest.mark.parametrize(
    "text",
    [
        "n = Neg(x)\nsignature s(n) -> ()",
        "n = Neg(x) @/device:GPU:0",
        'n = Neg(x) {_class=("loc:@z")}',
        'n = Neg(x) {_gradient_op_type="Mine"}',
        "v = VariableV2() {dtype=float32, shape=[]}\nn = Neg(v)",
        "s = Shape(x)\nn = RandomUniform(s) {dtype=float32}",
    ],
    ids=["fed", "elsewhere", "tied", "custom gradient", "reference", "stateful"],
)
def test_a_match_does_not_reach_through_a_node_that_is_more_than_its_op(text):
    pattern = op("Abs", op("Neg|RandomUniform"))
    assert (found(pattern, "n = Neg(x)\na = Abs(n)"), found(pattern, text + "\na = Abs(n)")) == (["a"], [])


def test_the_replacement_takes_the_roots_name_and_device_and_the_rest_goes():
    module = ir.parse(X + "r = Rsqrt(z)\ny = Mul(r, x) @/device:CPU:0\nfetch y")
    result = run(divide, module)
    graph = result.module.graph
    assert list(listing(graph).items())[2:] == [("y", "RealDiv(x, y/Sqrt)"), ("y/Sqrt", "Sqrt(z)")]
    assert graph["y/Sqrt"].device == graph["y"].device == module.graph["y"].device
    assert [(remark.node, remark.reason.code) for remark in result.remarks()] == [("y", "rewritten")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = Neg(x)\nb = Neg(a)\ny = Sin(b)", {"y": "Sin(x)"}),
        ("a = Neg(x)\nb = Neg(a)\nfetch b", {"b": "Identity(x)"}),
        ("a = Neg(x)\nb = Neg(a)\ny = Sub(a, b)", {"a": "Neg(x)", "y": "Sub(a, x)"}),
        ("a = Neg(x) ^z\nb = Neg(a)\ny = Sin(b)", {"b": "Identity(x, ^z)", "y": "Sin(b)"}),
        ("a = Neg(x)\nb = Neg(a)\ny = Sin(b) ^a", {"a": "Neg(x)", "y": "Sin(x, ^a)"}),
        ("a = Neg(x)\nb = Neg(a)\nc = Neg(b)\nd = Neg(c)\ny = Sin(d)", {"y": "Sin(x)"}),
    ],
    ids=["plain", "fetched", "shared", "waiting", "awaited", "overlapping"],
)
def test_a_rewrite_keeps_names_readers_and_waits(text, expected):
    assert rewritten(cancel, text) == expected


def test_an_identity_that_stays_behind_stays_in_its_xla_cluster():
    module = ir.parse(X + 'a = Neg(x)\nb = Neg(a) {_XlaCluster="c"}\nfetch b')
    assert run(cancel, module).module.graph["b"].attrs["_XlaCluster"] == "c"


def test_a_rewrite_reaches_function_results():
    module = ir.parse("func f(p: float32) -> (r: float32) {\n a = Neg(p)\n b = Neg(a)\n return b\n}")
    function = run(cancel, module).module.functions["f"]
    assert (function.results, list(listing(function))) == ((ir.Value("p"),), ["p"])


def test_a_replacement_may_wrap_the_root():
    @rewrite(op("Exp").named("old"))
    def clamp(match, old):
        return match.add("Minimum", old, 6)

    expected = {"y": "Minimum(y/Exp, y/Const)", "y/Exp": "Exp(x)", "y/Const": "Const()", "w": "Sin(y)"}
    assert rewritten(clamp, "y = Exp(x)\nw = Sin(y)") == expected


def test_a_number_becomes_a_constant_of_the_dtype_that_the_op_takes():
    module = ir.parse(X + "h = Cast(x) {DstT=float16}\ny = Square(h)\ni = Shape(x)\nj = Square(i)")
    graph = run(power, module).module.graph
    assert [str(graph[graph[name].inputs[1]].attrs["dtype"]) for name in "yj"] == ["float16", "int32"]
    with pytest.raises(PassError, match=r"node 'j': 0\.5 does not fit int32"):
        run(type(passman.pipeline(power))(exponent=0.5), module)


def test_what_a_rule_adds_but_does_not_use_is_dropped():
    @rewrite(op("Sin|Cos", "x"))
    def dither(match, x):
        match.add("Abs", match.add("Neg", x))
        return match.add("Tan", x) if match.root.op == "Sin" else None

    assert rewritten(dither, "a = Sin(x)\nb = Cos(x)") == {"a": "Tan(x)", "b": "Cos(x)"}
    module = ir.parse(X + "b = Cos(x)")
    assert run(dither, module).module is module


def test_a_root_stays_if_an_output_that_was_left_out_is_needed():
    first = rewrite(op("Unique", "x"))(lambda match, x: x)
    text = "a = Unique(x)\nb = Sin(a)\nc = Unique(x)\nd = Neg(c:1)"
    assert rewritten(first, text) == {"b": "Sin(x)", "c": "Unique(x)", "d": "Neg(c:1)"}


def test_a_dropped_operands_effects_still_happen():
    text = "p = Print(x) {U=()}\ny = Sub(p, p)\nfetch y"
    assert rewritten(zero, text)["y"] == "Const(^p)"


def test_a_dropped_result_of_a_call_is_still_computed():
    """To wait for the call itself would be to wait for its function's targets, which leave out this effect."""
    callee = "func f(a: float32) -> (r: float32) stateful {\nr = Print(a) {U=()}\nreturn r\n}"
    text = f"c = StatefulPartitionedCall(x) {{Tout=(float32), f=@f}}\ny = Sub(c, c)\nfetch y\n{callee}"
    after = rewritten(rewrite(op("Sub", "x", "x"))(lambda match, x: match.constant(np.float32([0, 0]))), text)
    assert (after["y"], after["y/pivot"]) == ("Identity(y/Const, ^y/pivot)", "Identity(c)")


BRANCHES = """
p = Placeholder() {dtype=bool, shape=[]}
s = Switch(x, p)
no = Square(s)
yes = Sub(s:1, s:1)
y = Merge(no, yes)
signature serving_default(x = x, p = p) -> (y = y, which = y:1)
"""
LOOP = """
e = Enter(x) {frame_name="loop"}
m = Merge(e, next)
axis = Const() {value=int32[](0)} ^m
limit = Const() {value=float32[](100.0)} ^m
sum = Sum(m, axis)
less = Less(sum, limit)
go = LoopCond(less)
s = Switch(m, go)
squared = Square(s:1)
next = NextIteration(squared)
y = Exit(s)
signature serving_default(x = x) -> (y = y)
"""


@pytest.mark.parametrize(("text", "feeds"), [(BRANCHES, {"p": True}), (BRANCHES, {"p": False}), (LOOP, {})])
def test_new_constants_stay_in_their_branch_or_loop(text, feeds):
    module, feeds = ir.parse(X + text), {"x": np.float32([2, 3]), **feeds}
    after = run([power, zero], module).module
    assert {"Square", "Sub"}.isdisjoint(node.op for node in after.graph)
    np.testing.assert_equal(run_step(after, feeds, disable_optimizer=True), run_step(module, feeds))


@rewrite(op("Sub", "x", "y"))
def add_the_opposite(match, x, y):
    return match.add("AddV2", x, match.add("Mul", y, -1))


@rewrite(op("Tanh|Relu|Abs").named("old"))
def wrap(match, old):
    return match.add("Neg", match.add("Neg", old))


@rewrite(op("ZerosLike", value().where(lambda body, v: body.type(v).shape.static is not None).named("x")))
def forget(match, x):
    found = match.edit.body.type(x)
    return match.constant(np.zeros(found.shape.static), found.dtype)


@pytest.mark.parametrize(
    ("rule", "ops"), [(cancel, "Neg>Neg"), (add_the_opposite, "Sub"), (wrap, "Tanh"), (forget, "ZerosLike")]
)
def test_a_sound_rule_needs_no_care_for_effects_frames_or_names(rule, ops):
    assert testing.fuzz(rule, ops=[ops], examples=settings().max_examples).changed


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: op("Switch"), UsageError, "cannot match Switch"),
        (lambda: op("Mul", "x", 2), UsageError, r"try const\(equal_to"),
        (lambda: rewrite(op("Neg", "left"))(lambda match, lft: None), UsageError, "did you mean 'left'"),
        (lambda: rewrite(value())(lambda match: None), UsageError, "must start from op"),
        (lambda: rewrite(op("Neg", op("Sigmod")))(lambda match: None), UsageError, "did you mean 'Sigmoid'"),
        (lambda: rewrite(op("Neg", t="float32"))(lambda match: None), UsageError, "Neg has no attribute 't'"),
        (lambda: rewrite(op("Neg"))(lambda match: match["x"]), PassError, "node 'y': the pattern captured no 'x'"),
        (lambda: rewrite(op("Neg"))(lambda match: match.constant(1)), PassError, "float32, but .* is int32"),
        (lambda: rewrite(op("Neg", "x"))(lambda match, x: [x, x]), PassError, "1 outputs, but 2 replacements"),
    ],
)
def test_a_mistake_is_explained(make, error, message):
    with pytest.raises(error, match=message):
        rewritten(make(), "y = Neg(x)")
