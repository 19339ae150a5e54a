import attrs
import pytest

from passman import ir
from passman.clusters import Settings
from passman.clusters.calibration import calibrating, cluster_file, programs
from passman.clusters.calibration.fitting import BYTES, OPS, Sample, fit
from passman.clusters.calibration.probing import probes
from passman.clusters.virtual import Hardware, Rate, VirtualCluster, Work
from passman.clusters.virtual.work_rules import work_of


def test_each_probe_is_of_its_family():
    for family, family_probes in probes().items():
        assert {work_of(programs.op_of(probe)).family for probe in family_probes} == {family}


def test_a_rate_is_recovered_from_exact_times():
    true = Rate(ops_per_second=5e10, bytes_per_second=8e9, fixed_seconds=9e-6, scaling=0.7, handoff_seconds=20e-6)
    works = [Work("matmul", ops, nbytes) for ops in (1e3, 1e6, 1e8) for nbytes in (1e3, 1e5, 1e7)]
    samples = [Sample(work, true.time(work.ops, work.nbytes, 4)[0]) for work in works]
    found = fit(samples, 4, Rate(fixed_seconds=10e-6), [(OPS,), (BYTES,), (OPS, BYTES)])
    assert attrs.astuple(found) == pytest.approx(attrs.astuple(true), rel=0.02)


def test_calibrating_a_simulated_machine_gives_a_file_that_predicts_it(monkeypatch, tmp_path):
    machine = VirtualCluster(settings=Settings(disable_optimizer=True))
    few = {family: probes()[family] for family in ("elementwise", "concat", "conv")}
    monkeypatch.setattr(calibrating, "probes", lambda: few)
    monkeypatch.setattr(calibrating, "_measure", lambda modules, _: {k: machine.run(m) for k, m in modules.items()})
    profile, _ = calibrating.calibrate(print)
    (tmp_path / "fitted.toml").write_text(cluster_file(profile))
    fitted = VirtualCluster(Hardware.read(tmp_path / "fitted.toml"))

    edit = ir.Module().body().edit()
    image, weights = (edit.add("Placeholder", dtype="float32", shape=s) for s in [(4, 40, 40, 64), (3, 3, 64, 80)])
    edit.add("Conv2D", image, weights, strides=[1, 1, 1, 1], padding="SAME")
    assert fitted.run(edit.finish()).step_seconds == pytest.approx(machine.run(edit.finish()).step_seconds, rel=0.25)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("family", ["update", "matmul_tall", "concat"])
def test_tensorflow_runs_each_kind_of_program(family, compiled):
    from tensorflow_runs import run_step

    module, calls = programs.copies(probes()[family][0], 2, compiled)
    assert run_step(module) == {}
    assert calls == sum(node.op == "StatefulPartitionedCall" for node in module.graph)
