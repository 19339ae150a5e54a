import pytest
from sketches import F32, feeding, listing, messages, placeholder, variable
from support import build, run

from passman import ir


def forwarded(make):
    return listing(run("forward-identities", build(make)).module)


def test_a_long_chain_goes_and_the_fetch_keeps_its_name():
    def make(e):
        value = placeholder(e)
        for _ in range(3000):
            value = e.add("Identity", value)
        return e.add("Identity", e.add("IdentityN", value, value).output(1), name="out")

    assert forwarded(make) == {"x": "Placeholder()", "out": "Identity(x)"}


def test_what_freezing_leaves_orders_nothing():
    def make(e):
        read = e.add("Identity", e.constant(1.0), _class=["loc:@Const"])
        product = e.add("Mul", placeholder(e), read)
        return e.add("Neg", product, controls=[e.add("NoOp", controls=[read]), product])

    assert forwarded(make) == {"Const": "Const()", "x": "Placeholder()", "Mul": "Mul(x, Const)", "Neg": "Neg(Mul)"}


def test_waiting_passes_through_to_effects():
    def make(e):
        v = variable(e)
        write = e.add("AssignVariableOp", v, placeholder(e), name="write")
        read = e.add("Identity", e.add("ReadVariableOp", v, dtype=F32, name="read"))
        return e.add("ReadVariableOp", v, dtype=F32, name="last", controls=[e.add("NoOp", controls=[write, read])])

    assert forwarded(make)["last"] == "ReadVariableOp(v, ^write, ^read)"


def test_a_merge_keeps_a_control_edge_from_its_own_input():
    def make(e):
        x = placeholder(e)
        slow = e.add("Neg", x)
        return e.add("Merge", x, slow, controls=[slow])

    assert forwarded(make)["Merge"] == "Merge(x, Neg, ^Neg)"


def branch(e):
    return e.add("Switch", placeholder(e), placeholder(e, "p", (), "bool")).output(1)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda e: e.add("Identity", branch(e)), "branch"),
        (lambda e: e.add("Identity", e.add("VariableV2", dtype=F32, shape=[2])), "reference variable"),
        (lambda e: e.add("Identity", e.add("Custom"), T=F32), "reference variable"),
        (lambda e: e.add("Identity", placeholder(e), device="/gpu:0"), "device of its own"),
        (lambda e: e.add("Identity", placeholder(e), _class=[f"loc:@{placeholder(e, 'y').name}"]), "colocation"),
        (lambda e: e.add("IdentityN", placeholder(e), _gradient_op_type="G"), "_gradient_op_type"),
        (lambda e: e.add("IdentityN", placeholder(e, "y"), e.add("Neg", branch(e))), "all its inputs"),
        (lambda e: e.add("Identity", placeholder(e), controls=[e.add("Custom")]), "readers wait"),
    ],
)
def test_identities_that_stay(make, why):
    module = build(lambda e: e.add("Neg", make(e)))
    result = run("forward-identities", module)
    assert result.module is module
    assert why in messages(result)


def test_a_fed_identity_stays():
    module = feeding(build(lambda e: e.add("Neg", e.add("Identity", placeholder(e)))), "Identity")
    assert run("forward-identities", module).module is module


def test_a_target_still_runs_its_work():
    module = build(lambda e: e.add("NoOp", controls=[e.add("Neg", placeholder(e))]))
    assert ir.step(module).targets == ("NoOp",)
    assert run("forward-identities", module).module is module
