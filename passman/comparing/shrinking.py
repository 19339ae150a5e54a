"""Make inputs on which two models differ smaller and plainer, for as long as they still do."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np

from passman.comparing.inputs import Array
from passman.comparing.rounding import distances, is_inexact, spell
from passman.ir.workload import Arrays

_FEW = 12  # elements, which can all be shown


def shrink(
    arrays: Arrays, open_axes: Mapping[str, tuple[int, ...]], differs: Callable[[Arrays], bool], seconds: float
) -> Arrays:
    """Cut the axes that the model leaves open, then blank out elements, then round those that are left."""
    search = _Search(arrays, differs, time.monotonic() + seconds)
    for axis in sorted({axis for axes in open_axes.values() for axis in axes}):
        keys = [key for key, axes in open_axes.items() if axis in axes]
        for size in sorted({arrays[key].shape[axis] for key in keys}):  # equal sizes mostly must stay equal
            search.cut([key for key in keys if arrays[key].shape[axis] == size], axis)
    for key in arrays:  # an input that plays no part goes first, whatever the others take
        search.attempt({key: np.full_like(search.best[key], _blanks(arrays[key])[0])})
    for key in arrays:
        search.blank(key)
        search.round(key)
    return search.best


def summary(array: Array) -> str:
    """An array in a line: all of it, or its usual element and the exceptions."""
    if array.size <= _FEW:
        return " ".join(np.array2string(array, separator=", ", formatter={"all": spell}).split())
    blank = min((*_blanks(array), array.flat[0]), key=lambda blank: len(_others(array, blank)))
    others = _others(array, blank)
    places = ([int(n) for n in np.unravel_index(position, array.shape)] for position in others[: _FEW // 2])
    listed = ", ".join(f"{place} = {spell(array[tuple(place)])}" for place in places)
    rest = f" and {len(others) - _FEW // 2:,} more" * (len(others) > _FEW // 2)
    return f"all {spell(blank)}" + f", except {listed}{rest}" * bool(listed)


class _Search:
    def __init__(self, arrays: Arrays, differs: Callable[[Arrays], bool], deadline: float) -> None:
        self.best, self._differs, self._deadline = dict(arrays), differs, deadline

    def attempt(self, changes: Arrays) -> bool:
        if is_kept := time.monotonic() < self._deadline and self._differs({**self.best, **changes}):
            self.best.update(changes)
        return is_kept

    def cut(self, keys: list[str], axis: int) -> None:
        while (size := self.best[keys[0]].shape[axis]) > 1:
            halves = range((size + 1) // 2), range(size // 2, size)
            if not any(self.attempt({key: self.best[key].take(half, axis) for key in keys}) for half in halves):
                return

    def blank(self, key: str) -> None:
        """Zeros may hide the difference, as in a divisor or a mask. Then ones are tried."""
        for blank, most_misses in zip(_blanks(self.best[key]), (4 * _FEW, 64 * _FEW), strict=True):
            others = _others(self.best[key], blank)
            run, misses = len(others), 0
            while run and misses < most_misses and time.monotonic() < self._deadline:
                start = 0
                while start < len(others) and misses < most_misses:
                    trial = self.best[key].copy()
                    trial.flat[others[start : start + run]] = blank
                    if self.attempt({key: trial}):
                        others = np.delete(others, slice(start, start + run))
                    else:
                        start, misses = start + run, misses + 1
                run = 0 if run == 1 else (min(run, len(others)) + 1) // 2
            if len(others) < self.best[key].size or len(others) <= 1:
                return

    def round(self, key: str) -> None:
        array = self.best[key]
        if is_inexact(array) and array.dtype.kind != "c" and len(others := _others(array, 0)) <= _FEW:
            for position in others:
                trial = self.best[key].copy()
                trial.flat[position] = float(f"{float(trial.flat[position]):.1g}")
                self.attempt({key: trial})


def _blanks(array: Array) -> tuple[object, object]:
    return (b"", b"1") if array.dtype.kind == "O" else (array.dtype.type(0), array.dtype.type(1))


def _others(array: Array, blank: object) -> Array:
    """The flat positions of the elements that are not `blank`. A negative zero is not a zero."""
    like = np.full_like(array, blank)
    is_other = distances(array, like) > 0
    if is_inexact(array) and array.dtype.kind != "c":
        is_other |= np.signbit(array) != np.signbit(like)
    return np.flatnonzero(is_other)
