"""Inputs on which kernels, compilers and rewrites are apt to disagree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from passman import ir
from passman.comparing.inputs import Array, Inputs, seeded
from passman.comparing.rounding import is_inexact, limits
from passman.ir import Module, Tensor, steps

# Changes a copy of an ordinary array in place.
_Pattern: TypeAlias = Callable[[Array, np.random.Generator], object]

_MOST_SINGLED_OUT = 6  # inputs
_MOST_CONSTANTS = 256
_LARGE = 1e4
# An integer may be a size or a count of loop trips, so none is as large as its type allows, and a scalar stays small.
_LARGE_ID, _LARGE_COUNT = 1_000_003, 100


def _drawn(*values: object) -> _Pattern:
    """Every element is one of these, and each of them is used before any is used twice."""

    def pattern(array: Array, random: np.random.Generator) -> None:
        picks = random.permutation(np.arange(array.size) % len(values))
        array[...] = np.array(values, object if array.dtype.kind == "O" else None)[picks].reshape(array.shape)

    return pattern


def _planted(*values: object) -> _Pattern:
    """These go in a few places, so that most of the answer still means something."""

    def pattern(array: Array, random: np.random.Generator) -> None:
        count = min(array.size, max(len(values), min(array.size // 16, 8)))
        for n, place in enumerate(random.choice(array.size, count, replace=False).tolist()):
            array.flat[place] = values[n % len(values)]

    return pattern


def _scaled(factor: float) -> _Pattern:
    return lambda array, random: np.copyto(array, factor * random.standard_normal(array.shape), "unsafe")


def _constant_rows(array: Array, random: np.random.Generator) -> None:
    array[...] = random.standard_normal((*array.shape[:-1], 1) if array.ndim else ())


def _extremes(array: Array, random: np.random.Generator) -> None:
    """Far enough from the type's limits that a sum does not overflow, which would depend on its order."""
    huge = float(limits(array.dtype).max) ** 0.75
    _planted(huge, -huge, 1 / huge, math.sqrt(huge) / 3, -math.sqrt(huge) / 7)(array, random)


def _large_id(array: Array, random: np.random.Generator) -> None:
    _planted(min(_LARGE_ID if array.ndim else _LARGE_COUNT, np.iinfo(array.dtype).max))(array, random)


