"""How the time and memory of `passman opt` grow from deep_100000 to deep_1000000.

    python benchmarks/scaling.py ZOO

Exits with 1 if either grows more than fifteenfold.
"""

import resource
import sys
import tempfile
from pathlib import Path

from models import find, print_header, print_row
from timing import timed

if __name__ == "__main__":
    print_header("model", "seconds", "peak, GB")
    rows = []
    for model in find(
        Path(sys.argv[1]), ["deep_10000", "deep_100000", "deep_1000000"]
    ):  # the first warms Numba's cache
        with tempfile.TemporaryDirectory() as scratch:
            seconds, _ = timed(lambda: model.optimise(Path(scratch, "out")))  # noqa: B023
        rows.append((seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20))
        print_row([model.name, *rows[-1]])
    sys.exit(any(large > 15 * small for small, large in zip(rows[1], rows[2], strict=True)))
