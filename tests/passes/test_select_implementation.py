import functools

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sketches import F32, call, function, listing, messages, placeholder
from support import Counting, build, run

import passman
from passman import ir
from passman.ir import calls
from passman.passes.select_implementation import SelectImplementation

KEEP = "select-implementation{trim=false}"
ALL = ("CPU:0", "GPU:0", "TPU:0")


def version(name, device, make=lambda e, a: e.add("Neg", a), params=("a",), prefix="", interface="i", **more):
    declared = {f"{prefix}api_implements": interface} | ({f"{prefix}api_preferred_device": device} if device else {})
    return function(name, make, params, **declared, **more)


def cudnn(e, a):
    return e.add("CudnnRNN", a, a, a, a)


def calling(*functions, **more):
    return build(lambda e: call(e, functions[0], placeholder(e), **more)).with_functions(functions)


def target(module, name="call", body=None):
    return calls.callee(module, module.body(body).graph[name]).name


@pytest.mark.parametrize("prefix", ["", "experimental_"])
@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(("devices", "chosen"), [(["CPU:0"], "cpu"), (["CPU:0", "GPU:0"], "gpu")])
def test_a_call_with_no_device_goes_by_its_placement(prefix, by_name, devices, chosen):
    versions = [version(name, name.upper(), prefix=prefix) for name in ("tpu", "cpu", "gpu")]
    result = run("select-implementation", calling(*versions, by_name=by_name), *devices)
    assert list(result.module.functions) == [target(result.module)] == [chosen]
    assert not result.module.functions[chosen].attrs
    assert f"runs {chosen}; passed over: tpu (TPU)" in messages(result)


def test_a_call_inside_a_function_follows_its_caller():
    cpu, gpu = version("cpu", "CPU"), version("gpu", "GPU")
    module = calling(function("outer", lambda e, a: call(e, gpu, a)), cpu, gpu, device="/cpu:0")
    assert target(run(KEEP, module, "CPU:0", "GPU:0").module, body="outer") == "cpu"


def test_callers_on_different_devices_leave_the_choice_open():
    cpu, gpu = version("cpu", "CPU"), version("gpu", "GPU")
    outer = function("outer", lambda e, a: call(e, gpu, a))
    module = build(lambda e: [call(e, outer, placeholder(e), device=device) for device in ("/cpu:0", "/gpu:0")])
    module = module.with_functions([cpu, gpu])
    result = run("select-implementation", module, "CPU:0", "GPU:0")
    assert result.module is module
    assert "depends on who calls" in messages(result)


def test_cudnn_falls_back_to_the_generic_implementation():
    module = calling(version("gpu", "GPU", cudnn), version("generic", None), device="/gpu:0")
    assert target(run("select-implementation", module, "CPU:0").module) == "generic"


def test_every_implementation_stays_unless_hardware_is_described():
    module = calling(version("gpu", "GPU", cudnn), version("generic", None))
    result = passman.PassManager("select-implementation{only_if_described}").run(module)
    assert result.module is module and result.cost_after.step_seconds > 0
    assert "no hardware was described" in messages(result)
    assert list(run("select-implementation{only_if_described}", module, "CPU:0").module.functions) == ["generic"]


def test_our_own_versions_are_left_to_tensorflow():
    interface = "passman_step"
    module = calling(version("portable", None, interface=interface), version("fast", "CPU", interface=interface))
    assert run("select-implementation", module, "CPU:0").module is module


def test_cudnn_alone_is_an_error_only_where_it_runs():
    gpu = version("gpu", "GPU", cudnn)
    with pytest.raises(passman.PassError, match=r"node 'call': .* gpu needs CudnnRNN, which has no kernel for CPU"):
        run("select-implementation", calling(gpu), "CPU:0")
    idle = build(placeholder).with_functions([gpu, function("unused", lambda e, a: call(e, gpu, a))])
    assert "needs CudnnRNN" in messages(run("select-implementation", idle, "CPU:0"))


