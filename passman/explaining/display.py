"""Explanations and diagnoses laid out for people, as text and as HTML. Every string here is plain text."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import attrs

from passman.explaining.facts import Diagnosis, Explanation, Finding, Location, Memory, Tally, Transfer, XlaCluster
from passman.wording import duration, one_line, short_device, size, some

MOST_ROWS = 8
TEXT_COLUMN = 18  # where the text of an explanation starts, after its labels
_MOST_LISTED = 4
_CELL = "text-align:left;vertical-align:top;white-space:pre-wrap"


_TIMED = ("name", ">nodes", ">compiled", ">uncompiled", "ops")
_TALLIED = (">nodes", "ops", "for example")
_ROUTED = ("tensor", "from", "to", ">size", ">time")
_PEAKS = ("device", ">in the input", ">in the output", ">limit", "")

T = TypeVar("T")
Headers: TypeAlias = tuple[str, ...]
Row: TypeAlias = tuple[str | Location, ...]


@attrs.frozen
class Table:
    """A header that starts with `>` marks a column of numbers. Cells past the last header are sentences."""

    title: str
    headers: Headers
    rows: tuple[Row, ...]
    note: str = ""


def sections(node: Explanation) -> list[tuple[str, list[str]]]:
    """The parts of an explanation that have something to say, each with its label."""
    parts = {
        "type": [f"{node.op} -> {some(node.types, _MOST_LISTED)}" if node.types else node.op],
        "attributes": [", ".join(f"{name}={value}" for name, value in node.attributes.items())],
        "device": [short_device(text) for text in (node.device or "", *(each.message for each in node.placement))],
        "implementation": [short_device(finding.message) for finding in node.implementation],
        "XLA": [short_device(finding.message) for finding in node.xla],
        "history": [*(f"{finding.source}: {finding.message}" for finding in node.history), _whereabouts(node)],
        "cost": [_cost(node)],
        "to change": list(node.advice),
    }
    return [(label, [one_line(line) for line in lines if line]) for label, lines in parts.items() if any(lines)]


def diagnosis_tables(diagnosis: Diagnosis, most: int = MOST_ROWS) -> list[Table]:
    def table(
        title: str, headers: Headers, items: Sequence[T] | None, row: Callable[[T], Row], needs: str = ""
    ) -> Table:
        if items is None:
            return Table(title, headers, (), f"Not known without {needs}.")
        if not items:
            return Table(title, headers, (), "None.")
        rest = f"And {len(items) - most:,} more." if len(items) > most else ""
        return Table(title, headers, tuple(map(row, items[:most])), rest)

    tried = " (in the undone alternative)" if diagnosis.undone else ""
    clusters = table(f"XLA clusters{tried}", _TIMED, diagnosis.xla_clusters, _cluster_row)
    again = table(f"Calls that compile again{tried}", ("",), diagnosis.recompilations, _message_row, "encapsulate")
    return [
        _noted(clusters, f"Nothing is compiled, and {diagnosis.undone.message}." if diagnosis.undone else None),
        table(f"Ops that cut XLA clusters{tried}", _TALLIED, diagnosis.cuts, _tally_row),
        table(f"Nodes of the step that are not compiled{tried}", _TALLIED, diagnosis.uncompiled, _tally_row),
        _noted(again, _advice(diagnosis.recompilations[0]) if diagnosis.recompilations else None),
        table("Peak memory", _PEAKS, diagnosis.memory, _memory_row, "a cluster that gives it"),
        table("Costliest transfers", _ROUTED, diagnosis.transfers, _transfer_row, "a timeline"),
        table("Pins that this cluster cannot meet", _TALLIED, diagnosis.unmet_pins, _tally_row, "place"),
    ]


def explanation_text(node: Explanation) -> str:
    lines = [one_line(node.location)]
    for label, texts in sections(node):
        lines += (f"  {'' if n else label:<{TEXT_COLUMN - 2}}{text}" for n, text in enumerate(texts))
    return "\n".join(lines)


def explanation_html(node: Explanation) -> str:
    rows = "".join(f"<tr>{_cell('th', label)}{_cell('td', *lines)}</tr>" for label, lines in sections(node))
    return f"<p><b>{_escaped(node.location)}</b></p><table>{rows}</table>"


def tables_text(tables: Iterable[Table]) -> str:
    return "\n\n".join("\n".join(_text_lines(table)) for table in tables)


def tables_html(tables: Iterable[Table]) -> str:
    return "".join(part for table in tables for part in _html_parts(table))


def _text_lines(table: Table) -> Iterator[str]:
    yield table.title
    headers = [[header.lstrip(">") for header in table.headers]] if table.rows and any(table.headers) else []
    rows, count = [*headers, *(list(map(one_line, row)) for row in table.rows)], len(table.headers)
    widths = [max((len(row[column]) for row in rows), default=0) for column in range(count)]
    for row in rows:
        cells = zip(row[:count], widths, table.headers, strict=True)
        yield "  " + "  ".join(c.rjust(w) if h.startswith(">") else c.ljust(w) for c, w, h in cells).rstrip()
        yield from (" " * (widths[0] + 6) + sentence for sentence in row[count:])
    if table.note:
        yield f"  {one_line(table.note)}"


def _html_parts(table: Table) -> Iterator[str]:
    yield f"<p><b>{_escaped(table.title)}</b></p>"
    if table.rows:
        count = len(table.headers)
        yield "<table><tr>" + "".join(_cell("th", header.lstrip(">")) for header in table.headers) + "</tr>"
        for row in table.rows:
            yield f"<tr>{''.join(_cell('td', text) for text in row[: count - 1])}{_cell('td', *row[count - 1 :])}</tr>"
        yield "</table>"
    if table.note:
        yield f"<p>{_escaped(table.note)}</p>"


def _cell(tag: str, *lines: object) -> str:
    return f'<{tag} style="{_CELL}">{"<br>".join(map(_escaped, lines))}</{tag}>'


def _escaped(text: object) -> str:
    """A notebook would set what lies between two dollar signs as mathematics, unless a tag parts them."""
    return html.escape(one_line(text)).replace("$", "<span>$</span>")


def _cluster_row(cluster: XlaCluster) -> Row:
    times = (duration(seconds) if seconds else "-" for seconds in (cluster.seconds, cluster.seconds_uncompiled))
    return Location(cluster.name, cluster.function), f"{cluster.nodes:,}", *times, some(cluster.ops, _MOST_LISTED)


def _transfer_row(transfer: Transfer) -> Row:
    ends = map(short_device, (transfer.source, transfer.target))
    return Location(transfer.tensor, transfer.function), *ends, _size(transfer.nbytes), duration(transfer.seconds)


def _memory_row(memory: Memory) -> Row:
    excess = memory.peak_bytes - (memory.limit_bytes or memory.peak_bytes)
    sizes = map(_size, (memory.peak_bytes_before, memory.peak_bytes, memory.limit_bytes))
    return short_device(memory.device), *sizes, f"{size(excess)} is missing" * (excess > 0)


def _size(nbytes: int | None) -> str:
    return "-" if nbytes is None else size(nbytes)


def _tally_row(tally: Tally) -> Row:
    sentences = filter(None, [short_device(tally.finding.message), _advice(tally.finding)])
    return f"{tally.nodes:,}", some(tally.ops, 2), tally.example, *sentences


def _message_row(finding: Finding) -> Row:
    return (finding.message,)


def _noted(table: Table, note: str | None) -> Table:
    return attrs.evolve(table, note=f"{table.note} {note}".strip()) if note else table


def _whereabouts(node: Explanation) -> str:
    if not node.became or node.became == (node.location,):
        return ""
    if len(node.became) == 1:
        return f"it is now {node.became[0]}"
    return f"it is now {len(node.became):,} nodes, of which this describes {node.became[0]}"


def _cost(node: Explanation) -> str:
    if node.seconds is None:
        return ""
    share = f"{node.share:.1%}" if node.share and node.share >= 0.001 else "under 0.1%"
    now = f"{duration(node.seconds)} a step, {share} of the time of all ops" if node.seconds else "none in the step"
    if node.seconds_before and duration(node.seconds_before) != duration(node.seconds):
        return f"{now}; {duration(node.seconds_before)} in the input model"
    return now


def _advice(finding: Finding) -> str:
    return finding.advice and f"To change: {finding.advice}."
