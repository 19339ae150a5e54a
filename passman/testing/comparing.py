"""Decide whether two modules give the same answers and have the same effects."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from passman.comparing.rounding import difference, nudged
from passman.evaluation import Array
from passman.ir import Module
from passman.testing import interpreter, tensorflow_runs
from passman.testing.inputs import Inputs
from passman.testing.interpreter import Conditions
from passman.testing.outcome import RunError, Trace, Unsupported

# Fractions of a result's largest magnitude. One counts if rounding moves the original by less than a tenth of it.
_TOLERANCES = (1e-4, 1e-3, 1e-2, 1e-1)
_MOST_RENAMED = 4  # random nodes. Each way to pair them with the original's is tried
_PRINTED = "what is printed"


@attrs.frozen(eq=False)
class Difference:
    text: str
    is_error: bool = False


@attrs.frozen(eq=False, slots=False)
class Comparison:
    """Two modules on one set of inputs. `difference` raises `RunError` if there is no telling."""

    before: Module
    after: Module
    inputs: Inputs
    most_trips: int = Conditions().most_trips
    in_tensorflow: bool = False

    def difference(self) -> Difference | None:
        try:
            return next(filter(None, map(self._judge, self._orders())), None)
        except Unsupported:
            if self.in_tensorflow or not tensorflow_runs.is_installed():
                raise
            return attrs.evolve(self, in_tensorflow=True).difference()

    def _orders(self) -> Iterator[int]:
        """A dropped control edge shows only if effects happen in an order that it forbade."""
        yield 0
        if self._first_run.had_choice:
            yield from (1, 2, 3)

    def _judge(self, order: int) -> Difference | None:
        expected, found = self._expected, None
        for draws_as in self._pairings():
            try:
                actual = self._run_after(order, draws_as) if order or draws_as else self._first_run
            except Unsupported:
                raise
            except RunError as error:
                return self._broken(error)
            found = self._between(actual, expected)
            if found is None:
                break
        return found

    def _broken(self, error: RunError) -> Difference:
        self._disturbed  # noqa: B018  (it raises if the original is itself on the edge of failing)
        return Difference(f"it no longer runs: {error}", is_error=True)

    def _pairings(self) -> Iterator[Mapping[str, str]]:
        """Ways to give the random nodes that a pass renamed the draws of those that are gone."""
        yield {}
        old, new = set(self._expected.draws), set(self._first_run.draws)
        gone, renamed = sorted(old - new), sorted(new - old)
        if gone and renamed:
            if len(gone) > _MOST_RENAMED:
                raise RunError("too many random nodes were renamed to tell which is which")
            for names in itertools.permutations(gone, min(len(gone), len(renamed))):
                yield dict(zip(renamed, names, strict=False))

    def _between(self, actual: Trace, expected: Trace) -> Difference | None:
        start, undefined = {**actual.start, **expected.start}, None
        ours = results(actual, start)
        for what, wanted in results(expected, start).items():
            if what not in ours:
                return Difference(f"{what} is missing")
            for tolerance in _TOLERANCES:
                if not (how := difference(ours[what], wanted, tolerance)):
                    break
                if not any(difference(results(run, start)[what], wanted, tolerance / 10) for run in self._disturbed):
                    return Difference(_describe(what, how, ours[what], wanted))
            else:
                undefined = what
        if undefined:
            raise RunError(f"{undefined} differs, but in the original too it turns on rounding or on a race")
        return None

    @functools.cached_property
    def _expected(self) -> Trace:
        return self._run(self.before, Conditions(most_trips=self.most_trips))

    @functools.cached_property
    def _first_run(self) -> Trace:
        return self._run_after(0, {})

    @functools.cached_property
    def _disturbed(self) -> list[Trace]:
        """The original with other rounding and other orders of effects. What differs among these is not defined."""
        if self.in_tensorflow:
            feeds, start = nudged(self.inputs.for_step(self.before)), nudged(self._expected.start)
            return [tensorflow_runs.trace(self.before, inputs) for inputs in (self.inputs, Inputs(feeds, start))]
        noises = (1, -1, 2, -2, 3, -3)
        conditions = (Conditions(order, noise, most_trips=self.most_trips) for order, noise in enumerate(noises))
        return [self._run(self.before, each) for each in conditions]

    def _run_after(self, order: int, draws_as: Mapping[str, str]) -> Trace:
        return self._run(self.after, Conditions(order, 0, draws_as, most_trips=4 * self._expected.trips + 200))

    def _run(self, module: Module, conditions: Conditions) -> Trace:
        if self.in_tensorflow:
            return tensorflow_runs.trace(module, self.inputs)
        return interpreter.trace(module, self.inputs, conditions)


def results(trace: Trace, start: Mapping[str, Array]) -> dict[str, Array]:
    """A variable that a run does not touch stays as it was."""
    variables = {**start, **trace.outcome.variables}
    return {
        **{f"output {key!r}": array for key, array in trace.outcome.outputs.items()},
        **{f"variable {name!r}": variables[name] for name in start},
        _PRINTED: np.array(trace.outcome.printed, object),
    }


def _describe(what: str, how: str, actual: Array, expected: Array) -> str:
    if max(actual.size, expected.size) > 12 or (actual.shape != expected.shape and what != _PRINTED):
        return f"{what} {how}"
    actual_text, expected_text = (" ".join(np.array2string(x, separator=", ").split()) for x in (actual, expected))
    return f"{what} is {actual_text}, not {expected_text}"
