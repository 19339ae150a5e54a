"""What makes one placement better than another."""

from typing import NamedTuple

from passman.ir.index import Ids
from passman.ir.jit import kernel
from passman.partitioning.pricing import price
from passman.partitioning.problem import Problem

# A transfer that nothing waits for is not free in a real session, and it makes a placement harder to read.
_TRANSFER_WEIGHT = 0.005


class Score(NamedTuple):
    """Lower is better, in the order of tuples: first fit, then be fast."""

    missing_bytes: float
    seconds: float


@kernel
def score(problem: Problem, assignment: Ids) -> Score:
    found, missing = price(problem, assignment), 0.0
    for device, limit in enumerate(problem.machine.limit):
        missing += max(found.peak_bytes[device] - limit, 0.0)
    return Score(missing, found.seconds + _TRANSFER_WEIGHT * found.transfer_seconds)
