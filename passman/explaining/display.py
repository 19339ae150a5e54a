"""Explanations and diagnoses laid out for people, as text and as HTML. Every string here is plain text."""

from __future__ import annotations

import html
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import attrs

from passman.explaining.facts import (
    Diagnosis,
    Explanation,
    Finding,
    Location,
    Memory,
    StepSummary,
    Tally,
    Total,
    Transfer,
    XlaCluster,
)
from passman.wording import duration, durations, one_line, short_device, size, sizes, some

MOST_ROWS = 8
TEXT_COLUMN = 18  # where the text of an explanation starts, after its labels
_MOST_LISTED = 4
_CELL = "text-align:left;vertical-align:top;white-space:pre-wrap"


_TIMED = ("name", ">nodes", ">made from", ">compiled", ">uncompiled", "ops")
_TALLIED = (">nodes", "ops", "for example")
_ENDS = ("XLA cluster", ">neighbours", "ops", "for example")
_ROUTED = ("tensor", "from", "to", ">size", ">time")
_PEAKS = ("device", ">in the input", ">in the output", ">limit", "")
_STEPS = ("step", ">before", ">after", ">requests", "runs")
_TOTALS = (">nodes", ">before", ">after", ">share")

T = TypeVar("T")
Headers: TypeAlias = tuple[str, ...]
Row: TypeAlias = tuple[str | Location, ...]
Rows: TypeAlias = Callable[[Sequence[T]], Iterator[Row]]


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
        "versions": [finding.message for finding in node.versions if finding not in node.xla],
        "XLA": [short_device(finding.message) for finding in node.xla],
        "history": [*(f"{finding.source}: {finding.message}" for finding in node.history), _whereabouts(node)],
        "cost": [_cost(node)],
        "to change": list(node.advice),
    }
    return [(label, [one_line(line) for line in lines if line]) for label, lines in parts.items() if any(lines)]


