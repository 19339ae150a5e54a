"""Constant tensors. Weights stay bytes until someone asks for an array."""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

from passman.ir.errors import ModelError
from passman.ir.types import DType, Shape, TensorType


@attrs.frozen(cache_hash=True)
class Tensor:
    """A constant, equal to another when their bits are.

    `data` holds little-endian elements in row-major order, or a tuple of them for strings. If it holds fewer than the
    shape needs, the last one repeats, and if it holds none, all are zero: a large tensor of ones stays small.
    """

    dtype: DType
    shape: tuple[int, ...]
    data: bytes | tuple[bytes, ...] = attrs.field(repr=lambda data: f"<{len(data)}>")

    @staticmethod
    def of(values: npt.ArrayLike, dtype: DType | npt.DTypeLike | None = None) -> Tensor:
        """A tensor with these values. Python's floats and ints become float32 and int32, as in TensorFlow."""
        array = np.asarray(values)
        if dtype is None and not isinstance(values, np.ndarray | np.generic):
            dtype = {"f": DType.FLOAT32, "i": DType.INT32}.get(array.dtype.kind)
        element = DType.of(array.dtype if dtype is None else dtype)
        if element is DType.STRING:
            strings = np.asarray(values, object).flat
            return Tensor(element, array.shape, tuple(s.encode() if isinstance(s, str) else s for s in strings))
        return Tensor(element, array.shape, np.asarray(values, _numpy(element)).tobytes())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, Shape(self.shape))

    def numpy(self) -> npt.NDArray[Any]:
        """The values, as an array that must not be written to."""
        if isinstance(self.data, tuple):
            stored = np.array(self.data or [b""], object)
        else:
            stored = np.frombuffer(self.data or bytes(self.dtype.itemsize or 0), _numpy(self.dtype))
        if len(stored) == 1:
            return np.broadcast_to(stored.reshape(()), self.shape)
        if len(stored) < self.size:
            stored = np.concatenate([stored, np.repeat(stored[-1:], self.size - len(stored))])
        return stored.reshape(self.shape)


def _numpy(dtype: DType) -> np.dtype[Any]:
    if dtype.numpy is None:
        raise ModelError(f"NumPy has no {dtype} arrays")
    return dtype.numpy
