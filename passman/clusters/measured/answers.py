"""Decide whether a candidate gave the original's answers."""

from __future__ import annotations

import math
from collections.abc import Mapping

import attrs
import numpy as np

from passman.clusters.measured.inputs import Array

_STRAY_FRACTION = 0.02  # of the elements that a step moves, how many may move the other way
_JITTER_FACTOR = 10


@attrs.frozen(eq=False)
class Answers:
    outputs: Mapping[str, Array]
    variables: Mapping[str, Array]  # as the step left them


@attrs.define(eq=False)
class Reference:
    """What the first step of the original did."""

    start: Mapping[str, Array]  # the variables before it
    answers: Answers
    # By variable: how far its update typically shifts when the start is off by a rounding error.
    jitter: Mapping[str, float] = attrs.Factory(dict)
    unstable: frozenset[str] = frozenset()  # what the original does not repeat, named as `differences` names it

    def differences(self, answers: Answers, tolerance: float) -> dict[str, str]:
        """What differs, and how."""
        found = {}
        for key, expected in self.answers.outputs.items():
            actual = answers.outputs.get(key)
            found[f"output {key!r}"] = "is missing" if actual is None else difference(actual, expected, tolerance)
        for name, expected in self.answers.variables.items():
            start, actual = self.start.get(name, expected), answers.variables.get(name)
            if actual is not None:
                how = update_difference(actual, expected, start, self.jitter.get(name, 0.0), tolerance)
            else:  # a pass may fold away a variable that the step only reads
                how = difference(start, expected, 0.0) and "is missing"
            found[f"variable {name!r}"] = how
        return {what: how for what, how in found.items() if how and what not in self.unstable}


def is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name  # bfloat16 and its kin have no kind


def difference(actual: Array, expected: Array, tolerance: float) -> str | None:
    """How two arrays differ, if by more than `tolerance` times the largest magnitude. Only floats may differ at all."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if not is_inexact(expected):
        wrong = np.count_nonzero(actual != expected)
        return f"differs in {wrong} of {expected.size} elements" if wrong else None
    actual, expected = _widen(actual), _widen(expected)
    finite = np.isfinite(expected)
    if not (np.isfinite(actual[finite]).all() and np.array_equal(actual[~finite], expected[~finite], equal_nan=True)):
        return "has NaNs or infinities in other places"
    error = _largest(actual[finite] - expected[finite]) / (_largest(expected[finite]) or 1.0)
    return f"is off by {error:.2g} of its largest value (tolerance {tolerance:g})" if error > tolerance else None


def update_difference(actual: Array, expected: Array, start: Array, jitter: float, tolerance: float) -> str | None:
    """How a variable differs after a step, judged against the size of its update, which is often tiny.

    Adam moves a weight by about the learning rate however small its gradient, so rounding decides the direction where
    that is near zero. If this holds for the whole variable, `jitter` is large; if for a few elements, they may stray.
    """
    if not is_inexact(expected) or start.shape != expected.shape or difference(actual, expected, math.inf):
        return difference(actual, expected, tolerance)
    finite = np.isfinite(_widen(expected)) & np.isfinite(_widen(start))
    rounding = 4 * epsilon(expected)
    actual, expected, start = (_widen(array)[finite] for array in (actual, expected, start))
    error, update = np.abs(actual - expected), _largest(expected - start)
    allowed = math.sqrt(tolerance) * update + rounding * _largest(expected) + _JITTER_FACTOR * jitter
    strays, moved = np.count_nonzero(error > allowed), np.count_nonzero(expected != start)
    may_stray = max(_STRAY_FRACTION * moved, 1 if moved >= 8 else 0)
    if strays <= may_stray and _largest(error) <= allowed + 2 * update:
        return None
    return f"is off by {_largest(error):.2g} after a step that should move it by at most {update:.2g}"


def nudged(variables: Mapping[str, Array]) -> dict[str, Array]:
    """The variables with an error in their last few bits."""
    random = np.random.default_rng(0)
    return {
        name: np.asarray(_widen(array) * (1 + 4 * epsilon(array) * random.uniform(-1, 1, array.shape)), array.dtype)
        if is_inexact(array)
        else array
        for name, array in variables.items()
    }


def jitter_of(reference: Reference, start: Mapping[str, Array], end: Mapping[str, Array]) -> dict[str, float]:
    """The root mean square by which each update from another `start` differs from the reference's."""
    jitter = {}
    for name in start.keys() & end.keys() & reference.answers.variables.keys():
        arrays = end[name], start[name], reference.answers.variables[name], reference.start[name]
        if is_inexact(end[name]) and end[name].size and len({array.shape for array in arrays}) == 1:
            after, before, usual_after, usual_before = map(_widen, arrays)
            with np.errstate(invalid="ignore", over="ignore"):
                shift = np.abs((after - before) - (usual_after - usual_before))
                jitter[name] = float(np.sqrt(np.mean(np.where(np.isfinite(shift), shift, 0) ** 2)))
    return jitter


def epsilon(array: Array) -> float:
    return float(np.finfo(array.dtype).eps) if np.issubdtype(array.dtype, np.inexact) else 2.0**-7


def _widen(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _largest(array: Array) -> float:
    return float(np.abs(array).max(initial=0))