def _smallest(array: Array, random: np.random.Generator) -> None:
    _planted(np.iinfo(array.dtype).min, np.iinfo(array.dtype).min // 128 - (array.dtype.kind == "i"))(array, random)


_FLOATS: Mapping[str, _Pattern] = {
    "both signs": _scaled(2),
    "zeros": _drawn(0.0),
    "ones": _drawn(1.0),
    "constant rows": _constant_rows,
    "ties": _drawn(1.0, 0.0, 0.5, -1.0, 1.0, -0.5, 2.0, 1.5, 2.5),
    "negative zero": _drawn(-0.0, 0.0, -1.0, -0.0, 0.0),
    "whole numbers": _drawn(255, 5, -5, 128, *range(-128, 256)),
    "small values": _scaled(1e-6),
    "large values": _scaled(_LARGE),
    "extremes": _extremes,
    "NaN": _planted(math.nan),
    "infinities": _planted(math.inf, -math.inf),
}
_INTEGERS: Mapping[str, _Pattern] = {
    "zeros": _drawn(0),
    "ones": _drawn(1),
    "ties": _drawn(1, 0, 2),
    "whole numbers": lambda array, random: _drawn(*range(min(255, np.iinfo(array.dtype).max), -1, -1))(array, random),
    "negative ids": lambda array, random: array.dtype.kind == "i" and _planted(-1, -3)(array, random),
    "ids out of range": _large_id,
    "extremes": _smallest,
}
_BOOLEANS: Mapping[str, _Pattern] = {"zeros": _drawn(False), "ones": _drawn(True), "ties": _drawn(True, False)}
_STRINGS: Mapping[str, _Pattern] = {
    "zeros": _drawn(b""),
    "odd strings": _drawn(b"-1", b"two words", b"\xff\x00\xfe", "é中".encode(), b"1e999", b"x" * 1000),
}
KINDS = tuple({**_FLOATS, **_INTEGERS, **_BOOLEANS, **_STRINGS})
_LARGE_KINDS = ("large values", "extremes")
# With several inputs, one's error, NaN or zero would hide another's.
_SINGLY = ("zeros", "NaN", "negative ids", "ids out of range")


def hard_array(kind: str, dtype: npt.DTypeLike, shape: Sequence[int], random: np.random.Generator) -> Array | None:
    """An array of one of the `KINDS`, or None if the dtype has no such values."""
    ordinary = np.full(shape, b"1", object) if np.dtype(dtype).kind == "O" else 2 * random.uniform(size=shape)
    return _hardened(kind, np.asarray(ordinary).astype(dtype), random)


def hard_inputs(module: Module, ordinary: Mapping[str, Array]) -> list[Inputs]:
    """Variations on ordinary inputs of the module's step. They are the same on every call."""
    return [*_by_kind(ordinary), *_at_constants(module, ordinary), *_at_another_batch_size(module, ordinary)]


def _hardened(kind: str, ordinary: Array, random: np.random.Generator) -> Array | None:
    by_dtype = {"i": _INTEGERS, "u": _INTEGERS, "b": _BOOLEANS, "O": _STRINGS}
    patterns = _FLOATS if is_inexact(ordinary) else by_dtype.get(ordinary.dtype.kind, {})
    if kind not in patterns:
        return None
    with np.errstate(over="ignore"):
        patterns[kind](array := np.array(ordinary), random)
    return array


def _by_kind(ordinary: Mapping[str, Array]) -> Iterator[Inputs]:
    for kind in KINDS:
        made = {key: _hardened(kind, array, seeded(kind + key)) for key, array in ordinary.items()}
        hard = {key: array for key, array in made.items() if array is not None}
        if hard:
            yield Inputs({**ordinary, **hard}, name=kind, is_hard=True, is_large=kind in _LARGE_KINDS)
        for key in list(hard)[:_MOST_SINGLED_OUT] if kind in _SINGLY and len(hard) > 1 else ():
            yield Inputs({**ordinary, key: hard[key]}, name=f"{kind} in {key!r}", is_hard=True)


def _at_constants(module: Module, ordinary: Mapping[str, Array]) -> Iterator[Inputs]:
    """A threshold or a pole is usually written in the model, as a scalar."""
    tensors = {node.attrs.get("value") for _, node in steps.nodes_of_step(module) if _is_float_scalar(node.attrs)}
    values = sorted(abs(float(tensor.numpy().item())) for tensor in tensors if isinstance(tensor, Tensor))
    usable = [sign * value for value in values if 0 < value <= _LARGE for sign in (1, -1)][-_MOST_CONSTANTS:]
    hard = {key: np.array(array) for key, array in ordinary.items() if is_inexact(array)}
    for key, array in hard.items() if usable else ():
        _drawn(*usable)(array, seeded(key))
    if usable and hard:
        yield Inputs({**ordinary, **hard}, name="the model's own constants", is_hard=True)


def _is_float_scalar(attributes: Mapping[str, Any]) -> bool:
    value = attributes.get("value")
    return isinstance(value, Tensor) and value.size == 1 and value.dtype.is_float and value.dtype.numpy is not None


def open_axes(module: Module, arrays: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
    """The axes of each input whose size the model leaves to the caller."""
    declared = {key: steps.declared_shape(module, value).dims for key, value in ir.step(module).inputs.items()}
    return {
        key: tuple(axis for axis in range(arrays[key].ndim) if dims is None or dims[axis] is None)
        for key, dims in declared.items()
    }


def _at_another_batch_size(module: Module, ordinary: Mapping[str, Array]) -> Iterator[Inputs]:
    """A model that was tuned for some shapes must still take the others."""
    batched = [key for key, axes in open_axes(module, ordinary).items() if 0 in axes]
    if longer := {key: np.concatenate([ordinary[key], ordinary[key][:1]]) for key in batched}:
        yield Inputs({**ordinary, **longer}, name="another batch size", is_hard=True)
