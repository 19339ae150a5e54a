"""Time the probes, and find the rates that explain the times."""

from __future__ import annotations

import itertools
import platform
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from passman.clusters.base import Cluster, ClusterError, Settings
from passman.clusters.calibration import programs
from passman.clusters.calibration.probing import Probe, probes
from passman.clusters.cost import Cost
from passman.clusters.measured import LocalCluster
from passman.clusters.virtual import Profile, Rate, Work
from passman.clusters.virtual.hardware import FORMAT_VERSION, built_in_profile, local_cores, profile_to_toml
from passman.clusters.virtual.work import FAMILIES, Fusion, work_of
from passman.ir import Module

_PROBE_SECONDS = 2e-3  # long enough to stand clear of the noise of starting a step
_MOST_COPIES = {False: 150, True: 30}
_USUAL_SCALING = 0.7
OPS, BYTES = 0, 1
_TINY = 1e-9  # seconds: what a difference counts as when noise makes it negative


class Sample(NamedTuple):
    work: Work
    seconds: float


def calibrate(advance: Callable[[str, int], object]) -> tuple[Profile, float]:
    """This machine's profile, and the median relative error with which it gives back the measurements."""
    settings = Settings(disable_optimizer=True)  # it would merge or drop the copies of an op
    with LocalCluster(timing_seconds=0.7, stop_early=False, sessions=1, settings=settings) as machine:
        advance("overheads", 0)
        calibration = _Calibration(machine, local_cores())
        for family, family_probes in probes().items():
            advance(family, 0)
            calibration.fit_family(family, family_probes)
            advance(family, 1)
        return calibration.finish(), statistics.median(calibration.errors)


def cluster_file(profile: Profile) -> str:
    head = f'format_version = {FORMAT_VERSION}\n\n[[devices]]\nname = "CPU:0"\nprofile = "calibrated"\n\n'
    return f"{head}[profiles.calibrated]\n{profile_to_toml(profile, 'profiles.calibrated.')}"


def fit(samples: Sequence[Sample], cores: int, known: Rate, unknowns: Sequence[tuple[int, ...]]) -> Rate:
    """The rate with the least squared relative error. It solves for one of the `unknowns`, and takes the rest as `known`.

    A few sizes say little about scaling, because larger tensors also leave the cache, so a usual value is favoured.
    """
    options = itertools.product((0.3, 0.5, _USUAL_SCALING, 0.9), unknowns)
    rates = [_solve(samples, cores, attrs.evolve(known, scaling=scaling), columns) for scaling, columns in options]
    return min(rates, key=lambda r: sum(e**2 for e in _errors(r, samples, cores)) + (r.scaling - _USUAL_SCALING) ** 2)


def _solve(samples: Sequence[Sample], cores: int, known: Rate, columns: tuple[int, ...]) -> Rate:
    """Undo the effect of the cores on each time. What is left is linear in the work."""
    grid = np.geomspace(_TINY, 10, 400)
    parallel = [Rate(1.0, scaling=known.scaling).time(seconds, 0, cores)[0] for seconds in grid]
    serial = np.interp([sample.seconds - known.fixed_seconds for sample in samples], parallel, grid)
    work = np.array([(sample.work.ops, sample.work.nbytes) for sample in samples], np.float64)
    weights = 1 / (serial + known.fixed_seconds)
    unexplained = serial - work[:, 1] / known.bytes_per_second
    costs = np.linalg.lstsq(work[:, columns] * weights[:, None], unexplained * weights)[0]
    names = [("ops_per_second", "bytes_per_second")[column] for column in columns]
    return attrs.evolve(known, **{name: 1 / max(float(cost), 1e-12) for name, cost in zip(names, costs, strict=True)})


def _errors(rate: Rate, samples: Sequence[Sample], cores: int) -> list[float]:
    return [abs(float(np.log(rate.time(s.work.ops, s.work.nbytes, cores)[0] / s.seconds))) for s in samples]


