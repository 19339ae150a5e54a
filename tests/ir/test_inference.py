"""The inference engine: feeds, calls, loops, caches and odd graphs."""

import gc
import inspect
import operator
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passman import ir
from passman.ir import (
    Attrs,
    DType,
    FuncRef,
    Function,
    Graph,
    Module,
    Node,
    Shape,
    Signature,
    Tensor,
    Value,
    facts,
    traits,
)
from passman.ir.inference import Fact, infer, infer_step, rule, table
from passman.ir.inference.library import MAX_CALL_DEPTH
from passman.ir.traits import Trait
from passman.ir.wire import schema

F32, I32, BOOL = DType.FLOAT32, DType.INT32, DType.BOOL


def node(name, op, *inputs, **attrs):
    return Node(name, op, tuple(map(Value.parse, inputs)), attrs=Attrs(attrs))


def const(name, value):
    tensor = Tensor.of(value)
    return node(name, "Const", value=tensor, dtype=tensor.dtype)


def placeholder(name, dims, dtype=F32, **attrs):
    return node(name, "Placeholder", shape=Shape(dims), dtype=dtype, **attrs)


def function(name, params, nodes, results, **attrs):
    params = [Function.parameter(param, dtype, n) for n, (param, dtype) in enumerate(params.items())]
    return Function.build(name, [*params, *nodes], [(Value.parse(v), t) for v, t in results], attrs=Attrs(attrs))


def call(name, callee, argument):
    return node(name, "PartitionedCall", argument, f=FuncRef(callee), Tin=(F32,), Tout=(F32,))


def module(*nodes, functions=(), feeds=(), exported=()):
    signatures = {"run": Signature({name: Value(name) for name in feeds}, {"y": nodes[-1].output()})} if feeds else {}
    return Module(Graph(nodes, signatures), {f.name: f for f in functions}, exported_functions=frozenset(exported))


def shape(inference, name):
    return str(inference.type(Value.parse(name)).shape)


def relu(name="relu", **attrs):
    return function(name, {"x": F32}, [node("y", "Relu", "x", T=F32)], [("y", F32)], **attrs)


def test_equal_facts_are_one_object():
    fact = Fact(value=Tensor.of([2, 3]))
    assert fact is Fact(value=Tensor.of([2, 3])) is pickle.loads(pickle.dumps(fact))
    assert fact.join(Fact(value=Tensor.of([2, 4]))).elements == (2, None)
    assert fact.join(Fact.of(I32, [3])) is Fact.of(I32, [None])


def test_weights_are_handed_out_but_neither_copied_nor_kept():
    m = module(const("w", np.ones((40, 40), np.float32)), node("y", "Relu", "w", T=F32))
    tensor = m.graph["w"].attrs["value"]
    assert infer(m.body()).inputs(m.graph["y"])[0].value is tensor
    assert infer(m.body()).outputs(m.graph["w"])[0].value is tensor
    alive = weakref.ref(tensor)
    del m, tensor
    gc.collect()
    assert alive() is None


def test_a_fed_value_is_no_constant():
    default = node("d", "PlaceholderWithDefault", "c", dtype=I32, shape=Shape([None]))
    nodes = (
        const("c", [2, 3]),
        const("fed", [2, 3]),
        default,
        node("y", "Neg", "c", T=I32),
        node("z", "Neg", "y", T=I32),
    )
    whole, fed = infer(module(*nodes).body()), infer(module(*nodes, feeds=["fed", "y"]).body())
    assert whole.constant(Value("z")).tolist() == [2, 3]
    assert [fed.constant(Value(name)) for name in ("fed", "d", "y", "z")] == [None] * 4
    assert [shape(fed, name) for name in ("fed", "d", "z")] == ["[2]", "[?]", "[*]"]
    assert infer_step(module(*nodes)).constant(Value("d")).tolist() == [2, 3]


def test_the_step_has_its_feed_shapes_and_the_model_does_not():
    m = module(placeholder("x", [None, None]), call("y", "relu", "x"), functions=[relu()])
    m = ir.with_step(m, {"x": Shape([None, 3])}, ["y"])
    assert [shape(i, "y") for i in (infer(m.body()), infer_step(m), infer_step(m, 8))] == ["[?,?]", "[?,3]", "[8,3]"]
    assert shape(infer_step(m, unknown_dim=8).callee(m.graph["y"], "relu"), "y") == "[8,3]"
    assert infer_step(m).callee(m.graph["x"], "relu") is None


