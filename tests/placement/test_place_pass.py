"""The `place` pass: what it writes, and what it leaves alone."""

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from placement.cases import GPU_ONLY, R, cases, sparse_update, tied, variable
from sketches import call, function, messages, placeholder
from support import TASK, build, run

import passman
from passman import ir
from passman.placement import PLACED

WORKSTATION = "CPU:0", "GPU:0", "GPU:1"
UNMET = "place{write=unmet}"
NEG = function("f", lambda e, a: e.add("Neg", a, name="neg"))


def pins(module, body=None):
    return {node.name: node.device.spelling.removeprefix(TASK) for node in module.body(body)}


def reasons(result):
    return {(remark.function, remark.node, remark.reason.code) for remark in result.remarks()}


def test_it_writes_full_names_in_bodies_too():
    module = run("place", build(lambda e: call(e, NEG, placeholder(e), device="/gpu:1")), *WORKSTATION).module
    assert all(node.device.is_full for node in module.graph)
    assert pins(module) == {"x": "GPU:1", "call": "GPU:1"}
    assert pins(module, "f") == {"a": "", "neg": "GPU:1"}


MAKER = function("f", lambda e: variable(e), params=())


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda e: call(e, NEG, placeholder(e), _XlaMustCompile=True), "body-compiled"),
        (lambda e: [call(e, NEG, placeholder(e), device=pin) for pin in ("/cpu:0", "/gpu:1")], "body-shared"),
        (lambda e: call(e, MAKER), "body-makes-resource"),
    ],
)
def test_some_bodies_get_no_devices(make, reason):
    module = build(make)
    result = run("place", module, *WORKSTATION)
    assert result.module.functions["f"] is module.functions["f"]
    assert ("f", None, reason) in reasons(result)


def test_a_pin_that_was_overruled_cannot_clash_with_a_written_device():
    def make(e):
        made, x = call(e, function("f", lambda e: variable(e, device="/gpu:7"), params=())), placeholder(e)
        return e.add("ResourceApplyMomentum", variable(e), made, x, x, x)

    result = run("place", build(make), *WORKSTATION)
    assert run("place{soft=false}", result.module, *WORKSTATION).module is result.module
    assert "its pin /gpu:7 became no pin" in messages(result)


def test_a_function_that_nothing_calls_cannot_fail_the_pass():
    unused = function("unused", lambda e, a: e.add(GPU_ONLY[0], a, name="reduce", **GPU_ONLY[3]))
    result = run("place", build(placeholder).with_functions([unused]), "CPU:0")
    assert ("unused", "reduce", "unplaceable") in reasons(result)


def test_soft_placement_records_what_it_moved():
    result = run("place", build(sparse_update), *WORKSTATION)
    [moved] = [remark for remark in result.remarks() if remark.reason.code == "moved"]
    assert moved.node == "table"
    assert moved.message.startswith(f"runs on {TASK}CPU:0, not on /gpu:0: ")
    assert "'update' is ResourceSparseApplyRMSProp" in moved.message


def test_strict_placement_fails():
    with pytest.raises(passman.PassError, match="node 'update': cannot be placed"):
        run("place{soft=false}", build(sparse_update), *WORKSTATION)


def test_a_tie_that_was_given_up_is_removed():
    module = build(lambda e: [variable(e, "a", "/gpu:0"), variable(e, "b", "/gpu:1", **tied("a"))])
    assert run("place", module, *WORKSTATION).module.graph["b"].colocated_with == ()


def test_the_log_has_a_line_for_each_node(capsys):
    run("place{log=true}", build(lambda e: call(e, NEG, placeholder(e))), "CPU:0")
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 4
    assert f"'neg' in 'f' (Neg): {TASK}CPU:0" in lines


@pytest.mark.parametrize(
    ("pin", "kept"),
    [
        ("/gpu:7", "/device:GPU:*"),
        ("/job:ps/cpu:0", "/device:CPU:0"),
        ("/job:localhost/device:TPU:0", "/job:localhost"),
    ],
)
def test_only_the_unmet_part_of_a_pin_goes(pin, kept):
    module = build(
        lambda e: [e.add("NoOp", name=name, device=d) for name, d in [("a", pin), ("b", "/gpu:1"), ("c", "")]]
    )
    result = run(UNMET, module, *WORKSTATION)
    assert pins(result.module) == {"a": kept, "b": "/gpu:1", "c": ""}
    assert f"its pin {pin} became {kept}" in messages(result)


