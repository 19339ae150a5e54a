"""A description of hardware: device profiles, devices and the links between them, and its TOML form."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
from attrs import validators

from passman import options
from passman.clusters.base import LOCALHOST
from passman.ir import DeviceName, DType, ModelError, UsageError
from passman.ir.errors import suggest

FORMAT_VERSION = 1
_PROFILES = Path(__file__).with_name("profiles")
_DEFAULT_PROFILES = {"CPU": "cpu", "GPU": "a100"}
_GRAIN_SECONDS = 12e-6  # the least work that is worth handing to another core
_POSITIVE: Any = validators.gt(0)
_NOT_NEGATIVE: Any = [validators.ge(0), validators.lt(float("inf"))]


@attrs.frozen
class Rate:
    """How fast one core does one family of ops. A GPU counts as one core."""

    ops_per_second: float = attrs.field(default=float("inf"), validator=_POSITIVE)
    bytes_per_second: float = attrs.field(default=float("inf"), validator=_POSITIVE)
    fixed_seconds: float = attrs.field(default=0.0, validator=_NOT_NEGATIVE)
    # How much each further core adds, as a share of the first.
    scaling: float = attrs.field(default=0.0, validator=[validators.ge(0), validators.le(1)])
    handoff_seconds: float = attrs.field(default=0.0, validator=_NOT_NEGATIVE)  # to wake further cores and await them

    def time(self, ops: float, nbytes: float, cores: int) -> tuple[float, int]:
        """The seconds that this work takes, and how many cores it keeps busy."""
        serial = ops / self.ops_per_second + nbytes / self.bytes_per_second
        helpers = min(max(serial / _GRAIN_SECONDS - 1, 0), cores - 1) if self.scaling else 0
        overhead = self.fixed_seconds + self.handoff_seconds * min(helpers, 1)
        return overhead + serial / (1 + helpers * self.scaling), 1 + round(helpers * self.scaling**0.5)


@attrs.frozen(eq=False, kw_only=True)
class Profile:
    """One model of device. `kernels` are TensorFlow's own rates by op family, and `xla` those of compiled code."""

    type: str = "CPU"
    source: str = "given by the user"  # where the figures come from
    cores: int = attrs.field(default=1, validator=_POSITIVE)
    memory_bytes: float | None = attrs.field(default=None, validator=validators.optional(_POSITIVE))
    step_seconds: float = attrs.field(default=0.0, validator=_NOT_NEGATIVE)  # to start and finish a step
    call_seconds: float = attrs.field(default=0.0, validator=_NOT_NEGATIVE)  # to enter compiled code
    argument_seconds: float = attrs.field(default=0.0, validator=_NOT_NEGATIVE)  # and for each tensor in or out
    compile_seconds: float = attrs.field(default=0.0, validator=_NOT_NEGATIVE)  # for each compiled op, once
    dtype_speed: dict[DType, float] = attrs.field(
        factory=dict, validator=validators.deep_mapping(value_validator=_POSITIVE)
    )
    kernels: dict[str, Rate] = attrs.Factory(dict)
    xla: dict[str, Rate] = attrs.Factory(dict)

    def rate(self, families: Iterable[str], compiled: bool) -> Rate:
        """The rate of the first of these families that has one. Compiled code falls back on TensorFlow's rates."""
        tables = (self.xla, self.kernels) if compiled else (self.kernels,)
        found = (table[family] for family in (*families, "default") for table in tables if family in table)
        return next(found, Rate())


@attrs.frozen
class Link:
    """The connection between any two devices that match the two names in `between`."""

    between: tuple[str, ...] = attrs.field(validator=[validators.min_len(2), validators.max_len(2)])
    bytes_per_second: float = attrs.field(validator=_POSITIVE)
    latency_seconds: float = attrs.field(default=0.0, validator=_NOT_NEGATIVE)

    def seconds(self, nbytes: float) -> float:
        return self.latency_seconds + nbytes / self.bytes_per_second

    def joins(self, a: DeviceName, b: DeviceName) -> bool:
        first, second = map(parse_device, self.between)
        return (a.specialises(first) and b.specialises(second)) or (a.specialises(second) and b.specialises(first))


_SHARED_MEMORY = Link(("/", "/"), float("inf"), 5e-6)
_PCIE = Link(("/", "/"), 25e9, 10e-6)  # about what 16 lanes of PCIe 4.0 deliver
_ETHERNET = Link(("/", "/"), 1.25e9, 100e-6)  # 10 Gbit/s


def _by_name(devices: Mapping[DeviceName, Profile]) -> dict[DeviceName, Profile]:
    if not devices:
        raise UsageError("a cluster needs at least one device")
    return dict(sorted(devices.items(), key=lambda item: str(item[0])))


