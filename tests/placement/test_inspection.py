"""The inspecting placer."""

import pytest
from placement.cases import R, variable
from sketches import F32, call, function, placeholder
from support import build, devices

from passman import ir
from passman.placement import PlacementError, inspect_call, inspection, place

WORKSTATION = devices("CPU:0", "GPU:0", "GPU:1")
TWO = [("a", R), ("b", R)]
SWAP = function("swap", lambda e, a, b: [b, a], TWO)


def calling(callee, *library):
    return build(lambda e: call(e, callee, variable(e, "a"), variable(e, "b"))).with_functions(library)


def relay(name, callee):
    def make(e, a, b):
        inner = call(e, callee, a, b)
        return [inner.output(0), inner.output(1)]

    return function(name, make, TWO)


def test_groups_are_numbered_in_order_of_appearance():
    groups = inspect_call(calling(SWAP).body(), "call", WORKSTATION)
    assert (groups.inputs, groups.outputs) == ((0, 1), (1, 0))
    assert groups.groups[0].devices == devices("GPU:0", "GPU:1", "CPU:0")


def test_the_readable_form_shows_kernels_and_pins():
    def make(e, a, b):
        x = e.constant(1.0)
        e.add("ResourceApplyProximalGradientDescent", a, x, x, x, x)
        return [a, variable(e, "made", "/gpu:1"), e.add("ReadVariableOp", b, dtype=F32)]

    groups = inspect_call(calling(function("f", make, TWO)).body(), "call", WORKSTATION)
    assert str(groups).splitlines() == [
        "call of 'f'",
        "  group 0 (input 0, output 0): CPU",
        "  group 1 (input 1): GPU or CPU",
        "  group 2 (output 1): GPU or CPU, requested /device:GPU:1, resource /device:GPU:1",
        "  group 3 (output 2): GPU or CPU",
    ]
    assert groups.groups[2].devices == devices("GPU:1")


def test_users_of_a_result_go_where_its_resource_lives():
    def make(e):
        swapped = call(e, SWAP, variable(e, "a", "/gpu:1"), variable(e, "b", "/cpu:0"))
        return [e.add("ReadVariableOp", swapped.output(n), dtype=F32, name=f"read{n}", device="/gpu:0") for n in (0, 1)]

    placement = place(build(make).body(), WORKSTATION, soft=False)
    assert tuple(map(placement.device_of, ["read0", "read1", "call"])) == devices("CPU:0", "GPU:1", "GPU:0")


def test_calls_may_nest_deeply():
    library = [SWAP]
    for depth in range(400):
        library.append(relay(f"f{depth}", library[-1]))
    assert inspect_call(calling(library[-1], *library).body(), "call", WORKSTATION).outputs == (1, 0)


def test_each_function_is_examined_once(monkeypatch):
    def twice(name, callee):
        def make(e, a, b):
            first = call(e, callee, a, b)
            second = call(e, callee, first.output(0), first.output(1))
            return [second.output(0), second.output(1)]

        return function(name, make, TWO)

    examined, examine = [], inspection._examine
    monkeypatch.setattr(inspection, "_examine", lambda body, *more: examined.append(body.name) or examine(body, *more))
    inner = twice("inner", SWAP)
    module = calling(twice("outer", inner), inner, SWAP)
    assert inspect_call(module.body(), "call", WORKSTATION).outputs == (0, 1)
    place(module.body(), WORKSTATION)
    assert examined == ["swap", "inner", "outer"]


@pytest.mark.parametrize("ask", [lambda body: inspect_call(body, "call", WORKSTATION), lambda b: place(b, WORKSTATION)])
def test_recursion_is_an_error_with_the_call_chain(ask):
    pong = relay("pong", function("ping", lambda e, a, b: [a, b], TWO))
    with pytest.raises(PlacementError, match="'ping' -> 'pong' -> 'ping'"):
        ask(calling(relay("ping", pong), pong).body())


def test_only_a_call_can_be_inspected():
    with pytest.raises(ir.ModelError, match="node 'x': it is not a function call"):
        inspect_call(build(placeholder).body(), "x", WORKSTATION)
