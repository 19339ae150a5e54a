"""The cheap checks of packaging. scripts/check_installs.py tries real installations."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import EXAMPLE

from passman import ir

ROOT = Path(__file__).parents[1]
FOLDERS = {"passman": "passman", "ir": "passman/ir", "passes": "passman/passes"}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built offline, by way of an sdist, from a copy of the project."""
    project = tmp_path_factory.mktemp("project")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, project)
    for name in FOLDERS:
        shutil.copytree(ROOT / name, project / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    python("-m", "build", "--no-isolation", "--skip-dependency-check", cwd=project)
    [path] = project.glob("dist/*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_holds_every_module_and_data_file_under_one_name(wheel):
    expected = {
        Path(package, Path(folder, name).relative_to(ROOT / source)).as_posix()
        for source, package in FOLDERS.items()
        for folder, _, names in os.walk(ROOT / source)  # which follows no link
        if Path(folder).name != "__pycache__"
        for name in names
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert {"LICENSE", "NOTICE"} <= {Path(name).name for name in wheel.namelist()}


def test_the_wheel_optimises_a_model_elsewhere_without_tensorflow(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    (tmp_path / "work").mkdir()
    for name in ("ir", "passes", "tensorflow"):  # a user's own modules, and one that is not to be had
        (tmp_path / "work" / f"{name}.py").write_text("raise SystemExit('imported ' + __name__)")
    script = "from passman import cli, ir, passes; print(ir.__file__, passes.__file__); cli.main()"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    said = python("-c", script, "opt", EXAMPLE, "-o", "out.pb", cwd=tmp_path / "work", env=environment)
    assert said.count(str(tmp_path / "site")) == 2
    assert len(ir.read(tmp_path / "work" / "out.pb").graph) < len(ir.read(EXAMPLE).graph)


@pytest.mark.parametrize("is_shared", [False, True])
def test_kernels_run_when_neither_the_installation_nor_the_home_is_writable(is_shared, tmp_path):
    """A file where a folder should be stops even root. A cache that others can write to must not be used."""
    (tmp_path / "__pycache__").touch()
    (tmp_path / "job.py").write_text("from passman.ir.jit import kernel\nprint(kernel(lambda x: x + 1).compiled(1))")
    cache = tmp_path / f"passman-kernels-{os.getuid()}"
    if is_shared:
        cache.mkdir()
        cache.chmod(0o777)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    environment |= {"HOME": str(tmp_path / "__pycache__"), "TMPDIR": str(tmp_path)}
    assert python(tmp_path / "job.py", env=environment) == "2\n"
    assert any(cache.rglob("*.nbc")) != is_shared


@pytest.mark.parametrize("is_first", [True, False])
def test_tensorflow_may_be_imported_before_or_after(is_first):
    pytest.importorskip("tensorflow")
    steps = ["import tensorflow as tf", f"from passman import ir; data = ir.to_bytes(ir.read({str(EXAMPLE)!r}))"]
    check = "print(tf.compat.v1.GraphDef.FromString(data).node[-1].name)"
    assert python("-c", "; ".join([*(steps if is_first else reversed(steps)), check])) == "logits\n"
