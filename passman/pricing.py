"""The manager's line to its cluster. No module is priced twice."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import attrs

from passman.clusters import Cluster, ClusterError, Cost
from passman.ir import Module
from passman.ir.workload import current_step, focused, workload


class Prices:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._key = object()  # prices are kept on the modules, and go when they do

    def estimate(self, module: Module) -> Cost | None:
        """The quick opinion, or None if the cluster has none."""
        [price] = self.compare([module], confirm=False)
        return price if isinstance(price, Cost) else None

    def compare(
        self,
        modules: Sequence[Module],
        *,
        confirm: bool,
        budget_seconds: float | None = None,
        progress: Callable[[str], object] = str,
    ) -> list[Cost | ClusterError]:
        """Ask the estimator or, to `confirm`, the cluster itself."""
        estimator = self.cluster.estimator
        if confirm and estimator is not self.cluster:  # measurements compare only within one run
            return self.cluster.compare(modules, budget_seconds=budget_seconds, progress=progress)
        if unpriced := list({id(m): m for m in modules if self._key not in m.analyses}.values()):
            prices = estimator.compare(unpriced, budget_seconds=budget_seconds, progress=progress)
            for module, price in zip(unpriced, prices, strict=True):
                module.analyses[self._key] = price
        return [module.analyses[self._key] for module in modules]

    def compare_workloads(
        self,
        modules: Sequence[Module],
        *,
        confirm: bool,
        budget_seconds: float | None = None,
        progress: Callable[[str], object] = str,
    ) -> list[Cost | ClusterError]:
        """`compare` at each step in turn, with an equal share of the budget. A module that fails at one is out."""
        steps = [_at_each_step(module) for module in modules]
        count = len(steps[0]) if len(set(map(len, steps))) == 1 else 1  # a pass may have replaced the workload
        costs, errors, start = [list[Cost]() for _ in modules], dict[int, ClusterError](), time.monotonic()
        for n in range(count):
            share = None if budget_seconds is None else (start + budget_seconds - time.monotonic()) / (count - n)
            running = [m for m in range(len(modules)) if m not in errors]
            rivals = [steps[m][n] for m in running]
            prices = self.compare(rivals, confirm=confirm, budget_seconds=share, progress=progress)
            for m, price in zip(running, prices, strict=True):
                if isinstance(price, Cost):
                    costs[m].append(price)
                else:
                    errors[m] = price
        return [errors.get(m) or _joined(*costs[m]) for m in range(len(modules))]


def _at_each_step(module: Module) -> list[Module]:
    """The module as it is, and then focused on each other step whose shapes are known."""
    if len(steps := workload(module).steps) == 1:
        return [module]
    return [module, *(focused(module, s) for s in steps if s.is_static and s is not current_step(module))]


def _joined(first: Cost, *others: Cost) -> Cost:
    return attrs.evolve(first, other_steps=others) if others else first
