"""Write reports and traces, whole or not at all."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from passman.clusters import Cost
from passman.explaining import Explanation
from passman.ir import Module, UsageError
from passman.ir.formats.staging import staged, writable
from passman.ir.formats.writing import check_apart
from passman.reports.as_dot import dot_lines
from passman.reports.as_html import result_to_html
from passman.reports.as_json import json_lines, result_to_json
from passman.reports.as_trace import trace_to_json
from passman.results import Result

REPORT_SUFFIXES = (".json", ".html")


def write_report(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a page for people if the name ends in .html, and JSON otherwise."""
    with staged(Path(path)) as draft, draft.open("w", encoding="utf-8") as stream:
        if Path(path).suffix.lower() == ".html":
            stream.write(result_to_html(result))
        else:
            stream.writelines(json_lines(result_to_json(result)))


def write_dot(module: Module, nodes: Sequence[Explanation], path: str | os.PathLike[str]) -> None:
    """Draw explained nodes of `module`, and their neighbours, for Graphviz."""
    with staged(Path(path)) as draft:
        draft.write_text("".join(f"{line}\n" for line in dot_lines(module, nodes)), "utf-8")


def write_trace(cost: Cost, path: str | os.PathLike[str]) -> None:
    with staged(Path(path)) as draft:
        draft.write_text(json.dumps(trace_to_json(cost)))


def check_side_file(path: Path, module: Module, suffixes: Sequence[str]) -> None:
    """Refuse a bad name before the work. Each kind of file has its own suffixes, so that none replaces another."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path}: its name must end in {' or '.join(suffixes)}")
    check_apart(module, writable(path))
    if path.is_dir():
        raise UsageError(f"{path}: it is a folder")
