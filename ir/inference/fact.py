"""What is known of one value before the model runs."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from passman.ir.tensor import Tensor
from passman.ir.types import DType, Shape, TensorType

Array: TypeAlias = npt.NDArray[Any]
Dim: TypeAlias = int | None
Dims: TypeAlias = tuple[Dim, ...]

MAX_RANK = 254  # TensorFlow's own limit
MAX_INTEGERS = 256  # the largest integer or boolean tensor whose value is followed from node to node
MAX_FLOATS = 4  # floats rarely decide a shape, and every distinct value costs cache entries
MAX_NESTING = 4  # of lists in lists

_ANY_TYPE = TensorType()
_INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer and dtype.numpy is not None)
_LIMITS = dict.fromkeys([*_INTEGERS, DType.BOOL], MAX_INTEGERS) | {DType.FLOAT32: MAX_FLOATS, DType.FLOAT64: MAX_FLOATS}
_interned: weakref.WeakValueDictionary[Hashable, Fact] = weakref.WeakValueDictionary()


class Unknown(Exception):
    """A rule asked for something that is not known. Its outputs are then unknown too."""


def is_small(dtype: DType | None, shape: tuple[int, ...] | None) -> bool:
    """Whether inference follows the values of tensors like this one."""
    return dtype in _LIMITS and shape is not None and math.prod(size or 1 for size in shape) <= _LIMITS[dtype]


@attrs.frozen(eq=False, init=False)
class Fact:
    """What is known of a value. Facts are interned: equal ones are one object, so they hash and compare at no cost."""

    type: TensorType
    value: Tensor | None
    elements: Dims | None  # of an integer scalar or vector, where any are known
    holds: TensorType | None  # what a variable or a list was declared to hold
    length: int | None  # of a list
    is_as_declared: bool  # whether the list at run time knows no more of its elements than `holds` says
    # What was put in a container: one fact for all items of a list, or one for each component of an optional or queue.
    # It is empty if nothing was put in.
    parts: tuple[Fact, ...] | None

    def __new__(
        cls,
        type: TensorType = _ANY_TYPE,
        value: Tensor | None = None,
        elements: Dims | None = None,
        holds: TensorType | None = None,
        length: int | None = None,
        is_as_declared: bool = False,
        parts: tuple[Fact, ...] | None = None,
    ) -> Fact:
        if elements is not None and all(element is None for element in elements):
            elements = None
        if parts and any(part._nesting >= MAX_NESTING for part in parts):
            parts = None
        identity: Hashable = value
        if value is not None:
            type = value.type
            if not is_small(value.dtype, value.shape):
                identity = id(value)  # weights are never hashed
            elif value.dtype in _INTEGERS and len(value.shape) <= 1:
                elements = tuple(value.numpy().ravel().tolist())
        key = (type, identity, elements, holds, length, is_as_declared, parts)
        fact = _interned.get(key)
        if fact is None:
            fact = _interned[key] = object.__new__(cls)
            fact.__attrs_init__(type, value, elements, holds, length, is_as_declared, parts)
        return fact

    def __reduce__(self) -> tuple[Any, ...]:
        return Fact, attrs.astuple(self, recurse=False)

    @staticmethod
    def of(dtype: DType | None, dims: Iterable[Dim] | None) -> Fact:
        return Fact(TensorType(dtype, Shape(dims)))

    @staticmethod
    def of_cells(dtype: DType | None, cells: Array) -> Fact:
        """The fact about a tensor with these entries, of which those that are None are unknown."""
        shape = TensorType(dtype, Shape(cells.shape))
        if dtype is None or dtype.numpy is None or not is_small(dtype, cells.shape):
            return Fact(shape)
        if cells.dtype != object:
            return Fact(value=Tensor(dtype, cells.shape, cells.astype(dtype.numpy).tobytes()))
        entries = cells.ravel().tolist()
        if dtype in _INTEGERS:
            limits = np.iinfo(dtype.numpy)
            entries = [int(n) if n is not None and limits.min <= n <= limits.max else None for n in entries]
        if None not in entries:
            return Fact(value=Tensor(dtype, cells.shape, np.array(entries, dtype.numpy).tobytes()))
        return Fact(shape, elements=tuple(entries) if dtype in _INTEGERS and cells.ndim <= 1 else None)

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def content(self) -> TensorType | None:
        """What a variable holds, or each item of a list, or an optional with one component."""
        if self.parts and len(self.parts) == 1:
            return refine_type(self.parts[0].type, self.holds or _ANY_TYPE)
        return self.holds

    # The next few are for rules. Each raises `Unknown` if it has no answer.

    @property
    def dims(self) -> Dims:
        if self.type.shape.dims is None:
            raise Unknown
        return self.type.shape.dims

    @property
    def array(self) -> Array:
        if self.value is None:
            raise Unknown
        return self.value.numpy()

    @property
    def ints(self) -> tuple[int, ...]:
        """All entries of an integer tensor, flattened."""
        return tuple(map(int, self.array.ravel().tolist()))

    @property
    def cells(self) -> Array:
        """The entries of a small tensor, with None for each that is unknown."""
        if self.value is not None:
            return self.value.numpy()
        static = self.shape.static
        if static is None or not is_small(DType.INT32, static):
            raise Unknown
        return np.array(self.elements, object).reshape(static) if self.elements else np.full(static, None, object)

    @property
    def entries(self) -> Dims:
        """`cells`, flattened."""
        return self.elements or tuple(self.cells.ravel().tolist())

    @property
    def scalar(self) -> int | None:
        """The one entry of an integer tensor, or None."""
        return self.elements[0] if self.elements and len(self.elements) == 1 else None

    def ranked(self, rank: int) -> Dims:
        """The dimensions of a tensor that must have this rank."""
        dims = self.shape.dims
        if rank > MAX_RANK or (dims is not None and len(dims) != rank):
            raise Unknown
        return (None,) * rank if dims is None else dims

    def replace(self, **changes: Any) -> Fact:
        return Fact(**attrs.asdict(self, recurse=False) | changes)

    def without_values(self) -> Fact:
        """The same types and shapes, with any numbers in them."""
        parts = self.parts and tuple(part.without_values() for part in self.parts)
        return Fact(self.type, None, None, self.holds, self.length, self.is_as_declared, parts)

    def refine(self, declared: TensorType) -> Fact:
        """This fact, with its gaps filled from a declaration. One that contradicts it is ignored."""
        if declared == self.type or self.value is not None:
            return self
        refined = refine_type(self.type, declared)
        return self if refined == self.type else self.replace(type=refined)

    def join(self, other: Fact) -> Fact:
        """What is known of a value that is either this or the other."""
        if self is other:
            return self
        elements = holds = None
        if self.elements and other.elements and self.type == other.type:
            elements = tuple(a if a == b else None for a, b in zip(self.elements, other.elements, strict=True))
        if self.holds and other.holds:
            holds = _join_types(self.holds, other.holds)
        length = self.length if self.length == other.length else None
        is_as_declared = self.is_as_declared and other.is_as_declared and self.holds == other.holds
        joined = _join_types(self.type, other.type)
        return Fact(joined, None, elements, holds, length, is_as_declared, _join_parts(self, other))

    @property
    def _nesting(self) -> int:
        return 1 + max(part._nesting for part in self.parts) if self.parts else 0


UNKNOWN = Fact()


def refine_type(known: TensorType, declared: TensorType) -> TensorType:
    shape = known.shape.refine(declared.shape) if known.shape.is_compatible(declared.shape) else known.shape
    return TensorType(known.dtype or declared.dtype, shape)


def join_all(first: Iterable[Fact], second: Iterable[Fact]) -> tuple[Fact, ...]:
    return tuple(a.join(b) for a, b in zip(first, second, strict=True))


def _join_types(a: TensorType, b: TensorType) -> TensorType:
    return TensorType(a.dtype if a.dtype is b.dtype else None, a.shape.join(b.shape))


def _join_parts(a: Fact, b: Fact) -> tuple[Fact, ...] | None:
    if a.parts is None or b.parts is None:
        return None
    if a.parts and b.parts:
        return join_all(a.parts, b.parts) if len(a.parts) == len(b.parts) else None
    filled, blank = (a, b) if a.parts else (b, a)
    # The unwritten items of a list read as zeros.
    return filled.parts if blank.length == 0 else filled.without_values().parts
