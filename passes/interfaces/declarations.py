"""Functions that implement one interface, as their `api_*` attributes declare."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Mapping

import attrs

from passman.ir import ArgDef, Function, Module, analysis, calls, directives, versions


class Role(enum.Enum):
    INFERENCE = "inference"
    FORWARD = "forward"  # it also returns what its backward partner needs
    BACKWARD = "backward"


@attrs.frozen
class Version:
    """A function that implements an interface."""

    name: str
    interface: str
    role: Role
    preferred_device: str  # a device type, or empty for any
    partner: str  # the other half of a forward and backward pair

    @property
    def is_ours(self) -> bool:
        """Whether it is one of passman's own versions of a step, among which TensorFlow must be left to choose."""
        return self.interface.startswith(versions.PREFIX)


@analysis
def implementations(module: Module) -> Mapping[str, Version]:
    """Every function that declares an interface, in library order."""
    return {name: _describe(f) for name, f in module.functions.items() if first_text(f, directives.INTERFACE)}


@analysis
def interfaces(module: Module) -> Mapping[str, list[Version]]:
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


@analysis
def mismatches(module: Module) -> Mapping[str, str]:
    """For each interface whose implementations cannot stand in for one another, how two of them differ."""
    found = {}
    for interface, members in interfaces(module).items():
        first: dict[Role, Version] = {}
        for member in members:
            other = first.setdefault(member.role, member)
            ours, theirs = (_shared_signature(module.functions[f.name], f.role) for f in (member, other))
            if ours != theirs:
                found[interface] = f"{member.name} {ours}, but {other.name} {theirs}"
    return found


def first_text(function: Function, spellings: Iterable[str]) -> str:
    values = (function.attrs.get(name) for name in spellings)
    return next((value for value in values if value and isinstance(value, str)), "")


def _shared_signature(function: Function, role: Role) -> str:
    """What implementations must agree on. What passes from a forward to a backward function is their own affair."""
    takes, gives = (", ".join(map(_spell, args)) for args in (function.definition.inputs, function.definition.outputs))
    parts = [f"takes ({takes})"] * (role is not Role.BACKWARD) + [f"returns ({gives})"] * (role is not Role.FORWARD)
    return " and ".join(parts)


def _spell(arg: ArgDef) -> str:
    kind = f"list {arg.type_list_attr}" if arg.type_list_attr else arg.dtype or arg.type_attr
    return f"{'ref ' * arg.is_ref}{arg.number_attr and f'{arg.number_attr} x '}{kind}"


def _describe(function: Function) -> Version:
    has_backward, has_forward = (name in function.attrs for name in directives.PARTNER)
    role = Role.FORWARD if has_backward else Role.BACKWARD if has_forward else Role.INFERENCE
    interface, device = first_text(function, directives.INTERFACE), first_text(function, directives.PREFERRED_DEVICE)
    return Version(function.name, interface, role, device, first_text(function, directives.PARTNER))
