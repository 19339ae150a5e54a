"""What a refusal says."""

import pickle

import pytest
from hypothesis import given
from placement.cases import GPU_ONLY, R, cases, sparse_update, tied, variable
from sketches import F32, call, function, placeholder
from support import build, devices

from passman.placement import PlacementError, place

WORKSTATION = devices("CPU:0", "GPU:0", "GPU:1")


def refusal(make, cluster=WORKSTATION, soft=False, body=None):
    with pytest.raises(PlacementError) as caught:
        place(build(make).body(body), cluster, soft=soft)
    return caught.value


def route(conflict):
    return [(step.kind, step.node) for step in conflict.steps]


def no_op(e, name, device="", **more):
    return e.add("NoOp", name=name, device=device, **more)


def test_the_sparse_update_is_blamed_and_not_the_gather():
    assert str(refusal(sparse_update)).splitlines() == [
        "node 'update': cannot be placed",
        "    'table' is pinned to /gpu:0",
        "    'update' uses the resource of 'table', so they share a device",
        "    but 'update' is ResourceSparseApplyRMSProp{T=float32, Tindices=int32}, which has a kernel only for CPU",
        "    fix: remove the pin from 'table', or pin it to a device that can run 'update', or allow soft placement",
    ]


def test_every_conflict_is_reported_at_once():
    def make(e):
        return [
            *sparse_update(e),
            no_op(e, "far", "/gpu:7"),
            no_op(e, "a", "/gpu:0"),
            no_op(e, "b", "/gpu:1", **tied("a")),
        ]

    error = refusal(make)
    assert sorted(conflict.node for conflict in error.conflicts) == ["b", "far", "update"]
    assert str(error).startswith("3 placement conflicts")
    assert pickle.loads(pickle.dumps(error)).conflicts == error.conflicts


def test_the_chain_is_the_shortest():
    def make(e):
        first = no_op(e, "first", "/gpu:0")
        for name, other in [("long1", "first"), ("long2", "long1"), ("near", "long2")]:
            no_op(e, name, **(tied(other, "first") if name == "near" else tied(other)))
        return [first, e.add("AsString", placeholder(e), name="last", **tied("near"))]

    [conflict] = refusal(make).conflicts
    assert route(conflict) == [("pin", "first"), ("class", "near"), ("class", "last"), ("kernel", "last")]
    assert "from its _class" in conflict.fix


@pytest.mark.parametrize("soft", [True, False])
def test_one_op_cannot_use_variables_on_two_devices(soft):
    def make(e):
        x = placeholder(e)
        return e.add(
            "ResourceApplyMomentum", variable(e, "a", "/gpu:0"), variable(e, "b", "/gpu:1"), x, x, x, name="op"
        )

    [conflict] = refusal(make, soft=soft).conflicts
    assert {conflict.first.node, conflict.second.node} == {"a", "b"}
    assert [step.node for step in conflict.chain] == ["op", "op"]
    assert "to the same device" in conflict.fix


@pytest.mark.parametrize(
    ("pin", "soft", "fix"),
    [
        ("/gpu:7", False, "change /device:GPU:7 to /device:GPU:*, or add such a device, or allow soft placement"),
        ("/job:ps", True, "remove the pin to /job:ps, or add such a device"),
    ],
)
def test_an_absent_device(pin, soft, fix):
    [conflict] = refusal(lambda e: no_op(e, "n", pin), soft=soft).conflicts
    assert "the cluster has only CPU:0, GPU:0, GPU:1" in conflict.cause
    assert conflict.fix == fix


def test_an_op_with_no_kernel_here_is_refused_even_when_soft():
    op, _, _, given_attrs = GPU_ONLY
    error = refusal(lambda e: e.add(op, placeholder(e), **given_attrs), devices("CPU:0"), soft=True)
    assert "has a kernel only for GPU" in str(error)
    assert "or add a GPU" in str(error)


def test_one_mistake_on_many_nodes_is_shown_once():
    error = refusal(lambda e: [no_op(e, f"n{n}", "/gpu:7") for n in range(50)])
    assert len(error.conflicts) == 50
    assert str(error).endswith("likewise 'n1', 'n2', 'n3' and 46 more")


def test_a_chain_leads_into_a_callee():
    def touch(e, v):
        x = e.constant(1.0)
        e.add("ResourceApplyProximalGradientDescent", v, x, x, x, x, name="update")
        return v

    [conflict] = refusal(lambda e: call(e, function("f", touch, [("v", R)]), variable(e, device="/gpu:0"))).conflicts
    assert (conflict.first.node, conflict.first.function) == ("v", None)
    assert (conflict.node, conflict.function) == ("update", "f")
    assert "'call' calls the function 'f'" in conflict.cause


def test_a_body_is_refused_for_where_its_caller_keeps_a_variable():
    def update(e, v):
        x = e.constant(1.0)
        e.add("ResourceApplyProximalGradientDescent", v, x, x, x, x, name="update")
        return e.add("ReadVariableOp", v, dtype=F32)

    callee = function("f", update, [("v", R)])
    [conflict] = refusal(lambda e: call(e, callee, variable(e, device="/gpu:0")), soft=True, body="f").conflicts
    assert route(conflict) == [("argument", "v"), ("resource", "update"), ("kernel", "update")]


@given(cases)
def test_a_conflict_names_only_real_nodes(case):
    module, cluster = case
    for conflict in place(module.body(), cluster, soft=False, lenient=True).conflicts:
        assert conflict.fix
        for step in conflict.steps:
            assert step.node in module.body(step.function).graph
