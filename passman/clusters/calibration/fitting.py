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

_PROBE_SECONDS = 1.5e-3  # long enough to stand clear of the noise of starting a step
_MOST_COPIES = {False: 150, True: 8}  # compiled copies each take time to compile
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


def fit(samples: Sequence[Sample], cores: int, fixed_seconds: float, bytes_per_second: float | None = None) -> Rate:
    """The rate with the least squared relative error. Give `bytes_per_second` if the samples cannot tell it."""
    scalings = np.linspace(0, 1, 6).tolist() if cores > 1 else [0.0]
    known = Rate(bytes_per_second=bytes_per_second or float("inf"), fixed_seconds=fixed_seconds)
    unknowns = [(0,)] if bytes_per_second else [(0,), (1,), (0, 1)]
    options = itertools.product(scalings, unknowns)
    rates = [_solve(samples, cores, attrs.evolve(known, scaling=scaling), columns) for scaling, columns in options]
    return min(rates, key=lambda rate: sum(error**2 for error in _errors(rate, samples, cores)))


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
        works = [work_of(programs.op_of(probe)) for probe in family_probes]
        cases = [(probe, work, False) for probe, work in zip(family_probes, works, strict=True)]
        is_small = [work.nbytes < 2 * works[0].nbytes for work in works]
        cases += [
            (p, w, True)
            for p, w, small in zip(family_probes, works, is_small, strict=True)
            if p.can_compile and not small
        ]
        counts = [self._copies(work, compiled) for _, work, compiled in cases]
        modules = [
            programs.copies(probe, count, compiled) for (probe, _, compiled), count in zip(cases, counts, strict=True)
        ]
        idle, call, *costs = self._measure([programs.calls(1, 2), *modules])

        samples: dict[bool, list[Sample]] = {False: [], True: []}
        for (probe, work, compiled), count, cost in zip(cases, counts, costs, strict=True):
            arguments = self.profile.argument_seconds * (probe.has_weights and compiled)
            samples[compiled].append(
                Sample(work, max(_per(cost, call if compiled else idle, count) - arguments, _TINY))
            )
            if compiled:
                self.compile_times.append(cost.warm_up_seconds / count)
        fixed = 0.9 * min(sample.seconds for sample in samples[False])
        self._fit(self.profile.kernels, family, samples[False], fixed)
        if samples[True]:  # a library call costs XLA about what it costs TensorFlow, a fused loop far less
            is_library = FAMILIES[family].fusion is Fusion.NONE
            self._fit(self.profile.xla, family, samples[True], fixed if is_library else self.thunk_seconds)

    def finish(self) -> Profile:
        shape = (1, 36, 36, 64)
        _, narrow, wide = self._measure([programs.stencil(shape, 2), programs.stencil(shape, 5)])
        terms = 4 * (25 - 4)  # in four calls
        seconds = max(_per(wide, narrow, terms) - self.profile.argument_seconds, _TINY)
        self.profile.xla["fused"] = Rate(3 * 32 * 32 * 64 / seconds)  # a term is a slice, a product and a sum
        for table in (self.profile.kernels, self.profile.xla):
            table["default"] = attrs.evolve(
                table["elementwise"], ops_per_second=self.profile.xla["fused"].ops_per_second
            )
        return attrs.evolve(self.profile, compile_seconds=statistics.median(self.compile_times))

    def _fit(self, table: dict[str, Rate], family: str, samples: list[Sample], fixed: float) -> None:
        # A function's arithmetic grows with its traffic, so plain arithmetic says which part of its time is traffic.
        is_function = FAMILIES[family].parent == "elementwise" and FAMILIES[family].fusion is Fusion.LOOP
        rate = fit(samples, self.cores, fixed)
        if is_function:
            plain = table["elementwise"]
            traffic = plain.time(samples[-1].work.nbytes / 10, samples[-1].work.nbytes, 1)[0]
            rate = fit(samples, self.cores, fixed, samples[-1].work.nbytes / traffic)
        table[family] = rate
        self.errors += (np.expm1(error) for error in _errors(rate, samples, self.cores))

    def _copies(self, work: Work, compiled: bool) -> int:
        guess = built_in_profile("cpu").rate(work.families, compiled).time(work.ops, work.nbytes, self.cores)[0]
        return int(np.clip(_PROBE_SECONDS / max(guess, _TINY), 3, _MOST_COPIES[compiled]))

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
