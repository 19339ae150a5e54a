import re
from pathlib import Path

import attrs
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLE

from passman import ir, testing
from passman.cli import main
from passman.ir import Attrs, DType, ModelError, Node, Shape, Tensor, Value

FOLDER = Path(__file__).with_name("golden")
GOLDEN = {name: (FOLDER / f"{name}.pmir").read_text("utf-8") for name in ("structure", "values")}


def content(module):
    """All that the text form promises to keep. The order of nodes is not part of it."""
    graphs = {
        body.name: ({node.name: node for node in body}, body.graph.signatures, body.graph.exports)
        for body in module.bodies()
    }
    headers = {name: (function.definition, function.attrs) for name, function in module.functions.items()}
    return graphs, headers, module.exported_functions, module.custom_ops, module.custom_gradients


def assert_round_trip(module, **style):
    text = ir.to_text(module, **style)
    assert content(ir.parse(text)) == content(module)
    assert all(line.isprintable() for line in text.split("\n"))


@pytest.mark.parametrize("name", GOLDEN)
def test_a_golden_file_prints_as_it_is_written(name):
    assert ir.to_text(ir.parse(GOLDEN[name])) == GOLDEN[name]


@pytest.mark.parametrize("name", GOLDEN)
def test_a_byte_order_mark_and_windows_line_ends_change_nothing(name):
    assert ir.parse("\ufeff" + GOLDEN[name].replace("\n", "\r\n")) == ir.parse(GOLDEN[name])


def test_the_text_means_what_it_says():
    graph, values = ir.parse(GOLDEN["structure"]).graph, ir.parse(GOLDEN["values"]).graph
    node = graph["sum of parts"]
    assert (node.inputs, node.controls) == ((Value("halves", 0), Value("halves", 1)), ("read",))
    assert dict(node.attrs) == {"N": 2, "T": DType.FLOAT32, "_output_shapes": (Shape([None, 1]),)}
    assert "grad_b" in graph["bare"].attrs and "grad_a" not in graph["bare"].attrs
    assert values["ones"].attrs["value"].numpy().sum() == 1e6
    assert values["words"].attrs["value"].data[1] == b"\xff\0\x1b[31m" + "\u202e".encode()


def test_a_real_model_survives_a_file(tmp_path):
    module = ir.read(EXAMPLE)
    ir.write(module, tmp_path / "model.pmir")
    assert content(ir.read(tmp_path / "model.pmir")) == content(module)


@given(testing.modules(), st.booleans())
def test_a_generated_module_survives(module, types):
    assert_round_trip(module, types=types)


def test_a_public_graph_survives(public_graph):
    assert_round_trip(ir.read(public_graph))


texts = st.text(st.characters(exclude_categories=()), max_size=4) | st.sampled_from(["return", "func", "unset", "a:1"])
sized = st.sampled_from([dtype for dtype in DType if dtype.itemsize])
tensors = sized.flatmap(
    lambda dtype: st.lists(st.binary(min_size=dtype.itemsize, max_size=dtype.itemsize), max_size=3).map(
        lambda elements: Tensor(dtype, (3,), b"".join(elements))
    )
) | st.lists(st.binary(), max_size=2).map(lambda items: Tensor(DType.STRING, (2,), tuple(items)))
shapes = st.builds(Shape, st.none() | st.lists(st.none() | st.integers(0, 2**62), max_size=3))
scalars = st.one_of(
    st.integers(-(2**63), 2**63 - 1), st.floats(), st.booleans(), texts, st.sampled_from(DType), shapes, tensors
)
values = st.one_of(
    scalars,
    st.lists(scalars, max_size=3).map(tuple),
    st.builds(ir.FuncRef, texts, st.dictionaries(texts, scalars, max_size=2).map(Attrs)),
    st.builds(ir.AttrRef, texts),
    st.builds(ir.Opaque, st.binary()),
)
keys = texts | st.sampled_from(["T", "N", "value", "dtype", "Tin", "_output_shapes"])


