"""Terminal output. Text from a model stays text: no markup is read, and no control character gets through."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from passman.wording import one_line, plain


def say(text: object = "", style: str = "", *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(Text(plain(text), style), soft_wrap=True)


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
    (console if console.is_terminal else Console(width=200)).print(table)


@contextlib.contextmanager
def progress(total: int | None = None) -> Iterator[Callable[[str, float], None]]:
    """A status line, with a bar if there is a `total`. Gives a function of the text and of how far to advance."""
    bar = [BarColumn()] if total else []
    columns = (SpinnerColumn(), TimeElapsedColumn(), *bar, TextColumn("{task.description}", markup=False))
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        task = display.add_task("", total=total)
        yield lambda text, advance: display.update(task, description=plain(text)[:100], advance=advance)