def test_cudnn_alone_is_no_error_outside_the_step():
    module = ir.with_step(calling(version("gpu", "GPU", cudnn)), fetches=["x"])
    assert "needs CudnnRNN" in messages(run("select-implementation", module, "CPU:0"))


def test_a_mismatch_is_reported_and_spoils_only_its_own_interface():
    bad = [version("one", "GPU", interface="j"), version("two", "CPU", params=[("a", ir.DType.INT32)], interface="j")]
    module = calling(version("gpu", "GPU"), version("cpu", "CPU"), *bad)
    result = run("select-implementation", module, "CPU:0")
    assert target(result.module) == "cpu"
    assert "two takes (int32) and returns (int32), but one takes (float32)" in messages(result)


def test_an_interface_that_the_object_graph_exports_stays_declared():
    module = attrs.evolve(calling(version("gpu", "GPU"), version("cpu", "CPU")), exported_functions=frozenset({"gpu"}))
    selected = run("select-implementation", module, "CPU:0").module
    assert (target(selected), selected.functions) == ("cpu", module.functions)


def pair(device, saved):
    def forward(e, a):
        return [e.add("Neg", a), *(e.add("Cast", a, DstT=dtype) for dtype in saved)]

    params = ["grad", *((f"saved{n}", dtype) for n, dtype in enumerate(saved))]
    return [
        version(f"forward_{device}", device, forward, backward_function_name=f"backward_{device}"),
        version(f"backward_{device}", device, lambda e, g, *_: g, params, forward_function_name=f"forward_{device}"),
    ]


def training(e, forward, backward, relayed, device, backward_device):
    first = call(e, forward, placeholder(e), name="forward", device=device)
    saved = [first.output(port) for port in range(1, len(forward.results))]
    saved = [e.add("Identity", value) for value in saved] if relayed else saved
    return call(e, backward, e.add("Abs", first), *saved, name="backward", device=backward_device, controls=["x"])


def test_a_backward_call_follows_its_forward_call():
    cpu, gpu = pair("CPU", [F32]), pair("GPU", [ir.DType.INT32, F32])
    module = build(lambda e: training(e, *cpu, True, "/gpu:0", "/cpu:0")).with_functions(gpu)
    selected = run("select-implementation", module, *ALL).module
    assert list(selected.functions) == ["forward_GPU", "backward_GPU"]
    assert listing(selected)["backward"] == "StatefulPartitionedCall(Abs, Identity, forward:2, ^x)"


def test_a_pair_stays_if_another_node_reads_what_it_saves():
    cpu, gpu = pair("CPU", [F32]), pair("GPU", [F32])

    def make(e):
        return [training(e, *cpu, False, "/gpu:0", "/gpu:0"), e.add("Exp", ir.Value("forward", 1))]

    module = build(make).with_functions([*gpu, version("plain", "CPU")])
    result = run("select-implementation", module, *ALL)
    assert result.module is module
    assert "Exp reads what the forward function saves" in messages(result)


BRANCH = function("branch", lambda e, a: a)


def case(e, index, device, name="case"):
    e.define(BRANCH)
    return e.add("Case", index, placeholder(e), Tout=[F32], branches=["branch"] * 4, device=device, name=name)


def test_cases_that_share_a_device_index_get_their_own_branches():
    def make(e):
        index = e.add("DeviceIndex", device_names=["CPU", "GPU"])
        return [case(e, index, device, name) for name, device in [("a", "/cpu:0"), ("b", ""), ("c", "/device:TPU:0")]]

    graph = run("select-implementation", build(make), *ALL).module.graph
    assert [graph[graph[name].inputs[0]].attrs["value"].numpy() for name in "abc"] == [0, 1, 2]


# Against TensorFlow's selector

TYPES = ["CPU", "GPU", "TPU"]
shared_version, shared_pair = functools.cache(version), functools.cache(pair)


