import pytest
from hypothesis import given
from hypothesis import strategies as st
from sketches import F32, placeholder, variable
from support import build, run

from passman import ModelError, PassError
from passman.passes.xla.devices import DeviceClash, can_pick_device_for_xla, pick_device_for_xla

CPU, CPU1, GPU, GPU1, TPU, XLA_CPU = (
    f"/job:localhost/replica:0/task:0/device:{name}"
    for name in ("CPU:0", "CPU:1", "GPU:0", "GPU:1", "TPU:0", "XLA_CPU:0")
)


def picked(names, mixing):
    try:
        return pick_device_for_xla(names, allow_mixing_unknown_and_cpu=mixing).spelling
    except DeviceClash:
        return None


@pytest.mark.parametrize(
    ("names", "unmixed", "mixed"),
    [
        ([], None, None),
        ([CPU], CPU, CPU),
        ([TPU, TPU], TPU, TPU),
        ([CPU, GPU], GPU, GPU),
        (["/job:other/device:CPU:0", GPU], GPU, GPU),
        ([CPU, TPU], None, TPU),
        ([CPU, XLA_CPU], None, XLA_CPU),
        ([GPU, TPU], None, None),
        ([GPU, GPU1], None, None),
        ([CPU, CPU1, GPU], None, None),
        ([TPU, XLA_CPU], None, None),
        ([GPU, "/device:GPU:0"], GPU, GPU),
        (["/device:GPU:0", GPU], GPU, GPU),
        (["/gpu:0", "/device:GPU:0"], "/gpu:0", "/gpu:0"),
        (["/job:a/device:GPU:0", "/task:0/device:GPU:0"], None, None),
        ([TPU, "/device:TPU:0"], None, None),
    ],
)
def test_truth_table(names, unmixed, mixed):
    for mixing, expected in [(False, unmixed), (True, mixed)]:
        assert picked(names, mixing) == expected
        assert can_pick_device_for_xla(names, allow_mixing_unknown_and_cpu=mixing) == (expected is not None)


@pytest.mark.parametrize("pick", [pick_device_for_xla, can_pick_device_for_xla])
@pytest.mark.parametrize("name", ["", "CPU:0"])
def test_a_bad_name_is_an_error_in_both_forms(pick, name):
    with pytest.raises(ModelError, match=r"empty|malformed"):
        pick([CPU, CPU1, name])


def marked(*pins):
    def make(e):
        x = placeholder(e)
        return [e.add("Neg", x, name=f"n{n}", device=pin, _XlaCluster="c") for n, pin in enumerate(pins)]

    return build(make)


def test_the_pass_moves_an_xla_cluster_to_its_device():
    result = run("pick-device-for-xla", marked(CPU, "", GPU), "CPU:0", "GPU:0")
    assert [node.device.spelling for node in result.module.graph] == ["", GPU, GPU, GPU]
    assert [remark.node for remark in result.remarks() if remark.reason.code == "moved-with-xla-cluster"] == ["n0"]
    assert run("pick-device-for-xla", result.module, "CPU:0", "GPU:0").module is result.module


def test_the_pass_names_two_nodes_that_clash():
    with pytest.raises(PassError, match=r"node 'n0': .* 'n1' is on .*GPU:1, both in c, but .* two GPUs"):
        run("pick-device-for-xla", marked(GPU, GPU1), "GPU:0", "GPU:1")


def test_the_pass_mixes_the_cpu_with_an_unknown_device_only_if_allowed():
    with pytest.raises(PassError, match="does not mix"):
        run("pick-device-for-xla", marked(CPU, TPU))
    mixed = run("pick-device-for-xla{allow_mixing_unknown_and_cpu=true}", marked(CPU, TPU)).module
    assert mixed.graph["n0"].device.spelling == TPU


def test_the_pass_does_not_part_a_reader_from_its_variable():
    def make(e):
        read = e.add("ReadVariableOp", variable(e), dtype=F32, name="read", device=CPU, _XlaCluster="c")
        return e.add("Neg", read, device=GPU, _XlaCluster="c")

    with pytest.raises(PassError, match="node 'read': its variable holds it on"):
        run("pick-device-for-xla", build(make), "CPU:0", "GPU:0")


@st.composite
def device_names(draw):
    task = (draw(st.sampled_from(["", "", f"/{key}:{a}", f"/{key}:{a}", f"/{key}:{b}"])) for key, a, b in TASK_PARTS)
    return "".join(task) + draw(st.sampled_from(DEVICE_PARTS)) or "/"


TASK_PARTS = [("job", "a", "b"), ("replica", 0, "*"), ("task", 0, 1)]
DEVICE_PARTS = [f"/device:{kind}{id}" for kind in ("CPU", "GPU") for id in (":0", ":0", ":1", ":*", "")]
DEVICE_PARTS += ["/cpu:0", "/gpu:0", "/device:TPU:0", "/device:XLA_CPU:0", "/device:gpu:0", ""]


@given(st.lists(device_names(), max_size=4), st.booleans())
def test_agrees_with_tensorflow(names, mixing):
    pytest.importorskip("tensorflow")
    import tf_oracle

    try:
        expected = tf_oracle.pick_device(names, mixing)
    except tf_oracle.Refused:
        expected = None
    assert picked(names, mixing) == expected
