"""A sample of each stored format, named for its version. Add samples; never edit or remove one."""

import json
import tomllib
from pathlib import Path

import attrs
import pytest
from click.testing import CliRunner

import passman
from passman import ir
from passman.cli import main

HERE = Path(__file__).parent
TARGET = ["--devices", "CPU:0,GPU:0", "--feed", "x=8,2"]
PIPELINE = ["--pipeline", "place,best-of{margin=0.99}(prune,inline),mark-for-compilation{min_size=1},encapsulate"]
COMMANDS = {
    "cost-1.json": ["cost", *TARGET, "--json"],
    "diagnosis-1.json": ["explain", *TARGET, *PIPELINE, "--json"],
    "nodes-1.json": ["explain", "y", *TARGET, *PIPELINE, "--json"],
    "report-1.json": ["opt", *TARGET, *PIPELINE, "-o", "out.pb", "--report", "report.json"],
}
KEYED_BY_NAME = {"attributes", "peak_bytes"}


def written_today(sample):
    command, *arguments = COMMANDS[sample]
    result = CliRunner().invoke(main, [command, str(HERE / "model-1.pmir"), *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return Path("report.json").read_text("utf-8") if command == "opt" else result.stdout


def keys(data, path=""):
    """The path of each value that is not null, with its type."""
    if data is not None:
        yield path, "number" if type(data) in (int, float) else type(data).__name__
    if isinstance(data, dict):
        for key, value in data.items():
            yield from keys(value, f"{path}.{'*' if path.rpartition('.')[2] in KEYED_BY_NAME else key}")
    elif isinstance(data, list):
        for item in data:
            yield from keys(item, f"{path}[]")


@pytest.mark.parametrize("sample", COMMANDS)
def test_every_key_is_still_written(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    then, now = json.loads((HERE / sample).read_text("utf-8")), json.loads(written_today(sample))
    assert now["format_version"] == then["format_version"]
    assert set(keys(then)) - set(keys(now)) == set()


def test_a_pipeline_file():
    assert passman.pipeline(HERE / "pipeline-1.toml") == passman.pipeline("""
        (inline, prune{sinks}), (fold-padding, merge-duplicates), repeat{max_rounds=3}(fold-constants, prune),
        best-of{margin=0.25}(none, (fold-batch-norm, prune)), mark-for-compilation{exclude_ops=[Tanh, Relu]},
        (fold-constants{max_growth=7})""")


def test_a_cluster_file():
    hardware = passman.load_cluster(str(HERE / "cluster-1.toml")).hardware
    (cpu, _), (gpu, small), (_, large) = hardware.devices.items()
    assert (cpu.job, gpu.job, small.type, small.memory_bytes) == ("ps", "worker", "GPU", 4e9)
    assert small.kernels["conv"].ops_per_second == 4e12 and "H100" in large.source
    assert hardware.link(cpu, gpu).seconds(2e9) == pytest.approx(1.0003)


def test_a_calibrated_profile():
    path = HERE / "calibrated-1.toml"
    cluster = passman.load_cluster(str(path))
    [profile] = cluster.hardware.devices.values()

    def holds(read, stored):
        return all(holds(read[key], stored[key]) for key in stored) if isinstance(stored, dict) else read == stored

    read = attrs.asdict(profile) | {"dtype_speed": {str(dtype): speed for dtype, speed in profile.dtype_speed.items()}}
    assert holds(read, tomllib.loads(path.read_text("utf-8"))["profiles"]["calibrated"])
    assert cluster.run(ir.read(HERE / "model-1.pmir")).step_seconds > profile.step_seconds


@pytest.mark.parametrize("sample", ["model-1.pmir", "structure-1.pmir", "values-1.pmir"])
def test_the_text_form(sample):
    """Inferred types are left out of the samples, since inference may improve."""
    text = (HERE / sample).read_text("utf-8")
    assert ir.to_text(ir.parse(text), types=False) == text


@pytest.mark.parametrize(
    ("sample", "load"),
    [("pipeline-1.toml", passman.pipeline), ("cluster-1.toml", passman.load_cluster), ("model-1.pmir", passman.read)],
)
def test_a_file_of_a_later_version_is_refused(sample, load, tmp_path):
    header, rest = (HERE / sample).read_text("utf-8").split("\n", 1)
    (tmp_path / sample).write_text(f"{header.replace('1', '99')}\nnew = true\n{rest}", "utf-8")
    with pytest.raises(passman.PassmanError, match=rf"{sample}.*version (is )?99.* reads"):
        load(str(tmp_path / sample))
