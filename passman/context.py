"""What a running pass can reach, and the running of one pass under the instruments."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs

from passman import ir
from passman.base import Pass
from passman.clusters import Cluster, ClusterError, Cost
from passman.instruments import Instrument
from passman.pricing import Prices
from passman.remarks import Reason, Remark
from passman.results import Draft, PassError, Record


@attrs.define
class Run:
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

    _run: Run
    record: Record
    _function: str | None = None
    _draft: Draft | None = None

    @property
    def _top(self) -> str | None:
        """The function that remarks about the top graph are really about."""
        return self._draft.function if self._draft else None

    @property
    def cluster(self) -> Cluster:
        return self._run.prices.cluster

    def inside(self, function: str | None) -> Context:
        """This context, for remarks about the nodes of one function."""
        return attrs.evolve(self, function=function or self._top)

    def about(self, function: str | None) -> Context:
        """This context, for passes that run on a copy of a function's body as if it were a top graph."""
        return attrs.evolve(self, function=function, draft=Draft(function))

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
        run, record = self._run, Record(pass_, self.record.depth + 1, before=module, draft=self._draft)
        with run.overhead():
            if not all(instrument.allows(record, module) for instrument in run.instruments):
                return module
            run.records.append(record)
            for instrument in run.instruments:
                instrument.before(record, module)
        start = run.clock()
        result = _call(pass_, module, Context(run, record, self._top, self._draft))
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
