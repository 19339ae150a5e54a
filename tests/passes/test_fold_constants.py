import numpy as np
import pytest
from sketches import F32, feeding, listing, messages, placeholder, variable
from support import build, run

from passman import ir


def value(module, name):
    return module.graph[name].attrs["value"].numpy()


def test_a_chain_becomes_one_constant():
    weights = np.arange(4000, dtype=np.float32).reshape(40, 100)

    def make(e):
        flipped = e.add("Transpose", e.constant(weights), e.constant([1, 0]))
        return e.add("Mul", flipped, e.constant(2.0))

    module = run("fold-constants", build(make)).module
    assert listing(module) == {"Mul": "Const()"}
    np.testing.assert_array_equal(value(module, "Mul"), weights.T * 2)


def test_each_output_gets_a_constant():
    def make(e):
        parts = e.add("Unpack", e.constant([3.0, 5.0]), num=2)
        return e.add("Sub", parts.output(1), parts.output(0))

    module = run("fold-constants", build(make)).module
    assert listing(module) == {"Sub": "Const()"}
    assert value(module, "Sub") == 2


def test_known_dimensions_fold_and_the_batch_size_does_not():
    def make(e):
        shape = e.add("Shape", placeholder(e, shape=[None, 7]))
        bounds = {"batch": ([0], [1], [1]), "width": ([1], [2], [1])}
        return [e.add("StridedSlice", shape, *map(e.constant, bounds[name]), name=name) for name in bounds]

    module = run("fold-constants", build(make)).module
    assert (module.graph["batch"].op, value(module, "width")) == ("StridedSlice", [7])


def test_a_constant_stays_in_its_branch():
    def make(e):
        pivot = e.add("Identity", e.add("Switch", placeholder(e), placeholder(e, "p", (), "bool")), name="pivot")
        return [e.add("Neg", e.constant(1.0, controls=[pivot])), e.add("Shape", pivot)]

    folded = listing(run("fold-constants", build(make)).module)
    assert folded["Neg"] == folded["Shape"] == "Const(^pivot)"


def test_a_large_fill_stays():
    module = build(lambda e: e.add("Fill", e.constant([1 << 20, 1 << 20]), e.constant(1.0)))
    result = run("fold-constants", module)
    assert result.module is module
    assert "would add" in messages(result)


@pytest.mark.parametrize(
    "make",
    [
        lambda e: e.add("Neg", e.add("ReadVariableOp", variable(e), dtype=F32)),
        lambda e: e.add("RandomUniform", e.constant([2]), dtype=F32),
        lambda e: e.add("Neg", e.add("PlaceholderWithDefault", e.constant(1.0), shape=[])),
        lambda e: e.add("Neg", e.constant(1.0), _gradient_op_type="G"),
        lambda e: e.add("Custom", e.constant(1.0)),
        lambda e: e.add("FloorDiv", e.constant(1), e.constant(0)),
        lambda e: e.add("GatherV2", e.constant([1, 2]), e.constant(-1), e.constant(0)),
        lambda e: e.add("Shape", e.add("Switch", placeholder(e), placeholder(e, "p", (), "bool"))),
        lambda e: [w := e.constant(np.ones(1000, np.float32)), e.add("Neg", w)],
    ],
)
def test_nodes_that_stay(make):
    module = build(make)
    assert run("fold-constants", module).module is module


def test_a_fed_constant_is_not_trusted():
    module = feeding(build(lambda e: e.add("Neg", e.constant(1.0))), "Const")
    assert run("fold-constants", module).module is module


def test_a_logarithm_that_is_rounded_is_left_to_tensorflow():
    def make(e):
        bits = e.add("RealDiv", e.add("Log", e.constant(8192.0)), e.add("Log", e.constant(2.0)))
        return [e.add("Ceil", bits), e.add("Log", e.constant(3.0), name="free")]

    result = run("fold-constants", build(make))
    assert [node.op for node in result.module.graph].count("Log") == 2
    assert result.module.graph["free"].op == "Const"
    assert "rounding-shows" in {remark.reason.code for remark in result.remarks()}


@pytest.mark.parametrize(("selector", "taken"), [(0, "first"), (1, "second"), (7, "second"), (-1, "second")])
def test_a_branch_that_a_constant_selects_becomes_a_call(selector, taken):
    text = f"""passman-ir 1
    x = Placeholder() {{dtype=float32}}
    k = Const() {{value=int32[]({selector})}}
    y = Case(k, x) {{Tout=(float32), branches=(@first, @second)}}
    export y
    """
    text += "".join(f"func {name}(a: float32) -> (b: float32) {{\n  return a\n}}\n" for name in ("first", "second"))
    call = run("fold-constants", ir.parse(text)).module.graph["y"]
    assert (call.op, call.attrs["f"].name, call.inputs) == ("PartitionedCall", taken, (ir.Value("x"),))
