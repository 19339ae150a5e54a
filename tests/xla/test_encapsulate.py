"""The form of what `encapsulate` writes. test_encapsulate_in_tensorflow.py has its meaning."""

import re

import pytest
from sketches import listing
from support import run
from xla.marked import code, parse

from passman.passes.xla import must_compile


def encapsulate(text, min_size=2):
    """A star after a node's operands marks it for the one XLA cluster."""
    text = re.sub(r"\)\*(?: \{([^}]*)\})?", lambda m: f') {{_XlaCluster="c"{f", {m[1]}" if m[1] else ""}}}', text)
    return run(f"encapsulate{{min_size={min_size}}}", parse(text))


def calls(result):
    return [node for node in result.module.graph if must_compile(node)]


def members(result):
    """As in `a b | c d`."""
    bodies = (result.module.body(call.attrs["f"].name) for call in calls(result))
    return " | ".join(" ".join(node.name for node in body if node.op != "_Arg") for body in bodies)


def test_a_cluster_becomes_a_call_and_a_fetch_keeps_its_name():
    result = encapsulate("k = Const() {value=float32[](2)}; a = Mul(x, k)*; b = Sin(a)*; export b")
    top = listing(result.module)
    assert (top["xla_call_0"], top["b"]) == ("StatefulPartitionedCall(x)", "Identity(xla_call_0)")
    assert top.keys().isdisjoint({"a", "k"})
    assert listing(result.module.functions[calls(result)[0].attrs["f"].name]) == {
        "arg_0": "_Arg()",
        "a": "Mul(arg_0, k)",
        "b": "Sin(a)",
        "k": "Const()",
    }
    assert code(result, "a") == "compiled"
    assert run("encapsulate", result.module).module is result.module


def test_control_edges_move_to_the_call():
    top = listing(encapsulate("first = NoOp(); a = Neg(x)* ^first; b = Sin(a)*; last = Cos(b) ^a; export last").module)
    assert top["xla_call_0"] == "StatefulPartitionedCall(x, ^first)"
    assert top["last"] == "Cos(xla_call_0, ^xla_call_0)"


def test_a_cluster_is_split_by_the_signatures_that_need_it():
    nodes = "a = Neg(x)*; b = Sin(a)*; c = Cos(b)*; d = Exp(c)*; e = Abs(b)*; f = Tan(e)*"
    assert members(encapsulate(f"{nodes}; signature one(x) -> (d); signature two(x) -> (f)")) == "a b | c d | e f"


def test_pieces_that_differ_only_in_names_share_a_function():
    result = encapsulate("a = Neg(x)*; b = Sin(a)*; out = Lgamma(b); c = Neg(out)*; d = Sin(c)*; export d")
    assert (len(calls(result)), len(result.module.functions)) == (2, 1)


def test_the_functions_of_two_models_have_one_name_only_if_they_are_the_same():
    texts = (f"k = Const() {{value=float32[]({k})}}; a = Mul(x, k)*; b = Sin(a)*; export b" for k in (2, 3, 2))
    first, other, again = (set(encapsulate(text).module.functions) for text in texts)
    assert first == again != other


def test_two_gpus_get_a_call_each():
    result = encapsulate("a = Neg(x)* @/gpu:0; b = Sin(a)* @/gpu:0; c = Cos(b)* @/gpu:1; d = Exp(c)* @/gpu:1; export d")
    assert [str(call.device) for call in calls(result)] == ["/device:GPU:0", "/device:GPU:1"]


def test_a_large_constant_is_not_copied():
    weights = f"k = Const() {{value=float64[10000]({', '.join(map(str, range(10_000)))})}}"
    result = encapsulate(f"{weights}; a = Neg(k)*; b = Sin(a)*; c = Lgamma(k); d = AddV2(b, c); export d")
    assert members(result) == "a b"
    assert listing(result.module)["xla_call_0"] == "StatefulPartitionedCall(k)"


@pytest.mark.parametrize(
    ("reason", "text"),
    [
        ("fed", "a = Neg(x)*; b = Sin(a)*; c = Cos(b)*; signature s(a) -> (c)"),
        ("uncompilable", "a = AsString(x)*; export a"),
        ("forwards-reference", "r = VariableV2() {dtype=float32, shape=[2]}; a = Identity(r)*; export a"),
        ("exported-access", "a = ReadVariableOp(v)* {dtype=float32}; b = Sin(a)*; export a, b"),
        ("unknown-variable", "h = Placeholder() {dtype=resource}; a = VariableShape(h)*; b = Neg(a)*; export b"),
        ("list-at-boundary", "a = TensorListFromTensor(x, n)*; b = TensorListLength(a); export b"),
        ("piece-too-small", "a = Neg(x)*; out = Qr(a); b = Sin(out)*; c = Cos(b)*; export c"),
    ],
)
def test_marks_that_cannot_be_obeyed(reason, text):
    result = encapsulate(text)
    assert code(result, "a") == reason
    assert "_XlaCluster" not in result.module.graph["a"].attrs
    assert "a" not in members(result).split()
