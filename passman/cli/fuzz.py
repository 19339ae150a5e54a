"""`passman fuzz`."""

from __future__ import annotations

from pathlib import Path

import click

from passman.cli.arguments import output_file
from passman.cli.reduce import check_test_path, report, skip_option, strict_option, tolerance_option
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
    help="Favour these ops, or chains of them. Default: its patterns, and the ops that it names.",
)
@click.option("--without", multiple=True, metavar="FEATURE,...", help="Leave out features, such as loops or variables.")
@click.option(
    "--from", "model", type=click.Path(path_type=Path), metavar="MODEL", help="Also mutate pieces of this model."
)
@skip_option
@tolerance_option
@strict_option
@click.option("--cluster", metavar="NAME|FILE.toml", help="The hardware. Default: a CPU with a GPU, and a slow CPU.")
@click.option("--output", "-o", type=output_file, metavar="FILE.py", help="Write a failure here, as a pytest file.")
def fuzz(
    passes: str,
    examples: int,
    seconds: float,
    seed: int,
    ops: str | None,
    without: tuple[str, ...],
    model: Path | None,
    skip: tuple[str, ...],
    tolerance: float | None,
    strict: bool,
    cluster: str | None,
    output: Path | None,
) -> None:
    """Check PASS on generated models, and shrink the first that it fails on. PASS may be a pipeline or a .py file."""
    from passman import ir, testing  # it imports Hypothesis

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
                cluster=cluster,
                progress=show,
                model=ir.read(model) if model else None,
                tolerance=tolerance,
                strict=strict,
            )
    except testing.NeverFired as error:
        say(f"Nothing was tested: {error}.", "yellow")
        raise SystemExit(3) from None
    except testing.Failure as failure:
        report(failure, output)
        raise SystemExit(1) from None
    say(f"No {'wrong answer' if summary.limits else 'failure'}: {passes} {summary}. {summary.details()}")
    for limit in summary.limits:
        say("\nA limit, met only with narrow dtypes or empty arrays. --strict makes it a failure:", "yellow")
        say(limit)
