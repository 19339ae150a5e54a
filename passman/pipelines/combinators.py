"""Passes made of passes: in order, to a fixed point, only if cheaper, and the best of several."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from passman.base import Pass, option
from passman.clusters import ClusterError, Cost
from passman.ir import Module
from passman.pipelines.adapting import PassLike, as_pass
from passman.remarks import Reason
from passman.results import PassError, Record

if TYPE_CHECKING:
    from passman.manager import Context

NO_FIXED_POINT = Reason("no-fixed-point", "still changing after {rounds} rounds", "raise max_rounds")
CHOSEN = Reason("chosen", "{candidate} was kept: {how} {after:.3g} ms a step, against {before:.3g} without it")
NOT_CHEAPER = Reason(
    "not-cheaper", "{candidate} was undone: {how} {after:.3g} ms a step, against {before:.3g} for {winner}"
)
TOO_LARGE = Reason("out-of-memory", "{candidate} was undone: it no longer fits on {devices}")
DROPPED = Reason("dropped", "{candidate} was dropped: {cause}")


def _passes(items: Iterable[PassLike] | str) -> tuple[Pass, ...]:
    return tuple(map(as_pass, [items] if isinstance(items, str) else items))


@attrs.frozen
class Group(Pass):
    passes: tuple[Pass, ...] = attrs.field(default=(), converter=_passes)
    may_undo: ClassVar[bool] = False

    def leaves(self) -> Iterator[Pass]:
        for child in self.passes:
            yield from child.leaves() if isinstance(child, Group) else [child]


@attrs.frozen
class Sequence(Group):
    """Run passes in order."""

    is_transparent: ClassVar[bool] = True  # it gets no record of its own

    def run(self, module: Module, context: Context) -> Module:
        for child in self.passes:
            module = context.run(child, module)
        return module


@attrs.frozen
class Repeat(Group):
    """Run passes in order, again and again, until a round changes nothing."""

    max_rounds: int = option(10, "give up, with a remark, after this many rounds")

    def run(self, module: Module, context: Context) -> Module:
        for _ in range(self.max_rounds):
            result = context.run(Sequence(self.passes), module)
            if result is module or result == module:
                return module
            module = result
        context.remark(NO_FIXED_POINT, rounds=self.max_rounds)
        return module


@attrs.define(eq=False)
class _Candidate:
    label: str
    module: Module
    records: list[Record]
    price: Cost | ClusterError | None = None

    @classmethod
    def of(cls, label: str, pass_: Pass, module: Module, context: Context) -> _Candidate:
        with context.recording() as records:
            return cls(label, context.run(pass_, module), records)

    def undo(self) -> None:
        for record in self.records:
            record.kept = False


@attrs.frozen
class Guard(Group):
    margin: float = option(0.0, "the fraction of the step time that a change must save, if that is only predicted")
    confirm: bool = option(True, "on a cluster that can measure, decide by measuring rather than by its estimate")
    may_undo: ClassVar[bool] = True

    def _baseline(self, module: Module, context: Context) -> _Candidate:
        """The model left alone, except for the passes that it cannot do without."""
        required = dict.fromkeys(leaf for leaf in self.leaves() if leaf.is_required)
        return _Candidate.of("the untouched model", Sequence(required), module, context)

    def _price(self, candidates: list[_Candidate], context: Context, confirm: bool, budget: float | None) -> None:
        prices = context.compare([c.module for c in candidates], confirm=confirm, budget_seconds=budget)
        for candidate, price in zip(candidates, prices, strict=True):
            candidate.price = price

    def _wins(self, after: Cost, before: Cost) -> bool:
        return after.beats(before, 0.0 if after.is_measured else self.margin)

    def _settle(self, winner: _Candidate, baseline: _Candidate, others: list[_Candidate], context: Context) -> Module:
        if isinstance(baseline.price, Cost) and isinstance(winner.price, Cost):
            context.record.cost_before, context.record.cost_after = baseline.price, winner.price
            if winner is not baseline:
                context.remark(CHOSEN, **_figures(winner.label, winner.price, baseline.price))
        if winner is not baseline:
            baseline.undo()
        for loser in others:
            if loser is not winner:
                loser.undo()
                _explain_loss(loser, winner, context)
        return winner.module


@attrs.frozen
class KeepIfCheaper(Guard):
    """Run passes in order, and undo them if the result costs more or no longer fits in memory."""

    def run(self, module: Module, context: Context) -> Module:
        group = Sequence(self.passes)
        candidate = _Candidate.of(str(group), group, module, context)
        if candidate.module is module or all(leaf.is_required for leaf in self.leaves()):
            return candidate.module
        baseline = self._baseline(module, context)
        self._price([baseline, candidate], context, self.confirm, None)
        before, after = _required_price(baseline), candidate.price
        is_kept = isinstance(after, Cost) and (self._wins(after, before) if self.margin else not before.beats(after))
        return self._settle(candidate if is_kept else baseline, baseline, [candidate], context)


@attrs.frozen
class BestOf(Guard):
    """Try each alternative on the same input and keep the cheapest. The untouched model is always a candidate."""

    finalists: int = option(4, "how many of the best estimates to measure")
    budget_seconds: float = option(120.0, "the time allowed, on a cluster that measures")

    def run(self, module: Module, context: Context) -> Module:
        deadline = time.monotonic() + self.budget_seconds
        baseline = self._baseline(module, context)
        candidates = list(self._candidates(module, baseline.module, context))
        if not candidates:
            return baseline.module
        self._price([baseline, *candidates], context, confirm=False, budget=None)
        ranked = sorted(candidates, key=_rank)
        if self.confirm and context.cluster.estimator is not context.cluster:
            ranked = ranked[: self.finalists]
            self._price([baseline, *ranked], context, confirm=True, budget=deadline - time.monotonic())
        best, before = min(ranked, key=_rank), _required_price(baseline)
        is_kept = isinstance(best.price, Cost) and self._wins(best.price, before)
        return self._settle(best if is_kept else baseline, baseline, candidates, context)

    def _candidates(self, module: Module, baseline: Module, context: Context) -> Iterator[_Candidate]:
        """One for each distinct result. An alternative that fails is dropped."""
        seen = [baseline]
        for alternative in self.passes:
            candidate = None
            with context.recording() as records:
                try:
                    candidate = _Candidate.of(str(alternative), alternative, module, context)
                except PassError as error:
                    context.remark(DROPPED, candidate=str(alternative), cause=str(error))
            if candidate and candidate.module not in seen:
                seen.append(candidate.module)
                yield candidate
            elif not candidate or candidate.module is not module:
                _Candidate("", module, records).undo()


def _rank(candidate: _Candidate) -> tuple[int, float]:
    price = candidate.price
    return (bool(price.out_of_memory), price.step_seconds) if isinstance(price, Cost) else (2, 0.0)


def _required_price(baseline: _Candidate) -> Cost:
    """With no price for the untouched model, nothing can be shown to be cheaper."""
    if isinstance(baseline.price, Cost):
        return baseline.price
    raise ClusterError(f"the cluster cannot price the untouched model: {baseline.price}")


def _explain_loss(loser: _Candidate, winner: _Candidate, context: Context) -> None:
    if not isinstance(loser.price, Cost):
        context.remark(DROPPED, candidate=loser.label, cause=str(loser.price))
    elif loser.price.out_of_memory:
        context.remark(TOO_LARGE, candidate=loser.label, devices=", ".join(loser.price.out_of_memory))
    else:
        rival = winner.price if isinstance(winner.price, Cost) else None
        if rival is None or rival.is_measured != loser.price.is_measured:  # it was not a finalist
            rival = context.estimate(winner.module) or loser.price
        context.remark(NOT_CHEAPER, winner=winner.label, **_figures(loser.label, loser.price, rival))


def _figures(label: str, after: Cost, before: Cost) -> dict[str, Any]:
    how = "measured" if after.is_measured else "predicted"
    return {"candidate": label, "how": how, "after": after.step_seconds * 1e3, "before": before.step_seconds * 1e3}
