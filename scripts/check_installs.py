"""Install the committed passman in each supported way, and optimise the example model from another folder.

    python scripts/check_installs.py [--python PATH]... [--way wheel|sdist|git]... [--tensorflow] [--lowest]

Each Python gets a fresh environment without TensorFlow, and each way an empty Numba cache. The wheel also runs from a
read-only installation, with and without a home folder. As root, whom permissions do not bind, those runs are made as
`nobody`, who must be able to reach the Python. Needs a package index, git, and the `build` package.
"""

import argparse
import configparser
import os
import pwd
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = ("wheel", "sdist", "git")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "PYTHON", "XDG"))}


def run(*command: object, **options: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"env": ENVIRONMENT, **options})
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def requirements(clone: Path) -> dict[str, str]:
    """What to give pip for each way. The wheel is built from the sdist."""
    dist = clone.with_name("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, clone)
    wheel, sdist = (str(*dist.glob(pattern)) for pattern in ("*.whl", "*.tar.gz"))
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


def lowest_versions(clone: Path) -> list[str]:
    """Each dependency at the lower bound that setup.cfg declares."""
    setup = configparser.ConfigParser()
    setup.read(clone / "setup.cfg")
    return [requirement.replace(">=", "==") for requirement in setup["options"]["install_requires"].split()]


def check_lowest(python: str, wheel: str, clone: Path, venv: Path) -> None:
    """The tests that need TensorFlow skip themselves: it asks for newer versions than passman does."""
    run(python, "-m", "venv", venv)
    run(venv / "bin" / "pip", "install", wheel, "pytest", *lowest_versions(clone))
    optimise("lowest versions", venv, clone / "examples" / "model.pb", venv)
    run(venv / "bin" / "pytest", "-q", "--ignore=tests/test_installs.py", "tests", cwd=clone)
    print("lowest versions: the tests pass")


def optimise(title: str, venv: Path, model: Path, cache: Path, **options: object) -> None:
    """Run the main job twice. The first run must fill `cache`, and the second must find there all that it needs."""
    seconds, outputs, kernels = [], [], []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder).chmod(0o777)
            start = time.perf_counter()
            run(venv / "bin" / "passman", "opt", model, "-o", "out.pb", cwd=folder, **options)
            seconds.append(time.perf_counter() - start)
            outputs.append(Path(folder, "out.pb").read_bytes())
        kernels.append({path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")})
    if not kernels[0] or kernels[0] != kernels[1]:
        sys.exit(f"{title}: the kernels are not cached in {cache}")
    if outputs[0] != outputs[1] or outputs[0] == model.read_bytes():
        sys.exit(f"{title}: the output is not optimised, or differs from run to run")
    print(f"{title}: ok. First run {seconds[0]:.1f} s, second {seconds[1]:.1f} s", flush=True)


def check_read_only(title: str, venv: Path, model: Path) -> None:
    user = pwd.getpwnam("nobody").pw_uid if os.getuid() == 0 else None
    for path in list(venv.rglob("*.nb[ci]")):
        path.unlink()
    run("chmod", "-R", "a+rX,a-w", venv)
    for variable, what in [("HOME", "a home"), ("TMPDIR", "no home")]:
        writable = Path(tempfile.mkdtemp(dir=venv.parent))
        writable.chmod(0o777)
        environment = {**ENVIRONMENT, "HOME": str(venv), variable: str(writable)}
        optimise(f"{title}, read-only, {what}", venv, model, writable, env=environment, user=user)
    run("chmod", "-R", "u+w", venv)


def check(python: str, ways: dict[str, str], with_tensorflow: bool, model: Path, venv: Path) -> None:
    run(python, "-m", "venv", venv)
    inside, version = venv / "bin" / "python", next((venv / "lib").iterdir()).name
    for way, requirement in ways.items():
        run(inside, "-m", "pip", "uninstall", "--yes", "passman-tf")
        run("rm", "-rf", venv / "lib" / version / "site-packages" / "passman")  # pip leaves the kernels
        run(inside, "-m", "pip", "install", requirement)
        run(inside, "-c", "import importlib.util; assert not importlib.util.find_spec('tensorflow')")
        optimise(f"{version}, {way}", venv, model, venv)
        if way == "wheel":
            check_read_only(f"{version}, {way}", venv, model)
    if with_tensorflow:
        run(inside, "-m", "pip", "install", "passman-tf[tensorflow]")
        for order in ("tensorflow, passman", "passman, tensorflow"):
            run(inside, "-c", f"import {order}; passman.read({str(model)!r}); tensorflow.ones(1)", cwd=venv)
        run(venv / "bin" / "passman", "cost", model, "--cluster", "local", cwd=venv)
        optimise(f"{version}, with TensorFlow", venv, model, venv)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", action="append", help="default: this one")
    parser.add_argument("--way", action="append", choices=WAYS, help="default: all")
    parser.add_argument("--tensorflow", action="store_true", help="add the tensorflow extra at the end, and run again")
    parser.add_argument("--lowest", action="store_true", help="also test the lowest declared dependencies")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scratch.chmod(0o755)
        run("git", "clone", ROOT, scratch / "clone")
        built, model = requirements(scratch / "clone"), scratch / "clone" / "examples" / "model.pb"
        for number, python in enumerate(given.python or [sys.executable]):
            ways = {way: built[way] for way in given.way or WAYS}
            check(python, ways, given.tensorflow, model, scratch / f"venv{number}")
        if given.lowest:
            check_lowest(sys.executable, built["wheel"], scratch / "clone", scratch / "lowest")


if __name__ == "__main__":
    main()
