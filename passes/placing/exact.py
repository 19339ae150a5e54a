"""Branch and bound: the best of all placements of a few bundles."""

from __future__ import annotations

import numpy as np

from passman.ir.index import Ids
from passman.ir.jit import kernel, searching_kernel
from passman.partitioning.pricing import transfer_seconds
from passman.partitioning.problem import Problem
from passman.passes.placing.coarsening import Level
from passman.passes.placing.scoring import Score, score

_OPEN = -1
_TOLERANCE = 1.005  # a branch that can gain no more than this is not worth its time
_BOUND_COST = 0.2  # of one simulation


def log_placements(level: Level) -> float:
    """The logarithm of how many ways there are to place a level's bundles."""
    return float(np.log(level.allowed.sum(axis=1)).sum())


def cannot_fit(problem: Problem) -> bool:
    """Whether memory is missing wherever the groups that have a choice go."""
    allowed = problem.allowed
    fixed = np.where(allowed.sum(axis=1) == 1, allowed.argmax(axis=1), _OPEN).astype(np.int32)
    return bool(_least_missing(problem, fixed) > 0)


def best_of_all(problem: Problem, level: Level, incumbent: Ids, trials: float) -> Ids:
    """The best placement of the level's bundles, or `incumbent`. It gives up after the time of so many simulations."""
    choices = level.allowed.sum(axis=1)
    device = np.where(choices == 1, level.allowed.argmax(axis=1), _OPEN).astype(np.int32)
    turns = np.argsort(-level.load.sum(axis=1), kind="stable").astype(np.int32)  # the largest decide most
    turns = turns[choices[turns] > 1]
    return _search(problem, level, turns, device, incumbent, float(trials)) if len(turns) else incumbent


@searching_kernel
def _search(problem: Problem, level: Level, turns: Ids, device: Ids, incumbent: Ids, trials: float) -> Ids:
    best, depth, assignment = score(problem, incumbent), 0, incumbent.copy()
    while depth >= 0 and trials > 0:
        bundle = turns[depth]
        device[bundle] += 1
        if device[bundle] == level.allowed.shape[1]:
            device[bundle], depth = _OPEN, depth - 1
            continue
        if not level.allowed[bundle, device[bundle]]:
            continue
        for group in range(len(assignment)):
            assignment[group] = device[level.bundle[group]]
        trials -= _BOUND_COST
        bound = Score(_least_missing(problem, assignment), _TOLERANCE * _least_seconds(problem, assignment))
        if not _is_better(bound, best):
            continue
        if depth + 1 < len(turns):
            depth += 1
            continue
        trials -= 1
        found = score(problem, assignment)
        if _is_better(found, best):
            best, incumbent = found, assignment.copy()
    return incumbent


@kernel
def _is_better(ours: Score, theirs: Score) -> bool:
    """Where neither fits, speed is of no interest."""
    return ours.missing_bytes < theirs.missing_bytes or (ours.missing_bytes == 0 and ours.seconds < theirs.seconds)


@kernel
def _least_missing(problem: Problem, assignment: Ids) -> float:
    """A device holds its weights and, at some moment, its largest result. Weights not yet placed need room too."""
    nodes, limit = problem.nodes, problem.machine.limit
    stored, largest, unplaced = np.zeros(len(limit)), np.zeros(len(limit)), 0.0
    for n in range(len(nodes.group)):
        here = assignment[nodes.group[n]]
        if here == _OPEN:
            unplaced += nodes.stored[n]
        else:
            stored[here] += nodes.stored[n]
            largest[here] = max(largest[here], nodes.nbytes[n] + nodes.scratch[n])
    missing = 0.0
    for device in range(len(limit)):
        spare = limit[device] - stored[device] - largest[device]
        missing -= min(spare, 0.0)
        unplaced -= max(spare, 0.0)
    return missing + max(unplaced, 0.0)


@kernel
def _least_seconds(problem: Problem, assignment: Ids) -> float:
    """The longest path, or the work of the busiest device. A node not yet placed is at its best and moves nothing."""
    nodes, edges, machine = problem.nodes, problem.edges, problem.machine
    finish, busy, longest, host = np.zeros(len(nodes.group)), np.zeros(len(machine.limit)), 0.0, 0.0
    for turn, n in enumerate(edges.order):
        there, start = assignment[nodes.group[n]], 0.0
        for e in range(edges.start[turn], edges.start[turn + 1]):
            here, arrival = assignment[nodes.group[edges.source[e]]], finish[edges.source[e]]
            if here != _OPEN and there != _OPEN:
                arrival += transfer_seconds(problem.tensors, machine, edges.tensor[e], here, there)
            start = max(start, arrival)
        if there == _OPEN:
            finish[n] = start + min(nodes.seconds[n])
        else:
            finish[n] = start + nodes.seconds[n, there]
            busy[there] += nodes.seconds[n, there] * nodes.lanes[n, there] / machine.capacity[there]
            host += nodes.host_seconds[n, there]
            longest = max(longest, busy[there])
        longest = max(longest, finish[n])
    return longest + host + machine.step_seconds
