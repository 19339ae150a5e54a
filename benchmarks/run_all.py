"""Build the models and run every benchmark that needs only this machine. It takes a little over an hour.

python benchmarks/run_all.py FOLDER
"""

import subprocess
import sys
from pathlib import Path

LARGE = ["densenet201_train", "deep_10000", "deep_100000", "deep_1000000"]


def run(script: str, *arguments: object) -> bool:
    print(f"\n## {script}", *arguments, flush=True)
    return not subprocess.run([sys.executable, Path(__file__).with_name(script), *map(str, arguments)]).returncode


def report_page(model: Path, folder: Path) -> bool:
    options = ["-o", folder / model.name, "--report", page := folder / "report.html"]
    subprocess.run([sys.executable, "-m", "passman", "opt", model, *options], check=True)
    return run("report_page.py", page)


def without_tensorflow(folder: Path) -> Path:
    """A Python that has a wheel of passman, and only what that requires."""
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", Path(__file__).parents[1]], check=True)
    return folder / "bin/python"


def main(folder: Path) -> bool:
    zoo, others = folder / "zoo", folder / "others"
    if not others.exists() and not (
        run("zoo.py", zoo) and run("zoo.py", zoo, *LARGE) and run("other_models.py", others)
    ):
        return False
    bare = without_tensorflow(folder / "bare")
    met = [  # the quick ones first, so that a broken set-up shows early
        run("start_up.py"),
        run("load.py", zoo / "deep_100000.pb"),
        run("place.py", zoo / "densenet201_train.pb", zoo / "deep_100000.pb"),
        run("place_by_cost.py"),
        run("two_workers.py"),
        run("mark.py", zoo),
        run("cycles.py"),
        run("inference.py", "coverage", *sorted(set(zoo.glob("*.pb")) - set(zoo.glob("deep_*")))),
        run("scaling.py", zoo),
        run("growth.py"),
        run("large_variables.py"),
        run("fuzzing.py", "--seeds", 5, "--zoo", zoo),
        report_page(zoo / "densenet201_train.pb", folder),
        *(run("oracle.py", check, zoo) for check in ("accuracy", "memory", "repricing")),
        run("speed_up.py", zoo, "--bare", bare, "--chart", folder / "speed-up.svg"),
        run("speed_up.py", others, "--bare", bare),
        run("fallback.py", "speed", zoo),
        run("fallback.py", "memory"),
    ]
    run("oracle.py", "accuracy", others)  # the targets are for the zoo; this shows whether its results carry over
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