@pytest.mark.parametrize(("producer", "expected"), [(21, "[*]"), (22, "[]")])
def test_an_old_scalar_placeholder_has_any_shape(producer, expected):
    message = schema.message("GraphDef").FromString(ir.to_bytes(module(placeholder("x", []))))
    message.versions.producer = producer
    m = ir.from_bytes(message.SerializeToString())
    assert shape(infer(m.body()), "x") == shape(infer_step(m), "x") == expected
    if producer == 21:
        assert shape(infer_step(ir.with_step(m, {"x": Shape([2])})), "x") == "[2]"


def test_annotations_fill_gaps_and_never_overrule():
    m = module(
        placeholder("x", [None, 3]),
        node("filled", "Relu", "x", T=F32, _output_shapes=(Shape([5, None]),)),
        node("stale", "Relu", "x", T=F32, _output_shapes=(Shape([5, 4]),)),
        node("custom", "NoSuchOp", "x", _output_shapes=(Shape([]), Shape([7]))),
    )
    found = [shape(infer(m.body()), name) for name in ("filled", "stale", "custom:1", "custom:2")]
    assert found == ["[5,3]", "[?,3]", "[7]", "[*]"]


def test_an_argument_of_a_dumped_graph_says_what_its_variable_holds():
    handle = node("v", "_Arg", T=DType.RESOURCE, index=0, _handle_shapes=(Shape([5]),))
    m = module(handle, node("y", "ReadVariableOp", "v", dtype=F32))
    assert shape(infer(m.body()), "y") == shape(infer_step(m), "y") == "[5]"


def test_parameters_join_their_call_sites_unless_others_may_call():
    nodes = placeholder("a", [2, 3]), placeholder("b", [4, 3]), call("c", "relu", "a"), node("d", "relu", "b")
    private = module(*nodes, functions=[relu()])
    assert shape(infer(private.body("relu")), "y") == "[?,3]"
    assert [shape(infer(private.body()), name) for name in "cd"] == ["[2,3]", "[4,3]"]
    for m in (
        module(*nodes, functions=[relu()], exported=["relu"]),
        module(*nodes, functions=[relu(api_implements="activation")]),
        module(*nodes, node("e", "NoSuchOp", f=FuncRef("relu")), functions=[relu()]),
    ):
        assert shape(infer(m.body("relu")), "y") == "[*]"
    declared = module(*nodes, functions=[relu(_input_shapes=(Shape([None, None]),))], exported=["relu"])
    assert shape(infer(declared.body("relu")), "y") == "[?,?]"


def chain(depth):
    links = [function(f"f{n}", {"x": F32}, [call("y", f"f{n - 1}", "x")], [("y", F32)]) for n in range(1, depth)]
    return module(placeholder("x", [2]), call("y", f"f{depth - 1}", "x"), functions=[relu("f0"), *links])


@pytest.mark.parametrize(("depth", "expected"), [(MAX_CALL_DEPTH, "[2]"), (MAX_CALL_DEPTH + 1, "[*]"), (1500, "[*]")])
def test_call_nesting_has_a_limit(depth, expected):
    m = chain(depth)
    assert shape(infer(m.body("f0")), "y") == shape(infer(m.body()), "y") == expected


def test_recursion_gives_unknown():
    again = function("f", {"x": F32}, [call("y", "f", "x")], [("y", F32)])
    m = module(placeholder("x", [2]), call("y", "f", "x"), functions=[again])
    assert [str(infer(body).type(Value("y"))) for body in m.bodies()] == ["float32[*]"] * 2
    assert infer(m.body()).callee(m.graph["y"], "f") is None


def test_calls_that_double_at_each_level_stay_cheap():
    def level(n):
        nodes = [const("one", 1), node("even", "AddV2", "x", "x", T=I32), node("odd", "AddV2", "even", "one", T=I32)]
        nodes += [node("a", f"f{n - 1}", "even"), node("b", f"f{n - 1}", "odd"), node("y", "Maximum", "a", "b", T=I32)]
        return function(f"f{n}", {"x": I32}, nodes if n else [node("y", "Neg", "x", T=I32)], [("y", I32)])

    m = module(const("x", 1), node("y", "f24", "x"), functions=map(level, range(25)))
    assert infer(m.body()).type(Value("y")).dtype is I32


