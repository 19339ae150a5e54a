"""The clusters `local` and `remote`."""

from __future__ import annotations

import importlib.util
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
from attrs import field, validators

from passman.clusters.base import Cluster, ClusterError, Device, Settings
from passman.clusters.cost import Cost, Span
from passman.clusters.measured.inputs import Inputs, complete, read_arrays
from passman.clusters.measured.pool import LoadError, Pool
from passman.clusters.measured.programs import Program, program_of
from passman.clusters.measured.race import race
from passman.clusters.measured.traces import Trace
from passman.clusters.measured.worker import WorkerError
from passman.ir import ModelError, Module, UsageError

_WITHOUT_WEIGHTS = (
    "peak memory is what a step allocates, without the variables, constants and inputs that it starts with"
)


@attrs.define(eq=False)
class _Original:
    module: Module
    choices: list[Inputs]  # the first that the model accepts is used
    error: ClusterError | None = None


@attrs.frozen(eq=False)
class _Candidate:
    module: Module
    program: Program
    assumptions: tuple[str, ...]


@attrs.define(kw_only=True, eq=False, slots=False)
class MeasuredCluster(Cluster):
    inputs: Path | None = field(default=None, metadata={"help": "an .npz file of inputs; by default they are made up"})
    tolerance: float = field(
        default=1e-4,
        validator=validators.ge(0),
        metadata={"help": "the error allowed, as a fraction of an output's largest value"},
    )
    timing_seconds: float = field(
        default=12.0, validator=validators.ge(0), metadata={"help": "the most time for one comparison, after loading"}
    )
    stop_early: bool = field(default=True, metadata={"help": "stop timing a candidate once its rank is known"})
    sessions: int = field(
        default=6, validator=validators.ge(0), metadata={"help": "how many models stay loaded between comparisons"}
    )
    settings: Settings = attrs.Factory(Settings)

    _current_pool: Pool | None = field(default=None, init=False, repr=False)
    _original: _Original | None = field(default=None, init=False, repr=False)
    _failures: dict[str, ClusterError] = field(factory=dict, init=False, repr=False)  # by program
    _devices: Sequence[Device] | None = field(default=None, init=False, repr=False)
    _estimator: Cluster | None = field(default=None, init=False, repr=False)

    @property
    def devices(self) -> Sequence[Device]:
        if self._devices is None:
            self._devices = tuple(self._list_devices())
        return self._devices

    @property
    def estimator(self) -> Cluster:
        from passman.clusters.virtual import VirtualCluster  # it brings in Numba

        if self._estimator is None or self._estimator.settings != self.settings:
            self._estimator = VirtualCluster(map(str, self.device_names), settings=self.settings)
        return self._estimator

    def provision(self) -> None:
        self._pool.start()

    def shutdown(self) -> None:
        pool, self._current_pool, self._original, self._failures = self._current_pool, None, None, {}
        if pool:
            pool.stop()

    def initialize(self, module: Module) -> None:
        if self._original and self._original.module is module:
            return
        given = read_arrays(Path(self.inputs), module) if self.inputs else {}
        choices = [complete(module, given)]
        if any(array.dtype.kind in "iuO" for key, array in choices[0].arrays.items() if key not in given):
            choices.append(complete(module, given, cautious=True))
        self._original, self._failures = _Original(module, choices), {}
        if self._current_pool:
            self._current_pool.trim(0)
            self._current_pool.unstable = None

    def run(self, module: Module) -> Cost:
        [price] = self.compare([module])
        if isinstance(price, ClusterError):
            raise price
        return price

    def compare(
        self, modules: Sequence[Module], *, budget_seconds: float | None = None, progress: Callable[[str], object] = str
    ) -> list[Cost | ClusterError]:
        deadline = time.monotonic() + (float("inf") if budget_seconds is None else budget_seconds)
        entries: list[_Candidate | ClusterError] = []
        for number, module in enumerate(modules, 1):
            progress(f"loading candidate {number} of {len(modules)}")
            is_late = number > 2 and time.monotonic() > deadline - self.timing_seconds
            entries.append(self._enter(module, is_late))
        candidates = {entry.program.key: entry for entry in entries if isinstance(entry, _Candidate)}
        seconds = min(self.timing_seconds, max(deadline - time.monotonic(), self.timing_seconds / 4))
        prices = self._measure(list(candidates.values()), seconds, progress) | self._failures
        self._pool.trim(self.sessions)
        return [prices[entry.program.key] if isinstance(entry, _Candidate) else entry for entry in entries]

    @property
    def _target(self) -> str:
        return ""

    @property
    def _pool(self) -> Pool:
        """TensorFlow sizes its thread pools once in a process, so other settings need another worker."""
        pool = self._current_pool
        if pool is None or (pool.settings, pool.tolerance) != (self.settings, self.tolerance):
            if importlib.util.find_spec("tensorflow") is None:
                raise ClusterError("measuring needs TensorFlow: pip install 'passman-tf[tensorflow]'")
            if self.settings.timeout_seconds <= 0 or (self.settings.threads is not None and self.settings.threads < 1):
                raise UsageError("a cluster's threads and timeout_seconds must be more than 0")
            if pool:
                pool.stop()
            pool = self._current_pool = Pool(self._target, self.settings, self.tolerance)
            self._failures = {}
        return pool

    def _list_devices(self) -> list[Device]:
        devices: list[Device] = self._pool.call("devices")
        return devices

    def _candidate(self, module: Module) -> _Candidate:
        if self._original is None:
            inputs = complete(module, read_arrays(Path(self.inputs), module) if self.inputs else {})
            return _Candidate(module, program_of(module, inputs.arrays), inputs.assumptions)
        shared = self._original.choices[0]
        program = program_of(module, complete(module, shared.arrays).arrays, self._original.module)
        return _Candidate(module, program, shared.assumptions)

    def _enter(self, module: Module, is_late: bool) -> _Candidate | ClusterError:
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
        if is_late and candidate.program.key not in pool.first_steps.keys() | self._failures.keys():
            return ClusterError("the time budget ran out before it was measured")
        self._load(candidate)
        return candidate

    def _load_original(self) -> None:
        original = self._original
        while original and self._pool.unstable is None:
            if original.error:
                raise original.error
            try:
                self._pool.load_original(self._candidate(original.module).program)
            except LoadError as error:
                original.error = ClusterError(f"the original model does not run: {error}")
            except ClusterError as error:
                if len(original.choices) > 1:
                    del original.choices[0]
                else:
                    hint = "; if made-up inputs are to blame, give real ones as inputs=FILE.npz"
                    is_made_up = bool(original.choices[0].assumptions)
                    original.error = ClusterError(f"the original model does not run: {error}{hint * is_made_up}")

    def _load(self, candidate: _Candidate) -> None:
        if candidate.program.key not in self._failures:
            try:
                self._load_original()
                self._pool.load(candidate.program)
            except ClusterError as error:
                self._failures[candidate.program.key] = error

    def _measure(
        self, candidates: list[_Candidate], seconds: float, progress: Callable[[str], object]
    ) -> dict[str, Cost | ClusterError]:
        """Race the candidates. One that fails is struck off, and the others start again, reloaded if need be."""
        pool = self._pool
        while running := {c.program.key: c for c in candidates if c.program.key not in self._failures}:
            if lost := [candidate for key, candidate in running.items() if key not in pool.first_steps]:
                progress("loading again after a crash")
                self._load(lost[0])
                continue
            progress(f"timing {len(running)} candidate{'s' * (len(running) > 1)}")
            try:
                expected = {key: min(pool.first_steps[key]) for key in running}
                costs = race(expected, pool.time, seconds, self.stop_early)
                return {key: self._detail(cost, running[key]) for key, cost in costs.items()}
            except WorkerError as error:
                blamed = [error.culprit] if error.culprit and error.culprit in running else list(running)
                self._failures |= dict.fromkeys(blamed, error)
                pool.unload(blamed)
        return {}

    def _detail(self, cost: Cost, candidate: _Candidate) -> Cost:
        pool, key, assumptions = self._pool, candidate.program.key, list(candidate.assumptions)
        warm_up = sum(max(0.0, seconds - cost.step_seconds) for seconds in pool.first_steps[key])
        if unstable := pool.unstable:
            named = ", ".join(unstable[:3]) + (f" and {len(unstable) - 3} more" if unstable[3:] else "")
            assumptions.append(f"the original gives other values from run to run, so these are not checked: {named}")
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
    compiled = {node.name for body in module.bodies() for node in body if node.attrs.get("_XlaMustCompile")}

    def is_compiled(span: Span) -> bool:
        parts = span.node.split("/")
        return span.is_call and any("/".join(parts[first:]) in compiled for first in range(len(parts)))

    return [attrs.evolve(span, is_compiled=True, is_call=False) if is_compiled(span) else span for span in timeline]
