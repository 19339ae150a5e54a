"""`passman reduce`."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from passman.cli.arguments import output_file
from passman.cli.opt import pipeline_option
from passman.cli.target import Target, takes_target
from passman.cli.terminal import progress, say
from passman.ir import PassmanError, UsageError

if TYPE_CHECKING:
    from passman.testing import Failure

skip_option = click.option(
    "--skip",
    multiple=True,
    metavar="CHECK,...",
    help="Leave out checks: interface, xla, answers, deterministic, idempotent.",
)

tolerance_option = click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="X",
    help="For a pass that is approximate on purpose: the error to allow, as a fraction of a result or of 1.",
)
strict_option = click.option(
    "--strict",
    is_flag=True,
    help="Judge as `passman compare` does: in stock sessions, with the same errors and no amplified rounding.",
)


@click.command(short_help="Shrink a model that a pass fails on, and write a test.")
@takes_target
@pipeline_option
@click.option(
    "--output",
    "-o",
    type=output_file,
    metavar="FILE.py",
    default="test_reduced.py",
    show_default=True,
    help="Where to write the pytest file.",
)
@click.option("--inputs", type=click.Path(path_type=Path), metavar="FILE.npz", help="Feeds. Default: made up.")
@skip_option
@tolerance_option
@strict_option
@click.option(
    "--seconds", type=click.FloatRange(0), default=300.0, metavar="S", show_default=True, help="When to stop shrinking."
)
def reduce(
    target: Target,
    pipeline: str,
    output: Path,
    inputs: Path | None,
    skip: tuple[str, ...],
    tolerance: float | None,
    strict: bool,
    seconds: float,
) -> None:
    """Find the pass that fails on MODEL, shrink MODEL while it still does, and write a test that shows it."""
    from passman import testing  # it imports Hypothesis
    from passman.comparing.inputs import read_arrays

    target.cluster()  # refuse a bad one before the work starts
    devices = [name.strip() for name in (target.devices or "").split(",") if name.strip()]
    cluster = f"virtual{{devices={json.dumps(devices)}}}" if devices else target.cluster_text or "virtual"
    check_test_path(output, inputs)
    deadline = time.monotonic() + seconds
    with progress() as show, target.module() as module:
        failure = testing.reduce(
            pipeline,
            module,
            feeds=read_arrays(inputs, module) if inputs else {},
            skip=skip,
            cluster=cluster,
            seconds=seconds,
            tolerance=tolerance,
            strict=strict,
            progress=lambda text: show(text, 0),
        )
    if failure is None:
        raise PassmanError(f"{target.path}: nothing to reduce: the pipeline passes every check on this model")
    report(failure, output)
    if time.monotonic() > deadline:
        say("The time ran out. With more --seconds it may shrink further.", "yellow")


def check_test_path(path: Path, inputs: Path | None = None) -> None:
    """Refuse before the work. A slip of the hand must not put a test in place of the model, the pass or the feeds."""
    if not path.parent.is_dir():
        raise UsageError(f"{path}: there is no such folder")
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(b'"""The pass ')):
        raise UsageError(f"{path}: it exists, and is not a test that passman wrote; choose another name")
    if path.suffix != ".py":
        raise UsageError(f"{path}: the name of a test ends in .py")
    arrays = path.with_suffix(".npz")
    if arrays.exists() and (not path.exists() or (inputs and inputs.resolve() == arrays.resolve())):
        raise UsageError(f"{path}: its arrays could replace {arrays}; choose another name")


def report(failure: Failure, output: Path | None) -> None:
    say(failure)
    say(f"\nShrunk to {failure.nodes} nodes.")
    if output:
        failure.write_test(output)
        say(f"Wrote {output}")
