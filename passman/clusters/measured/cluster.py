"""The clusters `local` and `remote`."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs
from attrs import field, validators

from passman.clusters.base import Cluster, ClusterError, Device, Settings
from passman.clusters.cost import Cost, Span
from passman.clusters.measured.original import Candidate, Original
from passman.clusters.measured.pool import Pool, RunError, session_options
from passman.clusters.measured.race import race
from passman.clusters.measured.traces import Trace
from passman.comparing.inputs import Inputs, of_step, read_arrays
from passman.comparing.programs import SessionOptions, program_of
from passman.ir import ModelError, Module, Shape, directives
from passman.ir.workload import Arrays, Step, current_step, focused, workload

_TIMING_SECONDS = 12.0
_ROUNDS = 40  # with fewer, the noise of a busy machine hides a gain of a tenth
_OUT_OF_TIME = "the time budget ran out before it was measured; raise best-of's budget_seconds"
_WITHOUT_WEIGHTS = (
    "peak memory is what a step allocates, without the variables, constants and inputs that it starts with"
)


@attrs.define(kw_only=True, eq=False, slots=False)
class MeasuredCluster(Cluster):
    inputs: Path | None = field(default=None, metadata={"help": "an .npz file of inputs; by default they are made up"})
    tolerance: float | None = field(
        default=None,
        validator=validators.optional(validators.ge(0)),
        metadata={"help": "the error allowed, as a fraction of an output's largest value; by default, rounding"},
    )
    checking_seconds: float = field(
        default=30.0,
        validator=validators.ge(0),
        metadata={"help": "the most time for trying hard inputs on a candidate that wins"},
    )
    timing_seconds: float | None = field(
        default=None,
        validator=validators.optional(validators.ge(0)),
        metadata={"help": "the most time for one comparison, after loading; by default 12 s, or more for slow steps"},
    )
    stop_early: bool = field(default=True, metadata={"help": "stop timing a candidate once its rank is known"})
    sessions: int = field(
        default=6, validator=validators.ge(0), metadata={"help": "how many models stay loaded between comparisons"}
    )
    settings: Settings = attrs.Factory(Settings)

    _current_pool: Pool | None = field(default=None, init=False, repr=False)
    _model: Module | None = field(default=None, init=False, repr=False)  # as `initialize` got it
    _originals: dict[str, Original] = field(factory=dict, init=False, repr=False)  # by step
    _original: Original | None = field(default=None, init=False, repr=False)  # of the step that is being measured
    _failures: dict[str, ClusterError] = field(factory=dict, init=False, repr=False)  # by program
    _accepted: dict[str, Arrays] = field(factory=dict, init=False, repr=False)
    _devices: Sequence[Device] | None = field(default=None, init=False, repr=False)
    _estimator: Cluster | None = field(default=None, init=False, repr=False)

    @property
    def devices(self) -> Sequence[Device]:
        if self._devices is None:
            self._devices = tuple(self._list_devices())
        return self._devices

    @property
    def estimator(self) -> Cluster:
        from passman.clusters.virtual import VirtualCluster  # it is slow to import

        if self._estimator is None or self._estimator.settings != self.settings:
            self._estimator = VirtualCluster(map(str, self.device_names), settings=self.settings)
            self._estimator.is_described = self.is_described
        return self._estimator

    @property
    def session_options(self) -> SessionOptions:
        return session_options(self.settings, self._target)

    @property
    def accepted_inputs(self) -> Mapping[str, Arrays]:
        """By step, the inputs that the original was seen to run on. They outlast `shutdown`."""
        return self._accepted

    def provision(self) -> None:
        self._pool.start()

    def shutdown(self) -> None:
        pool, self._current_pool = self._current_pool, None
        self._model, self._original, self._originals, self._failures = None, None, {}, {}
        if pool:
            pool.stop()

    def initialize(self, module: Module) -> None:
        if module is not self._model:
            self._model, self._originals = module, {}
            self._turn_to(current_step(module))

    def run(self, module: Module) -> Cost:
        [price] = self.compare([module])
        if isinstance(price, ClusterError):
            raise price
        return price

    def compare(
        self, modules: Sequence[Module], *, budget_seconds: float | None = None, progress: Callable[[str], object] = str
    ) -> list[Cost | ClusterError]:
        deadline = time.monotonic() + (float("inf") if budget_seconds is None else budget_seconds)
        if modules:
            self._turn_to(current_step(modules[0]))
        entries: list[Candidate | ClusterError] = []
        for number, module in enumerate(modules, 1):
            progress(f"loading candidate {number} of {len(modules)}")
            is_late = number > 2 and time.monotonic() > deadline - self._timing_seconds(entries)
            entries.append(self._enter(module, is_late))
        candidates = {entry.key: entry for entry in entries if isinstance(entry, Candidate)}
        seconds = self._timing_seconds(entries)
        seconds = min(seconds, max(deadline - time.monotonic(), seconds / 4))
        costs = self._measure(list(candidates.values()), seconds, progress)
        if costs and self._original:
            self._vet_winner(self._original, candidates, costs, progress)
        prices: dict[str, Cost | ClusterError] = {**costs, **self._failures}
        self._pool.trim(self.sessions)
        return [prices[entry.key] if isinstance(entry, Candidate) else entry for entry in entries]

    @property
    def _target(self) -> str:
        return ""

    @property
    def _pool(self) -> Pool:
        """TensorFlow sizes its thread pools once in a process, so other settings need another worker."""
        pool, wanted = self._current_pool, (self.session_options, self.settings.warm_up_steps, self.tolerance)
        if pool is None or (pool.options, pool.warm_up_steps, pool.tolerance) != wanted:
            if pool:
                pool.stop()
            pool = self._current_pool = Pool(*wanted)
            self._failures.clear()
        return pool

    def _list_devices(self) -> list[Device]:
        devices: list[Device] = self._pool.call("devices")
        return devices

    def _timing_seconds(self, entries: Sequence[Candidate | ClusterError]) -> float:
        if self.timing_seconds is not None:
            return self.timing_seconds
        steps = (min(self._pool.first_steps.get(e.key, [0.0])) for e in entries if isinstance(e, Candidate))
        return max(_TIMING_SECONDS, _ROUNDS * sum(steps))

    def _turn_to(self, step: Step) -> None:
        """Candidates are compared with the original at their own step."""
        if self._model is None:
            return
        if str(step) not in self._originals:
            is_own = str(step) in map(str, workload(self._model).steps)
            module = focused(self._model, step if is_own else current_step(self._model))
            self._originals[str(step)] = Original(module, *self._inputs(module))
        if (original := self._originals[str(step)]) is not self._original:
            self._original, self._failures = original, {}
            if self._current_pool:
                self._current_pool.unload(list(self._current_pool.first_steps))

    def _inputs(self, module: Module) -> tuple[list[Inputs], list[Inputs]]:
        """The `inputs` option stands in for a step's requests. Of several steps, it serves those that it fits."""
        step = current_step(module)
        if self.inputs:
            given, shapes = read_arrays(Path(self.inputs), module), step.signature.shapes
            if all(shapes[key].is_compatible(Shape(array.shape)) for key, array in given.items()):
                step = attrs.evolve(step, requests=(given,))
            elif len(workload(module).steps) == 1:
                step = attrs.evolve(step, requests=(given,), assumptions=())
        return of_step(focused(module, current_step(module)), step)

    def _candidate(self, module: Module) -> Candidate:
        if self._original:
            return self._original.candidate(module)
        inputs = self._inputs(module)[0][0]
        return Candidate(module, program_of(module, inputs.arrays), inputs.assumptions)

    def _enter(self, module: Module, is_late: bool) -> Candidate | ClusterError:
        """Load and check a module. When time is up, only one that is loaded already can still take part."""
        pool = self._pool
        try:
            if not is_late:
                self._load_original()
            candidate = self._candidate(module)
        except ClusterError as error:
            return error
        except ModelError as error:
            return ClusterError(str(error))
        if is_late and candidate.key not in pool.first_steps.keys() | self._failures.keys():
            return ClusterError(_OUT_OF_TIME)
        self._load(candidate)
        return candidate

    def _load_original(self) -> None:
        if original := self._original:
            original.load(self._pool)
            self._accepted[str(current_step(original.module))] = original.choices[0].arrays

    def _load(self, candidate: Candidate) -> None:
        if candidate.key not in self._failures:
            try:
                self._load_original()
                self._pool.load(candidate.program)
            except ClusterError as error:
                self._failures[candidate.key] = error

    def _measure(
        self, candidates: list[Candidate], seconds: float, progress: Callable[[str], object]
    ) -> dict[str, Cost]:
        """Race the candidates. One that fails is struck off, and the others start again, reloaded if need be."""
        pool = self._pool
        while running := {c.key: c for c in candidates if c.key not in self._failures}:
            if lost := [candidate for key, candidate in running.items() if key not in pool.first_steps]:
                progress("loading again after a crash")
                self._load(lost[0])
                continue
            progress(f"timing {len(running)} candidate{'s' * (len(running) > 1)}")
            try:
                expected = {key: min(pool.first_steps[key]) for key in running}
                costs = race(expected, pool.time, seconds, self.stop_early)
                return {key: self._detail(cost, running[key]) for key, cost in costs.items()}
            except RunError as error:
                blamed = [error.culprit] if error.culprit and error.culprit in running else list(running)
                self._failures |= dict.fromkeys(blamed, error)
                pool.unload(blamed)
        return {}

    def _vet_winner(
        self,
        original: Original,
        candidates: Mapping[str, Candidate],
        costs: dict[str, Cost],
        progress: Callable[[str], object],
    ) -> None:
        """Only the fastest sound candidate is worth the hard inputs. The first of several is the one to beat."""
        first = next(iter(candidates))
        baseline = candidates[first] if len(candidates) > 1 and first in costs else None
        has_one_step = len(workload(original.module).steps) == 1  # else a slower one may still win overall
        for key in sorted(costs, key=lambda key: costs[key].step_seconds):
            if key == self._pool.original or candidates[key] is baseline:
                continue
            if baseline and has_one_step and costs[first].beats(costs[key]):  # a tie may be kept, but no loss
                return
            progress("trying hard inputs")
            try:
                if skipped := original.vet(self._pool, candidates[key], baseline, self.checking_seconds):
                    note = f"there was no time to try it on {skipped} of the hard inputs"
                    costs[key] = attrs.evolve(costs[key], assumptions=(*costs[key].assumptions, note))
                if has_one_step:
                    return
            except ClusterError as error:
                self._failures[key] = error

    def _detail(self, cost: Cost, candidate: Candidate) -> Cost:
        pool, key, assumptions = self._pool, candidate.key, list(candidate.assumptions)
        warm_up = sum(max(0.0, seconds - cost.step_seconds) for seconds in pool.first_steps[key])
        assumptions += pool.call("caveats")
        if self.settings.detailed_statistics or self.settings.peak_memory:
            trace: Trace = pool.call("trace", key)
            if self.settings.detailed_statistics:
                cost = attrs.evolve(cost, make_timeline=lambda: _mark_compiled(trace.timeline, candidate.module))
            if self.settings.peak_memory:
                cost = attrs.evolve(cost, peak_bytes=trace.peak_bytes)
                assumptions.append(_WITHOUT_WEIGHTS)
        return attrs.evolve(cost, warm_up_seconds=warm_up, assumptions=tuple(assumptions))


