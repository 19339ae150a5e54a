"""The pass manager, and the context that it hands to each pass."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs

from passman import ir, registry
from passman.base import Pass
from passman.clusters import Cluster, ClusterError, Cost
from passman.instruments import Instrument, Price, Verify
from passman.ir import index
from passman.pipelines import PassLike, pipeline
from passman.pipelines.ordering import check_order
from passman.pricing import Prices
from passman.remarks import Reason, Remark
from passman.results import PassError, Record, Result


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
        self.pipeline = pipeline(passes)
        self.cluster = cluster if isinstance(cluster, Cluster) else registry.load_cluster(cluster or "virtual")
        self._instruments, self._verify, self._price = tuple(instruments), verify, price

    def run(self, module: ir.Module) -> Result:
        if not isinstance(module, ir.Module):
            raise TypeError(f"run takes a Module, as `passman.read` gives, not a {type(module).__name__}")
        if self._verify:
            ir.verify(module)
        check_order(self.pipeline, module)
        prices = Prices(self.cluster)
        run = _Run(prices, list(self._instruments_in_order(prices)))
        with self.cluster:
            self.cluster.initialize(module)
            trusted = _without_stale_shapes(module)
            final = Context(run, Record(self.pipeline, depth=-1)).run(self.pipeline, trusted)
            final = module if final is trusted else final
            costs = run.measured(trusted, trusted if final is module else final)
            if not costs and self._price:
                estimates = prices.compare_workloads([module, final], confirm=False)
                costs = [cost if isinstance(cost, Cost) else None for cost in estimates]
        return Result(module, final, tuple(run.records), *costs)

    def _instruments_in_order(self, prices: Prices) -> Iterator[Instrument]:
        yield from (instrument for instrument in self._instruments if instrument.precedes_verifier)
        if self._verify:
            yield Verify()
        if self._price:
            yield Price(prices)
        yield from (instrument for instrument in self._instruments if not instrument.precedes_verifier)


@attrs.define
class _Run:
    prices: Prices
    instruments: Sequence[Instrument]
    records: list[Record] = attrs.Factory(list)
    comparisons: list[list[tuple[ir.Module, Cost]]] = attrs.Factory(list)
    overhead_seconds: float = 0.0

    def clock(self) -> float:
        """Time that stands still while the cluster and the instruments work."""
        return time.perf_counter() - self.overhead_seconds

    @contextlib.contextmanager
    def overhead(self) -> Iterator[None]:
        paused_at = self.clock()
        try:
            yield
        finally:
            self.overhead_seconds += self.clock() - paused_at

    def measured(self, *modules: ir.Module) -> list[Cost | None]:
        """The costs from the latest measurement that had all these modules side by side."""
        for comparison in reversed(self.comparisons):
            costs = {id(module): cost for module, cost in comparison}
            if all(id(module) in costs for module in modules):
                return [costs[id(module)] for module in modules]
        return []


@attrs.frozen
class Context:
    """What a running pass can reach: the cluster, its own remarks, and other passes."""

    _run: _Run
    record: Record
    _function: str | None = None
    _top: str | None = None  # the function that remarks about the top graph are really about

    @property
    def cluster(self) -> Cluster:
        return self._run.prices.cluster

    def inside(self, function: str | None) -> Context:
        """This context, for remarks about the nodes of one function."""
        return attrs.evolve(self, function=function or self._top)

    def about(self, function: str | None) -> Context:
        """This context, for passes that run on a copy of a function's body as if it were a top graph."""
        return attrs.evolve(self, function=function, top=function)

    def remark(self, reason: Reason | str, node: ir.Node | str | None = None, **details: object) -> None:
        """Record a decision. A plain string serves as the message."""
        if isinstance(reason, str):
            reason, details = Reason("note", "{text}"), {**details, "text": reason}
        remark = Remark(reason, node.name if isinstance(node, ir.Node) else node, self._function, details)
        self.record.sources.append(lambda: (remark,))

    def remark_lazily(self, source: Callable[[], Iterable[Remark]]) -> None:
        """Record many decisions at no cost: `source` is called each time that someone reads them."""
        if top := self._top:
            self.record.sources.append(lambda: (attrs.evolve(r, function=r.function or top) for r in source()))
        else:
            self.record.sources.append(source)

    def progress(self, text: str) -> None:
        for instrument in self._run.instruments:
            instrument.progress(text)

    def estimate(self, module: ir.Module) -> Cost | None:
        """A quick price, or None if the cluster cannot give one."""
        with self._run.overhead():
            return self._run.prices.estimate(module)

    def compare(
        self,
        modules: Sequence[ir.Module],
        *,
        confirm: bool = True,
        budget_seconds: float | None = None,
        every_step: bool = False,
    ) -> list[Cost | ClusterError]:
        """Prices on equal terms. With `confirm`, a cluster that can measure does. `every_step` adds `other_steps`."""
        compare = self._run.prices.compare_workloads if every_step else self._run.prices.compare
        with self._run.overhead():
            prices = compare(modules, confirm=confirm, budget_seconds=budget_seconds, progress=self.progress)
        pairs = zip(modules, prices, strict=True)
        self._run.comparisons.append(
            [(m, price) for m, price in pairs if isinstance(price, Cost) and price.is_measured]
        )
        return prices

    def run(self, pass_: Pass, module: ir.Module) -> ir.Module:
        """Run another pass under the same instruments."""
        if getattr(pass_, "is_transparent", False):
            return pass_.run(module, self)
        run, record = self._run, Record(pass_, self.record.depth + 1, before=module)
        with run.overhead():
            if not all(instrument.allows(record, module) for instrument in run.instruments):
                return module
            run.records.append(record)
            for instrument in run.instruments:
                instrument.before(record, module)
        start = run.clock()
        result = _call(pass_, module, Context(run, record, self._top, self._top))
        record.seconds, record.changed, record.after = run.clock() - start, result is not module, result
        with run.overhead():
            for instrument in run.instruments:
                instrument.after(record, module, result)
        return result

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Record]]:
        """Collect the records of the passes run inside, so that they can be marked as undone."""
        records, first = list[Record](), len(self._run.records)
        try:
            yield records
        finally:
            records += self._run.records[first:]


def _without_stale_shapes(module: ir.Module) -> ir.Module:
    """No pass, a user's included, may meet a recorded shape that a widened placeholder has made false."""
    if "_output_shapes" not in index.attribute_names(module.graph):
        return module
    from passman.ir.inference import stale  # it imports Numba

    inputs = stale.widened_inputs(module)
    return stale.without_records(module, inputs) if inputs else module


def _call(pass_: Pass, module: ir.Module, context: Context) -> ir.Module:
    try:
        result = pass_.run(module, context)
    except (PassError, ir.UsageError):
        raise
    except ir.PassmanError as error:
        raise PassError(pass_, f"failed: {error}", module) from error
    except Exception as error:
        raise PassError(pass_, f"raised {type(error).__name__}: {error}", module) from error
    if not isinstance(result, ir.Module):
        raise PassError(pass_, f"returned {type(result).__name__}, not a module", module)
    return result