class _Calibration:
    def __init__(self, machine: Cluster, cores: int) -> None:
        self.machine, self.cores, self.errors = machine, cores, list[float]()
        self.compile_times: list[float] = []
        self.idle = programs.chain("Identity", 0)
        loops = [programs.loop(200, compiled) for compiled in (False, True)]
        idle, views, one, many, wide, lowered, compiled = self._measure(
            [
                programs.chain("Snapshot", 1000),
                programs.calls(1, 2),
                programs.calls(41, 2),
                programs.calls(41, 22),
                *loops,
            ]
        )
        view, argument = _per(views, idle, 1000), _per(wide, many, 41 * 20)
        self.thunk_seconds = _per(compiled, one, 200 * 3)
        self.profile = Profile(
            source=f"fitted by `passman calibrate` on {platform.machine()} with {cores} cores",
            cores=cores,
            step_seconds=idle.step_seconds,
            call_seconds=max(_per(many, one, 40) - 3 * argument, _TINY),
            argument_seconds=argument,
            dtype_speed=built_in_profile("cpu").dtype_speed,
            # A trip has three loop variables of three nodes each, and five other nodes.
            kernels={"view": Rate(fixed_seconds=view), "control": Rate(fixed_seconds=_per(lowered, idle, 200 * 14))},
            xla={"view": Rate(), "control": Rate(fixed_seconds=self.thunk_seconds)},
        )

    def fit_family(self, family: str, family_probes: list[Probe]) -> None:
        """The smallest probe shows the fixed cost of a kernel, and the others its rates."""
        pairs = [(probe, work_of(programs.op_of(probe))) for probe in family_probes]
        cases = [(probe, work, False) for probe, work in pairs]
        # The work of a small compiled op is lost in the cost of calling it.
        cases += [(p, w, True) for p, w in pairs if p.can_compile and self._guess(w, True) > self.profile.call_seconds]
        counts = [int(np.clip(_PROBE_SECONDS / self._guess(w, c), 3, _MOST_COPIES[c])) for _, w, c in cases]
        modules = [programs.copies(p, count, c) for (p, _, c), count in zip(cases, counts, strict=True)]
        idle, calls, *costs = self._measure([programs.calls(30, 2), *modules])

        samples: dict[bool, list[Sample]] = {False: [], True: []}
        for (_, work, compiled), count, cost in zip(cases, counts, costs, strict=True):
            seconds = _per(cost, idle, count)
            samples[compiled].append(Sample(work, max(seconds - compiled * _per(calls, idle, 30), seconds / 4)))
            if compiled:
                self.compile_times.append(cost.warm_up_seconds)
        fixed = 0.9 * min(sample.seconds for sample in samples[False])
        self._fit(self.profile.kernels, family, samples[False], fixed)
        if samples[True]:  # a library call costs XLA about what it costs TensorFlow, a fused loop far less
            is_library = FAMILIES[family].fusion is Fusion.NONE
            self._fit(self.profile.xla, family, samples[True], fixed if is_library else self.thunk_seconds)

    def finish(self) -> Profile:
        shape = (1, 36, 36, 64)
        _, narrow, wide = self._measure([programs.stencil(shape, 2), programs.stencil(shape, 5)])
        terms = 8 * (25 - 4)  # in eight calls
        seconds = max(_per(wide, narrow, terms) - self.profile.argument_seconds, _TINY)
        self.profile.xla["fused"] = Rate(3 * 32 * 32 * 64 / seconds)  # a term is a slice, a product and a sum
        for table in (self.profile.kernels, self.profile.xla):
            table["default"] = attrs.evolve(
                table["elementwise"], ops_per_second=self.profile.xla["fused"].ops_per_second
            )
        return attrs.evolve(self.profile, compile_seconds=statistics.median(self.compile_times))

    def _fit(self, table: dict[str, Rate], family: str, samples: list[Sample], fixed: float) -> None:
        """Only for products and windows do arithmetic and traffic vary apart, so only there can both be solved for."""
        ancestry, known = Work(family).families, Rate(fixed_seconds=fixed)
        unknowns: list[tuple[int, ...]] = [(BYTES,)]
        if {"matmul", "depthwise", "pool"}.intersection(ancestry):
            unknowns = [(OPS,), (OPS, BYTES)]
        elif "elementwise" in ancestry and FAMILIES[family].fusion is Fusion.LOOP:
            known, unknowns = attrs.evolve(known, bytes_per_second=table["elementwise"].bytes_per_second), [(OPS,)]
        table[family] = fit(samples, self.cores, known, unknowns)
        self.errors += (np.expm1(error) for error in _errors(table[family], samples, self.cores))

    def _guess(self, work: Work, compiled: bool) -> float:
        return built_in_profile("cpu").rate(work.families, compiled).time(work.ops, work.nbytes, self.cores)[0]

    def _measure(self, modules: list[Module]) -> list[Cost]:
        """The cost of a step that does nothing, then of each module."""
        costs = []
        for price in self.machine.compare([self.idle, *modules]):
            if isinstance(price, ClusterError):
                raise price
            costs.append(price)
        return costs


def _per(longer: Cost, shorter: Cost, count: int) -> float:
    return max((longer.step_seconds - shorter.step_seconds) / count, _TINY)
