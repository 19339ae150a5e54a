import importlib
import subprocess
import sys

import pytest
from click.testing import CliRunner

import passman
from passman import UsageError, base, registry
from passman.cli import main
from passman.ir import inference, traits
from passman.passes.xla import xla_cluster
from passman.testing.generation import catalogue

GOOD = '''
from pathlib import Path
import passman

def tidy(module, level: int = 2):
    """Tidy up.

    At length."""
    return module

class Slow(passman.Cluster):
    """Slow hardware."""
    def __init__(self, seconds: float = 1.0):
        self.seconds = seconds
    def run(self, module):
        return passman.Cost(self.seconds)

TEXT, LIST, FILE, JUNK = "tidy, prune", [tidy, "prune"], Path(__file__).with_name("saved.toml"), 42
'''


def forget_plugins():
    importlib.invalidate_caches()
    for cached in (registry._entry_points, registry.plugins, registry.load_file):
        cached.cache_clear()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package on the path as pip would leave it."""

    def install(package, code, **groups):
        (tmp_path / f"{package}.py").write_text(code)
        (info := tmp_path / f"{package}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        sections = (
            f"[passman.{group}]\n" + "".join(f"{name} = {package}:{member}\n" for name, member in members.items())
            for group, members in groups.items()
        )
        (info / "entry_points.txt").write_text("".join(sections))
        sys.modules.pop(package, None)
        forget_plugins()

    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        patch.setattr(base, "_names", {})
        yield install
    forget_plugins()


def listed(*names):
    done = CliRunner().invoke(main, ["passes", *names], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_a_plugin_is_imported_only_when_it_is_named(install):
    install("acme", GOOD, passes={"neaten": "tidy"})
    passman.pipeline("default")
    assert "acme" not in sys.modules
    assert str(passman.pipeline("neaten{level=3}")) == "neaten{level=3}"


@pytest.mark.parametrize("member", ["TEXT", "LIST", "FILE"])
def test_a_pipeline_is_registered_as_text_a_list_or_a_file(member, install, tmp_path):
    (tmp_path / "saved.toml").write_text('passes = ["tidy", "prune"]')
    install("acme", GOOD, passes={"tidy": "tidy"}, pipelines={"house": member})
    assert str(passman.pipeline("house{tidy.level=3}")) == "tidy{level=3},prune"
    assert "prune" in listed("house")


def test_a_cluster_takes_its_own_options_and_the_shared_ones(install):
    install("acme", GOOD, clusters={"slow": "Slow", "junk": "JUNK"})
    cluster = passman.load_cluster("slow{seconds=3,threads=2}")
    assert (cluster.seconds, cluster.settings.threads) == (3.0, 2)
    for text, message in [("slwo", "did you mean 'slow'"), ("slow,slow", "not one cluster"), ("junk", "a class or")]:
        with pytest.raises(passman.PassmanError, match=message):
            passman.load_cluster(text)


@pytest.mark.parametrize("code", ["import absent_library", "raise SystemExit(3)", "def (", "", "bad = 42"])
def test_a_broken_plugin_breaks_only_itself(code, install):
    install("acme", GOOD, passes={"tidy": "tidy"})
    install("shoddy", code, passes={"bad": "bad"}, implementations={"worse": "bad"})
    assert str(passman.pipeline("tidy")) == "tidy"
    assert listed().count("broken: ") == 2 and "Tidy up." in listed()
    with pytest.raises(passman.PassmanError, match=r"'bad' from the package shoddy|42 is neither a pass"):
        passman.pipeline("bad")


def test_a_name_clash_names_both_owners_and_either_can_be_chosen(install):
    install("acme", GOOD, passes={"prune": "tidy"})
    with pytest.raises(UsageError, match="acme:prune or passman-tf:prune"):
        passman.pipeline("prune")
    assert str(passman.pipeline("acme:prune{level=1},passman:prune")) == "acme:prune{level=1},passman-tf:prune"
    assert "prune (acme; clashes with passman-tf, so write acme:prune)" in listed("prune")
    assert "sinks" not in listed("acme:prune")


def test_a_clash_does_not_break_a_packages_own_pipelines(install):
    expected = passman.pipeline("default")
    install("acme", GOOD, passes={"prune": "tidy", "sequence": "tidy"})
    assert passman.pipeline("default") == expected
    assert passman.pipeline(str(expected)) == passman.pipeline(str(passman.pipeline("default"))) == expected


def test_the_listing_gives_package_summary_and_options(install):
    install("acme", GOOD, passes={"tidy": "tidy"}, clusters={"slow": "Slow"})
    assert "  tidy (acme)\n    Tidy up.\n      level=2: a whole number\n" in listed()
    assert "  slow (acme)\n    Slow hardware.\n      seconds=1.0: a number\n" in listed()
    assert "At length." in listed("tidy")


def test_every_built_in_is_listed_and_sound():
    output = listed()
    for group in ("passes", "pipelines", "implementations", "clusters"):
        assert f"{group.title()}\n" in output
        assert all(f"  {name} (passman-tf)\n" in output for name in registry.plugins(f"passman.{group}"))
    assert "broken: " not in output


def test_help_and_the_listing_import_nothing_heavy():
    code = """
import sys
from passman.cli import main
main(["--help"], standalone_mode=False)
main(["passes"], standalone_mode=False)
sys.exit(", ".join({"numba", "tensorflow", "networkx"} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


EXPM1 = """
import numpy as np
from passman.ir.traits import Trait, declare

SMOOTH = Trait.ELEMENTWISE | Trait.CONTINUOUS | Trait.ROUNDS
declare("Expm1", SMOOTH, compute=np.expm1, kinds="f", cost="exp", compiled="f")
"""


def what_is_known_of_expm1():
    text = """passman-ir 1
    x = Placeholder() {dtype=float32, shape=[1000]}
    k = Const() {value=float32[](0)}
    y = Expm1(x)
    z = Expm1(k)
    export y, z
    """
    manager = passman.PassManager("fold-constants, mark-for-compilation{strict, min_size=1}")
    inference.table.memo.clear()
    result = manager.run(module := passman.ir.parse(text))
    return {
        "inference": module.body().type(module.graph["y"].output()).shape.dims == (1000,),
        "evaluation": result.module.graph["z"].op == "Const",
        "cost": not any("no cost rule" in assumption for assumption in result.cost_before.assumptions),
        "compiling": xla_cluster(result.module.graph["y"]) is not None,
        "fuzzing": "Expm1" in catalogue.steerable_ops(),
    }


def test_a_plugin_teaches_an_elementwise_op_to_every_part_at_once(install, monkeypatch):
    monkeypatch.setattr(
        traits.table, "_TABLE", {op: known for op, known in traits.table._TABLE.items() if op != "Expm1"}
    )
    assert not any(what_is_known_of_expm1().values())
    install("special", EXPM1, ops={"expm1": "SMOOTH"})
    assert all(what_is_known_of_expm1().values())
