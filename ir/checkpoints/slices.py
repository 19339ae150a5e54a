"""Slices of tensors, as a partitioned variable saves and restores them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from passman.ir.checkpoints.encoding import Damaged
from passman.ir.tensor import Tensor
from passman.ir.types import DType

# A start and a length for each axis. A length of -1 is the whole axis, and no extents are the whole tensor.
Extents: TypeAlias = tuple[tuple[int, int], ...]


def parse(spec: str) -> Extents:
    """Read a slice as a saver spells it: `6 4 0,3:-` is the first three rows of a 6 by 4 tensor."""
    pairs = ("0,-1" if axis == "-" else axis for axis in spec.rpartition(" ")[2].split(":") if spec)
    return tuple((int(start), int(length)) for start, length in (pair.split(",") for pair in pairs))


def part_of(whole: Tensor, where: Extents) -> Tensor:
    return _tensor(whole.dtype, _cells(whole)[_region(where)]) if where else whole


def with_part(whole: Tensor, where: Extents, part: Tensor) -> Tensor:
    cells = _cells(whole).copy()
    cells[_region(where)] = _cells(part)
    return _tensor(whole.dtype, cells)


def assemble(dtype: DType, shape: tuple[int, ...], parts: Sequence[tuple[Extents, Tensor]]) -> Tensor:
    if sum(part.size for _, part in parts) != math.prod(shape):
        raise Damaged("its slices do not cover it")
    cells, filled = np.empty(shape, _cell(dtype)), np.zeros(shape, np.bool_)
    for where, part in parts:
        if part.dtype is not dtype or len(where) != len(shape) or cells[_region(where)].shape != part.shape:
            raise Damaged("a slice does not fit it")
        cells[_region(where)], filled[_region(where)] = _cells(part), True
    if not filled.all():
        raise Damaged("its slices overlap")
    return _tensor(dtype, cells)


def spelt_out(tensor: Tensor) -> Tensor:
    """The tensor with every element stored, where it may have let its last one repeat."""
    is_full = len(tensor.data) == tensor.size * (tensor.dtype.itemsize or 1)
    return tensor if is_full else _tensor(tensor.dtype, _cells(tensor))


def _region(where: Extents) -> tuple[Any, ...]:
    return (*(slice(start, None if length < 0 else start + length) for start, length in where), ...)


def _cell(dtype: DType) -> np.dtype[Any]:
    """NumPy lacks some dtypes, such as bfloat16, so elements are moved about as opaque cells."""
    return np.dtype(object if dtype is DType.STRING else f"V{dtype.itemsize}")


def _cells(tensor: Tensor) -> npt.NDArray[Any]:
    if isinstance(tensor.data, tuple):
        return tensor.numpy()
    stored = np.frombuffer(tensor.data or bytes(tensor.dtype.itemsize or 0), _cell(tensor.dtype))
    if len(stored) < tensor.size:
        stored = np.concatenate([stored, np.repeat(stored[-1:], tensor.size - len(stored))])
    return stored[: tensor.size].reshape(tensor.shape)


def _tensor(dtype: DType, cells: npt.NDArray[Any]) -> Tensor:
    return Tensor(dtype, cells.shape, tuple(cells.flat) if dtype is DType.STRING else cells.tobytes())
