"""The command line. Exit status: 0 done, 1 the model or a pass failed, 2 bad usage."""

from __future__ import annotations

import traceback
from typing import Any

import click

from passman.cli import calibrate, cost, listing, opt, show
from passman.cli.terminal import print_error
from passman.ir import PassmanError, UsageError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except PassmanError as error:
            if context.params["debug"]:
                traceback.print_exc()
            print_error(error)
            context.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="passman")
@click.option("--debug", is_flag=True, help="Show the traceback of an error.")
def main(debug: bool) -> None:
    """A pass manager for TensorFlow graphs: a model goes in, a faster one comes out."""


for command in (opt.opt, cost.cost, show.show, listing.passes, calibrate.calibrate):
    main.add_command(command)
