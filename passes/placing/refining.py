"""Improve a placement by moving and swapping bundles, and keep each change that the simulator likes."""

from __future__ import annotations

import random

import numpy as np

from passman.clusters.virtual.scheduler import Floats
from passman.ir.index import Ids
from passman.partitioning.problem import NO_TENSOR, Problem
from passman.passes.placing.coarsening import Level
from passman.passes.placing.scoring import score


def refine(problem: Problem, levels: list[Level], assignment: Ids, trials: int, draw: random.Random) -> Ids:
    best, moves = score(problem, assignment), _Moves(problem, levels, draw)
    moves.start_from(assignment)
    for _ in range(trials):
        trial = moves.next()
        # An equal placement is taken too, to get across a plateau.
        if (trial != moves.assignment).any() and (found := score(problem, trial)) <= best:
            moves.start_from(trial)
            if found < best:
                best, assignment = found, trial
    return assignment


class _Moves:
    def __init__(self, problem: Problem, levels: list[Level], draw: random.Random) -> None:
        self.allowed, self.levels, self.draw = problem.allowed, levels, draw
        edges, group = problem.edges, problem.nodes.group
        self.ends = np.stack([group[edges.source], group[edges.target]])[:, edges.tensor != NO_TENSOR]
        self.load = levels[0].load.sum(axis=1) * (problem.allowed.sum(axis=1) > 1) + 1e-9

    def start_from(self, assignment: Ids) -> None:
        self.assignment = assignment
        self.crossing = np.flatnonzero(assignment[self.ends[0]] != assignment[self.ends[1]])

    def next(self) -> Ids:
        """One bundle moves. Often another then makes room, by taking its place or by going to a third device."""
        trial, level = self.assignment.copy(), self.draw.choice(self.levels)
        group, there = self._across_a_cut() if len(self.crossing) and self.draw.random() < 0.5 else self._anywhere()
        here = int(trial[group])
        self._move(trial, level, group, there)
        if self.draw.random() < 0.4 and (residents := self.assignment == there).any():
            onward = here if self.draw.random() < 0.7 else self.draw.randrange(self.allowed.shape[1])
            level = level if self.draw.random() < 0.5 else self.draw.choice(self.levels)
            self._move(trial, level, self._pick(self.load * residents), onward)
        return trial

    def _across_a_cut(self) -> tuple[int, int]:
        side, edge = self.draw.randrange(2), self.crossing[self.draw.randrange(len(self.crossing))]
        return int(self.ends[side, edge]), int(self.assignment[self.ends[1 - side, edge]])

    def _anywhere(self) -> tuple[int, int]:
        group, count = self._pick(self.load), self.allowed.shape[1]
        return group, (int(self.assignment[group]) + self.draw.randrange(1, count)) % count

    def _pick(self, odds: Floats) -> int:
        totals = odds.cumsum()
        return int(totals.searchsorted(self.draw.random() * totals[-1]))

    def _move(self, trial: Ids, level: Level, group: int, there: int) -> None:
        trial[(level.bundle == level.bundle[group]) & self.allowed[:, there]] = there
