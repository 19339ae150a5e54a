import numpy as np
import pytest
from sketches import listing

from passman import ir
from passman.ir import DType, FuncRef, ModelError, Shape, Value

CHAIN = """
x = Placeholder() {dtype=float32, shape=[2]}
a = Neg(x)
b = Relu(a)
y = Exp(b)
"""


def editor(text=CHAIN, extra="signature s(in = x) -> (out = y)\nexport x, y"):
    return ir.parse(f"{text}\n{extra}").body().edit()


def finished(edit):
    module = edit.finish()
    ir.verify(module, since=edit.body.module)
    return module


def test_no_change_gives_the_very_same_module():
    edit = editor()
    edit.update("a", op="Neg", inputs=[Value("x")])
    assert edit.finish() is edit.body.module
    assert edit.body.module.rewrite(lambda edit: None) is edit.body.module


def test_an_edit_shares_what_it_does_not_touch_and_leaves_the_original():
    edit = editor()
    edit.update("b", op="Tanh")
    before, after = edit.body.graph, finished(edit).graph
    assert (before["b"].op, after["b"].op) == ("Relu", "Tanh")
    assert after["a"] is before["a"]


def test_a_new_op_swaps_attributes_and_keywords_set_them():
    edit = editor()
    assert dict(edit.update("b", op="LeakyRelu").attrs) == {"T": DType.FLOAT32, "alpha": np.float32(0.2)}
    assert edit.update("b", alpha=1, _note="kept").attrs["alpha"] == 1.0
    assert dict(edit.update("b", op="Tanh").attrs) == {"T": DType.FLOAT32, "_note": "kept"}


def test_replacing_moves_the_readers():
    edit = editor()
    edit.replace("b", Value("x"))
    assert listing(finished(edit)) == {"x": "Placeholder()", "a": "Neg(x)", "y": "Exp(x)"}


def test_a_chain_of_replacements_resolves_in_any_order():
    edit = editor()
    edit.replace("b", Value("a"))
    edit.replace("a", Value("x"))
    assert edit.resolve(Value("b")) == Value("x")
    assert listing(finished(edit)) == {"x": "Placeholder()", "y": "Exp(x)"}


def test_an_exported_name_survives_as_an_identity():
    edit = editor()
    edit.replace("y", Value("a"))
    module = finished(edit)
    assert listing(module)["y"] == "Identity(a)"
    assert module.graph.signatures["s"].outputs == {"out": Value("y")}


def test_the_readers_of_a_fed_node_keep_reading_it():
    edit = editor(extra="signature s(in = b) -> (out = y)\nexport b, y")
    edit.replace("b", Value("x"))
    assert listing(finished(edit)).items() >= {"b": "Identity(x)", "y": "Exp(b)"}.items()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("b = Relu(x) ^a\ny = Exp(b)", {"b": "Identity(x, ^a)", "y": "Exp(b)"}),
        ("b = Relu(x)\ny = Exp(a) ^b", {"b": "Identity(x)", "y": "Exp(a, ^b)"}),
    ],
)
def test_control_edges_into_and_out_of_a_replaced_node_are_kept(lines, expected):
    edit = editor(f"x = Placeholder() {{dtype=float32}}\na = Neg(x)\n{lines}")
    edit.replace("b", Value("x"))
    assert listing(finished(edit)).items() >= expected.items()


def test_several_outputs_are_forwarded_in_order():
    edit = editor(CHAIN + "pair = IdentityN(a, b)", "export pair")
    edit.replace("pair", Value("y"), Value("x"))
    assert listing(finished(edit))["pair"] == "IdentityN(y, x)"


def test_those_who_waited_for_a_removed_node_wait_for_what_it_waited_for():
    edit = editor(CHAIN + "m = NoOp() ^a\nn = NoOp() ^m ^b ^a\nz = NoOp() ^n", "signature s() -> () ^n")
    edit.remove("m")
    edit.remove("n")
    module = finished(edit)
    assert listing(module)["z"] == "NoOp(^a, ^b)"
    assert module.graph.signatures["s"].targets == ("a", "b")


def test_a_redirection_spares_the_new_nodes_that_wrap_the_value():
    edit = editor()
    edit.redirect(Value("a"), edit.add("Abs", edit.add("Sin", Value("a"))))
    assert listing(finished(edit)).items() >= {"Sin": "Sin(a)", "Abs": "Abs(Sin)", "b": "Relu(Abs)"}.items()


def test_renaming_repairs_edges_ties_signatures_and_exports():
    edit = editor(CHAIN + 'z = Sin(y) {_class=("loc:@y", "loc:@x")} ^y')
    edit.rename("y", "w")
    graph = finished(edit).graph
    assert (listing(graph)["z"], graph["z"].colocated_with) == ("Sin(w, ^w)", ("w", "x"))
    assert (graph.signatures["s"].outputs["out"], graph.exports["y"]) == (Value("w"), "w")


def test_a_tie_to_a_removed_node_is_dropped():
    edit = editor(CHAIN + 'z = Sin(x) {_class=("loc:@b")}')
    edit.replace("b", Value("a"))
    assert "_class" not in finished(edit).graph["z"].attrs


