import attrs
from sketches import F32, call, feeding, function, listing, messages, placeholder, variable
from support import build, run

from passman import ir


def test_unneeded_nodes_go_but_feeds_and_anchors_stay():
    def make(e):
        x = placeholder(e)
        e.add("Abs", e.add("Exp", x))
        e.add("Sin", x, name="fed")
        e.add("Cos", e.constant(1.0), name="anchor", device="/cpu:0")
        return e.add("Neg", x, _class=["loc:@anchor"])

    module = run("prune", feeding(build(make), "fed")).module
    assert set(listing(module)) == {"x", "fed", "Const", "anchor", "Neg"}
    assert run("prune", module).module is module


def test_a_function_keeps_its_parameters_and_effects_but_not_an_unused_read():
    def body(e, v, a, unused):
        e.add("ReadVariableOp", v, dtype=F32)
        e.add("AssignVariableOp", v, e.add("Neg", a))
        e.add("Custom", a)
        e.add("Exp", a)
        return a

    f = function("f", body, [("v", ir.DType.RESOURCE), "a", "unused"])
    module = run("prune", build(lambda e: call(e, f, variable(e), placeholder(e), placeholder(e)))).module
    assert set(listing(module.functions["f"])) == {"v", "a", "unused", "Neg", "AssignVariableOp", "Custom"}


def test_unreachable_functions_go_but_alternatives_stay():
    used, other = (function(name, lambda e, a: a, api_implements="i") for name in ("used", "other"))
    module = build(lambda e: call(e, used, placeholder(e)))
    module = module.with_functions([other, *(function(name, lambda e, a: a) for name in ("dead", "exported"))])
    module = attrs.evolve(module, exported_functions=frozenset({"exported"}))
    assert set(run("prune", module).module.functions) == {"used", "other", "exported"}


def training_graph():
    e = ir.Module().body().edit()
    x, v = placeholder(e), variable(e)
    e.add("NoOp", name="init", controls=[e.add("AssignVariableOp", v, e.constant([0.0, 0.0]))])
    e.add("AssignVariableOp", v, placeholder(e, "new"), name="setter")
    e.add("VarIsInitializedOp", v, name="ready")
    read = e.add("ReadVariableOp", v, dtype=F32)
    e.add("SaveV2", placeholder(e, "file", (), "string"), e.constant(["v"]), e.constant([""]), read, name="save")
    y = e.add("Mul", x, read, name="y")
    e.add("AssignSubVariableOp", v, y, name="train")
    e.add("Square", y, name="metric")
    return ir.from_bytes(ir.to_bytes(e.finish()))


def test_sinks_go_only_on_request_and_plumbing_never():
    module = ir.with_step(training_graph(), fetches=["y"])
    assert run("prune", module).module is module
    assert set(listing(module)) - set(listing(run("prune{sinks=true}", module).module)) == {"train", "metric"}


def test_sinks_stay_without_a_step():
    module = training_graph()
    result = run("prune{sinks=true}", module)
    assert result.module is module
    assert "every sink was kept" in messages(result)
