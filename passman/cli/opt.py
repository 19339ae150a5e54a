"""`passman opt`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import attrs
import click

from passman import ir
from passman.cli.target import Target, takes_target
from passman.cli.terminal import print_table, progress, say
from passman.clusters import Cost
from passman.debugging import Dump, StopAfter
from passman.instruments import Instrument
from passman.ir import index
from passman.ir.formats.containers import Form, origin_of
from passman.ir.formats.writing import destination
from passman.manager import PassManager
from passman.pipelines.combinators import Guard
from passman.reports import check_report_path, write_report
from passman.results import Record, Result
from passman.wording import duration

pipeline_option = click.option(
    "--pipeline", "-p", default="default", metavar="P", help="A named pipeline, a TOML file, or passes inline."
)


@attrs.frozen
class ShowProgress(Instrument):
    show: Callable[[str, int], None]

    def before(self, record: Record, module: ir.Module) -> None:
        self.show(record.name, 0)

    def progress(self, text: str) -> None:
        self.show(text, 0)


@click.command()
@takes_target
@click.option("--output", "-o", required=True, type=click.Path(path_type=Path), help="Where to write the result.")
@pipeline_option
@click.option("--report", type=click.Path(path_type=Path), metavar="FILE.json|FILE.html", help="Record every decision.")
@click.option("--verbose", "-v", is_flag=True, help="List every pass that ran, not only those that changed the model.")
@click.option("--dump-before", multiple=True, metavar="PASS|all", help="Print the model as this pass gets it.")
@click.option("--dump-after", multiple=True, metavar="PASS|all", help="Print the model as this pass leaves it.")
@click.option("--diff", multiple=True, metavar="PASS|all", help="Print what this pass changed.")
@click.option("--dump-dir", type=click.Path(path_type=Path), help="Write dumps and diffs here, numbered and in full.")
@click.option("--stop-after", type=click.IntRange(0), metavar="N", help="Skip every pass after the Nth.")
def opt(
    target: Target,
    output: Path,
    pipeline: str,
    report: Path | None,
    verbose: bool,
    dump_before: tuple[str, ...],
    dump_after: tuple[str, ...],
    diff: tuple[str, ...],
    dump_dir: Path | None,
    stop_after: int | None,
) -> None:
    """Optimise MODEL: a GraphDef, a MetaGraph or a SavedModel."""
    dump, stop = Dump(dump_before, dump_after, diff, dump_dir), StopAfter(stop_after)
    with progress() as show:
        manager = PassManager(pipeline, target.cluster(), instruments=[ShowProgress(show), dump, stop])
        dump.check(manager.pipeline)
        show(f"reading {target.path}", 0)
        with target.module() as module:
            written, form = destination(module, output)
            if report:
                check_report_path(report, module, written)
            result = manager.run(module)
        show(f"writing {output}", 0)
        ir.write(result.module, output)
        if report:
            write_report(result, report)
    if rows := list(_rows(result.records, verbose)):
        print_table(["pass", ">time", ">step after", ""], rows)
    for line in _summary(result):
        say(line)
    for line in _left_behind(module, form):
        say(line, "yellow")
    for name in dump.unseen:
        say(f"Nothing was dumped for {name}: it never ran.", "yellow")
    if stop.skipped:
        say(f"Stopped after pass {stop_after}; {stop.skipped[0]} would have been next.", "yellow")
    say(f"Wrote {output}")


def _left_behind(module: ir.Module, form: Form) -> Iterator[str]:
    origin, is_folder = origin_of(module), form.container is ir.Container.SAVED_MODEL
    if origin.is_folder and not is_folder:
        yield "A single file holds no variables or assets: those stay in the SavedModel."
    if is_folder and not origin.is_folder:
        yield "The input is a single file, so this SavedModel has no variables or assets."
    if form.is_ir and origin.form.container is not ir.Container.GRAPH_DEF:
        yield "The text holds graphs and signatures, but no collections, saver or object graph."
    ops = {node.op for body in module.bodies() for node in index.kinds(body.graph).values}
    if unknown := sorted(op for op in ops if module.op(op) is None):
        yield f"Unknown ops were left alone: {', '.join(unknown[:8])}{', ...' * (len(unknown) > 8)}. --ops declares them."


def _rows(records: Sequence[Record], verbose: bool) -> Iterator[list[str]]:
    """A large search is cut down to what it kept, and to its verdict on each alternative."""
    is_short = verbose or len(records) <= 12
    for record in records:
        if is_short or (record.changed and record.kept) or (record.kept and isinstance(record.pass_, Guard)):
            outcome = "unchanged" if not record.changed else "kept" if record.kept else "undone"
            yield ["  " * record.depth + record.name, duration(record.seconds), _price(record.cost_after), outcome]


def _price(cost: Cost | None) -> str:
    return "" if cost is None else f"{duration(cost.step_seconds)} {'measured' if cost.is_measured else 'predicted'}"


def _summary(result: Result) -> Iterator[str]:
    for record in result.records:
        if record.kept and isinstance(record.pass_, Guard):
            yield from (remark.message for remark in record.remarks() if remark.reason.code != "chosen")
    before, after, speed_up = result.cost_before, result.cost_after, result.speed_up
    if result.module is result.original:
        yield "The model is unchanged."
    elif before and after and speed_up:
        noise = (before.noise_seconds / before.step_seconds + after.noise_seconds / after.step_seconds) * speed_up
        spread = f" ± {noise:.2f}" if after.is_measured else ""
        how = "Measured" if after.is_measured else "Predicted"
        yield f"{how} step: {duration(before.step_seconds)} -> {duration(after.step_seconds)}, speed-up {speed_up:.2f}{spread}."
        if (added := after.warm_up_seconds - before.warm_up_seconds) > 0.01:
            yield f"Compiling adds about {duration(added)} to the first step, and again for each new input shape."
        yield from (f"Assumed: {text}" for text in after.assumptions[:6])
