"""Element types, shapes and tensor types."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from typing import Any, cast

import attrs
import numpy as np
import numpy.typing as npt


class DType(enum.Enum):
    """An element type. `DType("float32")` finds one by name."""

    BOOL = "bool"
    INT2 = "int2"
    INT4 = "int4"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT2 = "uint2"
    UINT4 = "uint4"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT4_E2M1FN = "float4_e2m1fn"
    FLOAT8_E4M3B11FNUZ = "float8_e4m3b11fnuz"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"
    QINT8 = "qint8"
    QINT16 = "qint16"
    QINT32 = "qint32"
    QUINT8 = "quint8"
    QUINT16 = "quint16"
    STRING = "string"
    RESOURCE = "resource"
    VARIANT = "variant"

    __hash__ = object.__hash__  # Enum's own is written in Python, and dtypes key the hottest caches

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return f"DType.{self.name}"

    @staticmethod
    def of(dtype: DType | npt.DTypeLike) -> DType:
        """The element type with this name, or of this NumPy dtype."""
        if isinstance(dtype, DType):
            return dtype
        if isinstance(dtype, str) and dtype.upper() in DType.__members__:
            return DType[dtype.upper()]
        numpy = np.dtype(dtype)
        return DType.STRING if numpy.kind in "OSU" else DType(numpy.name)

    @property
    def numpy(self) -> np.dtype[Any] | None:
        """NumPy's equivalent, if it has one. Strings are `bytes` in an object array, and bfloat16 is ml_dtypes'."""
        if self is DType.BFLOAT16:
            import ml_dtypes  # slow to import, and seldom needed

            return cast("np.dtype[Any]", np.dtype(ml_dtypes.bfloat16))
        return _NUMPY.get(self)

    @property
    def itemsize(self) -> int | None:
        """Bytes per element, or None for strings, resources and variants."""
        return _ITEMSIZE.get(self)

    @property
    def is_float(self) -> bool:
        return "float" in self._value_

    @property
    def is_integer(self) -> bool:
        return self.value.startswith(("int", "uint"))


_PLAIN = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_NUMPY: dict[DType, np.dtype[Any]] = {DType(name): np.dtype(name) for name in _PLAIN.split()}
_ITEMSIZE = (
    {t: 1 for t in DType if t not in (DType.STRING, DType.RESOURCE, DType.VARIANT)}
    | {DType.BFLOAT16: 2, DType.QINT16: 2, DType.QUINT16: 2, DType.QINT32: 4}
    | {t: numpy.itemsize for t, numpy in _NUMPY.items()}
)
_NUMPY[DType.STRING] = np.dtype(object)


def _dimensions(dims: Iterable[int | None] | None) -> tuple[int | None, ...] | None:
    return None if dims is None else tuple(None if size is None or size < 0 else int(size) for size in dims)


@attrs.frozen(cache_hash=True)
class Shape:
    """A possibly partial shape. `Shape([None, 3])` has an unknown first dimension, `Shape()` an unknown rank."""

    dims: tuple[int | None, ...] | None = attrs.field(default=None, converter=_dimensions)

    def __str__(self) -> str:
        if self.dims is None:
            return "[*]"
        return f"[{','.join('?' if size is None else str(size) for size in self.dims)}]"

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    @property
    def static(self) -> tuple[int, ...] | None:
        """The dimensions, if all are known."""
        return None if self.dims is None or None in self.dims else cast("tuple[int, ...]", self.dims)

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        return None if self.static is None else math.prod(self.static)

    def is_compatible(self, other: Shape) -> bool:
        """Whether one tensor could have both shapes."""
        if self.dims is None or other.dims is None:
            return True
        pairs = zip(self.dims, other.dims, strict=False)
        return self.rank == other.rank and all(a is None or b is None or a == b for a, b in pairs)

    def refine(self, other: Shape) -> Shape:
        """What is known of a tensor that has both shapes. Where they clash, this one wins."""
        if self.dims is None:
            return other
        if other.dims is None or self.rank != other.rank:
            return self
        return Shape(b if a is None else a for a, b in zip(self.dims, other.dims, strict=True))

    def join(self, other: Shape) -> Shape:
        """What is known of a tensor that has either shape."""
        if self.dims is None or other.dims is None or self.rank != other.rank:
            return Shape()
        return Shape(a if a == b else None for a, b in zip(self.dims, other.dims, strict=True))


@attrs.frozen(cache_hash=True)
class TensorType:
    """What is known of a value before the model runs. A dtype of None is unknown."""

    dtype: DType | None = None
    shape: Shape = Shape()

    def __str__(self) -> str:
        return f"{self.dtype or '?'}{self.shape}"

    @property
    def nbytes(self) -> int | None:
        itemsize, size = self.dtype and self.dtype.itemsize, self.shape.size
        return None if itemsize is None or size is None else itemsize * size
