"""Find the rates that explain measured times."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from passman.clusters.virtual import Rate, Work

OPS, BYTES = 0, 1
_USUAL_SCALING = 0.7
_SCALINGS = (0.5, _USUAL_SCALING, 0.9)
_HANDOFF_SECONDS = (0.0, 10e-6, 20e-6, 35e-6, 50e-6)
_LEAST_COST = 1e-12  # seconds for an op or a byte


class Sample(NamedTuple):
    work: Work
    seconds: float


def fit(samples: Sequence[Sample], cores: int, known: Rate, unknowns: Sequence[tuple[int, ...]]) -> Rate:
    """The rate with the least squared relative error. It solves for one of the `unknowns`; the rest are `known`.

    The `known` fixed cost and arithmetic rate are upper bounds. A few sizes say little about scaling, because larger
    tensors also leave the cache, so a usual value is favoured.
    """
    starts = (
        attrs.evolve(known, scaling=scaling, fixed_seconds=share * known.fixed_seconds, handoff_seconds=handoff)
        for scaling, share, handoff in itertools.product(_SCALINGS, (0.6, 0.9), _HANDOFF_SECONDS)
    )
    rates = [_solve(samples, cores, start, columns) for start in starts for columns in unknowns]
    rates = [rate for rate in rates if rate.ops_per_second <= known.ops_per_second] or rates
    return min(rates, key=lambda r: sum(e**2 for e in errors(r, samples, cores)) + (r.scaling - _USUAL_SCALING) ** 2)


def errors(rate: Rate, samples: Sequence[Sample], cores: int) -> list[float]:
    """The logarithm of the factor by which each sample is missed."""
    return [abs(float(np.log(rate.time(s.work.ops, s.work.nbytes, cores)[0] / s.seconds))) for s in samples]


def _solve(samples: Sequence[Sample], cores: int, known: Rate, columns: tuple[int, ...]) -> Rate:
    """Undo the effect of the cores on each time. What is left is linear in the work."""
    grid = np.geomspace(1e-9, 10, 200)
    unit = attrs.evolve(known, ops_per_second=1.0)
    serial = np.interp([s.seconds for s in samples], [unit.time(seconds, 0, cores)[0] for seconds in grid], grid)
    work = np.array([(sample.work.ops, sample.work.nbytes) for sample in samples], np.float64)
    weights = 1 / np.array([sample.seconds for sample in samples])
    speeds = known.ops_per_second, known.bytes_per_second
    unexplained = serial - sum(work[:, column] / speeds[column] for column in (OPS, BYTES) if column not in columns)
    costs = np.linalg.lstsq(work[:, columns] * weights[:, None], unexplained * weights)[0].tolist()
    names = [("ops_per_second", "bytes_per_second")[column] for column in columns]
    return attrs.evolve(known, **{name: 1 / max(cost, _LEAST_COST) for name, cost in zip(names, costs, strict=True)})
