"""What `passman opt` says about versions: which shapes have a variant, why others have none, and what they all run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passman.cli.terminal import print_table, say
from passman.ir import Module, directives, index, versions
from passman.results import Result
from passman.summarising import step_runs
from passman.wording import duration, one_line, some


def compiles(module: Module) -> bool:
    return any(directives.must_compile(node) for body in module.bodies() for node in index.by_attrs(body.graph).values)


def print_variants(result: Result) -> None:
    runs = [run for run in step_runs(result) if run.step.is_static]
    priced = [(run, run.before, run.after) for run in runs if run.before and run.after]
    if len(priced) > 1:
        rows = ([str(run.step), duration(a.step_seconds), duration(b.step_seconds), run.runs] for run, a, b in priced)
        say()
        print_table(["step", ">before", ">after", "runs"], rows)
        say()
    made = [variant for each in versions.versions(result.module).values() for variant in each.variants]
    for line in [*_what_runs(made), *dict.fromkeys(run.why for run in runs)]:
        if line:
            say(one_line(line), hang=2)
    if compiles(versions.without_versions(result.module)) and not compiles(versions.without_versions(result.original)):
        warning = "The result now needs XLA, and compiles again for each new shape."
        say(f"{warning} To avoid both, put the passes that compile in version(...).", "yellow", hang=2)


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
