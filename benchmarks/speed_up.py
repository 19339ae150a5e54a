"""How much faster the default pipeline makes each model, by the referee's method.

    python benchmarks/speed_up.py ZOO [NAME ...] [--chart FILE.svg] [--bare PYTHON] [--keep FOLDER]

`local` is held against the better of TensorFlow's two modes, and `virtual` against plain. Exits with 1 on a miss.
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
from models import Model, find, print_header, print_row
from timing import timed


class Row(NamedTuple):
    name: str
    plain: float  # milliseconds
    jit: float
    virtual: float
    local: float
    error: float
    search_seconds: float
    warm_up_seconds: float
    size: float  # of the larger result, over that of the input

    @property
    def over_plain(self) -> float:
        return self.plain / self.virtual

    @property
    def over_better(self) -> float:
        return min(self.plain, self.jit) / self.local


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def measure(model: Model, folder: Path, bare: str) -> Row:
    virtual = model.optimise(folder / f"{model.name}_virtual", python=bare)
    seconds, local = timed(lambda: model.optimise(folder / f"{model.name}_local", "--cluster=local"))
    figures = model.referee(virtual, local)
    error, warm_up = max(f["error"] for f in figures[2:]), figures[3]["first_three_steps_s"]
    size = max(map(size_of, (virtual, local))) / size_of(model.path)
    return Row(model.name, *(f["step_ms"] for f in figures), error, seconds, warm_up, size)


def verdict(title: str, ratios: list[float], least: float) -> bool:
    mean = statistics.geometric_mean(ratios)
    is_met = mean >= 1.3 and min(ratios) >= least
    print(
        f"{title}: geometric mean {mean:.2f} (>= 1.3), worst {min(ratios):.2f} (>= {least})", "" if is_met else "MISSED"
    )
    return is_met


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib import pyplot

    rows = sorted(rows, key=lambda row: row.plain / row.local)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, axes = pyplot.subplots(figsize=(7.5, 0.38 * len(rows) + 1), layout="constrained")
    series = [("passman --cluster local", "local", 0.2, "#1f6fb2"), ("TensorFlow's auto-JIT", "jit", -0.2, "#b9bec4")]
    for label, field, offset, colour in series:
        speeds = [row.plain / getattr(row, field) for row in rows]
        bars = axes.barh([n + offset for n in range(len(rows))], speeds, 0.38, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="#444", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_xlabel("speed, relative to plain TensorFlow")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.01)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None})


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the result here.")
@click.option("--bare", default=sys.executable, help="A Python with no TensorFlow, for the virtual cluster's runs.")
@click.option("--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="Keep the models here.")
def main(zoo: Path, names: tuple[str, ...], chart: Path | None, bare: str, keep: Path | None) -> None:
    rows = []
    times = (f"{mode}, ms" for mode in ("plain", "auto-JIT", "virtual", "local"))
    ratios = "virtual over plain", "local over the better"
    print_header("model", *times, *ratios, "error", "search, s", "warm-up, s", "size")
    for model in find(zoo, names):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(row := measure(model, keep or Path(scratch), bare))
        seconds = f"{row.search_seconds:.0f}", f"{row.warm_up_seconds:.1f}"
        print_row([*row[:5], row.over_plain, row.over_better, f"{row.error:.0e}", *seconds, row.size])
    if chart:
        draw(rows, chart)
    met = [
        verdict("virtual over plain", [row.over_plain for row in rows], 0.9),
        verdict("local over the better mode", [row.over_better for row in rows], 0.95),
        all(row.error <= 1e-4 for row in rows),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
