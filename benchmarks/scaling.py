"""How the time and memory of `passman opt` grow from deep_100000 to deep_1000000.

    python benchmarks/scaling.py ZOO

Exits with 1 if either grows more than fifteenfold.
"""

import resource
import sys
import tempfile
from pathlib import Path

from models import Model, find, print_header, print_row


def measure(model: Model) -> tuple[float, float]:
    """The peak is that of the largest child so far, so smaller models must come first."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as scratch:
        model.optimise(Path(scratch, "out"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    row = sum(after[:2]) - sum(before[:2]), after.ru_maxrss / 2**20
    print_row([model.name, *row])
    return row


if __name__ == "__main__":
    print_header("model", "CPU seconds", "peak, GB")
    _warm_up, small, large = map(measure, find(Path(sys.argv[1]), ["deep_10000", "deep_100000", "deep_1000000"]))
    sys.exit(any(after > 15 * before for before, after in zip(small, large, strict=True)))
