"""The command line.

Exit status: 0 done, 1 the model or a pass failed or two models differ, 2 bad usage, 128 + N ended by signal N.
"""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import click

from passman.cli import calibrate, compare, cost, explain, fuzz, listing, opt, reduce, show
from passman.cli.arguments import check_arguments
from passman.cli.terminal import print_error
from passman.ir import PassmanError, UsageError
from passman.results import PassError


class _Commands(click.Group):
    def resolve_command(
        self, context: click.Context, arguments: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(context, arguments)
        if command and not context.resilient_parsing:
            check_arguments(command, rest, context)
        return name, command, rest

    def invoke(self, context: click.Context) -> Any:
        try:
            with _unwinding_when_terminated():
                return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise  # click deals with these
        except KeyboardInterrupt:
            print_error(PassmanError("interrupted"))
            context.exit(128 + signal.SIGINT)
        except Exception as error:
            if context.params["debug"]:
                traceback.print_exc()
            print_error(PassmanError(_cause(error)))
            context.exit(2 if isinstance(error, UsageError) else 1)


def _cause(error: Exception) -> str:
    match error:
        case PassError() if error.__cause__ and not isinstance(error.__cause__, PassmanError):
            return f"{error}. `passman --debug ...` shows where"
        case PassmanError():
            return str(error)
        case MemoryError():
            return "out of memory"
        case OSError():
            return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    return f"internal error, {type(error).__name__}: {error}. `passman --debug ...` shows where"


@contextlib.contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """Let Ctrl-C and SIGTERM end a command by an exception, so that drafts are removed and workers stopped."""
    if threading.current_thread() is not threading.main_thread():  # no other may set a handler
        yield
        return
    with contextlib.ExitStack() as restore:
        earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        restore.callback(signal.signal, signal.SIGTERM, earlier)
        if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
            restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        yield


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="passman-tf")
@click.option("--debug", is_flag=True, help="Show the traceback of an error.")
def main(debug: bool) -> None:
    """A pass manager for TensorFlow graphs: a model goes in, a faster one comes out."""


for command in (
    opt.opt,
    compare.compare,
    cost.cost,
    explain.explain,
    show.show,
    listing.passes,
    calibrate.calibrate,
    fuzz.fuzz,
    reduce.reduce,
):
    main.add_command(command)
