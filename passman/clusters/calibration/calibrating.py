"""Time the probes, and fit a profile to the times."""

from __future__ import annotations

import math
import platform
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

import attrs

from passman.clusters.base import ClusterError, Settings
from passman.clusters.calibration import programs
from passman.clusters.calibration.fitting import BYTES, OPS, Sample, errors, fit
from passman.clusters.calibration.probing import Probe, probes
from passman.clusters.cost import Cost
from passman.clusters.measured import LocalCluster
from passman.clusters.virtual import Profile, Rate, Work
from passman.clusters.virtual.rates import FORMAT_VERSION, built_in_profile, local_cores, profile_to_toml
from passman.clusters.virtual.work import FAMILIES, Fusion
from passman.clusters.virtual.work_rules import work_of
from passman.ir import Module

_PROBE_SECONDS = 4e-3  # long enough to stand clear of the noise of starting a step
_TIMING_SECONDS = 35.0
_MOST_COPIES = {False: 100, True: 12}
_LEAST_COMPILED_SECONDS = 8e-6  # less work than this is lost in the cost of calling it
_TINY = 1e-9  # seconds: what a difference counts as when noise makes it negative
_HEADROOM = 2.0  # how far arithmetic alone may outrun the fastest probe
_STENCIL = (1, 36, 36, 64)

Costs = Mapping[Hashable, Cost]
Show = Callable[[str, float], object]


class _Trial(NamedTuple):
    probe: Probe
    family: str
    work: Work
    compiled: bool
    copies: int
    calls: int


def calibrate(show: Show) -> tuple[Profile, float]:
    """This machine's profile, and the median relative error with which it gives back the measurements.

    `show` is told what is going on, and by what share of the whole that has advanced the job.
    """
    trials = dict(_trials())
    costs = _measure(_overhead_programs() | trials, show)
    profile, misses = _overheads(costs), list[float]()
    for (family, compiled), samples in _samples(list(trials), costs).items():
        table = profile.xla if compiled else profile.kernels
        rate = _fit_family(family, samples, table, compiled)
        misses += errors(rate, samples, profile.cores)
        # Within one compiled function the threads stay awake from kernel to kernel.
        table[family] = attrs.evolve(rate, handoff_seconds=0.0) if compiled else rate
    for table in (profile.kernels, profile.xla):
        table["default"] = attrs.evolve(table["elementwise"], ops_per_second=profile.xla["fused"].ops_per_second)
    return profile, math.expm1(statistics.median(misses))


def cluster_file(profile: Profile) -> str:
    head = f'format_version = {FORMAT_VERSION}\n\n[[devices]]\nname = "CPU:0"\nprofile = "calibrated"\n\n'
    return f"{head}[profiles.calibrated]\n{profile_to_toml(profile, 'profiles.calibrated.')}"


def _trials() -> Iterator[tuple[_Trial, Module]]:
    for family, family_probes in probes().items():
        for probe in family_probes:
            work = work_of(programs.op_of(probe))
            for compiled in (False, True)[: 1 + probe.can_compile]:
                rate = built_in_profile("cpu").rate(work.families, compiled=compiled)
                guess, _ = rate.time(work.ops, work.nbytes, 2)
                if not (compiled and _is_loop(family)) or guess > _LEAST_COMPILED_SECONDS:
                    count = min(max(int(_PROBE_SECONDS / guess), 3), _MOST_COPIES[compiled])
                    module, calls = programs.copies(probe, count, compiled)
                    yield _Trial(probe, family, work, compiled, count, calls), module


def _overhead_programs() -> dict[Hashable, Module]:
    """The first is the yardstick against which the machine's drift is taken out, so it is long and steady."""
    return {
        "loop": programs.loop(200, compiled=False),
        "compiled loop": programs.loop(2000, compiled=True),
        "idle": programs.chain("Identity", 0),
        "views": programs.chain("Snapshot", 1000),
        "one call": programs.calls(1, 2),
        "many calls": programs.calls(41, 2),
        "wide calls": programs.calls(41, 22),
        "narrow stencil": programs.stencil(_STENCIL, 2),
        "wide stencil": programs.stencil(_STENCIL, 5),
    }


