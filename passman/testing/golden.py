"""Compare a module with the text that it is expected to have."""

from __future__ import annotations

import difflib
import os
from pathlib import Path

from passman import ir
from passman.ir import Module
from passman.testing.checks import as_module

UPDATE = "PASSMAN_UPDATE_GOLDEN"


def assert_same_text(actual: Module | str, expected: Module | str) -> None:
    """Fail with a diff unless two modules print alike. Comments, spacing and stated types make no difference."""
    texts = (ir.to_text(as_module(module), header=False).splitlines() for module in (expected, actual))
    if lines := list(difflib.unified_diff(next(texts), next(texts), "expected", "actual", lineterm="")):
        raise AssertionError("\n".join(["the module is not as expected:", *lines]))


def assert_golden(actual: Module, path: str | os.PathLike[str]) -> None:
    """Compare a module with a .pmir file. With PASSMAN_UPDATE_GOLDEN=1 in the environment, write the file instead."""
    file, advice = Path(path), f"to accept the module, run again with {UPDATE}=1"
    if os.environ.get(UPDATE, "0") not in ("", "0"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(ir.to_text(actual), "utf-8")
    elif not file.exists():
        raise AssertionError(f"there is no golden file {file}; {advice}")
    else:
        try:
            assert_same_text(actual, file.read_text("utf-8"))
        except AssertionError as error:
            raise AssertionError(f"{file}: {error}\n{advice}") from None
