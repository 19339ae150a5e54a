"""What `passman opt` says about a run: the passes, the verdict on each alternative, and the gain."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from passman.cli.terminal import print_assumptions, print_table, say
from passman.cli.variants import print_variants
from passman.clusters import Cost
from passman.ir.workload import workload
from passman.pipelines.combinators import BestOf, Guard
from passman.pipelines.contest import CHOSEN, NOT_CHEAPER
from passman.results import Record, Result
from passman.summarising import headline, verdicts
from passman.wording import duration, shortened

_FEW_RECORDS, _MOST_ASSUMPTIONS, _LABEL_WIDTH = 12, 6, 24
_FOLDERS = re.compile(r"/[^,()]*/(?=[^/,()]+\.py:)")


def print_summary(result: Result, guesses: Sequence[str], *, verbose: bool, can_measure: bool) -> None:
    is_whole = verbose or len(result.records) <= _FEW_RECORDS
    _print_passes([record for record in result.records if is_whole or (record.changed and record.kept)])
    guards = [record for record in result.records if isinstance(record.pass_, Guard)]
    _print_verdicts(guards)
    is_changed = result.module is not result.original
    before, after = headline(result)
    if not is_changed:
        say("The model is unchanged." + (f" {_how(after).title()} step: {_time(after)}." if after else ""), "bold")
    elif before and after and (before.out_of_memory or after.out_of_memory):  # one of them cannot run, so no ratio
        if not after.out_of_memory:
            say(f"{_how(after).title()} step: {_time(after)}. The original does not fit in memory.", "bold")
    elif before and after and before.step_seconds and after.step_seconds:
        _print_gain(before, after)
        if can_measure and not after.is_measured:
            say("The result was not measured. To have it so, put the pipeline in keep-if-cheaper(...).", "yellow", 0)
        elif before is not result.cost_before:
            say("The first figure leaves out what the passes before the guard did.", hang=0)
    print_variants(result)
    if after and (is_changed or guards):
        assumptions = [*guesses, *workload(result.module).assumptions, *after.assumptions]
        print_assumptions(list(dict.fromkeys(assumptions)), _MOST_ASSUMPTIONS)


def _print_passes(records: Sequence[Record]) -> None:
    """A column that would say nothing is left out."""
    if not records:
        return
    costs = [record.cost_after for record in records]
    columns = {
        "pass": ["  " * record.depth + record.name for record in records],
        ">took": [duration(record.seconds) for record in records],
        ">predicted step": [_time(cost) if cost and not cost.is_measured else "" for cost in costs],
        ">measured step": [_time(cost) if cost and cost.is_measured else "" for cost in costs],
        "": [_outcome(record) for record in records],
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    print_table(columns, zip(*columns.values(), strict=True))
    say()


def _outcome(record: Record) -> str:
    if record.after is None:
        return "failed"
    return "unchanged" if not record.changed else "" if record.kept else "undone"


def _print_verdicts(guards: Sequence[Record]) -> None:
    if rows := [row for guard in guards for row in _verdicts(guard)]:
        print_table(["alternative", ">step", "verdict"], rows)
        say()
    for remark in (remark for guard in guards for remark in guard.remarks()):
        if remark.reason not in (CHOSEN, NOT_CHEAPER):  # it has no price, but a cause
            label = str(remark.details.get("candidate"))
            say(remark.message.replace(label, _short(label), 1), "yellow", hang=2)


def _verdicts(guard: Record) -> Iterator[list[str]]:
    for each in verdicts(guard):
        if each.step and (not each.is_winner or (guard.kept and isinstance(guard.pass_, BestOf))):
            yield [_short(each.label), each.step, each.words]


def _short(label: str) -> str:
    """An alternative with no title is labelled with its whole pipeline, in which files have absolute paths."""
    return shortened(_FOLDERS.sub("", label), _LABEL_WIDTH)


def _print_gain(before: Cost, after: Cost) -> None:
    speed_up = before.step_seconds / after.step_seconds
    noise = (before.noise_seconds / before.step_seconds + after.noise_seconds / after.step_seconds) * speed_up
    spread = f" ± {noise:.2f}" if round(noise, 2) else ""
    say(f"{_how(after).title()} step: {_time(before)} -> {_time(after)}, speed-up {speed_up:.2f}{spread}.", "bold")
    if (added := after.overall.warm_up_seconds - before.overall.warm_up_seconds) > 0.01:
        when = "in all, on the first request of each step" if after.other_steps else "on the first step"
        say(
            f"Warm-up: about {duration(added)} more {when}{'' if after.is_measured else ', for compiling alone'}.",
            hang=0,
        )


def _how(cost: Cost) -> str:
    return "measured" if cost.is_measured else "predicted"


def _time(cost: Cost) -> str:
    return duration(cost.step_seconds)
