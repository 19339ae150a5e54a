"""Write reports and traces, whole or not at all."""

from __future__ import annotations

import json
import os
from pathlib import Path

from passman.clusters import Cost
from passman.ir import Module, UsageError
from passman.ir.formats.containers import origin_of
from passman.ir.formats.writing import staged
from passman.reports.as_json import result_to_json, trace_to_json
from passman.results import Result


def write_report(result: Result, path: str | os.PathLike[str]) -> None:
    with staged(Path(path)) as draft, draft.open("w") as stream:
        json.dump(result_to_json(result), stream, indent=1)


def write_trace(cost: Cost, path: str | os.PathLike[str]) -> None:
    with staged(Path(path)) as draft:
        draft.write_text(json.dumps(trace_to_json(cost)))


def check_report_path(path: Path, module: Module, output: Path) -> None:
    """Refuse a bad name before the work, not after it."""
    if path.suffix != ".json":
        raise UsageError(f"{path}: the name of a report ends in .json")
    if path.resolve() == output:
        raise UsageError(f"{path}: the report would replace the output")
    check_side_file(path, module)


def check_side_file(path: Path, module: Module) -> None:
    source = origin_of(module).path
    if source and path.resolve().is_relative_to(source):
        raise UsageError(f"{path}: writing there would change the input")
    if path.is_dir():
        raise UsageError(f"{path}: it is a folder")
