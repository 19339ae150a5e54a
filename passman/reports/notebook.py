"""A result as a notebook shows it."""

from __future__ import annotations

from passman.explaining import diagnose, display
from passman.reports.as_json import is_explainable
from passman.results import Record, Result
from passman.summarising import headline
from passman.wording import duration


def result_html(result: Result) -> str:
    rows = tuple(_row(record) for record in result.records if record.changed)
    tables = [display.Table("Passes that changed the model", ("pass", ">time", ">step after", ""), rows, _gain(result))]
    if is_explainable(result):
        tables += (table for table in display.diagnosis_tables(diagnose(result)) if table.rows)
    return display.tables_html(tables)


def _row(record: Record) -> tuple[str, ...]:
    step = duration(record.cost_after.step_seconds) if record.cost_after else ""
    return "  " * record.depth + record.name, duration(record.seconds), step, "kept" if record.kept else "undone"


def _gain(result: Result) -> str:
    before, after = headline(result)
    if result.module is result.original:
        return "The model is unchanged."
    if not (before and after):
        return ""
    how = "Measured" if after.is_measured else "Predicted"
    if before.out_of_memory:
        return f"The input does not fit in memory. {how} step of the output: {duration(after.step_seconds)}."
    return f"{how} step: {duration(before.step_seconds)} before, {duration(after.step_seconds)} after."