@attrs.frozen(eq=False)
class Hardware:
    devices: Mapping[DeviceName, Profile] = attrs.field(converter=_by_name)
    links: tuple[Link, ...] = ()

    @staticmethod
    def of(names: Iterable[str | DeviceName]) -> Hardware:
        """Devices such as `CPU:0` or `GPU:0=h100`, with built-in profiles. A CPU's is sized like this machine."""
        devices = {}
        for text in map(str, names):
            name, _, profile = text.partition("=")
            device = _full_name(name.strip())
            devices[device] = built_in_profile(profile.strip() or _DEFAULT_PROFILES.get(device.type or "", "a100"))
        return Hardware(devices)

    @staticmethod
    def read(path: Path) -> Hardware:
        table = options.read_toml(path, FORMAT_VERSION)
        try:
            return _from_table(options.structure(_File, table, "the file"))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    def link(self, a: DeviceName, b: DeviceName) -> Link:
        """The first link that joins two devices, or else a typical one."""
        typical = (
            _ETHERNET if a.address_space != b.address_space else _SHARED_MEMORY if a.type == b.type == "CPU" else _PCIE
        )
        return next((link for link in self.links if link.joins(a, b)), typical)


def parse_device(text: str) -> DeviceName:
    """A device name, or its short form: `GPU:0`, or `GPU` for any."""
    kind, _, number = text.partition(":")
    try:
        return DeviceName.parse(text if text.startswith("/") else f"/device:{kind.upper()}:{number or '*'}")
    except ModelError:
        raise UsageError(
            f"malformed device name {text!r}; write it like GPU:0 or /job:worker/task:0/device:GPU:0"
        ) from None


@functools.cache
def built_in_profile(name: str) -> Profile:
    known = sorted(path.stem for path in _PROFILES.glob("*.toml"))
    if name.lower() not in known:
        raise UsageError(f"there is no profile {name!r}; the built-in ones are {', '.join(known)}")
    profile = _profile(name, options.read_toml(_PROFILES / f"{name.lower()}.toml", FORMAT_VERSION))
    return attrs.evolve(profile, cores=local_cores()) if profile.type == "CPU" else profile


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def profile_to_toml(profile: Profile, prefix: str = "") -> str:
    """A profile's keys. Its tables are named after `prefix`."""
    fields = attrs.asdict(profile, recurse=False)
    lines = [f"{key} = {_toml(value)}" for key, value in fields.items() if not isinstance(value, dict | None)]
    for key, table in fields.items():
        if isinstance(table, dict) and table:
            lines += ["", f"[{prefix}{key}]", *(f"{name} = {_toml(value)}" for name, value in table.items())]
    return "\n".join(lines) + "\n"


@attrs.frozen
class _File:
    devices: list[dict[str, Any]]
    profiles: dict[str, dict[str, Any]] = attrs.Factory(dict)
    links: list[dict[str, Any]] = attrs.Factory(list)


@attrs.frozen
class _DeviceEntry:
    name: str
    profile: str | None = None


def _from_table(file: _File) -> Hardware:
    profiles = {name: _profile(name, table) for name, table in file.profiles.items()}
    devices = {}
    for entry in (options.structure(_DeviceEntry, table, "a device") for table in file.devices):
        name = _full_name(entry.name)
        wanted = entry.profile or _DEFAULT_PROFILES.get(name.type or "", "a100")
        if name in devices:
            raise UsageError(f"the device {entry.name!r} is listed twice")
        if wanted not in profiles and (hint := suggest(wanted, profiles)):
            raise UsageError(f"there is no profile {wanted!r}{hint}")
        devices[name] = profiles.get(wanted) or built_in_profile(wanted)
    links = tuple(options.structure(Link, table, "a link") for table in file.links)
    for link in links:
        if not any(link.joins(a, b) for a in devices for b in devices if a != b):
            raise UsageError(f"no two devices match the link between {' and '.join(link.between)}")
    return Hardware(devices, links)


def _profile(name: str, table: Mapping[str, Any]) -> Profile:
    """A profile may start from a built-in `base`, and give only what differs."""
    from passman.clusters.virtual.work import FAMILIES

    given = dict(table)
    base = built_in_profile(str(given.pop("base"))) if "base" in given else Profile()
    ready = attrs.asdict(base, recurse=False)
    for key in ("kernels", "xla"):
        rates = given.pop(key, {})
        if not isinstance(rates, dict) or not all(isinstance(rate, dict) for rate in rates.values()):
            raise UsageError(f"profiles.{name}.{key} must be a table of tables, one for each op family")
        if unknown := rates.keys() - {"default", *FAMILIES}:
            raise UsageError(f"profiles.{name}.{key} has no family {min(unknown)!r}{suggest(min(unknown), FAMILIES)}")
        ready[key] = ready[key] | {
            f: options.structure(Rate, r, f"profiles.{name}.{key}.{f}") for f, r in rates.items()
        }
    return options.structure(Profile, given, f"profiles.{name}", **ready)


def _full_name(text: str) -> DeviceName:
    name = parse_device(text)
    if name.type is None:
        raise UsageError(f"the device {text!r} needs a type, as in {text.rstrip('/')}/device:CPU:0")
    return name.filled_from(attrs.evolve(LOCALHOST, id=0))


def _toml(value: object) -> str:
    if isinstance(value, Rate):
        changed = attrs.asdict(value, filter=lambda field, given: given != field.default)
        return f"{{ {', '.join(f'{key} = {_toml(given)}' for key, given in changed.items())} }}"
    return f"{value:.3g}" if isinstance(value, float) else json.dumps(value)
