"""Find a placement that fits, and then a fast one. The effort is counted in simulations, so no clock comes into it."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator

import numpy as np

from passman.ir.index import Ids
from passman.partitioning.problem import Problem
from passman.passes.placing import exact
from passman.passes.placing.coarsening import Level, levels
from passman.passes.placing.greedy import first_placements
from passman.passes.placing.refining import refine
from passman.passes.placing.scoring import score

_MOST_TRIALS, _LEAST_TRIALS = 4000, 200
_REFINING_WORK, _EXACT_WORK = 2e7, 1e8  # nodes and edges, over all simulations
_FEW_PLACEMENTS = 12.01 * math.log(4)  # twelve bundles on four devices
_LEVELS_TO_START_FROM, _STARTS_TO_REFINE = 6, 3


def search(problem: Problem, start: Ids, effort: float = 1.0) -> Ids:
    """The best assignment found, which may still not fit. If it does, it is no worse than `start`."""
    if (problem.allowed.sum(axis=1) == 1).all():
        return start
    size, hierarchy, draw = len(problem.nodes.group) + len(problem.edges.source), levels(problem), random.Random(0)
    trials = round(effort * min(max(_REFINING_WORK / size, _LEAST_TRIALS), _MOST_TRIALS))

    def best_first(assignments: Iterator[Ids]) -> list[Ids]:
        distinct = {assignment.tobytes(): assignment for assignment in assignments}
        return sorted(distinct.values(), key=lambda assignment: score(problem, assignment))

    if exact.cannot_fit(problem):
        return best_first(first_placements(problem, hierarchy[0]))[0]
    starts = best_first(itertools.chain([start], _starts(problem, hierarchy, start)))[:_STARTS_TO_REFINE]
    best = best_first(refine(problem, hierarchy, each, trials // (2 * len(starts)), draw) for each in starts)[0]
    # Few groups, or few layers with their weights, are searched in full. Otherwise only the outline is.
    if small := next((level for level in hierarchy[:2] if exact.log_placements(level) <= _FEW_PLACEMENTS), None):
        best = exact.best_of_all(problem, small, best, effort * _EXACT_WORK / size)
    elif coarse := next((level for level in hierarchy if exact.log_placements(level) <= _FEW_PLACEMENTS), None):
        best = exact.best_of_all(problem, coarse, best, trials / 2)
    return refine(problem, hierarchy, best, trials // 2, draw)


def _starts(problem: Problem, hierarchy: list[Level], start: Ids) -> Iterator[Ids]:
    for device, is_allowed in enumerate(problem.allowed.T):
        yield np.where(is_allowed, device, start).astype(np.int32)
    spaced = np.linspace(min(1, len(hierarchy) - 1), len(hierarchy) - 1, _LEVELS_TO_START_FROM).round().astype(int)
    for number in dict.fromkeys([0, *spaced.tolist()]):
        yield from first_placements(problem, hierarchy[number])
