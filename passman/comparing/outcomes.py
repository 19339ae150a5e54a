"""What one step of a model did, and where that differs from what another did."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from passman.comparing import rounding
from passman.comparing.inputs import Array
from passman.wording import shortened

THE_STEP = "the step"
_MARGIN = 8  # over the error that a nudged original shows
# Multiples of the tolerance, beyond which an error is reported however sensitive the original is.
_MOST_NOISE = 10
_MOST_AMPLIFICATION = 300


@attrs.frozen(eq=False)
class Outcome:
    outputs: Mapping[str, Array] = attrs.Factory(dict)  # by key of the step's outputs
    changed: Mapping[str, Array] = attrs.Factory(dict)  # the variables that the step changed, as it left them
    start: Mapping[str, Array] = attrs.Factory(dict)  # the variables before it, if any may change
    error: str | None = attrs.field(default=None, kw_only=True)  # its class, such as InvalidArgumentError
    cause: str = attrs.field(default="", kw_only=True)
    seconds: float = attrs.field(default=0.0, kw_only=True)

    @property
    def is_unfinished(self) -> bool:
        """Whether the step ran out of time or memory, which says nothing of the model's answer."""
        return self.error in ("DeadlineExceededError", "ResourceExhaustedError")

    @property
    def variables(self) -> dict[str, Array]:
        """As the step left them."""
        return {**self.start, **self.changed}


@attrs.frozen
class Difference:
    subject: str  # such as "output 'y'"
    how: str

    def __str__(self) -> str:
        return f"{self.subject} {self.how}"


@attrs.frozen(eq=False)
class Sensitivity:
    """How the original responds to small errors in its inputs and weights."""

    outcomes: Sequence[Outcome]  # with errors `exaggeration` times as large as rounding makes
    exaggeration: float
    training: Outcome | None  # with errors as large as rounding makes, if the step changes variables
    is_chaotic: bool  # whether it sums numbers so large that their order can decide the answer


@attrs.frozen(eq=False)
class Standard:
    """An outcome of the original, and how closely another must match it."""

    expected: Outcome
    epsilons: Mapping[str, float] = attrs.Factory(dict)  # see `Program`
    tolerance: float | None = None  # a fraction of an output's largest magnitude. By default, what suits its dtype
    has_offsets: bool = False  # see `Program`
    sensitivity: Sensitivity | None = None

    def differences(self, actual: Outcome) -> list[Difference]:
        expected = self.expected
        if (
            actual.error or expected.error
        ):  # how far a failed step got is not defined, so its variables are not compared
            return [Difference(THE_STEP, _errors(actual, expected))] * (actual.error != expected.error)
        return [*self._outputs(actual), *self._variables(actual)]

    def _outputs(self, actual: Outcome) -> Iterator[Difference]:
        for key, expected in self.expected.outputs.items():
            array = actual.outputs.get(key)
            if array is None or (array.dtype, array.shape) != (expected.dtype, expected.shape):
                how = "is missing" if array is None else rounding.difference(array, expected)
                if not self._is_unsettled(key):
                    yield Difference(f"the type of output {key!r}", how or "")
            elif how := self._values(key, array, expected):
                yield Difference(f"output {key!r}", how)

    def _values(self, key: str, actual: Array, expected: Array) -> str | None:
        if self.tolerance is not None:
            how = rounding.difference(actual, expected, self.tolerance)
            return None if not how or self._is_unsettled(key) else how
        eps = max(rounding.epsilon(expected.dtype), self.epsilons.get(key, 0.0)) if rounding.is_inexact(expected) else 0
        tolerance, errors = rounding.tolerance_for(eps), rounding.relative_errors(actual, expected)
        if self.has_offsets:  # the original rounds beside 1, however small its result, and no nudge shows that
            errors = np.where(rounding.distances(actual, expected) <= _MARGIN * eps, 0.0, errors)
        how = rounding.describe(actual, expected, errors, tolerance)
        if how and self.sensitivity:
            size = float(rounding.distances(actual, expected).max()) / max(rounding.largest(expected), 1.0) / tolerance
            return None if self._is_unsettled(key) or errors.max() <= self._leeway(key, size) else how
        return how

    def _leeway(self, key: str, size: float) -> float:
        """The relative error that the original's sensitivity accounts for, if that error is `size` tolerances.

        A smooth response shrinks with the nudge. A jump, as at a threshold or under a root near zero, does not: it
        changes the answer, and so excuses only an error that is tiny in any case, such as 1e-8 in place of 0.
        """
        assert self.sensitivity is not None
        responses = (errors[np.isfinite(errors)] for errors in self._responses(key) if errors is not None)
        response = _MARGIN * max((float(errors.max(initial=0)) for errors in responses), default=0.0)
        if size <= _MOST_NOISE or self.sensitivity.is_chaotic:
            return response
        return response / self.sensitivity.exaggeration if size <= _MOST_AMPLIFICATION else 0.0

    def _is_unsettled(self, key: str) -> bool:
        """Whether rounding alone decides an output's shape, its integers, or where it overflows."""
        if not (self.sensitivity and self.sensitivity.is_chaotic):
            return False
        return any(errors is None or np.isinf(errors).any() for errors in self._responses(key))

    def _responses(self, key: str) -> Iterator[Array | None]:
        """The relative errors in an output of each nudged run. None stands for another shape."""
        expected = self.expected.outputs[key]
        for outcome in self.sensitivity.outcomes if self.sensitivity else ():
            if (array := outcome.outputs.get(key)) is not None:
                yield rounding.relative_errors(array, expected) if array.shape == expected.shape else None

    def _variables(self, actual: Outcome) -> Iterator[Difference]:
        """A variable that only one of the two has counts if the original changes it. Others may have been folded."""
        ours, theirs = actual.variables, self.expected.variables
        usual = rounding.usual_update(self.expected.start, self.expected.changed)
        for name in filter(theirs.__contains__, {**self.expected.changed, **actual.changed}):
            if (
                how := self._update(name, ours[name], theirs[name], usual)
                if name in ours
                else "is missing or unchanged"
            ):
                yield Difference(f"variable {name!r}", how)

    def _update(self, name: str, actual: Array, expected: Array, usual: float) -> str | None:
        if not rounding.is_inexact(expected):
            return rounding.difference(actual, expected)
        start, other, jitter = self.expected.start.get(name, expected), None, 0.0
        if self.sensitivity:
            other = self.sensitivity.training
        if other and name in other.start:
            jitter = rounding.jitter(start, expected, other.start[name], other.variables[name])
        eps = max(rounding.epsilon(expected.dtype), *self.epsilons.values(), 0.0)
        tolerance = rounding.tolerance_for(eps) if self.tolerance is None else self.tolerance
        return rounding.update_difference(actual, expected, start, jitter, tolerance, usual)


def _errors(actual: Outcome, expected: Outcome) -> str:
    ours, theirs = (
        f"raises {each.error} ({shortened(' '.join(each.cause.split()), 200)})" if each.error else "succeeds"
        for each in (actual, expected)
    )
    return f"{ours}, but the original {theirs}"
