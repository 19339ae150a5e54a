"""The bookkeeping of a guard: its candidates, their prices, and a verdict on each that loses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from passman.base import Pass
from passman.clusters import ClusterError, Cost
from passman.context import Context
from passman.ir import Module
from passman.remarks import Reason, Remark
from passman.results import Alternative, PassError, Record
from passman.wording import short_device

CHOSEN = Reason("chosen", "{candidate} was kept: {how} {after:.3g} ms a step, against {before:.3g} without it")
NOT_CHEAPER = Reason(
    "not-cheaper", "{candidate} was undone: {how} {after:.3g} ms a step, against {before:.3g} for {winner}"
)
TOO_LARGE = Reason("out-of-memory", "{candidate} was undone: it does not fit on {devices}")
DROPPED = Reason("dropped", "{candidate} was dropped: {cause}")
NOTHING_NEW = Reason("nothing-new", "{candidate} was undone: it came to the same model as {twin}")
BEATEN = Reason("beaten", "{candidate} gave way to {winner}")


@attrs.define(eq=False)
class Candidate:
    label: str
    module: Module
    records: list[Record] = attrs.Factory(list)
    price: Cost | ClusterError | None = None
    failure: PassError | None = None

    def rank(self) -> tuple[int, float]:
        cost = self.price.overall if isinstance(self.price, Cost) else None
        return (bool(cost.out_of_memory), cost.step_seconds) if cost else (2, 0.0)

    @property
    def required_price(self) -> Cost:
        """With no price for the untouched model, nothing can be shown to be cheaper."""
        if isinstance(self.price, Cost):
            return self.price
        raise ClusterError(f"the cluster cannot price {self.label}: {self.price}")


@attrs.frozen
class _Move:
    pass_: Pass
    source: Module
    result: Module
    records: list[Record]


@attrs.define
class Contest:
    context: Context
    _candidates: list[Candidate] = attrs.Factory(list)
    _moves: list[_Move] = attrs.Factory(list)

    def enter(self, label: str, passes: Iterable[Pass], module: Module) -> Candidate:
        """Run passes in order. One that has already run on the same module, for another candidate, is not run again."""
        candidate = Candidate(label, module)
        self._candidates.append(candidate)
        for pass_ in passes:
            move = next((m for m in self._moves if m.source is candidate.module and m.pass_ == pass_), None)
            move = move or self._run(pass_, candidate)
            candidate.module = move.result
            candidate.records += move.records
        return candidate

    def distinct(self) -> list[Candidate]:
        """The first candidate to reach each result."""
        found: list[Candidate] = []
        for candidate in self._candidates:
            if not candidate.failure and candidate.module not in (other.module for other in found):
                found.append(candidate)
        return found

    def price(self, candidates: Sequence[Candidate], confirm: bool, budget_seconds: float | None = None) -> None:
        modules = [candidate.module for candidate in candidates]
        prices = self.context.compare(modules, confirm=confirm, budget_seconds=budget_seconds, every_step=True)
        for candidate, price in zip(candidates, prices, strict=True):
            candidate.price = price

    def settle(self, winner: Candidate, baseline: Candidate) -> Module:
        """Undo all that did not lead to the winner, and say why."""
        context, spared = self.context, set(winner.records)
        if isinstance(baseline.price, Cost) and isinstance(winner.price, Cost):
            context.record.cost_before, context.record.cost_after = baseline.price, winner.price
            if winner is not baseline:
                figures = _figures(winner.label, winner.price, baseline.price)
                context.remark(CHOSEN, **figures)
                context.record.alternatives.append(Alternative(Remark(CHOSEN, details=figures), winner.records))
        for loser in (candidate for candidate in self._candidates if candidate is not winner):
            reason, details = self._verdict(loser, winner, baseline)
            verdict = Remark(reason, details={"candidate": loser.label, **details})
            if loser is not baseline:
                context.record.alternatives.append(Alternative(verdict, loser.records))
            if loser.module is winner.module and not loser.failure:
                continue  # its own passes changed nothing, so there is nothing to undo
            if reason not in (BEATEN, NOTHING_NEW):
                context.remark(reason, None, **verdict.details)
            for record in set(loser.records) - spared:
                record.kept, record.verdict = False, record.verdict or verdict
        return winner.module

    def _run(self, pass_: Pass, candidate: Candidate) -> _Move:
        try:
            with self.context.recording() as records:
                result = self.context.run(pass_, candidate.module)
        except PassError as error:
            candidate.failure = error
            candidate.records += records
            raise
        self._moves.append(_Move(pass_, candidate.module, result, records))
        return self._moves[-1]

    def _verdict(self, loser: Candidate, winner: Candidate, baseline: Candidate) -> tuple[Reason, dict[str, Any]]:
        if loser is baseline:
            return BEATEN, {"winner": winner.label}
        if loser.failure or isinstance(loser.price, ClusterError):
            return DROPPED, {"cause": str(loser.failure or loser.price)}
        if loser.price is None:
            return NOTHING_NEW, {"twin": next(c.label for c in self.distinct() if c.module == loser.module)}
        rival = winner.price if isinstance(winner.price, Cost) else None
        if (devices := loser.price.overall.out_of_memory) and not (rival and rival.overall.out_of_memory):
            return TOO_LARGE, {"devices": ", ".join(map(short_device, devices))}
        if rival is None or rival.is_measured != loser.price.is_measured:  # it was not a finalist
            [estimate] = self.context.compare([winner.module], confirm=False, every_step=True)
            rival = estimate if isinstance(estimate, Cost) else loser.price
        return NOT_CHEAPER, {"winner": winner.label, **_figures(loser.label, loser.price, rival)}


def _figures(label: str, after: Cost, before: Cost) -> dict[str, Any]:
    how, after, before = "measured" if after.is_measured else "predicted", after.overall, before.overall
    return {"candidate": label, "how": how, "after": after.step_seconds * 1e3, "before": before.step_seconds * 1e3}
