"""Made-up arrays, ordinary and hard. Most of the hard kinds are those of `passman compare`."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from passman.comparing.hard_inputs import hard_array
from passman.evaluation import Array
from passman.ir import DType

ORDINARY = "ordinary values"  # short numbers, with ties and zeros
IN_RANGE = "values in narrow ranges"  # a range for each array, in search of a result that stays finite
OVERFLOWING = "integers that overflow"
OTHER_BATCH = "another batch size"
BAD_IDS = "ids out of range"

_ORDINARY_RANGES = ((-2, 2), (-2, 2), (-8, 8), (0, 2))
_NARROW_RANGES = ((0.1, 0.9), (1.1, 3.0), (0.1, 0.9), (-0.9, -0.1), (-0.9, 0.9))


def make_up(name: str, dtype: DType, shape: tuple[int, ...], seed: int = 0, kind: str = ORDINARY) -> Array:
    """With a seed other than 0, half the arrays of a hard kind stay ordinary: one's NaN or zero hides another's."""
    digest = zlib.crc32(name.encode(errors="replace"))
    random = np.random.default_rng([digest, seed, *([] if kind == ORDINARY else [zlib.crc32(kind.encode())])])
    if kind == IN_RANGE and dtype.is_float:
        low, high = _NARROW_RANGES[random.integers(len(_NARROW_RANGES)) if seed else 0]
        return np.asarray(random.uniform(low, high, shape)).astype(dtype.numpy)
    if kind == IN_RANGE and dtype.is_integer:
        return np.asarray(random.integers(1, 4, shape)).astype(dtype.numpy)
    if kind == OVERFLOWING and dtype.is_integer:
        return _near_the_limits(np.dtype(dtype.numpy), shape, random)
    if kind == BAD_IDS and dtype.is_integer:
        return np.asarray(random.choice([0, 0, -1, 0, 100], shape)).astype(dtype.numpy)
    is_hard = kind != ORDINARY and 0 not in shape and not (seed and random.integers(2))
    hard = hard_array(kind, np.dtype(dtype.numpy), shape, random) if is_hard else None
    if hard is not None:
        return hard
    if dtype is DType.BOOL and not shape and kind == ORDINARY:  # successive seeds take both sides of a branch
        return np.asarray((digest >> seed // 2) + seed & 1 == 1)
    return _ordinary(dtype, shape, random, *_ORDINARY_RANGES[seed % len(_ORDINARY_RANGES)])


def _ordinary(dtype: DType, shape: tuple[int, ...], random: np.random.Generator, low: int, high: int) -> Array:
    if dtype is DType.BOOL:
        return np.asarray(random.integers(2, size=shape) == 1)
    if dtype is DType.STRING:
        return np.asarray(random.integers(10, size=shape)).astype("S").astype(object)
    if dtype.is_integer:
        return np.asarray(random.integers(low, high + 1, size=shape)).astype(dtype.numpy)
    return np.asarray(random.integers(16 * low, 16 * high + 1, size=shape) / 16).astype(dtype.numpy)


def _near_the_limits(dtype: np.dtype[Any], shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Sums and products of these wrap around, and neither a float nor a shorter integer can hold them."""
    most = int(np.iinfo(dtype).max)
    sizes = [most, most - 1, most // 2 + 2, most // 3, int(most**0.5) + 2, 1, 2]
    signed = [-size for size in sizes] if dtype.kind == "i" else []
    return np.asarray(random.choice(np.array(sizes + signed, dtype), shape), dtype)
