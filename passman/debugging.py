"""Instruments for finding out what a pipeline does: dump the IR, diff it, stop early.

All of them number passes alike: in the order in which they start, from 1, not counting groups such as `repeat`.
"""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import attrs

from passman import ir, registry
from passman.base import Pass, name_of
from passman.instruments import Instrument
from passman.ir.errors import suggest
from passman.ir.formats.staging import staged
from passman.ir.formats.writing import destination
from passman.pipelines.combinators import Group
from passman.results import Record

__all__ = ["Dump", "StopAfter", "diff"]

_ALL = "all"


def diff(before: ir.Module, after: ir.Module) -> str:
    """What changed, as a unified diff of the text form. It is empty if nothing did."""
    if after is before:
        return ""
    old, new = (str(module).splitlines(keepends=True) for module in (before, after))
    return "".join(difflib.unified_diff(old, new, "before", "after", n=2))


@attrs.define(kw_only=True)
class Dump(Instrument):
    """Show the IR around the passes with these names, or around `all`: elided on standard output, or whole in files."""

    precedes_verifier = True

    _dump_before: Collection[str] = attrs.field(default=(), alias="before")
    _dump_after: Collection[str] = attrs.field(default=(), alias="after")
    _diff: Collection[str] = ()
    folder: Path | None = None
    _count: int = attrs.field(default=0, init=False)
    _numbers: dict[Record, int] = attrs.field(factory=dict, init=False)

    @property
    def unseen(self) -> list[str]:
        """The names asked for under which no pass has run."""
        return sorted(self._wanted.difference(*(_names(record.pass_) for record in self._numbers)))

    def check(self, pipeline: Pass) -> None:
        """Refuse a misspelt name before anything runs. Any installed pass is allowed, as one pass may run another."""
        if self.folder and not (self._dump_before or self._dump_after or self._diff):
            raise ir.UsageError("--dump-dir needs --dump-before, --dump-after or --diff to say what goes there")
        known = {*registry.plugins(registry.PASSES), *(name for pass_ in _walk(pipeline) for name in _names(pass_))}
        if unknown := sorted(self._wanted - known):
            raise ir.UsageError(f"there is no pass {unknown[0]!r} to dump{suggest(unknown[0], known)}")

    def before(self, record: Record, module: ir.Module) -> None:
        is_group = isinstance(record.pass_, Group)
        self._count += not is_group
        self._numbers[record] = self._count + is_group  # a group starts with its first pass
        if _is_chosen(record, self._dump_before):
            self._dump(record, "before", module)

    def after(self, record: Record, before: ir.Module, after: ir.Module) -> None:
        if isinstance(record.pass_, Group):
            self._numbers[record] = self._count  # and ends with its last
        if _is_chosen(record, self._dump_after):
            self._dump(record, "after", after)
        if _is_chosen(record, self._diff):
            text = diff(before, after)
            if self.folder is None:
                self._print(record, "diff of", text or "# no change\n")
            elif text:
                path, _ = destination(after, self._path(self.folder, record, "diff", ".diff.pmir"))
                with staged(path.with_suffix("")) as draft:
                    draft.write_text(text, "utf-8")

    @property
    def _wanted(self) -> set[str]:
        return {*self._dump_before, *self._dump_after, *self._diff} - {_ALL}

    def _dump(self, record: Record, when: str, module: ir.Module) -> None:
        if self.folder is None:
            self._print(record, when, str(module))
        else:
            ir.write(module, self._path(self.folder, record, when, ".pmir"))

    def _print(self, record: Record, when: str, text: str) -> None:
        output = f"# {when} {record.name} (pass {self._numbers[record]})\n{text}\n"
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(output.encode(encoding, "backslashreplace").decode(encoding))

    def _path(self, folder: Path, record: Record, when: str, suffix: str) -> Path:
        name = re.sub(r"[^\w-]", "_", record.name)
        return folder / f"{self._numbers[record]:03}-{name}{'' if when == 'diff' else f'-{when}'}{suffix}"


@attrs.define
class StopAfter(Instrument):
    """Skip every pass after the first `count`. A guard that has begun still judges what its passes have done so far."""

    count: int | None
    skipped: list[str] = attrs.field(factory=list, init=False)
    _started: int = attrs.field(default=0, init=False)

    def allows(self, record: Record, module: ir.Module) -> bool:
        if self._started == self.count:
            self.skipped.append(record.name)
            return False
        self._started += not isinstance(record.pass_, Group)
        return True


def _is_chosen(record: Record, names: Collection[str]) -> bool:
    return (_ALL in names and not isinstance(record.pass_, Group)) or not _names(record.pass_).isdisjoint(names)


def _names(pass_: Pass) -> set[str]:
    return {pass_.name, name_of(type(pass_))}


def _walk(pass_: Pass) -> Iterator[Pass]:
    yield pass_
    for child in pass_.passes if isinstance(pass_, Group) else ():
        yield from _walk(child)
