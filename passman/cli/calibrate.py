"""`passman calibrate`."""

from __future__ import annotations

from pathlib import Path

import click

from passman.cli.arguments import output_file
from passman.cli.terminal import progress, say
from passman.ir import UsageError
from passman.ir.formats.staging import staged


@click.command(short_help="Fit the simulated CPU to this machine.")
@click.option("--output", "-o", required=True, type=output_file, metavar="FILE.toml", help="Where to write it.")
def calibrate(output: Path) -> None:
    """Time single ops on this machine's CPU, and write a cluster file that simulates it. Needs TensorFlow."""
    from passman.clusters import calibration

    if output.suffix.lower() != ".toml":
        raise UsageError(f"{output}: the name of a cluster file ends in .toml")
    with staged(output) as draft, progress(total=1) as show:
        profile, misfit = calibration.calibrate(show)
        draft.write_text(calibration.cluster_file(profile))
    say(f"Wrote {output}. The profile fits its own measurements within {misfit:.0%} in the median.")
