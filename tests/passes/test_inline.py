import attrs
import pytest
from sketches import F32, call, feeding, function, library, listing, messages, placeholder, variable
from support import build, run

from passman import ir

RESOURCE = ("v", ir.DType.RESOURCE)


def negation(name="f", **attributes):
    return function(name, lambda e, a: e.add("Neg", a), **attributes)


def calling(callee, **more):
    return build(lambda e: e.add("Abs", call(e, callee, placeholder(e), **more)))


@pytest.mark.parametrize("by_name", [False, True])
def test_a_pure_call_leaves_nothing_but_its_body(by_name):
    module = run("inline", calling(negation(), by_name=by_name)).module
    assert listing(module) == {"x": "Placeholder()", "call/Neg": "Neg(x)", "Abs": "Abs(call/Neg)"}
    assert not module.functions


def nest(depth, calls_each=1):
    functions = [negation("f0")]

    def make(e, a):
        for _ in range(calls_each):
            a = call(e, functions[-1], a)
        return a

    for level in range(1, depth):
        functions.append(function(f"f{level}", make))
    return calling(functions[-1]).with_functions(functions)


def test_deep_nesting_is_flattened():
    assert sorted(node.op for node in run("inline", nest(1100)).module.graph) == ["Abs", "Neg", "Placeholder"]


def test_exponential_growth_stops_at_the_limit():
    result = run("inline{max_nodes=1000}", nest(40, calls_each=2))
    assert sum(len(body.graph) for body in result.module.bodies()) < 1200
    assert "would exceed max_nodes" in messages(result)


def test_weights_are_moved_freely_but_duplicated_within_a_limit():
    heavy = function("f", lambda e, a: e.add("Mul", a, e.constant([1.0, 2.0])))
    assert not run("inline{max_bytes=0}", calling(heavy)).module.functions
    twice = build(lambda e: call(e, heavy, call(e, heavy, placeholder(e))))
    assert run("inline{max_bytes=0}", twice).module is twice


def test_effects_stay_between_what_came_before_and_after():
    def bump(e, v, a):
        return e.add("Neg", a, controls=[e.add("AssignAddVariableOp", v, a, name="bump")])

    def make(e):
        v, x = variable(e), placeholder(e)
        before = e.add("AssignVariableOp", v, x, name="before")
        result = call(e, function("f", bump, [RESOURCE, "a"]), v, x, controls=[before])
        return e.add("ReadVariableOp", v, dtype=F32, name="after", controls=[result])

    assert listing(run("inline", build(make)).module).items() >= {
        ("call/start", "NoOp(^before)"),
        ("call/bump", "AssignAddVariableOp(v, x, ^call/start)"),
        ("call/done", "NoOp(^call/bump, ^call/start)"),
        ("call", "Identity(call/Neg, ^call/done)"),
        ("after", "ReadVariableOp(v, ^call)"),
    }


def test_a_dead_input_kills_the_whole_copy():
    def make(e):
        switch = e.add("Switch", placeholder(e), placeholder(e, "p", (), ir.DType.BOOL))
        return call(e, function("f", lambda e, a: e.constant(1.0)), switch.output(1))

    assert listing(run("inline", build(make)).module).items() >= {
        ("call/a", "Identity(Switch:1)"),
        ("call/start", "NoOp(^call/a)"),
        ("call/Const", "Const(^call/start)"),
    }


def test_a_fed_call_keeps_its_readers():
    assert listing(run("inline", feeding(calling(negation()), "call")).module)["Abs"] == "Abs(call)"


def test_names_do_not_clash():
    module = build(lambda e: call(e, negation(), placeholder(e, "call/Neg")))
    assert listing(run("inline", module).module)["call"] == "Identity(call_inlined_1/Neg)"


def test_devices_are_filled_in_and_ties_renamed():
    def make(e, a):
        text = e.add("AsString", a)
        return e.add("Neg", e.add("StringToNumber", text, device="/cpu:0", _class=["loc:@AsString"]))

    graph = run("inline", calling(function("f", make), device="/device:GPU:1")).module.graph
    devices = [str(graph[f"call/{name}"].device) for name in ("AsString", "StringToNumber", "Neg")]
    assert devices == ["", "/device:CPU:0", "/device:GPU:1"]
    assert graph["call/StringToNumber"].colocated_with == ("call/AsString",)


def recursive():
    return function("f", lambda e, a: call(e, negation(), a))


def unknown(e, a):
    e.add("Custom", a)
    return a


def unawaited(e, a):
    e.add("CheckNumerics", a, message="")
    return e.add("Neg", a)


@pytest.mark.parametrize(
    ("module", "why"),
    [
        (calling(negation(_noinline=True)), "_noinline"),
        (calling(negation(_XlaMustCompile=True)), "_XlaMustCompile"),
        (calling(negation(), _XlaMustCompile=True), "_XlaMustCompile"),
        (calling(negation(), _gradient_op_type="CustomGradient-1"), "_gradient_op_type"),
        (calling(negation(), _class=["loc:@x"]), "_class"),
        (calling(negation(api_implements="neg")), "select-implementation"),
        (attrs.evolve(calling(negation()), custom_gradients=frozenset("f")), "custom gradient"),
        (calling(recursive()), "recursion"),
        (calling(function("f", unknown)), "unknown op Custom"),
        (calling(function("f", lambda e, a: e.add("Neg", a, device="/gpu:0"))), "need /device:GPU:0"),
        (calling(function("f", lambda e, a: e.add("Merge", a, a))), "Switch/Merge"),
        (calling(function("f", unawaited)), "nothing in the function waits for the CheckNumerics"),
    ],
)
def test_calls_that_stay(module, why):
    result = run("inline", module)
    assert result.module is module
    assert why in messages(result)


def test_a_check_that_nothing_waits_for_stays_in_its_call():
    inner = function("inner", lambda e, a: e.add("CheckNumerics", a, message=""))

    def ignoring(e, a):
        call(e, inner, a)
        return e.add("Neg", a)

    module = calling(function("outer", ignoring, library=library(inner))).with_functions([inner])
    result = run("inline", module)
    assert result.module is module
    assert "nothing waits for it" in messages(result)


def test_a_generic_function_stays():
    f = negation()
    generic = attrs.evolve(f, definition=attrs.evolve(f.definition, attrs={"T": ir.AttrDef("type")}))
    assert "generic" in messages(run("inline", calling(generic)))


def test_tensors_that_a_gradient_captures_stay_in_their_function_except_in_the_top_graph():
    inner = negation("inner")
    inner = attrs.evolve(inner, graph=inner.graph.exporting(["Neg"]))
    outer = function("outer", lambda e, a: call(e, inner, a), library=library(inner))
    result = run("inline", calling(outer).with_functions([inner]))
    assert "a custom gradient captures" in messages(result)
    assert listing(result.module)["Abs"] == "Abs(call/call/Neg)"


def test_a_function_that_the_object_graph_names_stays_a_call():
    module = attrs.evolve(calling(negation()), exported_functions=frozenset({"f"}))
    assert run("inline", module).module is module
