"""Place each step of the workload, and have the whole simulator confirm what the search found."""

from __future__ import annotations

import numpy as np

from passman import Context, Cost, ModelError, Reason, ir
from passman.ir.workload import Step, focused, workload
from passman.partitioning.partition import Partition, simulation_of
from passman.passes.placing.reasons import Reasons, peaks, refusal
from passman.passes.placing.search import search
from passman.wording import duration

MADE_TO_FIT = Reason(
    "made-to-fit", "TensorFlow's own placement needs {lack}, so the step was placed anew. In simulation it takes {use}"
)
SPREAD = Reason("spread", "the step was placed anew. In simulation it takes {after} in place of {before}, and {use}")
KEPT = Reason("placement-kept", "TensorFlow's own placement fits, and no faster one was found")

_MARGIN = 0.01  # a smaller gain is not worth tying the model to this hardware
_ATTEMPTS = 3


class Driver:
    def __init__(self, context: Context, effort: float) -> None:
        self._context, self._effort, self._cluster = context, effort, simulation_of(context.cluster)

    def overfull(self, module: ir.Module) -> list[Step]:
        return [step for step in workload(module).steps if self._price(module, step).out_of_memory]

    def place(self, module: ir.Module, only_overfull: bool) -> ir.Module:
        """A step keeps the pins that an earlier one wrote, so the one that needs most memory chooses first."""
        steps = workload(module).steps
        for step in sorted(steps, key=lambda step: -sum(self._price(module, step).peak_bytes.values())):
            if not only_overfull or self._price(module, step).out_of_memory:
                module = self._place_step(module, step)
        for step in self.overfull(module):
            raise ModelError(refusal(Partition.of(module, self._cluster, step), self._price(module, step)))
        return module

    def _place_step(self, module: ir.Module, step: Step) -> ir.Module:
        context, before = self._context, self._price(module, step)
        context.progress("searching for a placement")
        partition, after = self._best(Partition.of(module, self._cluster, step), step)
        if before.out_of_memory and after.out_of_memory:
            raise ModelError(refusal(partition, after))
        if not after.beats(before, _MARGIN):
            context.remark(KEPT)
            return module
        use = peaks(after, after.peak_bytes)
        if before.out_of_memory:
            context.remark(MADE_TO_FIT, lack=peaks(before, before.out_of_memory), use=use)
        else:
            context.remark(SPREAD, before=duration(before.step_seconds), after=duration(after.step_seconds), use=use)
        context.remark_lazily(Reasons(partition).remarks)
        return partition.module

    def _best(self, partition: Partition, step: Step) -> tuple[Partition, Cost]:
        """The quick price takes a loop or a branch to be on one device. Where that hides memory, search with less."""
        problem = partition.space.problem
        for _ in range(_ATTEMPTS):
            partition = Partition(partition.space, search(problem, partition.assignment, self._effort))
            cost = self._price(partition.module, step)
            if not cost.out_of_memory or partition.cost.out_of_memory:
                break
            hidden = np.subtract(list(cost.peak_bytes.values()), list(partition.cost.peak_bytes.values()))
            limit = np.minimum(problem.machine.limit, partition.space.problem.machine.limit - hidden)
            problem = problem._replace(machine=problem.machine._replace(limit=limit))
        return partition, cost

    def _price(self, module: ir.Module, step: Step) -> Cost:
        """The manager keeps the prices that it has seen, so ask it if its cluster is the simulation."""
        module = focused(module, step)
        known = self._context.estimate(module) if self._cluster is self._context.cluster else None
        return known or self._cluster.run(module)
