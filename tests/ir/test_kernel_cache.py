"""A cached kernel is compiled again when anything in its machine code has changed, and only then."""

import importlib
import sys

import pytest

CALLEE = """
from typing import NamedTuple
from passman.ir.jit import kernel

SCALE = 10

class Pair(NamedTuple):
    first: int; second: int

@kernel
def inner(x):
    return x * SCALE + 1
"""
CALLER = """
import callee
from passman.ir.jit import kernel

@kernel
def outer(pair: callee.Pair):
    return callee.inner(pair.first)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the caller's answer with this callee, and whether its code came from the disk."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "caller.py").write_text(CALLER)

    def run(source):
        (tmp_path / "callee.py").write_text(source)
        importlib.invalidate_caches()
        outer = importlib.import_module("caller").outer.compiled
        answer = outer(sys.modules["callee"].Pair(first=2, second=3))
        del sys.modules["caller"], sys.modules["callee"]
        return answer, bool(outer.stats.cache_hits)

    return run


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SCALE = 10", "SCALE = 10  # a comment", (21, True)),
        ("+ 1", "+ 5", (25, False)),
        ("SCALE = 10", "SCALE = 20", (41, False)),
        ("first: int; second: int", "second: int; first: int", (21, False)),
    ],
)
def test_an_edit_in_another_file(run, old, new, expected):
    assert run(CALLEE) == (21, False)
    assert run(CALLEE.replace(old, new)) == expected
