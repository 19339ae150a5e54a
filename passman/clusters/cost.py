"""What a cluster reports about one step of a model."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

import attrs
from attrs import field


@attrs.frozen
class Span:
    """One node's run, or one tensor's transfer, on the timeline of a step. Times are in seconds from its start."""

    node: str
    op: str
    device: str  # or "SOURCE -> TARGET" for a transfer
    start: float
    seconds: float
    function: str | None = field(default=None, kw_only=True)
    depth: int = field(default=0, kw_only=True)  # of calls around it. A call's span covers those of its body
    repeats: int = field(default=1, kw_only=True)  # how often it ran, in a loop. `seconds` is their total
    # Whether it is on the chain of waits that decides the step time.
    is_critical: bool = field(default=False, kw_only=True)
    is_compiled: bool = field(default=False, kw_only=True)  # whether it is inside an XLA cluster
    is_call: bool = field(default=False, kw_only=True)  # whether its time is that of deeper spans
    live_bytes: int | None = field(default=None, kw_only=True)  # in use on its device while it runs
    nbytes: int | None = field(default=None, kw_only=True)  # the size of the tensor, for a transfer


@attrs.frozen
class Cost:
    """The price of one step."""

    step_seconds: float
    peak_bytes: Mapping[str, int] = field(factory=dict, kw_only=True)  # by device
    limit_bytes: Mapping[str, int] = field(factory=dict, kw_only=True)  # for each device whose memory is known
    out_of_memory: tuple[str, ...] = field(default=(), kw_only=True)  # the devices on which the step does not fit
    warm_up_seconds: float = field(default=0.0, kw_only=True)  # spent once, mostly compiling, and not part of a step
    # Half the width of an interval that very likely holds the true step time.
    noise_seconds: float = field(default=0.0, kw_only=True)
    is_measured: bool = field(default=False, kw_only=True)
    assumptions: tuple[str, ...] = field(default=(), kw_only=True)
    # From a guard, if the workload has more steps than this one: the costs of those whose shapes are known.
    other_steps: tuple[Cost, ...] = field(default=(), kw_only=True)
    # Called only if someone looks at `timeline`.
    make_timeline: Callable[[], Sequence[Span]] = field(default=tuple, kw_only=True, eq=False, repr=False)

    @functools.cached_property
    def timeline(self) -> Sequence[Span]:
        return self.make_timeline()

    @property
    def overall(self) -> Cost:
        """The geometric mean over the workload, in which a small step counts as much as a large one."""
        steps = [self, *self.other_steps]
        if not self.other_steps or not all(step.step_seconds for step in steps):
            return self
        mean = statistics.geometric_mean(step.step_seconds for step in steps)
        return Cost(
            mean,
            out_of_memory=tuple(dict.fromkeys(device for step in steps for device in step.out_of_memory)),
            warm_up_seconds=sum(step.warm_up_seconds for step in steps),
            noise_seconds=mean * math.hypot(*(step.noise_seconds / step.step_seconds for step in steps)) / len(steps),
            is_measured=self.is_measured,
        )

    def beats(self, other: Cost, margin: float = 0.0) -> bool:
        """Whether this is better by more than the noise, and by more than the fraction `margin`."""
        if bool(self.out_of_memory) != bool(other.out_of_memory):
            return not self.out_of_memory
        noise = math.hypot(self.noise_seconds, other.noise_seconds)
        return other.step_seconds - self.step_seconds > max(noise, margin * other.step_seconds)
