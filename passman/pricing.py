"""The manager's line to its cluster. No module is priced twice."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from passman.clusters import Cluster, ClusterError, Cost
from passman.ir import Module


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