def test_an_edit_to_a_callee_reaches_its_unchanged_callers():
    m = chain(3)
    assert shape(infer(m.body()), "y") == "[2]"
    edited = m.with_functions([function("f0", {"x": F32}, [node("y", "L2Loss", "x", T=F32)], [("y", F32)])])
    assert (shape(infer(edited.body()), "y"), shape(infer(m.with_functions([relu()]).body()), "y")) == ("[]", "[2]")


def test_a_user_rule_runs_once_for_each_distinct_instance(monkeypatch):
    monkeypatch.setattr(table, "rules", dict(table.rules))
    signature = ir.OpDef("Widen", (ir.ArgDef("x", F32),), (ir.ArgDef("y", F32),), {"by": ir.AttrDef("int")})
    seen = []

    @rule("Widen")
    def widen(op, x):
        seen.append(op["by"])
        return (*x.dims[:-1], x.dims[-1] * op["by"])

    def build():
        nodes = [
            node(name, "Widen", "x", by=by, _class=(f"loc:@{name}",)) for name, by in zip("abc", [2, 2, 3], strict=True)
        ]
        return module(placeholder("x", [None, 4]), *nodes).with_custom_ops([signature])

    for _ in range(2):
        inference = infer(build().body())
        assert [shape(inference, name) for name in "abc"] == ["[?,8]", "[?,8]", "[?,12]"]
    assert seen == [2, 3]
    assert inference.instances.ids.tolist() == [0, 1, 1, 2]
    assert [n.name for n in inference.instances.values] == ["x", "a", "c"]


def test_a_long_chain_needs_no_recursion():
    m = module(placeholder("n0", [3]), *(node(f"n{n + 1}", "Relu", f"n{n}", T=F32) for n in range(5000)))
    assert shape(infer(m.body()), "n5000") == "[3]"


def frame(prefix, start, limit, step, comparison="Less"):
    """A Switch/Merge loop over one counter."""
    i, t = prefix, {"T": I32}
    return [
        node(f"{i}enter", "Enter", start, frame_name=i, **t),
        node(f"{i}limit", "Enter", limit, frame_name=i, is_constant=True, **t),
        node(f"{i}stride", "Enter", step, frame_name=i, is_constant=True, **t),
        node(f"{i}merge", "Merge", f"{i}enter", f"{i}next", N=2, **t),
        node(f"{i}test", comparison, f"{i}merge", f"{i}limit", **t),
        node(f"{i}cond", "LoopCond", f"{i}test"),
        node(f"{i}switch", "Switch", f"{i}merge", f"{i}cond", **t),
        node(f"{i}add", "AddV2", f"{i}switch:1", f"{i}stride", **t),
        node(f"{i}next", "NextIteration", f"{i}add", **t),
        node(f"{i}exit", "Exit", f"{i}switch", **t),
    ]


COMPARISONS = {"Less": operator.lt, "LessEqual": operator.le, "Greater": operator.gt, "GreaterEqual": operator.ge}
COMPARISONS["NotEqual"] = operator.ne


@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(-4, 4), st.sampled_from(list(COMPARISONS)))
def test_trip_counts_are_those_of_a_real_loop(start, limit, step, comparison):
    trips = next((n for n in range(99) if not COMPARISONS[comparison](start + n * step, limit)), None)
    params, constants = dict.fromkeys(["i", "n"], I32), [const("start", start), const("n", limit), const("step", step)]
    cond = function("cond", params, [node("go", comparison, "i", "n", T=I32)], [("go", BOOL)])
    body = function("body", params, [constants[2], node("j", "AddV2", "step", "i", T=I32)], [("j", I32), ("n", I32)])
    loop = node("while", "While", "start", "n", T=(I32, I32), cond=FuncRef("cond"), body=FuncRef("body"))
    m = module(*constants, loop, *frame("", "start", "n", "step", comparison), functions=[cond, body])
    inference = infer(m.body())
    assert inference.trip_count(loop) == inference.trip_count(m.graph["cond"]) == trips
    if step:
        assert inference.constant(Value("while")) == (None if trips is None else start + trips * step)
        assert inference.constant(Value("merge")) is inference.callee(loop, "body").constant(Value("i")) is None


