"""The pass manager."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from passman import ir, registry
from passman.clusters import Cluster, Cost
from passman.context import Context, Run
from passman.instruments import Instrument, Price, Verify
from passman.ir import index
from passman.ir.caching import rare_collection
from passman.pipelines import PassLike, pipeline
from passman.pipelines.ordering import check_order
from passman.pricing import Prices
from passman.results import Record, Result


class PassManager:
    """Runs a pipeline, verifying the module and asking the cluster for its cost after each pass."""

    def __init__(
        self,
        passes: PassLike = "default",
        cluster: Cluster | str | None = None,
        *,
        instruments: Iterable[Instrument] = (),
        verify: bool = True,
        price: bool = True,
    ) -> None:
        """With `price` off, only the passes that need a cost ask for one."""
        registry.import_all(registry.OPS)
        self.pipeline = pipeline(passes)
        self.cluster = cluster if isinstance(cluster, Cluster) else registry.load_cluster(cluster or "virtual")
        self._instruments, self._verify, self._price = tuple(instruments), verify, price

    @rare_collection()
    def run(self, module: ir.Module) -> Result:
        if not isinstance(module, ir.Module):
            raise TypeError(f"run takes a Module, as `passman.read` gives, not a {type(module).__name__}")
        if self._verify:
            ir.verify(module)
        check_order(self.pipeline, module)
        prices = Prices(self.cluster)
        run = Run(prices, list(self._instruments_in_order(prices)))
        with self.cluster:
            self.cluster.initialize(module)
            trusted = _without_stale_shapes(module)
            final = Context(run, Record(self.pipeline, depth=-1)).run(self.pipeline, trusted)
            final = module if final is trusted else final
            costs = run.measured(trusted, trusted if final is module else final)
            if not costs and self._price:
                # What a required pass gains, as `freeze` does, is in no guard's figures.
                is_unseen = any(run.comparisons) and any(r.changed and r.pass_.is_required for r in run.records)
                found = prices.compare_workloads([module, final], confirm=is_unseen)
                costs = [cost if isinstance(cost, Cost) else None for cost in found]
        return _Displayed(module, final, tuple(run.records), *costs)

    def _instruments_in_order(self, prices: Prices) -> Iterator[Instrument]:
        yield from (instrument for instrument in self._instruments if instrument.precedes_verifier)
        if self._verify:
            yield Verify()
        if self._price:
            yield Price(prices)
        yield from (instrument for instrument in self._instruments if not instrument.precedes_verifier)


class _Displayed(Result):
    """Reports are built on `Result`, so that class cannot call them itself."""

    def _repr_html_(self) -> str:
        from passman.reports.notebook import result_html  # it is slow to import

        return result_html(self)


def _without_stale_shapes(module: ir.Module) -> ir.Module:
    if not module.functions and "_output_shapes" not in index.attribute_names(module.graph):
        return module
    from passman.ir import stale  # it is slow to import

    return stale.trusted(module)
