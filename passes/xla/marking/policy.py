"""What the user wants clustered, from a pass's options or from `TF_XLA_FLAGS`."""

from __future__ import annotations

import re
import shlex
from typing import Any

import attrs

from passman.ir import UsageError, facts
from passman.ir.errors import suggest

LEAST = {"min_size": 0, "max_size": 1, "fuel": 0}
_NUMBERS = {
    "tf_xla_min_cluster_size": "min_size",
    "tf_xla_max_cluster_size": "max_size",
    "tf_xla_clustering_fuel": "fuel",
}
_LISTS = {"tf_xla_ops_to_cluster": "include_ops", "tf_xla_cluster_exclude_ops": "exclude_ops"}


@attrs.frozen(kw_only=True)
class Policy:
    """The options of `mark-for-compilation`, resolved."""

    jit_on: frozenset[str] = frozenset({"CPU", "GPU"})  # the device types whose nodes are clustered unasked
    single_gpu_only: bool = False
    min_size: int = 4
    max_size: int | None = None
    fuel: int | None = None
    include_ops: tuple[str, ...] = ()
    exclude_ops: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    decluster: bool = False
    tensor_lists: bool = False
    avoid_untested_ops: bool = False
    avoid_random_ops: bool = False
    avoid_dynamic_shapes: bool = False

    @property
    def is_careful(self) -> bool:
        return self.avoid_untested_ops or self.avoid_random_ops or self.avoid_dynamic_shapes

    @property
    def sees_only_structure(self) -> bool:
        """Whether two graphs that differ only in names and recorded shapes get the same XLA clusters."""
        return self.fuel is None and not (self.include or self.exclude or self.decluster or self.is_careful)

    def with_flags(self, text: str) -> Policy:
        """This policy, overridden by those of TensorFlow's XLA flags that concern clustering."""
        flags = _parse(text)
        changes: dict[str, Any] = {
            key: _number(flag, flags[flag], LEAST[key]) for flag, key in _NUMBERS.items() if flag in flags
        }
        changes |= {key: _ops(flag, flags[flag]) for flag, key in _LISTS.items() if flag in flags}
        level = flags.get("tf_xla_auto_jit", "0")
        single_gpu = re.fullmatch(r"single-gpu\((.*)\)", level)
        is_on = _number("tf_xla_auto_jit", single_gpu[1] if single_gpu else level, -1) > 0
        covers_cpu = flags.get("tf_xla_cpu_global_jit", "false").lower() in ("true", "1")
        jit_on = frozenset({"CPU", "GPU"} if covers_cpu else {"GPU"}) if is_on else frozenset[str]()
        return attrs.evolve(self, jit_on=jit_on, single_gpu_only=bool(single_gpu), **changes)


def _parse(text: str) -> dict[str, str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"TF_XLA_FLAGS: {error}") from None
    flags = (word.removeprefix("--").partition("=") for word in words)
    return {name: value if equals else "true" for name, equals, value in flags}


def _number(flag: str, text: str, least: int) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", text):
        raise UsageError(f"TF_XLA_FLAGS: --{flag} must be a whole number, not {text!r}")
    if int(text) < least:
        raise UsageError(f"TF_XLA_FLAGS: --{flag} must be at least {least}, not {text}")
    return int(text)


def _ops(flag: str, text: str) -> tuple[str, ...]:
    names = tuple(filter(None, text.split(",")))
    for name in names:
        if facts.op(name) is None:
            hint = suggest(name, facts.op_names()) or "; list ops, not groups of them"
            raise UsageError(f"TF_XLA_FLAGS: --{flag} names {name!r}, which is no op{hint}")
    return names
