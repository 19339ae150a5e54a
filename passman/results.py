"""What a run of the pass manager leaves behind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs

from passman.base import Pass
from passman.clusters import Cost
from passman.ir import Module, PassmanError
from passman.remarks import Remark


@attrs.frozen(eq=False)
class Draft:
    """A part of the model, on which passes run as if it were a model of its own."""

    function: str | None  # the body that its top graph was taken from


@attrs.frozen(eq=False)
class Alternative:
    """One candidate of a guard, and what came of it."""

    verdict: Remark  # its details name the `candidate`
    records: Sequence[Record]  # alternatives that begin alike share their first


@attrs.define(eq=False)
class Record:
    """One run of one pass. The records of the passes that it ran follow it, at a greater depth."""

    pass_: Pass
    depth: int
    seconds: float = 0.0  # includes the analyses that it asked for, but neither the cluster nor the instruments
    changed: bool = False
    kept: bool = True
    cost_before: Cost | None = None
    cost_after: Cost | None = None
    before: Module | None = attrs.field(default=None, repr=False)
    after: Module | None = attrs.field(default=None, repr=False)  # None if the pass failed
    verdict: Remark | None = None  # why it was undone: one object for all the records of an alternative
    sources: list[Callable[[], Iterable[Remark]]] = attrs.field(factory=list, repr=False)
    draft: Draft | None = attrs.field(default=None, kw_only=True)  # what it ran on, if not on the model
    alternatives: list[Alternative] = attrs.field(factory=list, kw_only=True, repr=False)  # of a guard

    @property
    def name(self) -> str:
        return self.pass_.name

    def remarks(self) -> Iterator[Remark]:
        for source in self.sources:
            yield from source()


@attrs.frozen(eq=False)
class Result:
    original: Module
    module: Module
    records: tuple[Record, ...]
    # Measured side by side, if a guard measured these two modules or a required pass ran. Otherwise estimated.
    cost_before: Cost | None = None
    cost_after: Cost | None = None

    @property
    def speed_up(self) -> float | None:
        """None without both prices, or if either model does not fit in memory and so could not run."""
        before, after = self.cost_before, self.cost_after
        if not (before and after and after.step_seconds) or before.out_of_memory or after.out_of_memory:
            return None
        return before.step_seconds / after.step_seconds

    def remarks(self) -> Iterator[Remark]:
        """The remarks of the passes that were kept, in order. Each record has its own, kept or not."""
        return (remark for record in self.records if record.kept for remark in record.remarks())


class PassError(PassmanError):
    """A pass raised, or returned a broken module. `module` is the last good one: the input of that pass."""

    def __init__(self, pass_: Pass, cause: str, module: Module) -> None:
        super().__init__(f"the pass {pass_.name!r} {cause}")
        self.pass_, self.module = pass_, module
