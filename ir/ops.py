"""Op signatures, and the ports that they give a node."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import attrs
from attrs import field

from passman.ir.attributes import Attrs
from passman.ir.types import DType

MAX_PORTS = 1_000_000


class Port(NamedTuple):
    """One input or output of a node: element `position` of the op's argument `arg`."""

    arg: str
    position: int
    dtype: DType | None
    is_ref: bool


@attrs.frozen
class Ports:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@attrs.frozen
class ArgDef:
    """A named input or output: one tensor, `number_attr` tensors of one type, or one for each type in a list."""

    name: str
    dtype: DType | None = None
    type_attr: str = field(default="", kw_only=True)
    number_attr: str = field(default="", kw_only=True)
    type_list_attr: str = field(default="", kw_only=True)
    is_ref: bool = field(default=False, kw_only=True)

    def dtypes(self, values: Attrs) -> list[DType | None] | None:
        """One entry for each tensor, or None if `values` do not say how many there are."""
        if self.type_list_attr:
            listed = values.get(self.type_list_attr)
            return [_dtype(item) for item in listed] if type(listed) is tuple else None
        count = values.get(self.number_attr) if self.number_attr else 1
        if type(count) is not int or not 0 <= count <= MAX_PORTS:
            return None
        return [self.dtype or _dtype(values.get(self.type_attr))] * count


@attrs.frozen
class AttrDef:
    """An attribute that an op takes. `type` is TensorFlow's word for it, such as `int` or `list(type)`."""

    type: str
    allowed: tuple[DType | str, ...] = ()


@attrs.frozen
class OpDef:
    """What an op, or a function called like one, takes and returns."""

    name: str
    inputs: tuple[ArgDef, ...] = ()
    outputs: tuple[ArgDef, ...] = ()
    attrs: Mapping[str, AttrDef] = field(factory=dict, hash=False)
    defaults: Attrs = Attrs()
    is_stateful: bool = field(default=False, kw_only=True)
    is_commutative: bool = field(default=False, kw_only=True)

    def ports(self, values: Attrs) -> Ports | None:
        """The ports of a node with these attributes, or None if the attributes do not say how many there are."""
        known = self._ports
        if values.typing not in known:
            complete = self.with_defaults(values)
            inputs, outputs = _flatten(self.inputs, complete), _flatten(self.outputs, complete)
            known[values.typing] = None if inputs is None or outputs is None else Ports(inputs, outputs)
        return known[values.typing]

    def with_defaults(self, values: Attrs) -> Attrs:
        missing = {name: self.defaults[name] for name in self.defaults if name not in values}
        return values | missing if missing else values

    @functools.cached_property
    def _ports(self) -> dict[object, Ports | None]:
        return {}


def _flatten(args: Iterable[ArgDef], values: Attrs) -> tuple[Port, ...] | None:
    ports: list[Port] = []
    for arg in args:
        dtypes = arg.dtypes(values)
        if dtypes is None:
            return None
        ports += (Port(arg.name, position, dtype, arg.is_ref) for position, dtype in enumerate(dtypes))
    return tuple(ports)


def _dtype(value: object) -> DType | None:
    return value if isinstance(value, DType) else None
