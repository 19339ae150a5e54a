"""The CPU time of `passman opt` on the example, first and later, against that of importing TensorFlow.

python benchmarks/start_up.py
"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Ratio, interleaved, report

import passman

EXAMPLE = Path(__file__).parents[1] / "examples" / "model.pb"


def cpu_seconds(*arguments: object, **environment: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, check=True, capture_output=True
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def first_and_later() -> dict[str, float]:
    """The first run finds no compiled kernel, as after an install."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "passman", "opt", EXAMPLE, "-o", Path(folder, "out.pb")]
        return {run: cpu_seconds(*command, NUMBA_CACHE_DIR=folder) for run in ("first", "later")}


def main() -> bool:
    for package in (passman, passman.ir, passman.passes):
        compileall.compile_dir(package.__path__[0], quiet=1)  # as pip does
    seconds = interleaved([first_and_later, lambda: {"peer": cpu_seconds("-c", "import tensorflow")}])
    targets = {"first": 1.5, "later": 0.35}
    ratios = [Ratio(f"{run} run", seconds[run], seconds["peer"], at_most=most) for run, most in targets.items()]
    return report("CPU time", ratios, "passman opt", "import tensorflow")


if __name__ == "__main__":
    sys.exit(not main())
