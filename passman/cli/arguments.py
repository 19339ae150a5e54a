"""Slips on a command line that click would let through in silence."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

import click

from passman.ir import UsageError


def check_arguments(command: click.Command, arguments: list[str], parent: click.Context) -> None:
    """Refuse an empty value, which is often an unset shell variable, and an option that would override itself."""
    parser = command.make_parser(click.Context(command, parent, resilient_parsing=True))
    values, _, given = parser.parse_args(list(arguments))
    for option, count in Counter(given).items():
        if not isinstance(option, click.Option) or option.is_flag:
            continue
        if count > 1 and not option.multiple:
            hint = "; put commas between several values" * ("," in (option.metavar or ""))
            raise UsageError(f"give {option.opts[0]} once{hint}")
        value = values[option.name or ""]
        if "" in (value if option.multiple else [value]):
            raise UsageError(f"{option.opts[0]} is empty")


def output_name(text: str) -> str:
    """Where to write. It stays text, because a `Path` forgets the final slash that asks for a folder."""
    if text == "-":
        raise UsageError("passman writes no file to standard output; give a name in place of -")
    return os.path.expanduser(text)  # noqa: PTH111 (a shell leaves the tilde of --output=~/x alone)


def output_file(text: str) -> Path:
    if text.endswith(("/", os.sep)):
        raise UsageError(f"{text}: it is a folder, but the output is one file")
    return Path(output_name(text))
