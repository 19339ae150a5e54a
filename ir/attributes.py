"""Typed attributes of nodes and functions."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

from passman.ir.caching import lazy
from passman.ir.tensor import Tensor
from passman.ir.types import DType, Shape


# With slots, attrs would cache properties through `__getattr__`, which slows every other access threefold.
@attrs.frozen(eq=False, repr=False, init=False, slots=False)
class Attrs(Mapping[str, Any]):
    """An immutable mapping from names to `Attribute` values. Nodes that were read with equal ones share one.

    Values compare by type and by bits: 1 differs from True, 0.0 from -0.0, and NaN equals itself.
    """

    _values: dict[str, Any]
    # How the file wrote each value, so that an untouched one goes back as it came. Only the formats look inside.
    spelling: Mapping[str, bytes]

    def __init__(self, values: Mapping[str, Attribute] = {}, spelling: Mapping[str, bytes] = {}) -> None:
        fields = self.__dict__  # several times as fast as a frozen class's own way
        fields["_values"], fields["spelling"] = dict(values), spelling

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Attrs) and self._bits == other._bits)

    def __hash__(self) -> int:
        return hash(self._bits)

    def __repr__(self) -> str:
        return f"Attrs({self._values!r})"

    def __or__(self, changes: Mapping[str, Attribute]) -> Attrs:
        """These attributes with some added or changed."""
        return self._with({**self._values, **changes}, changes)

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def without(self, *names: str) -> Attrs:
        if self._values.keys().isdisjoint(names):
            return self
        return self._with({name: value for name, value in self._values.items() if name not in names}, names)

    def _with(self, values: Mapping[str, Attribute], touched: Collection[str]) -> Attrs:
        """Other values, with the spelling of those that were not touched."""
        if self.spelling.keys().isdisjoint(touched):
            return Attrs(values, self.spelling)
        return Attrs(values, {name: text for name, text in self.spelling.items() if name not in touched})

    @lazy
    def typing(self) -> Hashable:
        """The part that decides a node's ports and kernel: dtypes, counts, flags, callees and a few strings."""
        deciding = []
        for item in self._values.items():
            value = item[1]
            if type(value) is tuple:
                if not value or type(value[0]) in (DType, FuncRef):
                    deciding.append(item)
            elif type(value) in _TYPING or item[0] in _CHOOSING_KERNEL:
                deciding.append(item)
        return _shared_set(tuple(deciding))

    @lazy
    def layout(self) -> Hashable:
        """What `typing` leaves out that an op's signature constrains: the other attributes' types, and strings."""
        return tuple([(name, _layout(value)) for name, value in self._values.items() if name[:1] != "_"])

    @lazy
    def callees(self) -> tuple[str, ...]:
        """The names of the functions that these attributes refer to."""
        lists = (value if type(value) is tuple else (value,) for value in self._values.values())
        references = [item for items in lists for item in items if type(item) is FuncRef]
        return tuple(name for reference in references for name in (reference.name, *reference.attrs.callees))

    @lazy
    def _bits(self) -> frozenset[tuple[str, object]]:
        return frozenset((name, _bits(value)) for name, value in self._values.items())


@attrs.frozen
class FuncRef:
    """A function of the module, with values for the attributes that it takes."""

    name: str
    attrs: Attrs = Attrs()


@attrs.frozen
class AttrRef:
    """In a generic function's body: whatever the caller gives for this attribute."""

    name: str


@attrs.frozen
class Opaque:
    """A value that passman does not model. It is written back untouched."""

    data: bytes = attrs.field(repr=False)


Scalar: TypeAlias = str | int | float | bool | DType | Shape | Tensor | FuncRef
Attribute: TypeAlias = Scalar | tuple[Scalar, ...] | AttrRef | Opaque

_TYPING = frozenset({DType, int, bool, FuncRef, AttrRef})
_CHOOSING_KERNEL = frozenset({"_kernel", "data_format", "bad_indices_policy"})  # the only strings that can
# Thousands of attribute sets have one typing.
_shared_set: Callable[[Any], Hashable] = functools.lru_cache(maxsize=4096)(frozenset)


def _layout(value: Any) -> object:
    if type(value) is tuple:
        return frozenset(map(type, value))
    return value if type(value) is str else type(value)


def _bits(value: Any) -> object:
    if type(value) is tuple:
        return tuple(map(_bits, value))
    return type(value), struct.pack("d", value) if isinstance(value, float) else value
