"""Compare two models at each step of a workload. TensorFlow runs in a worker, so either may crash or hang."""

from __future__ import annotations

import contextlib
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from passman.comparing.hard_inputs import hard_inputs, open_axes
from passman.comparing.inputs import Inputs, of_step
from passman.comparing.matching import counterpart
from passman.comparing.outcomes import THE_STEP, Difference, Outcome
from passman.comparing.programs import Program, SessionOptions, program_of
from passman.comparing.shrinking import shrink
from passman.comparing.worker import START_SECONDS, Worker, WorkerError
from passman.ir import ModelError, Module, PassmanError
from passman.ir.formats.trimming import has_object_graph
from passman.ir.workload import Arrays, Step, focused, workload

_A, _B = "A", "B"
_WARM_UP_STEPS, _FEWEST_ROUNDS = 3, 5
_SHRINKING_SECONDS = 20.0


@attrs.frozen(eq=False)
class Finding:
    inputs: Inputs | None  # None if the second model does not get as far as running
    differences: Sequence[Difference]


@attrs.frozen
class Speed:
    step_seconds: float
    warm_up_seconds: float  # what the first steps take beyond that


@attrs.define(eq=False)
class Verdict:
    """What came of one step, under one of TensorFlow's loaders."""

    step: Step
    loader: str
    checked: int = 0  # sets of inputs
    refused: int = 0  # those of them on which the first model raises an error
    findings: list[Finding] = attrs.Factory(list)
    smallest: Finding | None = None
    speeds: tuple[Speed, Speed] | None = None
    assumptions: list[str] = attrs.Factory(list)


