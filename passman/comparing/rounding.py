"""How far two arrays are apart, and how much of that float rounding accounts for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from passman.comparing.inputs import Array

_FLOAT32_TOLERANCE = 1e-4  # what a deep network gathers when its sums change order
_FLOAT64_TOLERANCE = 1e-10
_SHORT_FLOAT_ULPS = 16
_OUTLIER = 1000  # times the small values of an array
_STRAY_FRACTION = 0.02  # of the elements that a step moves, how many may move the other way
_JITTER_FACTOR = 10


def is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name  # bfloat16 and its kin have no kind


def limits(dtype: npt.DTypeLike) -> np.finfo[Any]:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def epsilon(dtype: npt.DTypeLike) -> float:
    return float(limits(dtype).eps)


def tolerance_for(eps: float) -> float:
    """The relative error that is put down to rounding, in a result of arithmetic with this epsilon."""
    return _FLOAT64_TOLERANCE if eps < epsilon(np.float32) else max(_FLOAT32_TOLERANCE, _SHORT_FLOAT_ULPS * eps)


def difference(actual: Array, expected: Array, tolerance: float | None = None) -> str | None:
    """How two arrays differ. Only floats may differ at all, and their NaNs and infinities must be the same.

    A given `tolerance` is a fraction of the largest magnitude. The default suits the dtype: see `relative_errors`.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if tolerance is not None:
        return describe(actual, expected, distances(actual, expected) / (largest(expected) or 1.0), tolerance)
    tolerance = tolerance_for(epsilon(expected.dtype)) if is_inexact(expected) else 0.0
    return describe(actual, expected, relative_errors(actual, expected), tolerance)


def describe(actual: Array, expected: Array, errors: Array, allowed: float) -> str | None:
    """The element with the worst error, if that is more than is allowed."""
    wrong = np.count_nonzero(errors > allowed)
    if not wrong:
        return None
    worst = np.unravel_index(np.argmax(errors), errors.shape)
    place = f" at {list(map(int, worst))}" * bool(worst)
    count = f"; {wrong:,} of {errors.size:,} elements differ" * (errors.size > 1)
    return f"is {spell(actual[worst])}{place}, not {spell(expected[worst])}{count}"


def spell(element: object) -> str:
    return f"{element[:40]!r}" + "..." * (len(element) > 40) if isinstance(element, bytes) else str(element)


def distances(actual: Array, expected: Array) -> Array:
    """How far each element is off: infinitely far, if it differs and is not a finite float in both."""
    if not is_inexact(expected):
        return np.where(actual == expected, 0.0, math.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        ours, theirs = _widen(actual), _widen(expected)
        apart = np.abs(ours - theirs)
        # A kernel may flush what is too small for a normal float to zero.
        is_same = (ours == theirs) | (apart <= float(limits(expected.dtype).tiny))
        return np.where(is_same | (np.isnan(ours) & np.isnan(theirs)), 0.0, np.where(np.isnan(apart), math.inf, apart))


def relative_errors(actual: Array, expected: Array) -> Array:
    """Distances as fractions of the array's largest magnitude, since a small element may be a difference of large ones.

    An outlier, such as the -1e9 of a mask, sets the scale only for itself: it would hide every other error.
    """
    apart = distances(actual, expected)
    if not is_inexact(expected) or not apart.any():
        return apart
    sizes = _finite_sizes(expected)
    scale = float(sizes.max()) or 1.0
    if scale > 1:
        scale = min(scale, max(1.0, _OUTLIER * float(np.quantile(sizes[sizes > 0], 0.1))))
    return np.asarray(apart / np.maximum(sizes, scale))


def largest(array: Array) -> float:
    """The largest finite magnitude among floats."""
    return float(_finite_sizes(array).max(initial=0)) if is_inexact(array) else 0.0


def update_difference(
    actual: Array, expected: Array, start: Array, jitter: float, tolerance: float, usual: float = 0.0
) -> str | None:
    """How a variable differs after a step, judged against the size of its update, which is often tiny.

    Adam moves a weight by about the learning rate however small its gradient, so rounding decides the direction where
    that is near zero. If this holds for the whole variable, `jitter` is large; if for a few elements, they may stray.
    Where a gradient cancels, the update is zero or all jitter and so no scale. Then the step's `usual` one stands in.
    """
    if not is_inexact(expected) or len({(array.dtype, array.shape) for array in (actual, expected, start)}) > 1:
        return difference(actual, expected, tolerance)
    errors, moves = distances(actual, expected), distances(expected, start)
    update, moved = largest(moves), np.count_nonzero(moves)
    scale = max(update, usual) if _JITTER_FACTOR * jitter >= update else update
    allowed = math.sqrt(tolerance) * scale + 4 * epsilon(expected.dtype) * largest(expected) + _JITTER_FACTOR * jitter
    may_stray = max(_STRAY_FRACTION * moved, 1 if moved >= 8 else 0)
    if np.count_nonzero(errors > allowed) <= may_stray and errors.max(initial=0) <= allowed + 2 * update:
        return None
    return describe(actual, expected, errors, allowed)


def usual_update(start: Mapping[str, Array], changed: Mapping[str, Array]) -> float:
    """The median, over the floating-point variables that a step changed, of how far it moved each."""
    pairs = ((start[name], end) for name, end in changed.items() if name in start and start[name].shape == end.shape)
    updates = [largest(distances(end, first)) for first, end in pairs if is_inexact(end)]
    return float(np.median(updates)) if updates else 0.0


def jitter(start: Array, end: Array, other_start: Array, other_end: Array) -> float:
    """The root mean square by which two updates of a variable differ."""
    arrays = start, end, other_start, other_end
    if not is_inexact(end) or not end.size or len({array.shape for array in arrays}) > 1:
        return 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        shift = _finite_sizes((_widen(end) - _widen(start)) - (_widen(other_end) - _widen(other_start)))
        return float(np.sqrt(np.mean(shift**2)))


def nudged(arrays: Mapping[str, Array], size: float | None = None, seed: int = 0) -> dict[str, Array]:
    """The arrays with a relative error of up to `size` in their floats. By default, that is their last two bits."""
    random = np.random.default_rng(seed)

    def nudge(array: Array) -> Array:
        factors = 1 + max(size or 0.0, 4 * epsilon(array.dtype)) * random.uniform(-1, 1, array.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(_widen(array) * factors).astype(array.dtype)

    return {name: nudge(array) if is_inexact(array) else array for name, array in arrays.items()}


def _widen(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _finite_sizes(array: Array) -> Array:
    sizes = np.abs(_widen(array))
    return np.where(np.isfinite(sizes), sizes, 0.0)