def test_a_function_result_follows_its_replacement():
    module = ir.parse("func f(p: float32) -> (r: float32) {\n a = Neg(p)\n b = Neg(a)\n return b\n}")
    edit = module.body("f").edit()
    edit.replace("b", Value("p"))
    assert finished(edit).functions["f"].results == (Value("p"),)


def test_remove_unused_takes_only_what_nothing_needs():
    edit = editor()
    edit.update("y", inputs=[Value("x")])
    edit.remove_unused(["y", "b", "a", "x"])
    assert list(listing(finished(edit))) == ["x", "y"]


def test_a_long_chain_is_removed_without_recursion():
    text = "n0 = NoOp()\n" + "".join(f"n{n + 1} = NoOp() ^n{n}\n" for n in range(3000))
    edit = editor(text, "")
    for n in range(1, 3000):
        edit.remove(f"n{n}")
    assert listing(edit.finish()) == {"n0": "NoOp()", "n3000": "NoOp(^n0)"}


def test_two_bodies_cannot_define_one_function_differently():
    def define(edit):
        edit.define(ir.Function.build("new", [ir.Function.parameter(edit.body.name or "top", DType.BOOL, 0)], []))

    with pytest.raises(ModelError, match="function 'new': the editors of two bodies"):
        ir.parse("func f() -> () {\n return\n}").rewrite(define)


def circle(edit):
    edit.redirect(Value("a"), Value("b"))
    edit.redirect(Value("b"), Value("a"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda edit: edit.remove("a"), "node 'a': it was removed, but 'b' reads it"),
        (lambda edit: edit.remove("y"), "node 'y': it is referred to from outside"),
        (lambda edit: edit.rename("a", "b"), "the name 'b' is already in use"),
        (lambda edit: edit.insert(ir.Node("a", "NoOp")), "already in use"),
        (lambda edit: edit.update("a", name="c"), "use `rename`"),
        (lambda edit: edit.update("aa", op="Sin"), "no node 'aa'; did you mean 'a'"),
        (lambda edit: edit.update("a", op="tanh"), "no op 'tanh'; did you mean 'Tanh'"),
        (lambda edit: edit.update("a", op="LeakyRelu", alhpa=1), "no attribute 'alhpa'; did you mean 'alpha'"),
        (lambda edit: edit.replace("a", Value("x"), Value("x")), "1 outputs, but 2 replacements"),
        (circle, "in a circle"),
        (lambda edit: edit.add("Sigmod", Value("x")), "did you mean 'Sigmoid'"),
        (lambda edit: edit.add("Mul", Value("x")), "Mul takes 2 inputs, not 1"),
        (lambda edit: edit.add("Mul", Value("x"), 2.0), "must be a Value or a Node, not 2.0"),
        (lambda edit: edit.add("Neg", "x"), "must be a Value or a Node, not 'x'"),
        (lambda edit: edit.add("Cast", Value("x")), "Cast needs a value for DstT"),
        (lambda edit: edit.add("Cast", Value("x"), DstT="flaot"), "'DstT' of Cast must be of type type"),
        (lambda edit: edit.add("Pack", Value("x"), axis=0.5), "'axis' of Pack must be of type int"),
        (lambda edit: edit.add("Cast", Value("x"), DstT="bool", Truncate="no"), "must be of type bool"),
        (lambda edit: edit.add("Squeeze", Value("x"), squeeze_dims=1), r"must be of type list\(int\)"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    edit = editor()
    with pytest.raises(ModelError, match=message):
        mistake(edit)
        edit.finish()


def test_the_builder_infers_dtypes_and_counts():
    edit, x = editor(), Value("x")
    axis = edit.constant(0, "int64")
    assert dict(edit.add("ConcatV2", x, x, x, axis).attrs) == {"N": 3, "T": DType.FLOAT32, "Tidx": DType.INT64}
    assert edit.add("IdentityN", x, axis).attrs["T"] == (DType.FLOAT32, DType.INT64)
    assert edit.dtype(edit.add("Less", x, x)) is DType.BOOL
    finished(edit)


def test_the_builder_converts_python_values():
    edit = editor()
    fed = edit.add("Placeholder", dtype=np.float16, shape=[None, 3], device="/gpu:1", controls=["a"])
    assert dict(fed.attrs) == {"dtype": DType.FLOAT16, "shape": Shape([None, 3])}
    assert (str(fed.device), fed.controls) == ("/device:GPU:1", ("a",))
    call = edit.add("PartitionedCall", f="g", Tout=["bool"])
    assert (call.attrs["f"], call.attrs["Tout"]) == (FuncRef("g"), (DType.BOOL,))


def test_new_names_never_clash():
    edit = editor()
    edit.rename("b", "a_1")
    assert [edit.add("NoOp", name="a").name for _ in range(2)] == ["a_2", "a_3"]


def test_an_unknown_op_is_added_as_given():
    edit = editor(CHAIN + "c = Relu7(x)")
    assert dict(edit.add("AcmeWarp", Value("x"), level=3).attrs) == {"level": 3}
    assert edit.add("Relu7", Value("x")).op == "Relu7"
