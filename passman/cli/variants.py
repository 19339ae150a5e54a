"""What `passman opt` says about versions: which shapes have a variant, why others have none, and what they all run."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from passman.cli.terminal import print_table, say
from passman.clusters import Cost
from passman.ir import Module, directives, index, versions
from passman.ir.workload import Step, current_step, workload
from passman.remarks import Remark
from passman.results import Record, Result
from passman.wording import duration, one_line, some

_NO_OBSTACLES = ("clustered", "input", "output", "checked")
_SAMPLE = 1000  # remarks that are read to find the commonest


def compiles(module: Module) -> bool:
    return any(directives.must_compile(node) for body in module.bodies() for node in index.forms(body.graph).values)


def print_variants(result: Result) -> None:
    made = {variant.step: variant for each in versions.versions(result.module).values() for variant in each.variants}
    if len(rows := list(_rows(result, made))) > 1:
        say()
        print_table(["step", ">before", ">after", "runs"], rows)
        say()
    steps = (step for step in workload(result.module).steps if step.is_static and str(step) not in made)
    for line in [*_what_runs(list(made.values())), *dict.fromkeys(_why_none(result.records, step) for step in steps)]:
        if line:
            say(one_line(line), hang=2)
    if compiles(versions.without_versions(result.module)) and not compiles(versions.without_versions(result.original)):
        warning = "The result now needs XLA, and compiles again for each new shape."
        say(f"{warning} To avoid both, put the passes that compile in version(...).", "yellow", hang=2)


def _rows(result: Result, made: dict[str, versions.Variant]) -> Iterator[list[str]]:
    first = current_step(result.module)
    steps = [first, *(step for step in workload(result.module).steps if step.is_static and step is not first)]
    for step, before, after in zip(steps, _by_step(result.cost_before), _by_step(result.cost_after), strict=False):
        variant = made.get(str(step))
        runs = "ordinary ops" if variant is None else "a compiled variant" if variant.needs_xla else "a variant"
        yield [str(step), duration(before.step_seconds), duration(after.step_seconds), runs]


def _by_step(cost: Cost | None) -> list[Cost]:
    return [cost, *cost.other_steps] if cost else []


def _what_runs(variants: Sequence[versions.Variant]) -> Iterator[str]:
    if plain := [variant.step for variant in variants if not variant.needs_xla]:
        yield f"Specialised, without XLA, for {some(plain, 3)}."
    if compiled := [variant.step for variant in variants if variant.needs_xla]:
        yield f"Compiled by XLA for {some(compiled, 3)}."
    if variants:
        others = "Other shapes, GPUs, converters and runtimes without XLA" if compiled else "Other shapes and GPUs"
        yield f"{others} get the portable version, at about the original's speed."
    if compiled:
        yield "TensorFlow Serving uses XLA only if started with --xla_cpu_compilation_enabled=true."


def _why_none(records: Sequence[Record], step: Step) -> str | None:
    """The verdict of the `version` that was kept, or else of the last. One that lost to a rival is listed already."""
    tries = [n for n, record in enumerate(records) if record.name == "version"]
    for n in sorted(tries, key=lambda n: (records[n].kept and records[n].changed, n), reverse=True):
        verdicts = (r for r in records[n].remarks() if r.node is None and r.details.get("step", str(step)) == str(step))
        if verdict := next(verdicts, None):
            is_made = verdict.reason.code == "variant"
            return None if is_made else f"{verdict.message}.{_commonest_obstacle(*records[n:])}"
    return None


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
