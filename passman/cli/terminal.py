"""Terminal output. Text from a model stays text: no markup is read, and no control character gets through."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from passman.ir.jit import announcing
from passman.wording import one_line, plain

_FIRST_RUN = "Compiling passman's own kernels, which can take a minute. Later runs reuse them."


def say(text: object = "", style: str = "", hang: int | None = None) -> None:
    """With a `hang`, the text is `wrapped`."""
    text = plain(text)
    Console().print(Text(text if hang is None else wrapped(text, hang), style), soft_wrap=True)


def wrapped(text: str, hang: int) -> str:
    """On a terminal, break long lines between words, and indent the rest of each by at least `hang`."""
    console = Console()
    if not console.is_terminal:
        return text

    def fill(line: str) -> str:
        indent = " " * max(hang, len(line) - len(line.lstrip()))
        return textwrap.fill(
            line, console.width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )

    return "\n".join(map(fill, text.split("\n")))


def print_assumptions(assumptions: Sequence[str], most: int | None = None) -> None:
    if assumptions:
        shown = assumptions[:most]
        rest = [f"and {len(assumptions) - len(shown)} more"] * (len(shown) < len(assumptions))
        say("\nAssumptions:")
        say("\n".join(f"- {one_line(text)}" for text in (*shown, *rest)), hang=2)


def print_error(error: Exception) -> None:
    Console(stderr=True).print(Text.assemble(("error: ", "bold red"), plain(error)), soft_wrap=True)


def print_table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """A header that starts with `>` marks a column of numbers."""
    columns = (
        Column(h.lstrip(">"), justify="right" if h.startswith(">") else "left", overflow="fold") for h in headers
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(table)
    else:
        for line in Console(width=200).render_lines(table, pad=False):
            say("".join(segment.text for segment in line).rstrip())


@contextlib.contextmanager
def progress(total: int | None = None) -> Iterator[Callable[[str, float], None]]:
    """A status line, with a bar if there is a `total`. Gives a function of the text and of how far to advance."""
    bar = [BarColumn()] if total else []
    columns = (SpinnerColumn(), TimeElapsedColumn(), *bar, TextColumn("{task.description}", markup=False))
    console = Console(stderr=True)
    display = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with display, announcing(lambda: console.print(Text(_FIRST_RUN, "dim")) if console.is_terminal else None):
        task = display.add_task("", total=total)
        yield lambda text, advance: display.update(task, description=plain(text)[:100], advance=advance)
