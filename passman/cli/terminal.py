"""Terminal output. Text from a model stays text: no markup is read, and no control character gets through."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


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
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


@contextlib.contextmanager
def progress(total: int | None = None) -> Iterator[Callable[[str, int], None]]:
    """A status line, with a bar if there is a `total`. Gives a function of the text and of how far to advance."""
    bar = [BarColumn()] if total else []
    columns = (SpinnerColumn(), TimeElapsedColumn(), *bar, TextColumn("{task.description}", markup=False))
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        task = display.add_task("", total=total)
        yield lambda text, advance: display.update(task, description=plain(text)[:100], advance=advance)


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}" if seconds < 999 * scale else f"{seconds / scale:,.0f} {unit}"
    return f"{seconds * 1e6:.3g} us" if seconds < 999e-6 else "1 ms"


def size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def short_device(name: str) -> str:
    return name.replace("/job:localhost/replica:0/task:0/device:", "")
