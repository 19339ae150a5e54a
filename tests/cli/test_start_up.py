"""A small model waits for nothing that it does not need, and Ctrl-C is quiet at any moment."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from test_public_api import MODULES

EXAMPLE = Path(__file__).parents[2] / "examples" / "model.pb"


def run(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


def test_the_example_needs_no_slow_import(tmp_path):
    script = "import sys; from passman.cli import main; main(standalone_mode=False); print(*sys.modules)"
    imported = set(run(script, "opt", EXAMPLE, "-o", tmp_path / "out.pb").stdout.split())
    assert "passman.passes.xla.marking.contraction" in imported
    assert imported.isdisjoint({"numba", "tensorflow", "ml_dtypes", "networkx", "hypothesis"})


@pytest.mark.parametrize(
    ("moment", "status", "said"),
    [("passman.ir", -signal.SIGINT, ""), ("numpy", -signal.SIGINT, ""), ("passman.passes.prune", 130, "interrupted")],
)
def test_ctrl_c_during_an_import(moment, status, said, tmp_path):
    script = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupter:
    def find_spec(self, name, *_):
        if name == {moment!r}:
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Interrupter())
runpy.run_module("passman", run_name="__main__")
"""
    done = run(script, "opt", EXAMPLE, "-o", tmp_path / "out.pb")
    assert (done.returncode, done.stderr.removeprefix("error: ").strip()) == (status, said)
    assert list(tmp_path.iterdir()) == []


def test_any_public_module_may_be_imported_first():
    script = """
import importlib, sys
for module in sys.argv[1:]:
    for name in [name for name in sys.modules if name.partition(".")[0] == "passman"]:
        del sys.modules[name]
    importlib.import_module(module).__all__
"""
    assert run(script, *MODULES).stderr == ""
