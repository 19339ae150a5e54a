"""Plumbing shared by the benchmarks: interleaved medians, and a table of ratios held against targets.

Absolute times drift from run to run, so contenders take turns and only ratios within one run are judged.
"""

import gc
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from rich import box
from rich.console import Console
from rich.table import Column, Table

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """The seconds that `work` takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def interleaved(contenders: Iterable[Callable[[], Mapping[str, float]]], rounds: int = 5) -> dict[str, float]:
    """Run the contenders in turn. Each times itself and returns named figures; the result is each name's median."""
    contenders, samples = list(contenders), defaultdict(list)
    for _ in range(rounds):
        for contender in contenders:
            gc.collect()
            for name, figure in contender().items():
                samples[name].append(figure)
    return {name: statistics.median(figures) for name, figures in samples.items()}


class Ratio(NamedTuple):
    """Two times in seconds, and the bounds that `numerator / denominator` should keep."""

    name: str
    numerator: float
    denominator: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def value(self) -> float:
        return self.numerator / self.denominator

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or float("inf"))


def report(title: str, ratios: Iterable[Ratio], numerator: str = "peer", denominator: str = "passman") -> bool:
    """Print the ratios as a Markdown table, and say whether all met their targets."""
    ratios = list(ratios)
    figures = (Column(header, justify="right") for header in (f"{numerator}, ms", f"{denominator}, ms", "ratio"))
    table = Table(title, *figures, "target", box=box.MARKDOWN)
    for ratio in ratios:
        bounds = [f"{sign} {bound:.3g}" for sign, bound in [(">=", ratio.at_least), ("<=", ratio.at_most)] if bound]
        verdict = f"{', '.join(bounds)}: {'met' if ratio.met else 'MISSED'}" if bounds else ""
        times = (f"{1000 * seconds:,.1f}" for seconds in (ratio.numerator, ratio.denominator))
        table.add_row(ratio.name, *times, f"{ratio.value:,.{1 + (ratio.value < 10)}f}", verdict)
    Console(width=160, markup=False).print(table)
    return all(ratio.met for ratio in ratios)
