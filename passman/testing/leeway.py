"""Whether two runs differ by more than rounding and races account for.

Beyond a fixed tolerance, the original is run again and again with errors added. What that moves may differ.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from passman.comparing import rounding
from passman.evaluation import Array
from passman.ir import DType, Module, UsageError, calls, traits
from passman.ir.traits import Trait
from passman.testing import interpreter, tensorflow_runs
from passman.testing.inputs import Inputs
from passman.testing.interpreter import Conditions, Noise
from passman.testing.interpreter.rounding import may_round
from passman.testing.outcome import RunError, Trace, Undefined

_MARGIN, _APPROXIMATE_MARGIN = 8, 2  # over the error that a disturbed run shows
_PAIRS, _PAIRS_IF_LARGE, _LARGE = 12, 3, 200  # of opposite disturbed runs; nodes
_NEGLIGIBLE = 0.01  # of the tolerance: an error that never counts, however small the result
_MOST_OWN_ERROR = 0.01  # that a result's own rounding excuses
_MOST_COMPARABLE = 0.1  # an error that is excused, but above this, means that nothing was learnt
_FLOAT32 = rounding.epsilon(np.float32)
PRINTED = "what is printed"


@attrs.frozen
class Standard:
    """How answers are judged."""

    tolerance: float | None = None  # for a pass that is approximate on purpose
    is_strict: bool = False
    uses_kernels: bool = attrs.Factory(tensorflow_runs.is_installed)  # TensorFlow's, where the interpreter has none
    uses_sessions: bool = attrs.Factory(lambda self: self.uses_kernels, takes_self=True)  # for whole modules
    most_trips: int = Conditions().most_trips

    def __attrs_post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < 1:
            raise UsageError(f"the tolerance is a fraction of a result, so it must be below 1, not {self.tolerance}")


@attrs.frozen(eq=False, slots=False)
class Change:
    """A module, and what a pass made of it."""

    before: Module
    after: Module
    standard: Standard

    @functools.cached_property
    def epsilon(self) -> float:
        """Of the shortest float in which the original rounds, but at least that of float32."""
        return max(_FLOAT32, *_epsilons(self.before), 0.0)

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether neither module rounds. Then not even the last bit may differ."""
        return self.standard.tolerance is None and not _epsilons(self.before) and not _epsilons(self.after)

    @functools.cached_property
    def rewritten(self) -> frozenset[tuple[str | None, str]]:
        """The nodes that are gone or have another op, and whose readers are still there."""
        found = set[tuple[str | None, str]]()
        for body in self.before.bodies():
            is_there = body.name is None or body.name in self.after.functions
            ops = {node.name: node.op for node in self.after.body(body.name)} if is_there else {}
            read = (value.node for node in body if ops.get(node.name) == node.op for value in node.inputs)
            found.update((body.name, name) for name in read if ops.get(name) != body.graph[name].op)
        return frozenset(found)


def _epsilons(module: Module) -> list[float]:
    nodes = (node for body in module.bodies() for node in body if not calls.callees(module, node))
    rounded = (node for node in nodes if may_round(node.op) or traits.has(node.op, Trait.WRITES_VARIABLE))
    dtypes = {node.attrs.get("T", node.attrs.get("dtype")) for node in rounded if node.inputs}
    return [rounding.epsilon(each.numpy) for each in dtypes if isinstance(each, DType) and each.is_float and each.numpy]