def test_a_pin_that_a_kernel_cannot_follow_goes():
    assert not any(pins(run(UNMET, build(sparse_update), *WORKSTATION).module).values())


def test_a_callee_that_cannot_follow_its_callers_variable_is_reported():
    def update(e, v):
        x = e.constant(1.0)
        e.add("ResourceApplyProximalGradientDescent", v, x, x, x, x)
        return x

    module = build(lambda e: call(e, function("f", update, [("v", R)]), variable(e, device="/gpu:0")))
    assert ("f", "ResourceApplyProximalGradientDescent", "unplaceable") in reasons(run(UNMET, module, *WORKSTATION))


def test_loosening_pins_does_not_count_as_placing():
    @attrs.frozen
    class Needy(passman.Pass):
        requires = (PLACED,)

        def run(self, module, context):
            return module

    assert PLACED.holds(run(["place", Needy()], build(placeholder)).module)
    with pytest.raises(passman.UsageError, match="placed"):
        run([UNMET, Needy()], build(placeholder))


def needs_gpu(e, x):
    return e.add(GPU_ONLY[0], x, name="reduce", **GPU_ONLY[3])


@pytest.mark.parametrize("make", [needs_gpu, lambda e, x: call(e, function("f", needs_gpu), x)])
def test_a_step_with_no_kernel_is_refused_only_on_described_hardware(make):
    module = build(lambda e: make(e, placeholder(e)))
    with pytest.raises(passman.PassError, match=f"(?s)'reduce': cannot be placed.*{GPU_ONLY[0]}.*only for GPU"):
        run(UNMET, module, "CPU:0")
    with pytest.raises(passman.ClusterError, match="only for GPU"):
        passman.load_cluster("virtual{devices=[CPU:0]}").run(module)
    assert run(UNMET, module, *WORKSTATION).module is module
    result = passman.PassManager(UNMET).run(module)
    assert any("only for a GPU" in text for text in result.cost_after.assumptions)


def test_what_no_pin_can_mend_outside_the_step_is_a_remark():
    module = build(lambda e: [x := placeholder(e), needs_gpu(e, x)][0])
    result = run(UNMET, module, "CPU:0")
    assert result.module is module
    assert (None, "reduce", "unplaceable") in reasons(result)


@pytest.mark.parametrize(("cluster", "pin"), [("virtual", "/gpu:1"), ("virtual{devices=[CPU:0]}", "")])
def test_pins_stay_unless_hardware_is_described(cluster, pin):
    module = build(lambda e: e.add("Neg", placeholder(e), name="y", device="/gpu:1"))
    result = passman.PassManager("place{write=unmet, only_if_described}", cluster).run(module)
    assert pins(result.module)["y"] == pin
    assert ((None, "y", "pin-relaxed") in reasons(result)) == (not pin)
    assert any("pinned to a device that is not simulated" in text for text in result.cost_before.assumptions)


@given(cases, st.sampled_from(["place", UNMET]))
def test_a_second_run_changes_nothing(case, pipeline):
    module, cluster = case[0], list(map(str, case[1]))
    try:
        result = run(pipeline, module, *cluster)
    except passman.PassError as error:
        assert pipeline == "place" or "is pinned" not in str(error)
        assert "cannot be placed" in str(error)
    else:
        assert all(remark.message for remark in result.remarks())
        assert run(pipeline, result.module, *cluster).module is result.module


@pytest.mark.parametrize("cluster", [["CPU:0"], WORKSTATION], ids=["cpu", "gpus"])
def test_a_portable_public_graph_stays_as_it_is(public_graph, cluster):
    module = passman.read(public_graph)
    result = run(f"select-implementation,{UNMET}", module, *cluster)
    nodes = [node for body in module.bodies() for node in body]
    offers_choice = any("api_implements" in function.attrs for function in module.functions.values())
    if not offers_choice and all(ir.DeviceName.parse(TASK + "CPU:0").satisfies(node.device) for node in nodes):
        assert result.module is module
