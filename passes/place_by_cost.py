"""The `place-by-cost` pass: a placement that fits, and then a fast one."""

from __future__ import annotations

import attrs

from passman import Context, Pass, ir, option
from passman.passes.place import Place


@attrs.frozen
class PlaceByCost(Pass):
    """Spread the step over the devices so that it fits in their memory and is fast, by simulation."""

    only_if_needed: bool = option(False, "act only if hardware was described and TensorFlow's placement does not fit")
    effort: float = option(1.0, "how long to search, as a multiple of the usual number of simulations")

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.effort <= 1000:
            raise ir.UsageError(f"place-by-cost: effort must be from 0 to 1000, not {self.effort}")

    def run(self, module: ir.Module, context: Context) -> ir.Module:
        cluster = context.cluster
        if self.only_if_needed and not (cluster.is_described and any(d.memory_bytes for d in cluster.devices)):
            return module
        from passman.passes.placing.driver import Driver  # it is slow to import

        driver = Driver(context, self.effort)
        if self.only_if_needed and not driver.overfull(module):
            return module
        return driver.place(Place(write="unmet").run(module, context), self.only_if_needed)
