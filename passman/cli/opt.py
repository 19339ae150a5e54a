"""`passman opt`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import attrs
import click

from passman import ir
from passman.base import Pass
from passman.cli.arguments import output_file, output_name
from passman.cli.deployment import plan_warm_up, print_deployment
from passman.cli.summary import print_summary
from passman.cli.target import Target, takes_target
from passman.cli.terminal import progress, say
from passman.debugging import Dump, StopAfter
from passman.instruments import Instrument
from passman.ir import index
from passman.ir.formats.losses import check_nothing_is_lost, left_behind
from passman.ir.formats.warm_up import WarmUp
from passman.ir.formats.writing import destination
from passman.manager import PassManager
from passman.pipelines import Sequence
from passman.reports import write_report
from passman.reports.files import REPORT_SUFFIXES, check_side_file
from passman.results import Record
from passman.wording import some

pipeline_option = click.option(
    "--pipeline",
    "-p",
    default="default",
    metavar="PASS,...",
    help="Passes, named pipelines, .toml and .py files. Default: `default`. `passman passes` lists the names.",
)


@attrs.frozen
class ShowProgress(Instrument):
    show: Callable[[str, int], None]

    def before(self, record: Record, module: ir.Module) -> None:
        self.show(record.name, 0)

    def progress(self, text: str) -> None:
        self.show(text, 0)


@click.command()
@click.option("--output", "-o", required=True, type=output_name, metavar="PATH", help="Where to write the result.")
@pipeline_option
@takes_target
@click.option("--report", type=output_file, metavar="FILE.json|FILE.html", help="Record every decision.")
@click.option("--verbose", "-v", is_flag=True, help="List every pass that ran, however many.")
@click.option("--dump-before", multiple=True, metavar="PASS|all", help="Print the model as this pass gets it.")
@click.option("--dump-after", multiple=True, metavar="PASS|all", help="Print the model as this pass leaves it.")
@click.option("--diff", multiple=True, metavar="PASS|all", help="Print what this pass changed.")
@click.option("--dump-dir", type=output_name, metavar="FOLDER", help="Write dumps and diffs here, numbered and whole.")
@click.option("--stop-after", type=click.IntRange(0), metavar="N", help="Skip every pass after the Nth.")
def opt(
    target: Target,
    output: str,
    pipeline: str,
    report: Path | None,
    verbose: bool,
    dump_before: tuple[str, ...],
    dump_after: tuple[str, ...],
    diff: tuple[str, ...],
    dump_dir: str | None,
    stop_after: int | None,
) -> None:
    """Optimise MODEL: a GraphDef, a MetaGraph or a SavedModel.

    \b
    passman opt my_model -o faster --feed image=8,224,224,3
    passman opt my_model -o faster --cluster local --report why.html
    """
    dump = Dump(before=dump_before, after=dump_after, diff=diff, folder=Path(dump_dir) if dump_dir else None)
    stop = StopAfter(stop_after)
    with progress() as show:
        manager = PassManager(pipeline, target.cluster(), instruments=[ShowProgress(show), dump, stop])
        dump.check(manager.pipeline)
        show(f"reading {target.path}", 0)
        with target.module() as module:
            written, form = destination(module, output)
            _check_spared(written, dump.folder, *target.ops)
            if _keeps_weights(manager.pipeline):  # so that the refusal does not wait for the search
                check_nothing_is_lost(module, form, output)
            if report:
                check_side_file(report, module, REPORT_SUFFIXES)
            result = manager.run(module)
        show(f"writing {output}", 0)
        warm_up = plan_warm_up(result, manager.cluster) if form.is_folder else WarmUp(None)
        ir.write(result.module, output, extra_files=warm_up.files)
        if report:
            write_report(result, report)
    can_measure = manager.cluster.estimator is not manager.cluster
    print_summary(result, target.guesses(module), verbose=verbose, can_measure=can_measure)
    print_deployment(result, warm_up, written)
    for line in (*left_behind(result.module, form), *_unknown_ops(module)):
        say(line, "yellow", hang=0)
    for name in dump.unseen:
        say(f"Nothing was dumped for {name}: it never ran.", "yellow")
    if stop.skipped:
        say(f"Stopped after pass {stop_after}; {stop.skipped[0]} would have been next.", "yellow")
    say(f"\nWrote {output}" + (f" and {report}" if report else ""))


def _check_spared(output: Path, *others: Path | None) -> None:
    for other in others:
        if other and other.resolve().is_relative_to(output):
            raise ir.UsageError(f"{other}: the output would replace it; choose another place")


def _keeps_weights(pipeline: Pass) -> bool:
    """Of the built-in passes only `freeze` takes weights out of a checkpoint. Nothing is known of the others."""
    leaves = Sequence([pipeline]).leaves()
    return all(type(leaf).__module__.startswith("passman.passes.") and leaf.name != "freeze" for leaf in leaves)


def _unknown_ops(module: ir.Module) -> Iterator[str]:
    ops = {node.op for body in module.bodies() for node in index.by_signature(body.graph).values}
    if unknown := sorted(op for op in ops if module.op(op) is None):
        yield f"Unknown ops were left alone: {some(unknown, 8)}. --ops declares them."
