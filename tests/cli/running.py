"""Run the command line in this process."""

import shlex

from click.testing import CliRunner

from passman.cli import main


def invoke(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def succeeds(line):
    """What the command prints."""
    result = invoke(line)
    assert result.exit_code == 0, result.output
    return result.stdout


def fails(line, status):
    """The command's message, which must be one short line that blames no fault in passman."""
    result = invoke(line)
    assert result.exit_code == status, result.output
    [said] = result.stderr.splitlines()
    assert said.startswith("error: ") and said.isprintable() and len(said) < 500 and "internal error" not in said
    return said.removeprefix("error: ")
