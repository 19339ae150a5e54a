"""Time candidates in shuffled rounds until their ranking is known.

A machine's speed drifts by more than the differences that matter, so each candidate is judged by the ratio of its step
to the first candidate's step in the same round.
"""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from passman.clusters.cost import Cost

_FEWEST_ROUNDS = 5  # run even when time is up
_ROUNDS_TO_JUDGE = 12
_SIGMAS = 3.0  # wide, because the race looks at its intervals many times
_RESOLUTION = 0.03  # two sessions of one graph differ by about this fraction, however long they are timed
_TIE = 0.04  # when the noise is this small a fraction, more rounds would not change a decision
_HOPELESS = 0.1


def race(
    expected: Mapping[str, float], run: Callable[[Sequence[str]], Sequence[float]], seconds: float, stop_early: bool
) -> dict[str, Cost]:
    """`expected` has a rough step time for each candidate, and `run` times one step of each that it is given."""
    samples: dict[str, list[float]] = {key: [] for key in expected}
    running, anchor = list(expected), next(iter(expected))
    start, shuffler = time.monotonic(), random.Random(0)
    round_seconds = sum(expected.values())
    while True:
        rounds = len(samples[anchor])
        more = int(min(seconds / 8 / max(round_seconds, 1e-6), max(rounds, _FEWEST_ROUNDS))) or 1
        # A step cools the caches for the next one, so no candidate may always follow the same other.
        order = [key for _ in range(more) for key in shuffler.sample(running, len(running))]
        for key, step_seconds in zip(order, run(order), strict=True):
            samples[key].append(step_seconds)
        rounds, elapsed, costs = rounds + more, time.monotonic() - start, summarise(samples)
        if rounds >= _FEWEST_ROUNDS and elapsed >= seconds:
            return costs
        if stop_early and rounds >= _ROUNDS_TO_JUDGE:
            best = min(costs.values(), key=lambda cost: cost.step_seconds)
            running = [key for key in running if key == anchor or not best.beats(costs[key], _HOPELESS)]
            is_precise = best.noise_seconds <= _RESOLUTION * best.step_seconds
            if elapsed >= seconds / 8 and (_is_decided([costs[k] for k in running]) if len(costs) > 1 else is_precise):
                return costs
        round_seconds = sum(costs[key].step_seconds for key in running)


def summarise(samples: Mapping[str, Sequence[float]]) -> dict[str, Cost]:
    """Medians and their noise, from step times by round. All but the first candidate may have left early."""
    (anchor, base), *others = samples.items()
    median, low, high = _median_interval(base)
    if not others:
        return {anchor: Cost(median, noise_seconds=max((high - low) / 2, _RESOLUTION * median / 2), is_measured=True)}
    steps, gaps = {anchor: median}, {}
    for key, times in others:
        ratio, low, high = _median_interval([ours / theirs for ours, theirs in zip(times, base, strict=False)])
        towards_a_tie = high - ratio if ratio < 1 else ratio - low
        steps[key], gaps[key] = median * ratio, median * max((high - low) / 2, towards_a_tie, _RESOLUTION * ratio)
    # `Cost.beats` adds two noises in quadrature. Share each gap's noise out so that this gives it back.
    shared = min(gaps.values()) / math.sqrt(2)
    noises = {anchor: shared} | {key: math.sqrt(gap**2 - shared**2) for key, gap in gaps.items()}
    return {key: Cost(steps[key], noise_seconds=noises[key], is_measured=True) for key in samples}


def _is_decided(costs: Sequence[Cost]) -> bool:
    """Whether the fastest clearly beats, or clearly ties with, each of the others."""
    best, *others = sorted(costs, key=lambda cost: cost.step_seconds)
    return all(
        best.beats(other) or math.hypot(best.noise_seconds, other.noise_seconds) <= _TIE * other.step_seconds
        for other in others
    )


def _median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The median and the sign test's bounds on it, which assume no distribution."""
    ordered = sorted(values)
    rank = max(0, int((len(ordered) - _SIGMAS * math.sqrt(len(ordered))) / 2))
    return statistics.median(ordered), ordered[rank], ordered[-1 - rank]
