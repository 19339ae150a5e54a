"""`passman explain`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from passman import explaining
from passman.cli.arguments import output_file
from passman.cli.opt import ShowProgress, pipeline_option
from passman.cli.target import Target, takes_target
from passman.cli.terminal import progress, wrapped
from passman.explaining import Diagnosis, Explanation, display
from passman.manager import PassManager
from passman.reports import write_dot, write_report
from passman.reports.as_json import FORMAT_VERSION, facts_to_json, json_lines
from passman.reports.files import REPORT_SUFFIXES, check_side_file
from passman.wording import one_line


@click.command(short_help="Say what becomes of each node of MODEL, and why.")
@takes_target
@click.argument("patterns", metavar="[NODE]...", nargs=-1)
@pipeline_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--dot", type=output_file, metavar="FILE.dot", help="Draw the nodes, or all, for Graphviz.")
@click.option("--report", type=output_file, metavar="FILE.json|FILE.html", help="Record every decision.")
def explain(
    target: Target, patterns: tuple[str, ...], pipeline: str, as_json: bool, dot: Path | None, report: Path | None
) -> None:
    """Say what the pipeline makes of each NODE of MODEL, and why. With no NODE, diagnose the model.

    A NODE is a name or a glob, and is sought in every function too. NODE@FUNCTION looks in one.
    """
    with progress() as show:
        manager = PassManager(pipeline, target.cluster(), instruments=[ShowProgress(show)])
        show(f"reading {target.path}", 0)
        with target.module() as module:
            if dot:
                check_side_file(dot, module, (".dot", ".gv"))
            if report:
                check_side_file(report, module, REPORT_SUFFIXES)
            result = manager.run(module)
            show("explaining", 0)
            nodes = explaining.explain(result, *patterns) if patterns or dot else []
            diagnosis = None if patterns else explaining.diagnose(result)
        if dot:
            write_dot(module, nodes, dot)
        if report:
            write_report(result, report)
    if as_json:
        facts = {"diagnosis": facts_to_json(diagnosis)} if diagnosis else {"nodes": list(map(facts_to_json, nodes))}
        click.echo("".join(json_lines({"format_version": FORMAT_VERSION, **facts})), nl=False)
    elif diagnosis:
        _print_diagnosis(diagnosis)
    else:
        _print_nodes(nodes)


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    for finding in diagnosis.decisions:
        click.echo(wrapped(one_line(finding.message), 2))
    for table in display.diagnosis_tables(diagnosis):
        click.echo()
        _print_block(display.tables_text([table]), 4)


def _print_nodes(nodes: Sequence[Explanation]) -> None:
    for number, node in enumerate(nodes):
        if number:
            click.echo()
        _print_block(str(node), display.TEXT_COLUMN)


def _print_block(text: str, hang: int) -> None:
    heading, _, rest = text.partition("\n")
    click.echo(f"{click.style(heading, bold=True)}\n{wrapped(rest, hang)}")