@attrs.define(kw_only=True, eq=False, slots=False)
class LocalCluster(MeasuredCluster):
    """This machine, measured by running the model in TensorFlow."""

    is_described = False  # the model may be deployed on other hardware than it is optimised on


@attrs.define(kw_only=True, eq=False, slots=False)
class RemoteCluster(MeasuredCluster):
    """TensorFlow servers, measured by running the model on them."""

    target: str = field(metadata={"help": "the server, as grpc://HOST:PORT"})
    connect_seconds: float = field(
        default=20.0, validator=validators.gt(0), metadata={"help": "how long to wait for it"}
    )

    @target.validator
    def _check_target(self, _: object, target: str) -> None:
        if not re.fullmatch(r"grpc://[^\s/]+:[0-9]{1,5}", target):
            raise ValueError(f"the target must look like grpc://host:port, not {target!r}")

    def provision(self) -> None:
        self._devices = self.devices

    @property
    def _target(self) -> str:
        return self.target

    def _list_devices(self) -> list[Device]:
        pool = self._pool
        try:
            devices: list[Device] = pool.call("devices", timeout=self.connect_seconds)
        except ClusterError as error:
            pool.stop()
            raise ClusterError(f"cannot reach {self.target} and all of its tasks: {error}") from None
        return devices


def _mark_compiled(timeline: Sequence[Span], module: Module) -> list[Span]:
    """TensorFlow reports a compiled call as any other, under its name behind those of the calls that it inlined."""
    compiled = {node.name for body in module.bodies() for node in body if directives.must_compile(node)}

    def is_compiled(span: Span) -> bool:
        parts = span.node.split("/")
        return span.is_call and any("/".join(parts[first:]) in compiled for first in range(len(parts)))

    return [attrs.evolve(span, is_compiled=True, is_call=False) if is_compiled(span) else span for span in timeline]