def _measure(modules: Mapping[Hashable, Module], show: Show) -> Costs:
    """All take turns in one race, so that a slow spell of the machine falls on each alike."""
    settings = Settings(disable_optimizer=True)  # it would merge or drop the copies of an op
    with LocalCluster(timing_seconds=_TIMING_SECONDS, stop_early=False, settings=settings) as machine:
        prices = machine.compare(list(modules.values()), progress=lambda text: show(text, 0.7 / len(modules)))
    costs = {}
    for key, price in zip(modules, prices, strict=True):
        if isinstance(price, ClusterError):
            raise price
        costs[key] = price
    return costs


def _overheads(costs: Costs) -> Profile:
    argument = _per(costs, "wide calls", "many calls", 41 * 20)
    term = max(_per(costs, "wide stencil", "narrow stencil", 8 * (25 - 4)) - argument, _TINY)  # in eight calls
    return Profile(
        source=f"fitted by `passman calibrate` on {platform.machine()} with {local_cores()} cores",
        cores=local_cores(),
        step_seconds=costs["idle"].step_seconds,
        call_seconds=max(_per(costs, "many calls", "one call", 40) - 3 * argument, _TINY),
        argument_seconds=argument,
        compile_seconds=costs["wide stencil"].warm_up_seconds / (3 * 25),
        dtype_speed=built_in_profile("cpu").dtype_speed,
        kernels={
            "view": Rate(fixed_seconds=_per(costs, "views", "idle", 1000)),
            # A trip has three loop variables of three nodes each, and five other nodes.
            "control": Rate(fixed_seconds=_per(costs, "loop", "idle", 200 * 14)),
        },
        xla={
            "view": Rate(),
            "control": Rate(fixed_seconds=_per(costs, "compiled loop", "one call", 2000 * 3)),
            "fused": Rate(ops_per_second=3 * 32 * 32 * 64 / term),  # a term is a slice, a product and a sum
        },
    )


def _samples(trials: list[_Trial], costs: Costs) -> dict[tuple[str, bool], list[Sample]]:
    samples, call = defaultdict(list), _per(costs, "many calls", "one call", 40)
    for trial in trials:
        gross = _per(costs, trial, "idle", trial.copies)
        overhead = _per(costs, "one call", "idle", 1) + (trial.calls - 1) * call if trial.calls else 0.0
        samples[trial.family, trial.compiled].append(
            Sample(trial.work, max(gross - overhead / trial.copies, gross / 8))
        )
    return samples


def _fit_family(family: str, samples: list[Sample], table: Mapping[str, Rate], compiled: bool) -> Rate:
    """Only for products and windows do arithmetic and traffic vary apart, so only there can both be solved for."""
    known = (
        table["control"]
        if compiled and _is_loop(family)
        else Rate(fixed_seconds=min(sample.seconds for sample in samples))
    )
    ancestry, cores = Work(family).families, local_cores()
    if {"matmul", "depthwise", "pool"}.intersection(ancestry):
        # Without a bound, a few samples may be explained by traffic alone, and large ops be priced far too low.
        fastest = max(sample.work.ops / sample.seconds for sample in samples) / cores
        return fit(samples, cores, attrs.evolve(known, ops_per_second=_HEADROOM * fastest), [(BYTES,), (OPS, BYTES)])
    if "elementwise" in ancestry and FAMILIES[family].fusion is Fusion.LOOP:
        known = attrs.evolve(known, bytes_per_second=table["elementwise"].bytes_per_second)
        return fit(samples, cores, known, [(OPS,)])
    return fit(samples, cores, known, [(BYTES,)])


def _is_loop(family: str) -> bool:
    """Whether XLA writes a plain loop, all but free to start, rather than call a library or lock a variable."""
    return FAMILIES[family].fusion is not Fusion.NONE and family != "update"


def _per(costs: Costs, longer: Hashable, shorter: Hashable, count: int) -> float:
    return max((costs[longer].step_seconds - costs[shorter].step_seconds) / count, _TINY)
