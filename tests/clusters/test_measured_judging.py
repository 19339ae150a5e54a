"""The parts of a measured cluster that need no TensorFlow: inputs, answers and the race."""

import importlib.util

import numpy as np
import pytest
from support import build

from passman import ir, registry
from passman.clusters import ClusterError
from passman.clusters.measured import LocalCluster, RemoteCluster
from passman.clusters.measured.race import race, summarise
from passman.comparing.inputs import complete, read_arrays
from passman.comparing.rounding import difference, update_difference


def taking(dtype, shape):
    return build(lambda edit: edit.add("Identity", edit.add("Placeholder", name="x", dtype=dtype, shape=shape)))


def test_clusters_load_by_name_and_by_target():
    local, remote = map(registry.load_cluster, ["local{tolerance=0.01,threads=2}", "grpc://127.0.0.1:1"])
    assert (type(local), local.tolerance, local.settings.threads) == (LocalCluster, 0.01, 2)
    assert (type(remote), remote.target) == (RemoteCluster, "grpc://127.0.0.1:1")
    with pytest.raises(ir.UsageError, match="grpc://host:port"):
        registry.load_cluster("remote{target=nowhere}")


def test_without_tensorflow_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ClusterError, match=r"passman-tf\[tensorflow\]"):
        LocalCluster().provision()


def test_made_up_inputs():
    inputs = complete(taking("int32", [None, 4]), {})
    assert inputs.arrays["x:0"].shape == (1, 4)
    assert sorted(inputs.arrays["x:0"][0]) == [1, 2, 3, 4]
    assert "the unknown batch size of 'x:0' is 1" in inputs.assumptions
    for shape in ([2, None], None):
        with pytest.raises(ir.UsageError, match="--feed"):
            complete(taking("float32", shape), {})


def test_inputs_from_a_file(tmp_path):
    path, module = tmp_path / "x.npz", taking("int32", [None])
    np.savez(path, x=[5, 6])
    assert read_arrays(path, module)["x:0"].tolist() == [5, 6]
    bad = [("xx", [1], "no input 'xx'"), ("x", [0.5], "takes int32"), ("x", [[1]], "takes"), ("x", [{}], "not an .npz")]
    for name, values, message in bad:
        np.savez(path, **{name: values})
        with pytest.raises(ir.UsageError, match=message):
            read_arrays(path, module)


@pytest.mark.parametrize(
    ("actual", "expected", "agree"),
    [
        ([100.0, 0.005], [100.0, 0.0], True),
        ([100.0, 0.02], [100.0, 0.0], False),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], True),
        ([np.nan, 1], [1, np.nan], False),
        ([-np.inf], [np.inf], False),
        ([10**6 + 1], [10**6], False),
        ([1.0], [[1.0]], False),
    ],
)
def test_outputs(actual, expected, agree):
    assert (difference(np.array(actual), np.array(expected), 1e-4) is None) == agree


def test_a_few_flipped_updates_pass_but_a_lost_one_does_not():
    start = np.ones(1000, np.float32)
    expected, flipped = start + 1e-4, start + 1e-4
    flipped[:3] -= 2e-4
    assert update_difference(flipped, expected, start, 0.0, 1e-4) is None
    assert update_difference(start, expected, start, 0.0, 1e-4)
    assert update_difference(start - 1e-4, expected, start, 1e-4, 1e-4) is None


def test_an_update_that_is_all_jitter_is_judged_by_the_steps_usual_one():
    start, expected, actual = (np.full(4, value, np.float32) for value in (0, 4e-31, 1e-29))
    assert update_difference(actual, expected, start, 3e-31, 1e-4, usual=1e-5) is None
    assert update_difference(actual, expected, start, 1e-35, 1e-4, usual=1e-5)
    assert update_difference(start + 1e-5, expected, start, 3e-31, 1e-4, usual=1e-5)


def test_pairing_sees_through_drift_and_calls_equals_a_tie():
    random = np.random.default_rng(0)
    for _ in range(20):
        drift = random.uniform(1, 3, 60)
        speeds = {"base": 1.0, "same": 1.0, "faster": 0.85}
        costs = summarise({key: list(s * drift * random.lognormal(0, 0.05, 60)) for key, s in speeds.items()})
        assert costs["faster"].beats(costs["base"])
        assert not costs["same"].beats(costs["base"]) and not costs["base"].beats(costs["same"])


def test_a_hopeless_candidate_leaves_the_race():
    speeds, ran = {"base": 1e-6, "slow": 5e-6, "fast": 5e-7}, []
    costs = race(speeds, lambda order: ran.extend(order) or [speeds[key] for key in order], 0.8, stop_early=True)
    assert {key: cost.step_seconds for key, cost in costs.items()} == pytest.approx(speeds)
    assert ran.count("slow") < ran.count("fast") == ran.count("base")
