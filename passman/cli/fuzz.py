"""`passman fuzz`."""

from __future__ import annotations

from pathlib import Path

import click

from passman.cli.arguments import output_file
from passman.cli.reduce import check_test_path, report, skip_option
from passman.cli.terminal import progress, say


@click.command(short_help="Check a pass on generated models.")
@click.argument("passes", metavar="PASS")
@click.option(
    "--examples", "-n", type=click.IntRange(1), default=1000, metavar="N", show_default=True, help="How many models."
)
@click.option(
    "--seconds", type=click.FloatRange(0), default=60.0, metavar="S", show_default=True, help="When to stop sooner."
)
@click.option("--seed", default=0, metavar="N", show_default=True, help="Another seed gives other models.")
@click.option(
    "--favour",
    "ops",
    metavar="OP,OP>OP,...",
    help="Favour these ops, or chains of them. Default: those that its source names.",
)
@click.option("--without", multiple=True, metavar="FEATURE,...", help="Leave out features, such as loops or variables.")
@skip_option
@click.option("--cluster", metavar="NAME|FILE.toml", help="The hardware. Default: a simulated CPU and GPU.")
@click.option("--output", "-o", type=output_file, metavar="FILE.py", help="Write a failure here, as a pytest file.")
def fuzz(
    passes: str,
    examples: int,
    seconds: float,
    seed: int,
    ops: str | None,
    without: tuple[str, ...],
    skip: tuple[str, ...],
    cluster: str | None,
    output: Path | None,
) -> None:
    """Check PASS on generated models, and shrink the first that it fails on. PASS may be a pipeline or a .py file."""
    from passman import testing  # it imports Hypothesis
    from passman.testing.checks import CLUSTER

    if output:
        check_test_path(output)
    try:
        with progress(examples) as show:
            summary = testing.fuzz(
                passes,
                ops=ops,
                without=without,
                skip=skip,
                examples=examples,
                seconds=seconds,
                seed=seed,
                cluster=cluster or CLUSTER,
                progress=show,
            )
    except testing.NeverFired as error:
        say(f"No failure, but nothing was tested: {error}.", "yellow")
    except testing.Failure as failure:
        report(failure, output)
        raise SystemExit(1) from None
    else:
        say(f"No failure: {passes} {summary}.")