def diagnosis_tables(diagnosis: Diagnosis, most: int = MOST_ROWS) -> list[Table]:
    def table(title: str, headers: Headers, items: Sequence[T] | None, rows: Rows[T], needs: str = "") -> Table:
        if items is None:
            return Table(title, headers, (), f"Not known without {needs}.")
        if not items:
            return Table(title, headers, (), "None.")
        rest = f"And {len(items) - most:,} more." if len(items) > most else ""
        return Table(title, headers, tuple(itertools.islice(rows(items), most)), rest)

    tried = " (in the undone alternative)" if diagnosis.undone else ""
    clusters = table(f"XLA clusters{tried}", _TIMED, diagnosis.xla_clusters, _cluster_rows)
    again = table(f"Calls that compile again{tried}", ("",), diagnosis.recompilations, _message_rows, "encapsulate")
    ends = [(cluster, end) for cluster in diagnosis.xla_clusters for end in cluster.ends or (None,)]
    return [
        table("Workload and versions", _STEPS, diagnosis.steps, _step_rows),
        _noted(table("Time by op", ("op", *_TOTALS), diagnosis.by_op, _total_rows, "a timeline"), _sum(diagnosis)),
        table("Time by device", ("device", *_TOTALS), diagnosis.by_device, _total_rows, "a timeline"),
        _noted(clusters, f"Nothing is compiled, and {diagnosis.undone.message}." if diagnosis.undone else None),
        table(f"Where XLA clusters end{tried}", _ENDS, ends, _end_rows),
        table(f"Ops that cut XLA clusters{tried}", _TALLIED, diagnosis.cuts, _tally_rows),
        table(f"Nodes of the step that are not compiled{tried}", _TALLIED, diagnosis.uncompiled, _tally_rows),
        _noted(again, _advice(diagnosis.recompilations[0]) if diagnosis.recompilations else None),
        table("Peak memory", _PEAKS, diagnosis.memory, _memory_rows, "a cluster that gives it"),
        table("Costliest transfers", _ROUTED, diagnosis.transfers, _transfer_rows, "a timeline"),
        table("Pins that this cluster cannot meet", _TALLIED, diagnosis.unmet_pins, _tally_rows, "place"),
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


def _step_rows(steps: Sequence[StepSummary]) -> Iterator[Row]:
    times = _side_by_side(durations, [(step.seconds_before, step.seconds) for step in steps])
    for step, pair in zip(steps, times, strict=True):
        yield step.step, *pair, f"{step.requests:,}", step.runs, *filter(None, [step.why])


def _total_rows(totals: Sequence[Total]) -> Iterator[Row]:
    whole = sum(total.seconds for total in totals) or 1.0
    times = _side_by_side(durations, [(total.seconds_before, total.seconds) for total in totals])
    for total, pair in zip(totals, times, strict=True):
        yield (
            short_device(total.name),
            f"{total.nodes:,}" if total.nodes else "-",
            *pair,
            f"{total.seconds / whole:.1%}",
        )


def _sum(diagnosis: Diagnosis) -> str | None:
    if not diagnosis.by_op:
        return None
    before, after = (
        duration(sum(t.seconds_before for t in diagnosis.by_op)),
        duration(sum(t.seconds for t in diagnosis.by_op)),
    )
    return f"All ops take {before} before and {after} after. They may overlap in a step."


def _cluster_rows(clusters: Sequence[XlaCluster]) -> Iterator[Row]:
    times = _side_by_side(durations, [(each.seconds, each.seconds_uncompiled) for each in clusters])
    for each, pair in zip(clusters, times, strict=True):
        counts = f"{each.nodes:,}", f"{each.input_nodes:,}"
        yield Location(each.name, each.function), *counts, *pair, some(each.ops, _MOST_LISTED)


def _end_rows(ends: Sequence[tuple[XlaCluster, Tally | None]]) -> Iterator[Row]:
    for cluster, end in ends:
        row = next(_tally_rows([end])) if end else ("0", "", "", "nothing cuts it: it runs from inputs to results")
        yield Location(cluster.name, cluster.function), *row


def _transfer_rows(transfers: Sequence[Transfer]) -> Iterator[Row]:
    columns = sizes([each.nbytes for each in transfers]), durations([each.seconds for each in transfers])
    for each, *figures in zip(transfers, *columns, strict=True):
        yield Location(each.tensor, each.function), short_device(each.source), short_device(each.target), *figures


def _memory_rows(memories: Sequence[Memory]) -> Iterator[Row]:
    peaks = _side_by_side(sizes, [(each.peak_bytes_before, each.peak_bytes, each.limit_bytes) for each in memories])
    for memory, figures in zip(memories, peaks, strict=True):
        excess = memory.peak_bytes - (memory.limit_bytes or memory.peak_bytes)
        yield short_device(memory.device), *figures, f"{size(excess)} is missing" * (excess > 0)


def _tally_rows(tallies: Sequence[Tally]) -> Iterator[Row]:
    for tally in tallies:
        sentences = filter(None, [short_device(tally.finding.message), _advice(tally.finding)])
        yield f"{tally.nodes:,}", some(tally.ops, 2), tally.example, *sentences


def _message_rows(findings: Sequence[Finding]) -> Iterator[Row]:
    return ((finding.message,) for finding in findings)


def _side_by_side(
    spell: Callable[[Sequence[float | None]], list[str]], rows: Sequence[Sequence[float | None]]
) -> list[list[str]]:
    """Columns that a reader will compare share their unit."""
    texts = iter(spell([value for row in rows for value in row]))
    return [[next(texts) for _ in row] for row in rows]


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
    part = ", with all that it calls" if node.share is None else f", {share} of the time of all ops"
    now = f"{duration(node.seconds)} a step{part}" if node.seconds else "none in the step"
    if node.seconds_before and duration(node.seconds_before) != duration(node.seconds):
        return f"{now}; {duration(node.seconds_before)} in the input model"
    return now


def _advice(finding: Finding) -> str:
    return finding.advice and f"To change: {finding.advice}."
