"""Where the time of a step goes, in any module that a run priced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from passman.clusters import Cost, Span
from passman.explaining.stages import Place
from passman.explaining.trails import Fate, Trail
from passman.ir import Module
from passman.pipelines.combinators import Guard
from passman.results import Result

LANE_ARROW = " -> "


class Timing:
    """One timeline, by node."""

    def __init__(self, cost: Cost) -> None:
        self.cost, self.total = cost, sum(span.seconds for span in cost.timeline if not span.is_call)
        self.seconds, self.devices = defaultdict[Place, float](float), dict[Place, str]()
        for span in cost.timeline:
            if not is_transfer(span) and span.op != "call":  # the price of entering XLA is no one member's
                self.seconds[span.function, span.node] += span.seconds
                self.devices[span.function, span.node] = span.device


class Timings:
    def __init__(self, result: Result) -> None:
        self._result, self._known = result, dict[int, Timing | None]()

    def of(self, module: Module) -> Timing | None:
        """A simulated timeline is preferred to a measured one, which cannot see into calls."""
        if id(module) not in self._known:
            costs = sorted(self._costs(module), key=lambda cost: cost.is_measured)
            self._known[id(module)] = next((Timing(cost) for cost in costs if cost.timeline), None)
        return self._known[id(module)]

    def with_peaks(self, module: Module) -> Cost | None:
        """Simulated peaks are preferred to measured ones, which leave out the weights."""
        costs = (cost for cost in self._costs(module) if cost.peak_bytes)
        return min(costs, key=lambda cost: cost.is_measured, default=None)

    def last_seen(self, fate: Fate, trail: Trail) -> Timing | None:
        return self.of(trail.last_module(fate))

    def seconds(self, fate: Fate, trail: Trail) -> float:
        timing = self.last_seen(fate, trail)
        return timing.seconds.get(fate.place, 0.0) if timing and not fate.is_removed else 0.0

    def _costs(self, module: Module) -> Iterator[Cost]:
        result = self._result
        pairs: list[tuple[Module | None, Cost | None]] = [
            (result.original, result.cost_before),
            (result.module, result.cost_after),
        ]
        for record in result.records:
            if not isinstance(record.pass_, Guard):  # whose `cost_before` is that of its baseline, not of its input
                pairs += [(record.before, record.cost_before), (record.after, record.cost_after)]
        return (cost for priced, cost in pairs if cost and priced is module)


def is_transfer(span: Span) -> bool:
    return LANE_ARROW in span.device
