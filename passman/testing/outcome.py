"""What a run of a module comes to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from passman.comparing.outcomes import Difference
from passman.evaluation import Array
from passman.ir import ModelError, Value


class RunError(ModelError):
    """A module failed to run, or its answer is not defined."""


class Unsupported(RunError):
    """A module needs an op or a dtype that the interpreter lacks."""


class Undefined(RunError):
    """A run left the range in which arithmetic may be rearranged, or in which kernels agree."""


@attrs.frozen(eq=False)
class Outcome:
    """What one step returned, and what else it did."""

    outputs: Mapping[str, Array]  # by key of the step's outputs
    variables: Mapping[str, Array]  # as the step left them, by shared name
    printed: tuple[str, ...]


@attrs.frozen(eq=False)
class Ruling:
    """What `passman compare` says of two modules, for each of several sets of feeds."""

    differences: Sequence[Sequence[Difference]]
    errors: Sequence[str]  # what the original raised, if anything
    was_compiled: bool


@attrs.frozen(eq=False)
class Trace:
    """An outcome, and what a comparison or a reduction needs to know of how it came about."""

    outcome: Outcome
    start: Mapping[str, Array]  # the variables before the step
    values: Mapping[tuple[str | None, Value], Array] = attrs.Factory(dict)  # the first of each, by function
    draws: tuple[str, ...] = ()  # the random nodes that ran
    trips: int = 0  # of all loops together
    had_choice: bool = False  # whether two effects were ever ready at once
    was_compiled: bool = False  # whether code that XLA compiled was seen to run
