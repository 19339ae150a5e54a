"""How fast one model of device is: its profile, the built-in ones, and their TOML form."""

from __future__ import annotations

import functools
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
from attrs import validators

from passman import options
from passman.clusters.virtual.work import FAMILIES, Work
from passman.ir import DType, UsageError
from passman.ir.errors import suggest

FORMAT_VERSION = 1
_PROFILES = Path(__file__).with_name("profiles")
_GRAIN_SECONDS = 12e-6  # the least work that is worth handing to another core
POSITIVE: Any = validators.gt(0)
NOT_NEGATIVE: Any = [validators.ge(0), validators.lt(float("inf"))]
_SPEEDS: Any = validators.deep_mapping(value_validator=POSITIVE)


@attrs.frozen(kw_only=True)
class Rate:
    """How fast one core does one family of ops. A GPU counts as one core."""

    ops_per_second: float = attrs.field(default=float("inf"), validator=POSITIVE)
    bytes_per_second: float = attrs.field(default=float("inf"), validator=POSITIVE)
    fixed_seconds: float = attrs.field(default=0.0, validator=NOT_NEGATIVE)
    # How much each further core adds, as a share of the first.
    scaling: float = attrs.field(default=0.0, validator=[validators.ge(0), validators.le(1)])
    handoff_seconds: float = attrs.field(default=0.0, validator=NOT_NEGATIVE)  # to wake further cores and await them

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
    cores: int = attrs.field(default=1, validator=POSITIVE)
    memory_bytes: float | None = attrs.field(default=None, validator=validators.optional(POSITIVE))
    step_seconds: float = attrs.field(default=0.0, validator=NOT_NEGATIVE)  # to start and finish a step
    call_seconds: float = attrs.field(default=0.0, validator=NOT_NEGATIVE)  # to enter compiled code
    argument_seconds: float = attrs.field(default=0.0, validator=NOT_NEGATIVE)  # and for each tensor in or out
    compile_seconds: float = attrs.field(default=0.0, validator=NOT_NEGATIVE)  # for each compiled op, once
    # Arithmetic speed relative to float32. Products and convolutions, which may have units of their own, look in the
    # second table first.
    dtype_speed: dict[DType, float] = attrs.field(factory=dict, validator=_SPEEDS)
    matmul_dtype_speed: dict[DType, float] = attrs.field(factory=dict, validator=_SPEEDS)
    kernels: dict[str, Rate] = attrs.Factory(dict)
    xla: dict[str, Rate] = attrs.Factory(dict)

    def rate(self, families: Iterable[str], *, compiled: bool) -> Rate:
        """The rate of the first of these families that has one. Compiled code falls back on TensorFlow's rates."""
        tables = (self.xla, self.kernels) if compiled else (self.kernels,)
        found = (table[family] for family in (*families, "default") for table in tables if family in table)
        return next(found, Rate())

    def in_float32(self, work: Work, dtype: DType | None) -> Work:
        """The work in float32 that takes as long as this work does in `dtype`."""
        if dtype is None:
            return work
        speed = self.dtype_speed.get(dtype, 1.0)
        if "matmul" in work.families:
            speed = self.matmul_dtype_speed.get(dtype, speed)
        # A CPU's kernels widen 16-bit floats to compute with them, which takes back what the smaller tensors save.
        is_widened = self.type == "CPU" and dtype in (DType.FLOAT16, DType.BFLOAT16) and speed <= 1
        return Work(work.family, work.ops / speed, work.nbytes * (2 / speed if is_widened else 1))


@functools.cache
def built_in_profile(name: str) -> Profile:
    known = sorted(path.stem for path in _PROFILES.glob("*.toml"))
    if name.lower() not in known:
        raise UsageError(f"there is no profile {name!r}; the built-in ones are {', '.join(known)}")
    profile = profile_from_table(name, options.read_toml(_PROFILES / f"{name.lower()}.toml", FORMAT_VERSION))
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


def profile_from_table(name: str, table: Mapping[str, Any]) -> Profile:
    """A profile may start from a built-in `base`, and give only what differs."""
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


def check_rates(name: str, profile: Profile) -> None:
    """Refuse a profile under which some work would take no time, however much of it there is."""
    for family in FAMILIES:
        families = Work(family).families
        for table in ("kernels", "xla") if "view" not in families else ():
            rate = profile.rate(families, compiled=table == "xla")
            if rate.ops_per_second == rate.bytes_per_second == math.inf:
                key = next((each for each in families if each in getattr(profile, table)), "default")
                raise UsageError(
                    f"the profile {name!r} has no rate for {family} ops, so they would be free; give {table}.{key} an"
                    ' ops_per_second or a bytes_per_second, or start from a built-in profile, as in base = "t4"'
                )


def _toml(value: object) -> str:
    if isinstance(value, Rate):
        changed = attrs.asdict(value, filter=lambda field, given: given != field.default)
        return f"{{ {', '.join(f'{key} = {_toml(given)}' for key, given in changed.items())} }}"
    return f"{value:.3g}" if isinstance(value, float) else json.dumps(value)
