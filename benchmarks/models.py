"""The models in a folder written by zoo.py or other_models.py, and the commands that the benchmarks run on them."""

import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from passman import ir


class Model(NamedTuple):
    path: Path
    interface: dict

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def target(self) -> list[str]:
        """The options that tell passman what one step is."""
        feeds = [f"--feed={name}={','.join(map(str, spec['shape']))}" for name, spec in self.interface["feeds"].items()]
        return [*feeds, *(f"--fetch={name}" for name in self.interface["fetches"])]

    def read(self, variant: Path | None = None) -> ir.Module:
        shapes = {name: ir.Shape(spec["shape"]) for name, spec in self.interface["feeds"].items()}
        return ir.with_step(ir.read(variant or self.path), shapes, self.interface["fetches"])

    def optimise(self, output: Path, *options: str, python: str = sys.executable) -> Path:
        output = output.with_suffix(self.path.suffix)
        command = [python, "-m", "passman", "opt", self.path, "-o", output, *self.target, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return output

    def referee(self, *candidates: Path, script: str = "referee.py", python: str = sys.executable) -> list[dict]:
        """The referee's figures for plain, auto-JIT and each candidate, from a process of their own."""
        command = [python, Path(__file__).with_name(script), self.path, *candidates]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"the referee failed on {self.name}:\n{done.stderr[-2000:]}")
        return list(json.loads(done.stdout.splitlines()[-1]).values())


def find(folder: Path, names: Sequence[str] = ()) -> list[Model]:
    """By default, all but the large graphs that are only for timing passes."""
    names = names or sorted(p.stem for p in folder.glob("*.json") if not p.stem.startswith(("deep_", "densenet201")))
    paths = (folder / name if (folder / name).is_dir() else folder / f"{name}.pb" for name in names)
    return [Model(path, json.loads(path.with_suffix(".json").read_text())) for path in paths]


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")
