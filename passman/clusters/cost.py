"""What a cluster reports about one step of a model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import attrs


@attrs.frozen
class Span:
    """One node's run, or one tensor's transfer, on the timeline of a step. Times are in seconds from its start."""

    node: str
    op: str
    device: str  # or "SOURCE -> TARGET" for a transfer
    start: float
    seconds: float
    function: str | None = None
    depth: int = 0  # of calls around it. A call's span covers those of its body
    repeats: int = 1  # how often it ran, in a loop. `seconds` is their total
    is_critical: bool = False  # whether it is on the chain of waits that decides the step time
    is_compiled: bool = False  # whether it is inside an XLA cluster
    is_call: bool = False  # whether its time is that of deeper spans
    live_bytes: int | None = None  # in use on its device while it runs


@attrs.frozen
class Cost:
    """The price of one step."""

    step_seconds: float
    peak_bytes: Mapping[str, int] = attrs.Factory(dict)  # by device
    out_of_memory: tuple[str, ...] = ()  # the devices on which the step does not fit
    warm_up_seconds: float = 0.0  # spent once, mostly compiling, and not part of a step
    noise_seconds: float = 0.0  # half the width of an interval that very likely holds the true step time
    is_measured: bool = False
    assumptions: tuple[str, ...] = ()
    # Gives the timeline, which is built only if someone looks.
    trace: Callable[[], Sequence[Span]] = attrs.field(default=tuple, eq=False, repr=False)

    @functools.cached_property
    def timeline(self) -> Sequence[Span]:
        return self.trace()

    def beats(self, other: Cost, margin: float = 0.0) -> bool:
        """Whether this is better by more than the noise, and by more than the fraction `margin`."""
        if bool(self.out_of_memory) != bool(other.out_of_memory):
            return not self.out_of_memory
        noise = math.hypot(self.noise_seconds, other.noise_seconds)
        return other.step_seconds - self.step_seconds > max(noise, margin * other.step_seconds)