def test_a_loop_may_count_back_from_where_another_stopped():
    constants = [const(name, n) for name, n in [("zero", 0), ("seven", 7), ("up", 2), ("down", -1)]]
    m = module(*constants, *frame("a", "zero", "seven", "up"), *frame("b", "aexit", "zero", "down", "Greater"))
    assert [infer(m.body()).trip_count(m.graph[name]) for name in ("acond", "bcond")] == [4, 8]


def test_no_trip_count_where_the_counter_wraps_or_the_limit_is_fed():
    wraps = module(const("a", 0), const("n", 2**31 - 1), const("by", 2), *frame("", "a", "n", "by"))
    fed = module(const("a", 0), const("n", 9), const("by", 2), *frame("", "a", "n", "by"), feeds=["n"])
    assert [infer(m.body()).trip_count(m.graph["cond"]) for m in (wraps, fed)] == [None, None]


def test_a_switch_merge_loop_widens_only_what_changes():
    t = {"T": F32}
    m = module(
        placeholder("x", [2, 3]),
        const("axis", 0),
        node("enter", "Enter", "x", **t),
        node("merge", "Merge", "enter", "next", N=2, **t),
        node("grown", "ConcatV2", "merge", "merge", "axis", N=2, **t),
        node("next", "NextIteration", "grown", **t),
        node("exit", "Exit", "merge", **t),
        node("after", "Relu", "exit", **t),
    )
    assert [shape(infer(m.body()), name) for name in ("enter", "grown", "after")] == ["[2,3]", "[?,3]", "[?,3]"]


def test_every_rule_fits_a_real_op():
    assert [name for name in table.rules | table.folders if not facts.op(name)] == [table.ANY_ELEMENTWISE]
    assert table.folders.keys() <= table.rules.keys() | traits.ops_with(Trait.ELEMENTWISE)
    for name, registered in (*table.rules.items(), *table.folders.items()):
        inspect.signature(registered).bind(
            name, *(facts.op(name) or facts.op("Add")).inputs
        )  # a mismatch would only give unknown


ODD_SOURCES = [
    *(
        const(f"c{n}", v)
        for n, v in enumerate([0, -1, 2**31 - 1, [], [1, -2], [[0, 1], [2, 3]], 0.0, np.nan, True, "s"])
    ),
    const("c10", np.array([2**62, 2**62])),
    *(placeholder(f"p{n}", d, I32) for n, d in enumerate([None, [], [None], [2], [2**40], [2, 0], [1, None, 3, 4]])),
]
ODD_ATTRIBUTES = {
    "type": [I32, F32, DType.VARIANT, ir.AttrRef("T")],
    "int": [0, 1, 2, -3, "one"],
    "bool": [False, True],
    "string": ["SAME", "VALID", "NCHW", "a,b->ab", ""],
    "shape": [Shape(), Shape([2]), 3],
    "list(int)": [(), (1, 2, 0, 1), (1,) * 5],
}


@pytest.mark.filterwarnings("error")
def test_no_rule_raises_on_a_senseless_node():
    random, nodes = np.random.default_rng(0), list(ODD_SOURCES)
    for op in map(facts.op, sorted(table.rules.keys() - {table.ANY_ELEMENTWISE} | traits.ops_with(Trait.ELEMENTWISE))):
        for attempt in range(8):
            choices = {name: ODD_ATTRIBUTES[a.type] for name, a in op.attrs.items() if a.type in ODD_ATTRIBUTES}
            attrs = {name: values[random.integers(len(values))] for name, values in choices.items()}
            attrs = {name: value for name, value in attrs.items() if attempt % 2 or name not in op.defaults}
            picks = random.integers(len(ODD_SOURCES) if attempt else len(nodes), size=len(op.inputs) + (attempt == 1))
            inputs = tuple(nodes[n].output() for n in picks)
            nodes.append(Node(f"{op.name}{attempt}", op.name, inputs, attrs=Attrs(attrs)))
    inference = infer(module(*nodes).body())
    for odd in nodes:
        ports = inference.body.ports(odd)
        assert len(inference.outputs(odd)) == (len(ports.outputs) if ports else 0)
        assert inference.trip_count(odd) is None or odd.op == "LoopCond"
