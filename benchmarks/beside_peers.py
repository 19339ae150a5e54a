"""Pretrained models under the inference pipeline, beside TensorFlow's two modes, ONNX Runtime and OpenVINO.

    python benchmarks/beside_peers.py FOLDER [NAME ...] [--peers PYTHON] [--keep FOLDER]

FOLDER is written by pretrained.py. Exits with 1 on a miss.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import click
from models import find, print_header, print_row
from timing import timed

CONTENDERS = ("plain", "auto-JIT", "passman", "ONNX Runtime", "OpenVINO")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--pipeline", default="inference", help="The pipeline to judge.")
@click.option("--peers", default=sys.executable, help="A Python that has what peers.py needs.")
@click.option("--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="Keep the models here.")
def main(folder: Path, names: tuple[str, ...], pipeline: str, peers: str, keep: Path | None) -> None:
    speeds, errors = [], []
    print_header("model", *(f"{name}, ms" for name in CONTENDERS), "passman over the better", "error", "search, s")
    for model in find(folder, names):
        with tempfile.TemporaryDirectory() as scratch:
            output, options = (keep or Path(scratch)) / model.name, ["--cluster=local", f"--pipeline={pipeline}"]
            seconds, result = timed(lambda: model.optimise(output, *options))  # noqa: B023
            figures = model.referee(result, script="peers.py", python=peers)
        times = [each["step_ms"] for each in figures]
        speeds.append([min(times[:2]) / time for time in times[2:]])
        errors.append(figures[2]["error"])
        print_row([model.name, *times, speeds[-1][0], f"{errors[-1]:.0e}", f"{seconds:.0f}"])
    means = dict(zip(CONTENDERS[2:], map(statistics.geometric_mean, zip(*speeds, strict=True)), strict=True))
    print("Over the better mode, in the geometric mean:", ", ".join(f"{k} {mean:.2f}" for k, mean in means.items()))
    is_met = means["passman"] >= 1.25 and min(row[0] for row in speeds) >= 0.95 and max(errors) <= 1e-4
    print("Targets: 1.25 in the mean, 0.95 for each, and errors of at most 1e-4.", "" if is_met else "MISSED")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
