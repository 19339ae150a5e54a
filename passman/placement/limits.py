"""What a colocation group demands of its device, how two demands merge, and which devices meet one."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeAlias

import attrs

from passman.ir import DeviceName, UsageError
from passman.ir.graph import NO_DEVICE

# Device types with their kernels' priorities, best first.
Types: TypeAlias = tuple[tuple[str, int], ...]

DOUBTFUL = -1  # the priority of a type that is used only when something asks for it
_TYPE_RANK = {"GPU": 210, "CPU": 70, "XLA_CPU": 50, "XLA_GPU": 50}
_ON_REQUEST = frozenset({"XLA_CPU", "XLA_GPU", "XLA_CPU_JIT", "XLA_GPU_JIT", "TPU"})
_memoised = functools.lru_cache(maxsize=4096)


@attrs.frozen(cache_hash=True)
class Limits:
    """Device types, and three partial names in rising order of force. `requested` satisfies the other two."""

    types: Types
    requested: DeviceName = NO_DEVICE
    resource: DeviceName = NO_DEVICE  # where a variable of the group asked to be
    assigned: DeviceName = NO_DEVICE  # where a caller's variable already is


@attrs.frozen(eq=False)
class Target:
    """The devices to place on, and whether a pin that cannot be met may be relaxed. `target_of` shares equal ones."""

    devices: tuple[DeviceName, ...]
    soft: bool

    @functools.cached_property
    def types(self) -> Types:
        return ranked((kind, 0) for kind in {str(device.type) for device in self.devices})

    def matching(self, name: DeviceName, types: Types) -> list[DeviceName]:
        kinds = dict(types)
        return [device for device in self.devices if device.type in kinds and device.satisfies(name)]


@functools.lru_cache(maxsize=64)
def target_of(devices: tuple[DeviceName, ...], soft: bool) -> Target:
    if not devices:
        raise UsageError("there are no devices to place the model on")
    if partial := [device for device in devices if not device.is_full]:
        raise UsageError(f"a cluster's device needs a job, replica, task, type and id, unlike {str(partial[0])!r}")
    return Target(tuple(dict.fromkeys(DeviceName.parse(str(device)) for device in devices)), soft)  # spelt canonically


def ranked(types: Iterable[tuple[str, int]]) -> Types:
    return tuple(sorted(types, key=lambda entry: (-entry[1], -_TYPE_RANK.get(entry[0], 0), entry[0])))


@_memoised
def merge(ours: Limits, theirs: Limits, soft: bool) -> tuple[Limits, bool]:
    """The merged limits, and whether the merge is possible.

    If only the types clash, the result still has the merged names: TensorFlow leaves them on the surviving group.
    """
    requested = _merge_names(ours.requested, theirs.requested, soft)
    if requested is None or not _are_firmly_compatible(ours, theirs):
        return ours, False
    resource, assigned = ours.resource.filled_from(theirs.resource), ours.assigned.filled_from(theirs.assigned)
    types = _merge_types(ours.types, theirs.types)
    requested = resource.filled_from(assigned.filled_from(requested))
    return Limits(types or ours.types, requested, resource, assigned), bool(types)


@_memoised
def defer(consumer: Limits, producer: Limits) -> Limits:
    """A consumer's limits once it reads a resource: a request that clashes with the producer's gives way."""
    if consumer.requested.is_compatible(producer.requested) or not _are_firmly_compatible(consumer, producer):
        return consumer
    requested = consumer.resource.filled_from(consumer.assigned.filled_from(producer.requested))
    return attrs.evolve(consumer, requested=requested)


def narrow(ours: Limits, theirs: Limits, soft: bool) -> Limits | None:
    """Add what a callee demands, or None if the names clash. Types that clash are ignored."""
    requested = _merge_names(ours.requested, theirs.requested, soft)
    if requested is None or not ours.resource.is_compatible(theirs.resource):
        return None
    resource, types = ours.resource.filled_from(theirs.resource), _merge_types(ours.types, theirs.types)
    return Limits(types or ours.types, ours.assigned.filled_from(requested), resource, ours.assigned)


@_memoised
def candidates(limits: Limits, target: Target, default: DeviceName | None = None) -> tuple[DeviceName, ...]:
    """The devices that a group may use, best first. None at all means that it cannot be placed."""
    names = [limits.requested]
    if target.soft:
        space = limits.requested.address_space
        names += [
            _keeping(limits.requested, limits.assigned.filled_from(limits.resource)),
            space.filled_from(limits.assigned),
        ]
    types = _usable(limits)
    found = next(filter(None, (target.matching(name, types) for name in names)), [])
    rank = {kind: position for position, (kind, _) in enumerate(types)}
    preferred = default if default and dict(types).get(str(default.type)) != DOUBTFUL else None
    return tuple(sorted(found, key=lambda device: (device != preferred, rank[str(device.type)], str(device))))


def attainable(name: DeviceName, types: Types, target: Target) -> DeviceName:
    """`name` less the fields that no device of these types can meet. The weightier fields are kept first."""
    if target.matching(name, types):
        return name
    kept = NO_DEVICE
    for field in ("job", "replica", "task", "type", "id"):
        trial = attrs.evolve(kept, **{field: getattr(name, field)})
        if target.matching(trial, types) and (field != "id" or kept.type):
            kept = trial
    return kept


def _are_firmly_compatible(ours: Limits, theirs: Limits) -> bool:
    return ours.resource.is_compatible(theirs.resource) and ours.assigned.is_compatible(theirs.assigned)


def _merge_names(ours: DeviceName, theirs: DeviceName, soft: bool) -> DeviceName | None:
    merged = ours.filled_from(theirs)
    if merged.satisfies(theirs):
        return merged
    if not soft or not merged.satisfies(theirs.address_space):
        return None
    return attrs.evolve(merged, id=None) if theirs.type in (None, merged.type) else merged.address_space


def _merge_types(ours: Types, theirs: Types) -> Types:
    shared = dict(ours).keys() & dict(theirs).keys()
    ours, theirs = (tuple(entry for entry in types if entry[0] in shared) for types in (ours, theirs))
    opinions = [types for types in (ours, theirs) if any(priority for _, priority in types)]
    if len({tuple(dict(types)) for types in opinions}) > 1:
        return ranked((kind, 0) for kind in shared)
    return opinions[0] if opinions else ours


def _keeping(name: DeviceName, firm: DeviceName) -> DeviceName:
    return attrs.evolve(name, type=firm.type and name.type, id=None if firm.id is None else name.id)


def _usable(limits: Limits) -> Types:
    if limits.requested.type in _ON_REQUEST:
        return limits.types
    return tuple(entry for entry in limits.types if entry[0] not in _ON_REQUEST) or limits.types
