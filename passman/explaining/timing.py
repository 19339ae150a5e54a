"""Where the time of a step goes, in any module that a run priced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from passman.clusters import Cost, Span
from passman.explaining.stages import Event, Place, Stage
from passman.explaining.trails import Fate, Trail
from passman.ir import Module, calls, directives
from passman.pipelines.combinators import Guard
from passman.results import Result

LANE_ARROW = " -> "


class Timing:
    """One timeline, by node. The `seconds` of a call run from its start to its end."""

    def __init__(self, module: Module, cost: Cost) -> None:
        self.cost, self.calls = cost, set[Place]()
        self.seconds, self.devices = defaultdict[Place, float](float), dict[Place, str]()
        self.by_device = defaultdict[str, float](float)  # each second of work once: in a compiled call, or in an op
        compiled = {(b.name, n.name): n for b in module.bodies() for n in calls.sites(b) if directives.must_compile(n)}
        inside = calls.reachable(module, (name for call in compiled.values() for name in calls.callees(module, call)))
        for span in cost.timeline:
            place = span.function, span.node
            if not is_transfer(span) and span.op != "call":  # the price of entering XLA is no one member's
                self.seconds[place] += span.seconds
                self.devices[place] = span.device
            if span.is_call:
                self.calls.add(place)
            if (place in compiled or not span.is_call) and not (span.is_compiled and span.function in inside):
                self.by_device[span.device] += span.seconds
        self.total = sum(self.by_device.values())


class Timings:
    def __init__(self, result: Result) -> None:
        self._result, self._known = result, dict[int, Timing | None]()
        self._scales: dict[tuple[Trail, Stage], dict[Place, float]] = {}

    def of(self, module: Module) -> Timing | None:
        """A simulated timeline is preferred to a measured one, which cannot see into calls."""
        if id(module) not in self._known:
            costs = sorted(self._costs(module), key=lambda cost: cost.is_measured)
            self._known[id(module)] = next((Timing(module, cost) for cost in costs if cost.timeline), None)
        return self._known[id(module)]

    def with_peaks(self, module: Module) -> Cost | None:
        """Simulated peaks are preferred to measured ones, which leave out the weights."""
        costs = (cost for cost in self._costs(module) if cost.peak_bytes)
        return min(costs, key=lambda cost: cost.is_measured, default=None)

    def last_seen(self, fate: Fate, trail: Trail) -> Timing | None:
        return self.of(trail.last_module(fate))

    def seconds(self, fate: Fate, trail: Trail) -> float:
        """In the module at the trail's end. The members of a compiled call divide its time among them."""
        timing = self.last_seen(fate, trail)
        if not timing or fate.is_removed or (fate.is_aside and trail.stages[-1].draft):
            return 0.0
        seconds = timing.seconds.get(fate.place, 0.0)
        if fate.end is None:
            return seconds
        if (trail, fate.end) not in self._scales:
            self._scales[trail, fate.end] = self._scale_by_call(trail, fate.end, timing)
        call = _call_of(fate.place, fate.end.events.get(fate.place, ()))
        return seconds * self._scales[trail, fate.end][call] if call else 0.0

    def device(self, fate: Fate, trail: Trail) -> str | None:
        """None for a node that takes no time."""
        timing = self.last_seen(fate, trail)
        return timing.devices.get(fate.place) if timing and not fate.is_removed else None

    def is_call(self, fate: Fate, trail: Trail) -> bool:
        timing = self.last_seen(fate, trail)
        return timing is not None and fate.place in timing.calls

    def _scale_by_call(self, trail: Trail, outlining: Stage, marked: Timing) -> dict[Place, float]:
        members, rest = defaultdict[Place, float](float), trail.after(outlining)
        for (function, name), events in outlining.events.items():
            if name and (call := _call_of((function, name), events)):
                members[call] += marked.seconds.get((function, name), 0.0)
        whole = {call: sum(self.seconds(fate, trail) for fate in rest.follow(call)) for call in members}
        return {call: whole[call] / seconds if seconds else 0.0 for call, seconds in members.items()}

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


def _call_of(place: Place, events: Sequence[Event]) -> Place | None:
    return next(((place[0], str(event.remark.details["call"])) for event in events if event.code == "compiled"), None)


def is_transfer(span: Span) -> bool:
    return LANE_ARROW in span.device
