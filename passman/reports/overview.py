"""The top of the HTML report: the headline figures, and the passes and alternatives as a tree."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from passman.explaining.stages import VERSIONING
from passman.explaining.trails import families
from passman.results import Record, Result
from passman.summarising import headline, verdicts
from passman.wording import duration, durations, one_line, size

_ON_A_DRAFT = "The passes below ran on a variant, and their times are of its part of the step alone."


@attrs.define
class _Row:
    name: str
    outcome: str
    seconds: float | None
    is_measured: bool = False
    title: str = ""
    notes: list[str] = attrs.Factory(list)
    rows: list[_Row] = attrs.Factory(list)
    is_alternative: bool = False
    time: str = ""

    def walk(self) -> Iterator[_Row]:
        yield self
        for row in self.rows:
            yield from row.walk()


def figures(result: Result) -> Iterator[tuple[str, str, str]]:
    """Each has a value, a label, and whether it is good or bad."""
    before, after = headline(result)
    if not (before and after):
        return
    how = "measured" if after.is_measured else "predicted"
    yield _change(duration(before.step_seconds), duration(after.step_seconds)), f"step, {how}", ""
    if result.module is result.original:
        yield "unchanged", "model", ""
    elif before.out_of_memory or after.out_of_memory:  # one of them cannot run, so there is no ratio
        yield ("does not fit", "in memory", "bad") if after.out_of_memory else ("now fits", "in memory", "good")
    elif before.step_seconds and after.step_seconds:
        gain = round(before.step_seconds / after.step_seconds, 2)
        yield f"{gain:.2f}\N{MULTIPLICATION SIGN}", "speed-up", "good" if gain > 1 else "bad" if gain < 1 else ""
    if (added := after.overall.warm_up_seconds - before.overall.warm_up_seconds) > 0.01:
        yield duration(added), "more warm-up, once", ""


def memory_figure(before: int, after: int) -> tuple[str, str, str]:
    return _change(size(before), size(after)), "peak memory", ""


def pass_rows(result: Result) -> list[dict[str, Any]]:
    before, _ = headline(result)
    rows = [_Row("the input model", "input", before.step_seconds, before.is_measured)] if before else []
    rows += _rows(result.records)
    every = [each for row in rows for each in row.walk()]
    for row, time in zip(every, durations([row.seconds for row in every]), strict=True):
        row.name, row.notes, row.time = one_line(row.name), list(map(one_line, row.notes)), time.removeprefix("-")
    return list(map(attrs.asdict, rows))


def _rows(records: Sequence[Record]) -> Iterator[_Row]:
    for record, *nested in families(records):
        cost, outcome = record.cost_after, "failed" if record.after is None else _outcome(record)
        row = _Row(record.name, outcome, cost.step_seconds if cost else None, bool(cost and cost.is_measured))
        row.title = f"{one_line(record.pass_)}\nran for {duration(record.seconds)}"
        if record.name == VERSIONING:
            row.notes = [remark.message for remark in record.remarks() if remark.node is None]
            row.notes += [_ON_A_DRAFT] * bool(nested)
        entered = set(itertools.chain.from_iterable(each.records for each in record.alternatives))
        row.rows = [*_rows([each for each in nested if each not in entered]), *_alternatives(record)]
        yield row


def _alternatives(guard: Record) -> Iterator[_Row]:
    for each in sorted(verdicts(guard), key=lambda each: each.is_winner):  # the winner's passes are shown
        is_changed = any(record.changed for record in each.records)
        outcome = _outcome(guard) if each.is_winner else "undone" if is_changed or each.step else "no change"
        notes = [] if each.is_winner else [each.words]
        rows = list(_rows(each.records))
        yield _Row(each.label, outcome, each.seconds, each.how == "measured", "", notes, rows, is_alternative=True)


def _outcome(record: Record) -> str:
    return "unchanged" if not record.changed else "kept" if record.kept else "undone"


def _change(old: str, new: str) -> str:
    return new if old == new else f"{old} \N{RIGHTWARDS ARROW} {new}"
