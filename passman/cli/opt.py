"""`passman opt`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import attrs
import click

from passman import ir
from passman.cli.arguments import output_file, output_name
from passman.cli.summary import print_summary
from passman.cli.target import Target, takes_target
from passman.cli.terminal import progress, say
from passman.debugging import Dump, StopAfter
from passman.instruments import Instrument
from passman.ir import index
from passman.ir.formats.companions import has_checkpoint
from passman.ir.formats.containers import Form, origin_of
from passman.ir.formats.writing import destination
from passman.ir.ops import VARIABLES
from passman.manager import PassManager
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
            if report:
                check_side_file(report, module, REPORT_SUFFIXES)
            result = manager.run(module)
        show(f"writing {output}", 0)
        ir.write(result.module, output)
        if report:
            write_report(result, report)
    can_measure = manager.cluster.estimator is not manager.cluster
    print_summary(result, target.guesses(module), verbose=verbose, can_measure=can_measure)
    for line in _left_behind(module, form):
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


def _left_behind(module: ir.Module, form: Form) -> Iterator[str]:
    origin, is_folder = origin_of(module), form.container is ir.Container.SAVED_MODEL
    if origin.is_folder and not is_folder:
        yield "A single file holds no variables or assets: those stay in the SavedModel."
    if is_folder and not origin.is_folder:
        yield "The input is a single file, so this SavedModel has no variables or assets."
    if form.is_ir and origin.form.container is not ir.Container.GRAPH_DEF:
        yield "The text holds graphs and signatures, but no collections, saver or object graph."
    ops = {node.op for body in module.bodies() for node in index.kinds(body.graph).values}
    if is_folder and origin.is_folder and ops & VARIABLES and not has_checkpoint(origin.path):
        yield "The model has variables, but their files are missing from the input's `variables` folder."
    if unknown := sorted(op for op in ops if module.op(op) is None):
        yield f"Unknown ops were left alone: {some(unknown, 8)}. --ops declares them."
