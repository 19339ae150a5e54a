"""`passman compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from passman import ir
from passman.cli.arguments import output_file
from passman.cli.target import Target, takes_target
from passman.cli.terminal import print_assumptions, print_table, progress, say
from passman.ir.formats.staging import staged
from passman.ir.steps import public_signatures
from passman.ir.workload import Arrays
from passman.reports.files import check_side_file
from passman.wording import duration, one_line, some

if TYPE_CHECKING:
    from passman.comparing.comparison import Finding, Verdict
    from passman.comparing.programs import SessionOptions


@click.command()
@takes_target
@click.argument("other", metavar="OTHER", type=click.Path(path_type=Path))
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="X",
    help="The error allowed, as a fraction of an output's largest value. Default: what rounding accounts for.",
)
@click.option("--save", type=output_file, metavar="FILE.npz", help="Write the smallest input that differs.")
def compare(target: Target, other: Path, tolerance: float | None, save: Path | None) -> None:
    """Check that two models agree in TensorFlow, and time both.

    MODEL and OTHER run on the workload and on hard inputs. The exit status is 1 unless they agree.

    \b
    passman compare my_model faster --feed image=8,224,224,3
    passman compare my_model faster --requests warm_up --cluster 'local{timeout_seconds=30}'
    """
    from passman.comparing.comparison import Comparison

    options, seconds, tolerance = _settings(target, tolerance)
    with progress() as show:
        with Target(other, tags=target.tags, ops=target.ops).module() as second:
            pass
        with target.module() as first:
            if save:
                check_side_file(save, first, (".npz",))
                check_side_file(save, second, (".npz",))
            comparison = Comparison(
                options=options, tolerance=tolerance, timing_seconds=seconds, progress=lambda text: show(text, 0)
            )
            verdicts = comparison.run(first, second)
    for verdict in verdicts:
        _print(verdict, target.path, other)
    assumptions = (text for verdict in verdicts for text in verdict.assumptions)
    print_assumptions(list(dict.fromkeys([*target.guesses(first), *_unchecked(first, verdicts), *assumptions])))
    if not any(verdict.findings for verdict in verdicts):
        say("\nThe models agree.", "bold green")
        return
    smallest = next((verdict.smallest.inputs for verdict in verdicts if verdict.smallest), None)
    if save and smallest:
        _save(smallest.arrays, save)
    say("\nThe models differ." + f" Wrote the input to {save}" * bool(save and smallest), "bold red")
    click.get_current_context().exit(1)


def _settings(target: Target, tolerance: float | None) -> tuple[SessionOptions, float, float | None]:
    """A measured cluster says where and how to run. Nothing can be compared on a simulated one."""
    from passman.clusters.measured.cluster import LocalCluster, MeasuredCluster

    cluster = target.cluster() if target.cluster_text or target.devices else LocalCluster()
    if not isinstance(cluster, MeasuredCluster):
        raise ir.UsageError("compare really runs the models: give --cluster local or grpc://HOST:PORT, or leave it out")
    seconds = 3.0 if cluster.timing_seconds is None else cluster.timing_seconds
    return cluster.session_options, seconds, cluster.tolerance if tolerance is None else tolerance


def _print(verdict: Verdict, first: Path, second: Path) -> None:
    say(one_line(f"{verdict.step}, in {verdict.loader}"), "bold")
    if verdict.checked:
        refused = f", of which the first model refuses {verdict.refused}" * bool(verdict.refused)
        outcome = f"{len(verdict.findings)} differ" if verdict.findings else "no difference"
        say(f"{verdict.checked} inputs{refused}: {outcome}")
    for finding in verdict.findings:
        others = f" (and {len(finding.differences) - 1} more)" * (len(finding.differences) > 1)
        say(
            one_line(f"- {finding.inputs.name if finding.inputs else second}: {finding.differences[0]}{others}"), hang=2
        )
    if verdict.smallest:
        _print_input(verdict.smallest)
    if verdict.speeds:
        base = verdict.speeds[0].step_seconds
        rows = (
            [path, duration(speed.step_seconds), f"{base / speed.step_seconds:.2f}x", duration(speed.warm_up_seconds)]
            for path, speed in zip((first, second), verdict.speeds, strict=True)
        )
        say()
        print_table(["model", ">step", ">speed", ">warm-up"], rows)
    say()


def _print_input(finding: Finding) -> None:
    from passman.comparing.shrinking import summary

    say("\nThe smallest input found that differs:")
    for key, array in finding.inputs.arrays.items() if finding.inputs else ():
        say(one_line(f"  {key}: {ir.DType.of(array.dtype)}{ir.Shape(array.shape)} = {summary(array)}"), hang=4)
    say(one_line(f"  {finding.differences[0]}"), hang=4)


def _unchecked(module: ir.Module, verdicts: Sequence[Verdict]) -> list[str]:
    names = [repr(name) for name in public_signatures(module.graph) if all(v.step.name != name for v in verdicts)]
    return [f"these signatures are not compared, unless --signature names them: {some(names, 5)}"] * bool(names)


def _save(arrays: Arrays, path: Path) -> None:
    """In types that need no pickles, so that --requests reads it."""
    plain = {"O": "S", "V": "f"}
    stored = {key: array.astype(plain.get(array.dtype.kind, array.dtype)) for key, array in arrays.items()}
    with staged(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **stored)  # type: ignore[arg-type]
