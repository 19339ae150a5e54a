"""Functions that implement one interface, as their `api_*` attributes declare."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Mapping

import attrs

from passman.ir import Function, Module, analysis, calls

INTERFACE_ATTRS = ("api_implements", "experimental_api_implements")
DEVICE_ATTRS = ("api_preferred_device", "experimental_api_preferred_device")
PARTNER_ATTRS = ("backward_function_name", "forward_function_name")


class Role(enum.Enum):
    INFERENCE = "inference"
    FORWARD = "forward"  # it also returns what its backward partner needs
    BACKWARD = "backward"


@attrs.frozen
class Implementation:
    name: str
    interface: str
    role: Role
    preferred_device: str  # a device type, or empty for any
    partner: str  # the other half of a forward and backward pair


@analysis
def implementations(module: Module) -> Mapping[str, Implementation]:
    """Every function that declares an interface, in library order."""
    return {name: _describe(f) for name, f in module.functions.items() if first_text(f, INTERFACE_ATTRS)}


@analysis
def interfaces(module: Module) -> Mapping[str, list[Implementation]]:
    members = defaultdict(list)
    for implementation in implementations(module).values():
        members[implementation.interface].append(implementation)
    return dict(members)


def with_alternatives(module: Module, functions: Iterable[str]) -> set[str]:
    """These functions, and all that could run once a selector has put another implementation in the place of one."""
    found, new = set[str](), set(functions)
    while new:
        found |= new
        used = {implementations(module)[name].interface for name in new if name in implementations(module)}
        new = calls.reachable(module, (other.name for name in used for other in interfaces(module)[name])) - found
    return found


def first_text(function: Function, spellings: Iterable[str]) -> str:
    values = (function.attrs.get(name) for name in spellings)
    return next((value for value in values if value and isinstance(value, str)), "")


def _describe(function: Function) -> Implementation:
    has_backward, has_forward = (name in function.attrs for name in PARTNER_ATTRS)
    role = Role.FORWARD if has_backward else Role.BACKWARD if has_forward else Role.INFERENCE
    interface, device = first_text(function, INTERFACE_ATTRS), first_text(function, DEVICE_ATTRS)
    return Implementation(function.name, interface, role, device, first_text(function, PARTNER_ATTRS))
