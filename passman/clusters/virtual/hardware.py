"""A description of hardware: devices and the links between them, and its TOML form."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
from attrs import validators

from passman import options
from passman.clusters.base import LOCALHOST
from passman.clusters.virtual.rates import (
    FORMAT_VERSION,
    NOT_NEGATIVE,
    POSITIVE,
    Profile,
    built_in_profile,
    check_rates,
    profile_from_table,
)
from passman.ir import DeviceName, ModelError, UsageError
from passman.ir.errors import suggest


@attrs.frozen
class Link:
    """The connection between any two devices that match the two names in `between`."""

    between: tuple[str, ...] = attrs.field(validator=[validators.min_len(2), validators.max_len(2)])
    bytes_per_second: float = attrs.field(validator=POSITIVE)
    latency_seconds: float = attrs.field(default=0.0, kw_only=True, validator=NOT_NEGATIVE)

    def seconds(self, nbytes: float) -> float:
        return self.latency_seconds + nbytes / self.bytes_per_second

    def joins(self, a: DeviceName, b: DeviceName) -> bool:
        first, second = map(parse_device, self.between)
        return (a.satisfies(first) and b.satisfies(second)) or (a.satisfies(second) and b.satisfies(first))


_SHARED_MEMORY = Link(("/", "/"), float("inf"), latency_seconds=5e-6)
_PCIE = Link(("/", "/"), 25e9, latency_seconds=10e-6)  # about what 16 lanes of PCIe 4.0 deliver
_ETHERNET = Link(("/", "/"), 1.25e9, latency_seconds=100e-6)  # 10 Gbit/s


def _by_name(devices: Mapping[DeviceName, Profile]) -> dict[DeviceName, Profile]:
    if not devices:
        raise UsageError("a cluster needs at least one device")
    return dict(sorted(devices.items(), key=lambda item: str(item[0])))


@attrs.frozen(eq=False)
class Hardware:
    devices: Mapping[DeviceName, Profile] = attrs.field(converter=_by_name)
    links: tuple[Link, ...] = ()

    @property
    def unnamed_gpus(self) -> list[DeviceName]:
        """The GPUs whose profile is a guess."""
        return [name for name, profile in self.devices.items() if profile is _guessed_gpu()]

    @staticmethod
    def of(names: Iterable[str | DeviceName]) -> Hardware:
        """Devices such as `CPU:0` or `GPU:0=h100`, with built-in profiles. A CPU's is sized like this machine."""
        return Hardware(_devices((_DeviceEntry.parse(str(name)) for name in names), {}))

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Hardware:
        table = options.read_toml(Path(path), FORMAT_VERSION)
        try:
            return _from_table(options.structure(_File, table, "the file"))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    def link(self, a: DeviceName, b: DeviceName) -> Link:
        """The first link that joins two devices, or else a typical one."""
        for link in self.links:
            if link.joins(a, b):
                return link
        if a.address_space != b.address_space:
            return _ETHERNET
        return _SHARED_MEMORY if a.type == b.type == "CPU" else _PCIE


def parse_device(text: str) -> DeviceName:
    """A device name, or its short form: `GPU:0`, or `GPU` for any."""
    kind, _, number = text.partition(":")
    try:
        return DeviceName.parse(text if text.startswith("/") else f"/device:{kind.upper()}:{number or '*'}")
    except ModelError:
        raise UsageError(
            f"malformed device name {text!r}; write it like GPU:0 or /job:worker/task:0/device:GPU:0"
        ) from None


@attrs.frozen
class _File:
    devices: list[dict[str, Any]]
    profiles: dict[str, dict[str, Any]] = attrs.Factory(dict)
    links: list[dict[str, Any]] = attrs.Factory(list)


@attrs.frozen
class _DeviceEntry:
    name: str
    profile: str | None = None

    @staticmethod
    def parse(text: str) -> _DeviceEntry:
        name, equals, profile = text.partition("=")
        return _DeviceEntry(name.strip(), profile.strip() if equals else None)


def _from_table(file: _File) -> Hardware:
    profiles = {name: profile_from_table(name, table) for name, table in file.profiles.items()}
    devices = _devices((options.structure(_DeviceEntry, table, "a device") for table in file.devices), profiles)
    links = tuple(options.structure(Link, table, "a link") for table in file.links)
    for link in links:
        if not any(link.joins(a, b) for a in devices for b in devices if a != b):
            raise UsageError(f"no two devices match the link between {' and '.join(link.between)}")
    return Hardware(devices, links)


def _devices(entries: Iterable[_DeviceEntry], own: Mapping[str, Profile]) -> dict[DeviceName, Profile]:
    devices = {}
    for entry in entries:
        name = _full_name(entry.name)
        if name in devices:
            raise UsageError(f"the device {entry.name!r} is listed twice")
        devices[name] = _profile(entry, name.type or "", own)
    return devices


def _profile(entry: _DeviceEntry, kind: str, own: Mapping[str, Profile]) -> Profile:
    if entry.profile is None and kind == "GPU":
        return _guessed_gpu()
    wanted = "cpu" if entry.profile is None and kind == "CPU" else entry.profile
    if wanted is None:
        raise UsageError(
            f"the device {entry.name!r} is neither a CPU nor a GPU, so it needs a profile; a GPU is written GPU:0=h100"
        )
    if wanted in own:
        check_rates(wanted, own[wanted])
        return own[wanted]
    if hint := suggest(wanted, own):
        raise UsageError(f"there is no profile {wanted!r}{hint}")
    profile = built_in_profile(wanted)
    if kind in ("CPU", "GPU") and profile.type != kind:
        raise UsageError(f"the device {entry.name!r} is a {kind}, but {wanted!r} is the profile of a {profile.type}")
    return profile


@functools.cache
def _guessed_gpu() -> Profile:
    """A copy, so that it can be told from an A100 that was asked for."""
    return attrs.evolve(built_in_profile("a100"))


def _full_name(text: str) -> DeviceName:
    name = parse_device(text)
    if name.type is None:
        raise UsageError(f"the device {text!r} needs a type, as in {text.rstrip('/')}/device:CPU:0")
    return name.filled_from(attrs.evolve(LOCALHOST, id=0))