@attrs.define(kw_only=True, eq=False)
class Comparison:
    options: SessionOptions = attrs.Factory(SessionOptions)
    tolerance: float | None = None
    timing_seconds: float = 3.0
    progress: Callable[[str], object] = str
    _worker: Worker | None = attrs.field(default=None, init=False)
    _loaded: tuple[Program, Program] | None = attrs.field(default=None, init=False)

    def run(self, first: Module, second: Module) -> list[Verdict]:
        """The workload is that of the first model, which must run on it."""
        try:
            self._call("caveats")  # without TensorFlow, neither model is to blame
            return [verdict for step in workload(first).steps for verdict in self._step(step, first, second)]
        finally:
            self._stop()

    def _step(self, step: Step, first: Module, second: Module) -> Iterator[Verdict]:
        first, verdict = focused(first, step), Verdict(step, "a session")
        choices, requests = of_step(first, step)
        original = attrs.evolve(program_of(first, choices[0].arrays), key=_A)
        try:
            candidate = attrs.evolve(program_of(counterpart(step, second), choices[0].arrays, first), key=_B)
        except ModelError as error:
            yield attrs.evolve(verdict, findings=[Finding(None, [Difference(THE_STEP, f"cannot run: {error}")])])
            return
        programs = original, candidate
        if ordinary := self._begin(verdict, programs, choices):
            trials = self._check(verdict, programs, [ordinary, *requests, *hard_inputs(first, ordinary.arrays)], first)
        yield verdict
        # This loader reads the object graph, and Grappler sees another graph under it. Its variables are out of reach.
        is_stateless = not any(each.writes_variables or each.keeps_other_state for each in programs)
        is_loadable = has_object_graph(first) and original.folder and candidate.folder
        if ordinary and step.name and is_stateless and is_loadable and not verdict.findings:
            verdict = Verdict(step, "tf.saved_model.load")
            programs = attrs.evolve(original, signature=step.name), attrs.evolve(candidate, signature=step.name)
            try:
                if self._begin(verdict, programs, [ordinary]):
                    self._check(verdict, programs, trials, first)
            except PassmanError as error:
                verdict.assumptions.append(f"nothing is checked under {verdict.loader}: {error}")
            yield verdict

    def _begin(self, verdict: Verdict, programs: tuple[Program, Program], choices: Sequence[Inputs]) -> Inputs | None:
        """Load both, and choose inputs that the first accepts. Give None if the second does not load."""
        self.progress(f"loading both models in {verdict.loader}")
        try:
            self._load(programs)
            outcomes = ((inputs, self._call("expected", inputs)) for inputs in choices)
            for inputs, outcome in outcomes:
                if not outcome.error:
                    verdict.assumptions += inputs.assumptions
                    return inputs
        except WorkerError as error:
            if error.culprit != _B:
                raise PassmanError(f"the first model does not run: {error}") from None
            verdict.findings.append(Finding(None, [Difference(THE_STEP, f"cannot be loaded: {error}")]))
            return None
        hint = "; check the shapes, or if made-up values are to blame, give real ones with --requests" * (
            not verdict.step.requests
        )
        raise PassmanError(f"the first model does not run: {outcome.cause}{hint}")

    def _check(
        self, verdict: Verdict, programs: tuple[Program, Program], trials: Sequence[Inputs], first: Module
    ) -> list[Inputs]:
        """Give the trials that the first model finished."""
        finished: list[Inputs] = []
        for inputs in trials:
            self.progress(f"trying {inputs.name}")
            try:
                self._load(programs)
                expected: Outcome = self._call("expected", inputs)
                if differences := self._call("check", _B, inputs):
                    verdict.findings.append(Finding(inputs, differences))
                if inputs is trials[0] and not any(each.subject == THE_STEP for each in differences):
                    verdict.speeds = self._speeds(inputs, verdict)
            except WorkerError as error:
                if error.culprit == _B:  # each more input could cost as long a wait, and so could shrinking this one
                    verdict.findings.append(Finding(inputs, [Difference(THE_STEP, f"fails: {error}")]))
                    verdict.checked, verdict.smallest = verdict.checked + 1, verdict.findings[-1]
                    return finished
                verdict.assumptions.append(f"the first model fails on {inputs.name}, so that is not checked: {error}")
                continue
            if not expected.is_unfinished:
                finished.append(inputs)
                verdict.checked, verdict.refused = verdict.checked + 1, verdict.refused + bool(expected.error)
        verdict.assumptions += self._call("caveats") if self._loaded else []
        if verdict.findings:
            verdict.smallest = self._shrunk(verdict.findings[0], programs, first)
        return finished

    def _speeds(self, inputs: Inputs, verdict: Verdict) -> tuple[Speed, Speed] | None:
        """Medians over shuffled rounds, so that a slow spell of the machine falls on both."""
        self.progress("timing")
        samples, shuffler = {_A: list[float](), _B: list[float]()}, random.Random(0)
        try:
            first = {key: self._call("first_steps", key, _WARM_UP_STEPS, inputs) for key in samples}
            deadline = time.monotonic() + self.timing_seconds
            while len(samples[_A]) < _FEWEST_ROUNDS or time.monotonic() < deadline:
                rounds = max(1, min(len(samples[_A]), int(0.1 / (min(first[_A]) + min(first[_B])))))
                order = [key for _ in range(rounds) for key in shuffler.sample(list(samples), 2)]
                for key, seconds in zip(order, self._call("time", order, inputs), strict=True):
                    samples[key].append(seconds)
        except WorkerError as error:  # a training step may diverge, and an iterator run out
            verdict.assumptions.append(f"nothing is timed, because the step cannot be repeated: {error}")
            return None
        a, b = (statistics.median(samples[key]) for key in samples)
        return Speed(a, sum(max(0, s - a) for s in first[_A])), Speed(b, sum(max(0, s - b) for s in first[_B]))

    def _shrunk(self, finding: Finding, programs: tuple[Program, Program], first: Module) -> Finding:
        assert finding.inputs is not None
        self.progress("looking for a smaller input")
        best, start, subject = finding, finding.inputs, finding.differences[0].subject

        def differs(arrays: Arrays) -> bool:
            nonlocal best
            inputs = attrs.evolve(start, arrays=arrays, is_hard=True)
            with contextlib.suppress(WorkerError):
                self._load(programs)
                if found := [each for each in self._call("check", _B, inputs) if each.subject == subject]:
                    best = Finding(inputs, found)
            return best.inputs is inputs

        shrink(start.arrays, open_axes(first, start.arrays), differs, _SHRINKING_SECONDS)
        return best

    def _load(self, programs: tuple[Program, Program]) -> None:
        if self._loaded is not programs:
            self._call("unload", [_A, _B])
            self._call("load_original", programs[0], self.tolerance)
            self._call("load", programs[1])
            self._loaded = programs

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            if self._worker is None:
                self._worker = Worker()
                self._worker.call("configure", self.options, timeout=START_SECONDS)
            return self._worker.call(method, *arguments, timeout=self.options.timeout_seconds)
        finally:
            if self._worker and not self._worker.stop.alive:
                self._stop()

    def _stop(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker, self._loaded = None, None
