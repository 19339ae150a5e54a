"""Device names, parsed as TensorFlow's runtime parses them."""

from __future__ import annotations

import functools
import re
from typing import Any

import attrs

from passman.ir.errors import ModelError

_WORD = r"[A-Za-z][A-Za-z0-9_]*|\*"
_NUMBER = r"[0-9]{1,18}|\*"
_PART = re.compile(
    rf"/job:(?P<job>{_WORD})|/replica:(?P<replica>{_NUMBER})|/task:(?P<task>{_NUMBER})"
    rf"|/device:(?P<type>{_WORD})(?::(?P<id>{_NUMBER}))?|/(?P<legacy>cpu|CPU|gpu|GPU):(?P<legacy_id>{_NUMBER})"
)


@attrs.frozen(cache_hash=True)
class DeviceName:
    """A full or partial device name. A field of None is unset, and a name with no field set is false."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    id: int | None = None
    _written: str | None = attrs.field(default=None, init=False, eq=False, repr=False)

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(text: str) -> DeviceName:
        """Read a name such as `/job:worker/task:1/device:GPU:0` or `/cpu:0`. A later part overrides an earlier one."""
        fields: dict[str, Any] = {}
        position = len(text) if text == "/" else 0
        while position < len(text):
            part = _PART.match(text, position)
            if part is None:
                raise ModelError(f"malformed device name {text!r}; write it like '/device:GPU:0'")
            fields |= _fields_of(part)
            position = part.end()
        name = DeviceName(**fields)
        object.__setattr__(name, "_written", text)
        return name

    def __str__(self) -> str:
        where = {"job": self.job, "replica": self.replica, "task": self.task}
        task = "".join(f"/{key}:{value}" for key, value in where.items() if value is not None)
        number = "*" if self.id is None else self.id
        return f"{task}/device:{self.type}:{number}" if self.type else task

    def __bool__(self) -> bool:
        return self._fields != (None, None, None, None, None)

    @property
    def spelling(self) -> str:
        """The name as it was written. `str` gives the canonical form."""
        return str(self) if self._written is None else self._written

    @property
    def is_full(self) -> bool:
        return None not in self._fields

    @property
    def address_space(self) -> DeviceName:
        """The job, replica and task alone."""
        return DeviceName(self.job, self.replica, self.task)

    def satisfies(self, other: DeviceName) -> bool:
        """Whether this name meets the pin `other`: every field that is set there is equal here."""
        return all(theirs is None or ours == theirs for ours, theirs in zip(self._fields, other._fields, strict=True))

    def is_compatible(self, other: DeviceName) -> bool:
        """Whether no field is set in both with different values."""
        return self.filled_from(other).satisfies(other)

    def filled_from(self, other: DeviceName) -> DeviceName:
        """This name, with its unset fields taken from `other`."""
        pairs = zip(self._fields, other._fields, strict=True)
        return DeviceName(*(theirs if ours is None else ours for ours, theirs in pairs))

    @property
    def _fields(self) -> tuple[Any, ...]:
        return self.job, self.replica, self.task, self.type, self.id


def _fields_of(part: re.Match[str]) -> dict[str, str | int | None]:
    found = {key: value for key, value in part.groupdict().items() if value is not None}
    if "legacy" in found:
        found = {"type": found["legacy"].upper(), "id": found["legacy_id"]}
    elif "type" in found:
        found.setdefault("id", "*")
    return {key: _field(text) for key, text in found.items()}


def _field(text: str) -> str | int | None:
    if text == "*":
        return None
    return int(text) if text.isdigit() else text