def placed_module(random, has_rivals):
    """Calls of plain interfaces, perhaps a forward and backward pair, and perhaps a Case, all with devices."""
    preferences = random.choices if has_rivals else random.sample
    plain = [
        shared_version(f"{interface}{n}", device, interface=interface)
        for interface in "pq"
        for n, device in enumerate(preferences([*TYPES, "gpu", None], k=random.randint(1, 4)))
    ]
    pairs = [
        shared_pair(kind, tuple(random.choices([F32, ir.DType.INT32], k=random.randint(1, 3))))
        for kind in random.sample(TYPES, random.randint(0, 3))
    ]

    def pin():
        return f"/job:localhost/replica:0/task:0/device:{random.choice(TYPES)}:0"

    def make(e):
        x, callees = placeholder(e), random.choices(plain, k=random.randint(1, 4))
        fetches = [call(e, callee, x, by_name=random.random() < 0.5, device=pin()) for callee in callees]
        if pairs:
            device = pin()
            fetches.append(training(e, *random.choice(pairs), False, device, device))
        if random.random() < 0.5:
            index = e.add("DeviceIndex", device_names=random.sample(TYPES, random.randint(0, 3)))
            fetches.append(case(e, index, pin()))
        return fetches

    module, functions = build(make), [*plain, *(f for both in pairs for f in both), BRANCH]
    random.shuffle(functions)
    return module.without_functions(module.functions).with_functions(functions)


def placed_modules(has_rivals):
    return st.randoms(use_true_random=True).map(lambda random: placed_module(random, has_rivals))


def tensorflows(module):
    tf = pytest.importorskip("tensorflow")
    import tf_oracle

    graph = tf.compat.v1.GraphDef.FromString(ir.to_bytes(module))
    return ir.from_bytes(tf_oracle.select(graph).graph.SerializeToString())


def nodes(module):
    return {node.name: node for node in module.graph}


@given(placed_modules(has_rivals=False))
def test_it_agrees_with_tensorflow(module):
    manager = passman.PassManager(SelectImplementation(trim=False), Counting(*ALL), price=False, verify=False)
    assert nodes(manager.run(module).module) == nodes(tensorflows(module))


@given(placed_modules(has_rivals=True), st.sampled_from([KEEP, "select-implementation"]))
def test_neither_selector_changes_the_result(module, selector):
    selected = run(selector, module, *ALL).module
    assert run(selector, selected, *ALL).module is selected
    assert nodes(tensorflows(selected)) == nodes(selected)


# Real models


def running_ops(module):
    return {node.op for name in (None, *calls.reachable(module, [None])) for node in module.body(name)}


@pytest.mark.parametrize("devices", [["CPU:0"], ["CPU:0", "GPU:0"]])
def test_public_graphs_are_accepted(public_graph, devices):
    selected = run("select-implementation", passman.read(public_graph), *devices).module
    assert run("select-implementation", selected, *devices).module is selected


def test_keras_lstm(public_graphs, tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = passman.read(public_graphs / "keras_lstm")
    on_cpu = run("select-implementation", module, "CPU:0").module
    on_gpu = run("select-implementation", module, "CPU:0", "GPU:0").module
    assert "CudnnRNN" in running_ops(on_gpu)
    assert "CudnnRNN" not in {node.op for body in on_cpu.bodies() for node in body}

    def answers(path):
        signature = (loaded := tf.saved_model.load(str(path))).signatures["serving_default"]
        [(key, spec)] = signature.structured_input_signature[1].items()
        x = np.random.default_rng(0).uniform(0, 5, [size or 2 for size in spec.shape]).astype(spec.dtype.as_numpy_dtype)
        [eager] = signature(**{key: x}).values()
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            named = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def["serving_default"]
            [in_session] = session.run([info.name for info in named.outputs.values()], {named.inputs[key].name: x})
        del loaded
        return eager.numpy(), in_session

    passman.write(on_cpu, tmp_path / "cpu")
    np.testing.assert_array_equal(answers(tmp_path / "cpu"), answers(public_graphs / "keras_lstm"))
    passman.write(on_gpu, tmp_path / "gpu")
    assert "serving_default" in tf.saved_model.load(str(tmp_path / "gpu")).signatures
