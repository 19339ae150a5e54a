"""The `place-by-cost` pass: a placement that fits, and then a fast one."""

from __future__ import annotations

import attrs
import numpy as np

from passman import Context, Cost, ModelError, Pass, Reason, ir, option
from passman.clusters.virtual import VirtualCluster
from passman.ir.workload import Step, focused, workload
from passman.partitioning.partition import Partition, simulation_of
from passman.passes.place import Place
from passman.passes.placing.reasons import Reasons, refusal
from passman.passes.placing.search import search
from passman.wording import duration, short_device, size

MADE_TO_FIT = Reason("made-to-fit", "TensorFlow's own placement needs {lack}, so the step was placed anew: {memory}")
SPREAD = Reason("spread", "the step was placed anew, and takes {after} in simulation, against {before}: {memory}")
KEPT = Reason("placement-kept", "TensorFlow's own placement fits, and no faster one was found")

_MARGIN = 0.01  # a smaller gain is not worth tying the model to this hardware
_ATTEMPTS = 3


@attrs.frozen
class PlaceByCost(Pass):
    """Spread the step over the devices so that it fits in their memory and is fast, by simulation."""

    only_if_needed: bool = option(False, "act only if hardware was described and TensorFlow's placement does not fit")
    effort: float = option(1.0, "how long to search, as a multiple of the usual number of simulations")

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.effort <= 1000:
            raise ir.UsageError(f"place-by-cost: effort must be from 0 to 1000, not {self.effort}")

    def run(self, module: ir.Module, context: Context) -> ir.Module:
        if self.only_if_needed and not _has_limits(context):
            return module
        oracle = _Oracle(context, simulation_of(context.cluster))
        if self.only_if_needed and not oracle.overfull(module):
            return module
        module = Place(write="unmet").run(module, context) if not self.only_if_needed else module
        # A step keeps the pins that an earlier one wrote, so the one that needs most memory chooses first.
        steps = workload(module).steps
        for step in sorted(steps, key=lambda step: -sum(oracle.price(module, step).peak_bytes.values())):
            if not self.only_if_needed or oracle.price(module, step).out_of_memory:
                module = self._place(module, step, oracle)
        for step in oracle.overfull(module):
            raise ModelError(refusal(Partition.of(module, oracle.cluster, step), oracle.price(module, step)))
        return module

    def _place(self, module: ir.Module, step: Step, oracle: _Oracle) -> ir.Module:
        context, before = oracle.context, oracle.price(module, step)
        context.progress("searching for a placement")
        partition, after = self._best(Partition.of(module, oracle.cluster, step), step, oracle)
        if before.out_of_memory and after.out_of_memory:
            raise ModelError(refusal(partition, after))
        if not after.beats(before, _MARGIN):
            context.remark(KEPT)
            return module
        memory = _memory(after, oracle.cluster)
        if before.out_of_memory:
            context.remark(MADE_TO_FIT, lack=_memory(before, oracle.cluster, only_overfull=True), memory=memory)
        else:
            context.remark(
                SPREAD, before=duration(before.step_seconds), after=duration(after.step_seconds), memory=memory
            )
        context.remark_lazily(Reasons(partition).remarks)
        return partition.module

    def _best(self, partition: Partition, step: Step, oracle: _Oracle) -> tuple[Partition, Cost]:
        """The quick price takes a loop or a branch to be on one device. Where that hides memory, search with less."""
        problem = partition.space.problem
        limit = problem.machine.limit
        for _ in range(_ATTEMPTS):
            partition = Partition(partition.space, search(problem, partition.assignment, self.effort))
            cost = oracle.price(partition.module, step)
            hidden = np.subtract(list(cost.peak_bytes.values()), list(partition.cost.peak_bytes.values())).clip(0)
            if not cost.out_of_memory or partition.cost.out_of_memory:
                break
            problem = problem._replace(
                machine=problem.machine._replace(limit=np.minimum(problem.machine.limit, limit - hidden))
            )
        return partition, cost


@attrs.frozen
class _Oracle:
    context: Context
    cluster: VirtualCluster

    def price(self, module: ir.Module, step: Step) -> Cost:
        """The manager keeps the prices that it has seen, so ask it if its cluster is the simulation."""
        module = focused(module, step)
        known = self.context.estimate(module) if self.cluster is self.context.cluster else None
        return known or self.cluster.run(module)

    def overfull(self, module: ir.Module) -> list[Step]:
        return [step for step in workload(module).steps if self.price(module, step).out_of_memory]


def _has_limits(context: Context) -> bool:
    return context.cluster.is_described and any(device.memory_bytes for device in context.cluster.devices)


def _memory(cost: Cost, cluster: VirtualCluster, *, only_overfull: bool = False) -> str:
    parts = []
    for device in cluster.devices:
        name, limit = str(device.name), device.memory_bytes
        if cost.peak_bytes[name] and (name in cost.out_of_memory or not only_overfull):
            has = f"which has {size(limit)}" if limit else "whose memory was not given"
            parts.append(f"{size(cost.peak_bytes[name])} on {short_device(name)}, {has}")
    return "; ".join(parts)