@given(st.data(), st.lists(texts, min_size=1, max_size=3, unique=True))
def test_any_nodes_survive_however_broken(data, names):
    ops = texts | st.sampled_from(["Const", "AddN", "IdentityN", "Neg", "Split"])
    inputs = st.lists(st.builds(Value, st.sampled_from(names), st.integers(0, 2)), max_size=2).map(tuple)
    controls = st.lists(st.sampled_from(names), max_size=1).map(tuple)
    parts = st.tuples(ops, inputs, controls, st.dictionaries(keys, values, max_size=3).map(Attrs))
    assert_round_trip(ir.Module(ir.Graph(tuple(Node(name, *data.draw(parts)) for name in names))))


TOKENS = {name: re.findall(r'"[^"]*"|\w+|.', text, re.DOTALL) for name, text in GOLDEN.items()}
splices = st.sampled_from(
    sorted({"", "9" * 19, "9" * 5000, "-1", "\\", '"', *(t for ts in TOKENS.values() for t in ts)})
)


@given(st.sampled_from(sorted(TOKENS)), st.lists(st.tuples(st.integers(0, 10**6), splices | texts), max_size=3))
def test_damaged_text_gives_a_module_that_prints_or_a_clean_error(name, damage):
    tokens = TOKENS[name].copy()
    for position, splice in damage:
        tokens[position * 7919 % len(tokens)] = splice
    try:
        module = ir.parse("".join(tokens))
    except ModelError as error:
        assert re.match(r"line \d+, column \d+: ", str(error))
    else:
        assert_round_trip(module)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("passman-ir 2", "line 1, column 1: this is version 2"),
        ("first = A()\nb = B(frist)", "line 2, column 7: there is no node 'frist'; did you mean 'first'"),
        ("a = A()\na = A()", "line 2, column 1: 'a' is defined twice"),
        ("a = A() {t=flaot32}", "did you mean 'float32'"),
        ("a = A() {t=1, t=2}", "'t' is given twice"),
        ("a = A() {t=int8[](300)}", "does not fit int8"),
        ("a = A() {t=int8[3](1, 2)}", "does not have 2 elements"),
        ("a = A() @/gpu", "column 10: malformed device name"),
        ('a = A() {t="open}', "does not end on its line"),
        ("a = A() {t=" + "(" * 5000, "nest at most"),
        ("func f() -> () {\n}", "'f' has no return"),
        ("func f() -> (r: bool) {\n return\n}", "line 2, .* has 1 results, not 0"),
    ],
)
def test_a_mistake_is_located(text, message):
    with pytest.raises(ModelError, match=message):
        ir.parse(text)


def test_elided_text_shows_a_changed_weight_but_does_not_parse():
    module = ir.read(EXAMPLE)
    weights = module.graph["head/kernel"].attrs["value"].numpy()
    changed = module.body().edit()
    changed.update("head/kernel", value=weights * 2)
    assert len(str(module)) == len(str(changed.finish())) and str(module) != str(changed.finish())
    with pytest.raises(ModelError, match="elided"):
        ir.parse(str(module))


def test_what_a_faulty_pass_leaves_still_prints():
    node = Node("a", "Neg", (Value("gone"),), attrs=Attrs({"T": [1]}))
    assert str(attrs.evolve(ir.Module(), graph=ir.Graph((node,)))).startswith("a = Neg(gone) {T=<elided")


def show(*arguments):
    return CliRunner().invoke(main, ["show", *map(str, arguments)])


def test_show_prints_an_overview_and_text_that_parses():
    assert "in  image: float32[?,48,48,3]" in show(EXAMPLE, "--summary").output
    assert content(ir.parse(show(EXAMPLE, "--full").output)) == content(ir.read(EXAMPLE))


def test_show_prints_one_function_and_suggests_its_name():
    path = FOLDER / "structure.pmir"
    assert show(path, "-f", "twice").output.startswith("func twice<T: type>")
    wrong = show(path, "-f", "twise")
    assert (wrong.exit_code, "did you mean 'twice'" in wrong.output) == (2, True)
