"""Decide whether two modules give the same answers and have the same effects.

TensorFlow is the judge if it is there. The interpreter says how much rounding excuses, tries the orders of effects that
TensorFlow leaves open, and stands in where TensorFlow cannot run a module.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from passman.comparing import rounding
from passman.comparing.outcomes import THE_STEP
from passman.comparing.worker import one_line
from passman.ir import Module, directives, index, sequencing
from passman.ir.traits import Trait
from passman.testing import tensorflow_runs
from passman.testing.inputs import Inputs
from passman.testing.interpreter import Conditions
from passman.testing.leeway import Change, Leeway, results
from passman.testing.outcome import Ruling, RunError, Trace, Unsupported
from passman.testing.trials import finite_trials, trials
from passman.testing.values import ORDINARY, OTHER_BATCH

_MOST_RENAMED = 4  # random nodes. Each way to pair them with the original's is tried


@attrs.frozen(eq=False)
class Difference:
    text: str
    inputs: Inputs
    is_error: bool = False
    is_grapplers: bool = False  # whether the result does what the original would, if Grappler left that alone


@attrs.define(eq=False)
class Comparison:
    change: Change
    in_tensorflow: bool = attrs.field(default=False, init=False)  # whether it ran both modules
    was_compiled: bool = attrs.field(default=False, init=False)  # whether XLA's code was seen to run there
    _compared: int = attrs.field(default=0, init=False)
    _was_finite: bool = attrs.field(default=False, init=False)
    _doubt: RunError | None = attrs.field(default=None, init=False)

    def difference(self, given: Inputs) -> Difference | None:
        """The first difference on variations of these inputs. Raise `RunError` if none of them tells."""
        variations = trials(self.change.before, given, self.change.standard.is_strict)
        standard = self.change.standard
        if standard.is_strict and standard.uses_sessions:
            return self._as_served(variations)
        found = self._first(variations)
        if not found and not self._was_finite and len(variations) > 1:
            found = self._first(finite_trials(given))
        if not found and not self._compared and self._doubt:
            raise self._doubt
        return found

    def _as_served(self, variations: Sequence[Inputs]) -> Difference | None:
        """The standard of `passman compare`, in stock sessions. The interpreter adds the other orders of effects."""
        change = self.change
        if _has_order(change.before) and (found := self._among([(_Trial(change, variations[0]), None, None)])):
            return found
        ruling = _ruling(change, variations, with_grappler=(True, True))
        self.in_tensorflow, self.was_compiled = True, ruling.was_compiled
        first = variations[0]
        variables = {**tensorflow_runs.variables(change.before, first), **first.variables}
        for inputs, differences, error in zip(variations, ruling.differences, ruling.errors, strict=False):
            # A model that fails on every input is none. Nor does anybody rely on the error of a shape that cannot fit.
            if differences and not (error and (all(ruling.errors[1:] or [""]) or inputs.kind == OTHER_BATCH)):
                is_error = not error and differences[0].subject == THE_STEP
                inputs = attrs.evolve(inputs, variables=variables)
                is_grapplers = not _ruling(change, [inputs], with_grappler=(False, True)).differences[0]
                text = str(differences[0]) + "; it is Grappler that changes the original's" * is_grapplers
                return Difference(text, inputs, is_error, is_grapplers)
        if all(ruling.errors) and not self._compared:
            raise RunError(f"in TensorFlow: {one_line(ruling.errors[0])}")
        return None

    def _first(self, variations: Sequence[Inputs]) -> Difference | None:
        before, after = self.change.before, self.change.after
        cases = [_Trial(self.change, inputs) for inputs in variations]
        if not self.change.standard.uses_sessions or _has(before, Trait.RANDOM):  # a session draws other numbers
            found = self._among((case, None, None) for case in cases)
            if self._compared or not (isinstance(self._doubt, Unsupported) and self.change.standard.uses_sessions):
                return found
        elif _has_order(before):
            # A session tries one order of effects, and takes long to give up on a loop.
            ordinary = [case for case in cases if case.inputs.kind == ORDINARY] or cases
            if found := self._among((case, None, None) for case in ordinary):
                return found
        expected = tensorflow_runs.traces(before, variations)
        found = self._among(zip(cases, expected, tensorflow_runs.traces(after, variations, before), strict=True))
        if found or not (is_compiled(after) and any(directives.interface(f.attrs) for f in after.functions.values())):
            return found
        # Only Grappler swaps in an alternative. Where it changes the original's answers too, that is its own fault.
        usual, actual = (tensorflow_runs.traces(m, variations, before, with_grappler=True) for m in (before, after))
        rows = zip(cases, expected, usual, actual, strict=True)
        return self._among((case, plain, ours) for case, plain, theirs, ours in rows if case.is_alike(theirs, plain))

    def _among(
        self, rows: Iterable[tuple[_Trial, Trace | RunError | None, Trace | RunError | None]]
    ) -> Difference | None:
        for case, expected, actual in rows:
            try:
                if expected is None or actual is None or any(isinstance(x, Unsupported) for x in (expected, actual)):
                    found, expected = case.in_interpreter(), case.leeway.expected
                else:
                    found = case.in_tensorflow(expected, actual)
                    self.in_tensorflow |= isinstance(expected, Trace)
                    self.was_compiled |= isinstance(actual, Trace) and actual.was_compiled
            except RunError as error:
                self._doubt = self._doubt or error
                continue
            self._compared += 1
            self._was_finite = self._was_finite or (isinstance(expected, Trace) and _is_finite(expected))
            if found:
                return found
        return None


@attrs.frozen(eq=False, slots=False)
class _Trial:
    """A change on one set of inputs. Its methods raise `RunError` if there is no telling."""

    change: Change
    inputs: Inputs

    @functools.cached_property
    def leeway(self) -> Leeway:
        return Leeway(self.change, self.inputs)

    def is_alike(self, one: Trace | RunError, other: Trace | RunError) -> bool:
        if isinstance(one, RunError) or isinstance(other, RunError):
            return type(one) is type(other)
        return self.leeway.is_close(one, other)

    def in_tensorflow(self, expected: Trace | RunError, actual: Trace | RunError) -> Difference | None:
        if isinstance(expected, RunError):
            raise expected
        if isinstance(actual, Trace) and self.leeway.is_close(actual, expected):
            return None
        try:
            if isinstance(actual, RunError):
                self._check_not_onednn()
                return self._broken(actual)
            text = self.leeway.difference(actual, expected)
            if text and self.leeway.difference(self.leeway.expected, expected):
                raise RunError("TensorFlow and the interpreter disagree on the original")
        except Unsupported:
            return self._refereed()
        if text and not is_compiled(self.change.after):
            self._check_second_opinion()
        return Difference(text, self.inputs) if text else None

    def in_interpreter(self) -> Difference | None:
        """A dropped control edge shows only if effects happen in an order that it forbade."""
        return self._judge(0) or (next(filter(None, map(self._judge, (1, 2, 3))), None) if self._had_choice else None)

    def _check_second_opinion(self) -> None:
        """A sound rewrite may run into a kernel's own fault: oneDNN's Softmax loses a NaN, for one.

        So NumPy must see the difference too, or where it cannot tell, TensorFlow without oneDNN.
        """
        alone = attrs.evolve(self.change, standard=attrs.evolve(self.change.standard, uses_kernels=False))
        try:
            is_confirmed = _Trial(alone, self.inputs).in_interpreter() is not None
        except Unsupported:
            is_confirmed = self._is_seen_with_kernels() and not self._agrees_without_onednn()
        if not is_confirmed:
            raise RunError("the difference is between TensorFlow's kernels")

    def _is_seen_with_kernels(self) -> bool:
        """Op by op, where nothing is fused."""
        try:
            return self.in_interpreter() is not None
        except Unsupported:
            return True

    def _check_not_onednn(self) -> None:
        """It fuses a Pad into a convolution whatever their layout, and a sound rewrite may let the two meet."""
        is_suspect = _has(self.change.after, Trait.CONTRACTS) and not self._is_seen_with_kernels()
        if is_suspect and self._agrees_without_onednn(if_unsupported=True):
            raise RunError("the result fails in TensorFlow, but only with oneDNN")

    def _agrees_without_onednn(self, if_unsupported: bool = False) -> bool:
        """Some layouts have no other CPU kernel."""
        before, after = self.change.before, self.change.after
        expected = tensorflow_runs.reference_trace(before, self.inputs, before)
        if isinstance(expected, RunError):
            return if_unsupported
        return self.is_alike(tensorflow_runs.reference_trace(after, self.inputs, before), expected)

    def _refereed(self) -> Difference | None:
        [found] = _ruling(self.change, [self.inputs], with_grappler=(False, False)).differences
        return Difference(str(found[0]), self.inputs) if found else None

    def _judge(self, order: int) -> Difference | None:
        expected, text = self.leeway.expected, None
        for draws_as in self._pairings():
            try:
                actual = self._run(order, draws_as) if order or draws_as else self._first_run
            except Unsupported:
                raise
            except RunError as error:
                return self._broken(error)
            if (text := self.leeway.difference(actual, expected)) is None:
                break
        return Difference(text, self.inputs) if text else None

    def _broken(self, error: RunError) -> Difference:
        self.leeway.check_settled()
        return Difference(f"it no longer runs: {error}", self.inputs, is_error=True)

    def _pairings(self) -> Iterator[Mapping[str, str]]:
        """Ways to give the random nodes that a pass renamed the draws of those that are gone."""
        yield {}
        old, new = set(self.leeway.expected.draws), set(self._first_run.draws)
        gone, renamed = sorted(old - new), sorted(new - old)
        if gone and renamed:
            if len(gone) > _MOST_RENAMED:
                raise RunError("too many random nodes were renamed to tell which is which")
            for names in itertools.permutations(gone, min(len(gone), len(renamed))):
                yield dict(zip(renamed, names, strict=False))

    @property
    def _had_choice(self) -> bool:
        return self._first_run.had_choice

    @functools.cached_property
    def _first_run(self) -> Trace:
        return self._run(0, {})

    def _run(self, order: int, draws_as: Mapping[str, str]) -> Trace:
        return self.leeway.run(self.change.after, Conditions(order, draws_as=draws_as))


def _ruling(change: Change, starts: Sequence[Inputs], with_grappler: tuple[bool, bool]) -> Ruling:
    return tensorflow_runs.refereed(change.before, change.after, starts, change.standard.tolerance, with_grappler)


def is_compiled(module: Module) -> bool:
    return any(directives.XLA_MUST_COMPILE in index.attribute_names(body.graph) for body in module.bodies())


def _has(module: Module, trait: Trait) -> bool:
    return any(index.with_trait(body.graph, trait).any() for body in module.bodies())


def _has_order(module: Module) -> bool:
    """Whether it has effects, functions or Switch/Merge control flow."""
    return bool(module.functions) or bool(sequencing.sequenced(module.body()).any())


def _is_finite(trace: Trace) -> bool:
    return all(np.isfinite(x).all() for x in results(trace, trace.start).values() if rounding.is_inexact(x))
