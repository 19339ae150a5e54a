"""Dumping, diffing and stopping, from the command line, with passes from a local file."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from passman import ir
from passman.cli import main

PASSES = """
def swap(edit, old="Relu", new="Tanh"):
    for node in edit.body:
        if node.op == old:
            edit.update(node, op=new)

def spoil(edit):
    edit.update("y", inputs=())
"""
TWICE = "mine.py:swap,repeat(mine.py:swap{old=Tanh,new=Elu})"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PASSES)
    Path("in.pmir").write_text("x = Placeholder() {dtype=float32, shape=[2]}\ny = Relu(x)\nfetch y")


def opt(pipeline, flags="", status=0):
    done = CliRunner().invoke(main, ["opt", "in.pmir", "-o", "out.pmir", "-p", pipeline, *flags.split()])
    assert done.exit_code == status, done.output
    return done.output


def op_in(path):
    return ir.read(path).graph["y"].op


@pytest.mark.parametrize(("count", "op"), [(0, "Relu"), (1, "Tanh"), (2, "Elu"), (9, "Elu")])
def test_stop_after_counts_passes_but_not_groups(count, op):
    output = opt(TWICE, f"--stop-after {count}")
    assert (op_in("out.pmir"), "Stopped after" in output) == (op, count < 3)


def test_a_diff_shows_each_change():
    output = opt(TWICE, "--diff swap")
    assert "-y = Relu(x) : float32[2]\n+y = Tanh(x) : float32[2]\n" in output
    assert "# diff of swap (pass 3)\n# no change" in output


def test_dumps_are_numbered_models_that_can_be_read_back():
    opt(TWICE, "--dump-before all --dump-after repeat --diff all --dump-dir dumps")
    assert {path.name: op_in(path) for path in Path("dumps").glob("*.pmir")} == {
        "001-swap-before.pmir": "Relu",
        "002-swap-before.pmir": "Tanh",
        "003-swap-before.pmir": "Elu",
        "003-repeat-after.pmir": "Elu",
    }
    assert sorted(path.name for path in Path("dumps").glob("*.diff")) == ["001-swap.diff", "002-swap.diff"]


def test_what_a_faulty_pass_left_is_dumped_before_it_is_refused():
    output = opt("mine.py:spoil", "--dump-after spoil", status=1)
    assert "y = Relu() {T=float32}" in output and "'spoil' left the model invalid" in output
    assert not Path("out.pmir").exists()


def test_a_dump_that_cannot_happen_is_reported():
    assert "did you mean 'swap'" in opt(TWICE, "--diff swop", status=2)
    assert "--dump-dir needs" in opt(TWICE, "--dump-dir dumps", status=2)
    assert "Nothing was dumped for prune" in opt(TWICE, "--diff prune")