@attrs.frozen(eq=False, slots=False)
class Leeway:
    """For one change and one set of inputs. Its methods raise `RunError` if there is no telling."""

    change: Change
    inputs: Inputs
    _runs: dict[tuple[bool, int], Trace] = attrs.field(factory=dict, init=False)

    def run(self, module: Module, conditions: Conditions) -> Trace:
        standard = self.change.standard
        trips = standard.most_trips if module is self.change.before else 4 * self.expected.trips + 200
        conditions = attrs.evolve(conditions, most_trips=trips, may_use_tensorflow=standard.uses_kernels)
        return interpreter.trace(module, self._fixed, conditions)

    @functools.cached_property
    def expected(self) -> Trace:
        """The interpreter's run of the original."""
        return self.run(self.change.before, Conditions())

    def check_settled(self) -> None:
        """Raise if the original is itself on the edge of failing."""
        for _ in self._disturbed(is_original=True):
            pass

    def is_close(self, actual: Trace, expected: Trace) -> bool:
        """Whether the two agree within the fixed tolerance."""
        return all(
            x is not None and _type(x) == _type(wanted) and not self._beyond_tolerance(x, wanted).any()
            for _, x, wanted in _paired(actual, expected)
        )

    def difference(self, actual: Trace, expected: Trace) -> str | None:
        unsettled = None
        for what, array, wanted in _paired(actual, expected):
            if array is None:
                return f"{what} is missing"
            if _type(array) != _type(wanted):
                if all(_type(other) == _type(wanted) for other in self._others(what, is_original=True)):
                    how = rounding.difference(array, wanted)
                    return _spelt_out(what, array, wanted) if what == PRINTED else f"{what} {how}"
                unsettled = what
            elif (wrong := self._beyond_tolerance(array, wanted)).any():
                if (wrong := self._unexcused(what, array, wanted, wrong)).any():
                    return _describe(what, array, wanted, wrong)
                if rounding.distances(array, wanted).max() > _MOST_COMPARABLE * max(rounding.largest(wanted), 1):
                    unsettled = what
        if unsettled:
            raise RunError(f"{unsettled} differs, but in the original too it turns on rounding or on a race")
        return None

    @functools.cached_property
    def _fixed(self) -> Inputs:
        """The feeds go by what the original declares."""
        return attrs.evolve(self.inputs, feeds=self.inputs.for_step(self.change.before))

    def _beyond_tolerance(self, actual: Array, expected: Array) -> Array:
        if not rounding.is_inexact(expected):
            return np.asarray(actual != expected)
        if actual.tobytes() == expected.tobytes():
            return np.zeros(expected.shape, bool)
        apart = rounding.distances(actual, expected)
        if self.change.is_exact:
            return np.asarray(apart > 0)
        tolerance = rounding.tolerance_for(max(self.change.epsilon, rounding.epsilon(expected.dtype)))
        allowed = max(
            _NEGLIGIBLE * tolerance, (self.change.standard.tolerance or 0) * max(rounding.largest(expected), 1)
        )
        return np.asarray((rounding.relative_errors(actual, expected) > tolerance) & (apart > allowed))

    def _unexcused(self, what: str, actual: Array, expected: Array, wrong: Array) -> Array:
        """The elements that no disturbed run moves nearly as far."""
        apart, standard = rounding.distances(actual, expected), self.change.standard
        plain = results(self.expected, self.expected.start).get(what, expected)
        margin = _APPROXIMATE_MARGIN if standard.tolerance and self.change.epsilon == _FLOAT32 else _MARGIN
        for other in self._others(what, is_original=True):
            wrong = wrong & (apart > margin * _spread(other, plain, expected))
            if not wrong.any():
                return wrong
        # The result may round where the original is exact. That tips thresholds, but must cost few digits.
        is_small = (apart <= _MOST_OWN_ERROR * max(rounding.largest(expected), 1)) & (not standard.is_strict)
        is_step = apart > _MOST_COMPARABLE * rounding.largest(expected)
        for other in self._others(what, is_original=False):
            if _type(other) == _type(expected):
                wrong = wrong & ~(is_step & (rounding.distances(other, expected) < apart / 100))
                wrong = wrong & ~(is_small & (apart <= _MARGIN * _spread(other, actual, expected)))
        return wrong

    def _others(self, what: str, is_original: bool) -> Iterator[Array]:
        found = (results(run, self.expected.start).get(what) for run in self._disturbed(is_original))
        return (array for array in found if array is not None)

    def _disturbed(self, is_original: bool) -> Iterator[Trace]:
        """Runs with other rounding, and for the original with other orders of effects."""
        module = self.change.before if is_original else self.change.after
        pairs = _PAIRS_IF_LARGE if len(module.graph) > _LARGE or not is_original else _PAIRS
        for number, seed in enumerate(sign * pair for pair in range(1, pairs + 1) for sign in (1, -1)):
            if (is_original, seed) not in self._runs:
                with contextlib.nullcontext() if is_original else self._if_it_runs():
                    conditions = Conditions(number * is_original, self._noise(seed, is_original))
                    self._runs[is_original, seed] = self.run(module, conditions)
            if (is_original, seed) not in self._runs:
                return
            yield self._runs[is_original, seed]

    def _noise(self, seed: int, is_original: bool) -> Noise:
        change, tolerance = self.change, self.change.standard.tolerance
        approximate = change.rewritten if is_original and tolerance else ()
        return Noise(seed, change.standard.is_strict, change.epsilon, approximate, tolerance or 0.0)

    @contextlib.contextmanager
    def _if_it_runs(self) -> Iterator[None]:
        """An overflow that only the result has is its fault, except in short floats, which have no room to spare."""
        try:
            yield
        except RunError as error:
            if isinstance(error, Undefined) and "overflows" in error.cause and self.change.epsilon > _FLOAT32:
                raise


def results(trace: Trace, start: Mapping[str, Array]) -> dict[str, Array]:
    """A variable that a run does not touch stays as it was."""
    variables = {**start, **trace.outcome.variables}
    return {
        **{f"output {key!r}": array for key, array in trace.outcome.outputs.items()},
        **{f"variable {name!r}": variables[name] for name in start},
        PRINTED: np.array(trace.outcome.printed, object),
    }


def _paired(actual: Trace, expected: Trace) -> Iterator[tuple[str, Array | None, Array]]:
    start = {**actual.start, **expected.start}
    ours = results(actual, start)
    return ((what, ours.get(what), wanted) for what, wanted in results(expected, start).items())


def _type(array: Array) -> object:
    return array.dtype, array.shape


def _spread(other: Array, plain: Array, like: Array) -> Array:
    is_alike = _type(other) == _type(plain) == _type(like)
    return rounding.distances(other, plain) if is_alike else np.full(like.shape, np.inf)


def _describe(what: str, actual: Array, expected: Array, wrong: Array) -> str:
    if expected.size <= 12:
        return _spelt_out(what, actual, expected)
    return f"{what} {rounding.describe(actual, expected, np.where(wrong, rounding.distances(actual, expected), 0), 0)}"


def _spelt_out(what: str, actual: Array, expected: Array) -> str:
    actual_text, expected_text = (" ".join(np.array2string(x, separator=", ").split()) for x in (actual, expected))
    return f"{what} is {actual_text}, not {expected_text}"
