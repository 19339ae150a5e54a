"""The main figures of a run. The command, the report and notebooks all take them from here, so that they agree."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from passman.clusters import Cost
from passman.ir import versions
from passman.ir.workload import Step, current_step, workload
from passman.pipelines.combinators import Guard
from passman.pipelines.contest import CHOSEN, NOT_CHEAPER
from passman.remarks import Remark
from passman.results import Record, Result
from passman.wording import duration

_NO_OBSTACLES = ("clustered", "input", "output", "checked")
_SAMPLE = 1000  # remarks that are read to find the commonest


class Verdict(NamedTuple):
    """On one alternative of a guard. With several steps, its time is their geometric mean."""

    label: str
    is_winner: bool
    words: str
    records: Sequence[Record]
    seconds: float | None = None
    how: str = ""

    @property
    def step(self) -> str:
        return "" if self.seconds is None else f"{duration(self.seconds)} {self.how}"


class StepRun(NamedTuple):
    step: Step
    variant: versions.Variant | None
    before: Cost | None
    after: Cost | None
    why: str  # it has no variant

    @property
    def runs(self) -> str:
        return "ordinary ops" if not self.variant else "a compiled variant" if self.variant.needs_xla else "a variant"


def headline(result: Result) -> tuple[Cost | None, Cost | None]:
    """A guard measures the model that it was given. If passes ran before it, that still says more than a prediction."""
    if result.cost_after and not result.cost_after.is_measured:
        for guard in (record for record in result.records if isinstance(record.pass_, Guard)):
            if guard.kept and guard.after is result.module and guard.cost_after and guard.cost_after.is_measured:
                return guard.cost_before, guard.cost_after
    return result.cost_before, result.cost_after


def verdicts(guard: Record) -> Iterator[Verdict]:
    rival = "the winner" if any(each.verdict.reason is CHOSEN for each in guard.alternatives) else "without it"
    for each in guard.alternatives:
        details: Mapping[str, Any] = each.verdict.details
        label, reason = details["candidate"], each.verdict.reason
        if reason is CHOSEN:
            yield Verdict(label, True, "kept", each.records, details["after"] / 1e3, details["how"])
        elif reason is NOT_CHEAPER:
            loss = details["after"] / details["before"] - 1 if details["before"] else 0.0
            words = f"{loss:.0%} slower than {rival}" if loss >= 0.01 else "no clear gain"
            yield Verdict(label, False, words, each.records, details["after"] / 1e3, details["how"])
        else:
            yield Verdict(label, False, each.verdict.message.removeprefix(label).partition(": ")[2], each.records)


def step_runs(result: Result) -> Iterator[StepRun]:
    """The steps of the workload, the one in focus first."""
    made = {variant.step: variant for each in versions.versions(result.module).values() for variant in each.variants}
    first = current_step(result.module)
    before, after = (iter([cost, *cost.other_steps] if cost else ()) for cost in headline(result))
    for step in [first, *(step for step in workload(result.module).steps if step is not first)]:
        costs = (next(before, None), next(after, None)) if step is first or step.is_static else (None, None)
        variant = made.get(str(step))
        yield StepRun(step, variant, *costs, "" if variant else _why_none(result.records, step))


def _why_none(records: Sequence[Record], step: Step) -> str:
    """The verdict of the `version` that was kept, or else of the last. One that lost to a rival is listed already."""
    tries = [n for n, record in enumerate(records) if record.name == "version"]
    for n in sorted(tries, key=lambda n: (records[n].kept and records[n].changed, n), reverse=True):
        verdicts = (r for r in records[n].remarks() if r.node is None and r.details.get("step", str(step)) == str(step))
        if verdict := next(verdicts, None):
            is_made = verdict.reason.code == "variant"
            return "" if is_made else f"{verdict.message}.{_commonest_obstacle(*records[n:])}"
    return ""


def _commonest_obstacle(version: Record, *later: Record) -> str:
    """What kept most nodes from XLA, if none was marked for it."""
    nested = list(itertools.takewhile(lambda record: record.depth > version.depth, later))
    markers = [record for record in nested if record.name == "mark-for-compilation"]
    if any(record.changed for record in markers):
        return ""
    for record in (*markers, version):
        obstacles = (r for r in record.remarks() if r.node is not None and r.reason.code not in _NO_OBSTACLES)
        if sample := list[Remark](itertools.islice(obstacles, _SAMPLE)):
            [(reason, _)] = Counter(remark.reason for remark in sample).most_common(1)
            example = next(remark for remark in sample if remark.reason == reason)
            return f" The commonest cause, as at {example.node!r}: {example.message}."
    return ""
