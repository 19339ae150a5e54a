"""Decide whether a candidate does what the original does, on one set of inputs after another."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import attrs
import numpy as np

from passman.comparing import rounding
from passman.comparing.hard_inputs import hard_inputs
from passman.comparing.inputs import Array, Inputs, complete
from passman.comparing.outcomes import THE_STEP, Difference, Outcome, Sensitivity, Standard
from passman.comparing.programs import SessionOptions, program_of
from passman.ir import Module
from passman.wording import some

if TYPE_CHECKING:
    from passman.comparing.sessions import Session

# A difference counts if the original repeats itself this often, and the candidate never agrees. If the two are the
# same model, a coin that decides their answer passes this test once in 4 ** N tries.
_REPEATS, _REPEATS_IF_RANDOM = 2, 12
_NUDGES, _EXAGGERATION, _LARGEST_NUDGE = 3, 64, 1 / 16
_PATIENCE_SECONDS, _PATIENCE_STEPS = 3.0, 20  # a hard input may be a count of loop trips
_MOST_REMEMBERED_BYTES = 1 << 28


def first_difference(
    original: Module,
    candidate: Module,
    inputs: Iterable[Inputs] | None = None,
    *,
    variables: Mapping[str, Array] | None = None,
    options: SessionOptions | None = None,
) -> tuple[Inputs, Difference] | None:
    """Compare two modules in this process, by default on ordinary and hard inputs. `variables` are starting values."""
    from passman.comparing.sessions import Session  # it imports TensorFlow

    cases = None if inputs is None else list(inputs)
    first = cases[0] if cases else complete(original, {})
    programs = program_of(original, first.arrays), program_of(candidate, first.arrays, original)
    with Session(programs[0], options) as theirs, Session(programs[1], options) as ours:
        theirs.start_from(variables or {})
        referee = Referee(theirs)
        referee.admit(ours)
        ours.start_from(variables or {})
        for case in [first, *hard_inputs(original, first.arrays)] if cases is None else cases:
            for difference in referee.check(ours, case):
                return case, difference
    return None


class Referee:
    def __init__(self, original: Session, tolerance: float | None = None) -> None:
        self.original, self._tolerance = original, tolerance
        self.unstable = set[str]()  # the subjects on which the original does not agree with itself
        self.unfinished = set[str]()  # the names of the inputs on which it ran out of time or memory
        self.made_up = {} if original.program.is_restored else original.made_up_start()
        self._random = original.random_start()
        original.start_from(self.made_up)
        self._standards: dict[str, Standard] = {}  # by `_digest` of the inputs
        self._kernel_dependent: dict[str, set[str]] = {}  # subjects, likewise
        self.undefined = set[str]()  # the names of the inputs that have any
        self._slowest = 0.0

    def admit(self, candidate: Session) -> None:
        """Give a candidate those starting values of the original that chance decided. Its others are its own."""
        if self.made_up or self._random:
            shared = {name: value for name, value in self._random.items() if name in candidate.start}
            candidate.start_from(self.made_up | shared)

    def expected(self, inputs: Inputs) -> Outcome:
        """What the original does."""
        return self._standard(inputs).expected

    def check(self, candidate: Session, inputs: Inputs) -> list[Difference]:
        """Nothing is reported that rounding or chance accounts for."""
        standard = self._standard(inputs)
        if inputs.is_hard and standard.expected.is_unfinished:
            self.unfinished.add(inputs.name)
            return []
        if candidate.program.writes_variables and not standard.expected.start and not standard.expected.error:
            standard = attrs.evolve(standard, expected=attrs.evolve(standard.expected, start=self.original.start))
        actual = _afresh(candidate, inputs.arrays)
        if self._news(standard, actual) and not (standard.sensitivity or actual.error or standard.expected.error):
            standard = self._remember(inputs, attrs.evolve(standard, sensitivity=self._sensitivity(inputs, standard)))
        found = self._confirmed(self._news(standard, actual), standard, candidate, inputs)
        return [each for each in found if each.subject not in self._left_to_kernels(inputs, standard)]

    def caveats(self) -> list[str]:
        """What could not be checked so far."""
        texts = {
            "these variables have no values in the original, so theirs are made up": map(repr, self.made_up),
            "the original gives other values from run to run, so these are not checked": self.unstable,
            "the original runs out of time or memory on these inputs, so they are not checked": self.unfinished,
            "with Grappler off the original answers otherwise on these inputs, so they are not checked": self.undefined,
        }
        return [f"{text}: {some(found, 3)}" for text, names in texts.items() if (found := sorted(names))]

    def _news(self, standard: Standard, actual: Outcome) -> list[Difference]:
        """An output that was once seen to be random is not examined again."""
        known = self.unstable if self.original.program.is_random else ()
        return [each for each in standard.differences(actual) if each.subject == THE_STEP or each.subject not in known]

    def _confirmed(
        self, found: list[Difference], standard: Standard, candidate: Session, inputs: Inputs
    ) -> list[Difference]:
        program = self.original.program
        may_vary = program.is_random or (program.writes_variables and not program.keeps_other_state)  # writes may race
        for _ in range(_REPEATS_IF_RANDOM if may_vary else _REPEATS):
            if found:
                varying = {each.subject for each in standard.differences(_afresh(self.original, inputs.arrays))}
                self.unstable |= varying
                found = [each for each in found if each.subject not in varying]
            if found and may_vary:
                again = {each.subject for each in standard.differences(_afresh(candidate, inputs.arrays))}
                found = [each for each in found if each.subject in again]
        return found

    def _left_to_kernels(self, inputs: Inputs, standard: Standard) -> set[str]:
        """The subjects for which the graph does not say what becomes of a NaN, since TensorFlow itself has two answers.

        oneDNN's Relu turns a NaN into zero in some fusions, and keeps it in others.
        """
        floats = filter(rounding.is_inexact, inputs.arrays.values())
        if not inputs.is_large and all(np.isfinite(array).all() for array in floats):
            return set()
        if (key := _digest(inputs)) not in self._kernel_dependent:
            with self.original.unoptimised() as plain:
                plain.start_from(self.original.start)
                outcome = plain.outcome(inputs.arrays, seconds=_PATIENCE_SECONDS + _PATIENCE_STEPS * self._slowest)
            self._kernel_dependent[key] = {each.subject for each in standard.differences(outcome)} - {THE_STEP}
        if self._kernel_dependent[key]:
            self.undefined.add(inputs.name)
        return self._kernel_dependent[key]

    def _standard(self, inputs: Inputs) -> Standard:
        if standard := self._standards.get(_digest(inputs)):
            return standard
        patience = (_PATIENCE_SECONDS + _PATIENCE_STEPS * self._slowest) * inputs.is_hard
        expected = _afresh(self.original, inputs.arrays, seconds=patience)
        self._slowest = max(self._slowest, expected.seconds * (not inputs.is_hard))
        program = self.original.program
        return self._remember(inputs, Standard(expected, program.epsilons, self._tolerance, program.has_offsets))

    def _remember(self, inputs: Inputs, standard: Standard) -> Standard:
        """Every candidate meets the same inputs. The newest standard stays, whatever its size."""
        self._standards.pop(key := _digest(inputs), None)
        while sum(map(_size, self._standards.values())) > _MOST_REMEMBERED_BYTES:
            self._standards.popitem()
        self._standards[key] = standard
        return standard

    def _sensitivity(self, inputs: Inputs, standard: Standard) -> Sensitivity:
        program, start = self.original.program, self.original.start
        error = 4 * max(program.epsilons.values(), default=rounding.epsilon(np.float32))
        size = min(_EXAGGERATION * error, _LARGEST_NUDGE)

        def run(size: float, seed: int) -> Outcome:
            arrays, variables = (rounding.nudged(each, size, seed) for each in (inputs.arrays, start))
            return _afresh(self.original, arrays, variables, _PATIENCE_SECONDS + _PATIENCE_STEPS * self._slowest)

        outcomes = [Outcome(run(size, seed).outputs) for seed in range(_NUDGES) if program.outputs]
        training = run(error, 0) if standard.expected.changed else None
        return Sensitivity(outcomes, max(size / error, 1.0), training, inputs.is_large and program.has_sums)


def _afresh(
    session: Session, arrays: Mapping[str, Array], variables: Mapping[str, Array] | None = None, seconds: float = 0.0
) -> Outcome:
    if session.program.keeps_other_state and session.runs:
        session.reset()
    return session.outcome(arrays, variables, seconds)


@functools.lru_cache(1)
def _digest(inputs: Inputs) -> str:
    """Inputs that came from another process are equal, but not the same object."""
    digest = hashlib.sha256(inputs.name.encode(errors="replace"))
    for array in inputs.arrays.values():
        digest.update(repr((array.shape, array.tolist() if array.dtype.kind == "O" else None)).encode())
        digest.update(b"" if array.dtype.kind == "O" else array.tobytes())
    return digest.hexdigest()


def _size(standard: Standard) -> int:
    outcomes, sensitivity = [standard.expected], standard.sensitivity
    if sensitivity:  # a nudged step has its own starting values, as large again as what it changed
        outcomes += [*sensitivity.outcomes, *[sensitivity.training or Outcome()] * 2]
    return sum(array.nbytes for each in outcomes for array in (*each.outputs.values(), *each.changed.values()))
