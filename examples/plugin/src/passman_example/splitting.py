"""A placer."""

from passman import Context, ir
from passman.partitioning import Partition


def split_in_two(module: ir.Module, context: Context) -> ir.Module:
    """Move ever more of the step's end to the last device, and keep the best cut."""
    start = best = trial = Partition.of(module, context.cluster)
    spare = context.cluster.device_names[-1]
    for group in reversed(start.groups):
        if spare in group.devices:
            trial = trial.move(group, spare)
            best = trial if trial.cost.beats(best.cost) else best
    return module if best is start else best.module
