"""Passes made of passes: in order, to a fixed point, only if cheaper, and the best of several."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import ClassVar

import attrs

from passman.base import Pass, name_of, option
from passman.clusters import Cost
from passman.context import Context
from passman.ir import Module
from passman.ir.workload import workload
from passman.pipelines.adapting import PassLike, as_pass
from passman.pipelines.contest import Candidate, Contest
from passman.remarks import Reason
from passman.results import PassError
from passman.syntax import value_to_text

NO_FIXED_POINT = Reason("no-fixed-point", "still changing after {rounds} rounds", "raise max_rounds")
_WORTH_A_BET = 0.1
_LEAST_BUDGET_SECONDS, _NODES_A_SECOND, _BYTES_A_SECOND = 120.0, 50, 2e6


def _passes(items: Iterable[PassLike] | str) -> tuple[Pass, ...]:
    return tuple(map(as_pass, [items] if isinstance(items, str) else items))


@attrs.frozen
class Group(Pass):
    passes: tuple[Pass, ...] = attrs.field(default=(), converter=_passes)
    may_undo: ClassVar[bool] = False

    def leaves(self) -> Iterator[Pass]:
        for child in self.passes:
            yield from child.leaves() if isinstance(child, Group) else [child]

    def __str__(self) -> str:
        return self._bracketed()

    def _bracketed(self) -> str:
        given = self._options_text("passes")
        name = "" if type(self) is Sequence and not given else value_to_text(name_of(type(self)))
        children = (child._bracketed() if isinstance(child, Group) else str(child) for child in self.passes)
        return f"{name}{given}({','.join(children)})"


@attrs.frozen
class Sequence(Group):
    """Run passes in order."""

    title: str = option("", "what to call it in summaries, as an alternative of best-of")
    is_transparent: ClassVar[bool] = True  # it gets no record of its own

    def __str__(self) -> str:
        text = self._bracketed()
        return text[1:-1] if text.startswith("(") and len(self.passes) > 1 else text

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


@attrs.frozen
class IfMeasured(Group):
    """Run passes in order, but only on a cluster that measures: for bets that a prediction cannot be trusted with."""

    def run(self, module: Module, context: Context) -> Module:
        return context.run(Sequence(self.passes), module) if _measures(context) else module


@attrs.frozen
class Guard(Group):
    margin: float = option(0.0, "the fraction of the step time that a change must save, if that is only predicted")
    confirm: bool = option(True, "on a cluster that can measure, decide by measuring rather than by its estimate")
    may_undo: ClassVar[bool] = True

    def _baseline(self, module: Module, contest: Contest) -> Candidate:
        """The model left alone, except for the passes that it cannot do without."""
        required = dict.fromkeys(leaf for leaf in self.leaves() if leaf.is_required)
        return contest.enter("the untouched model", required, module)

    def _wins(self, after: Cost, before: Cost) -> bool:
        return after.overall.beats(before.overall, 0.0 if after.is_measured else self.margin)


@attrs.frozen
class KeepIfCheaper(Guard):
    """Run passes in order, and undo them if the result costs more or no longer fits in memory."""

    def run(self, module: Module, context: Context) -> Module:
        contest, group = Contest(context), self.passes[0] if len(self.passes) == 1 else Sequence(self.passes)
        candidate = contest.enter(_label(group), _steps(group), module)
        if candidate.module is module or all(leaf.is_required for leaf in self.leaves()):
            return candidate.module
        baseline = self._baseline(module, contest)
        contest.price([baseline, candidate], self.confirm)
        before, after = baseline.required_price, candidate.price
        is_kept = isinstance(after, Cost) and (
            self._wins(after, before) if self.margin else not self._wins(before, after)
        )
        return contest.settle(candidate if is_kept else baseline, baseline)


@attrs.frozen
class BestOf(Guard):
    """Try each alternative on the same input and keep the cheapest. The untouched model is always a candidate."""

    finalists: int = option(4, "how many alternatives to measure, the likeliest first")
    budget_seconds: float | None = option(None, "the time allowed if measuring; by default it grows with the model")

    def run(self, module: Module, context: Context) -> Module:
        contest, start = Contest(context), time.monotonic()
        baseline = self._baseline(module, contest)
        for alternative in self.passes:
            with contextlib.suppress(PassError):  # the contest records why it was dropped
                contest.enter(_label(alternative), _steps(alternative), module)
        if not (rivals := contest.distinct()[1:]):
            return contest.settle(baseline, baseline)
        contest.price([baseline, *rivals], confirm=False)
        foreseen = [rival for rival in rivals if self._is_ahead(rival, baseline)]
        if self.confirm and _measures(context):
            budget = _budget(baseline) if self.budget_seconds is None else self.budget_seconds
            rivals = _likeliest_first(rivals)[: self.finalists]
            contest.price([baseline, *rivals], confirm=True, budget_seconds=start + budget - time.monotonic())
        best, before = min(rivals, key=Candidate.rank), baseline.required_price
        is_clear = isinstance(best.price, Cost) and self._wins(best.price, before)
        # On a busy machine the noise hides even a large gain. One that was predicted too is still the better bet.
        is_kept = is_clear or (best in foreseen and self._is_ahead(best, baseline))
        return contest.settle(best if is_kept else baseline, baseline)

    def _is_ahead(self, rival: Candidate, baseline: Candidate) -> bool:
        """Whether it saves a tenth of the step, and the margin, however noisy the figures."""
        after, before = rival.price, baseline.price
        if not (isinstance(after, Cost) and isinstance(before, Cost)) or after.out_of_memory:
            return False
        return after.overall.step_seconds < (1 - max(self.margin, _WORTH_A_BET)) * before.overall.step_seconds


def _likeliest_first(rivals: list[Candidate]) -> list[Candidate]:
    """The best estimate, and next the bets: they are there for when estimates are wrong, so theirs do not count."""
    best, *others = sorted(rivals, key=Candidate.rank)
    return [best, *sorted(others, key=lambda rival: not _is_bet(rival))]


def _is_bet(candidate: Candidate) -> bool:
    return any(isinstance(record.pass_, IfMeasured) and record.changed for record in candidate.records)


def _budget(baseline: Candidate) -> float:
    """Loading and compiling take time in proportion to the nodes and the weights, again at each step."""
    module, cost = baseline.module, baseline.price if isinstance(baseline.price, Cost) else Cost(0.0)
    nodes, nbytes = sum(len(body.graph) for body in module.bodies()), sum(cost.peak_bytes.values())
    return (_LEAST_BUDGET_SECONDS + nodes / _NODES_A_SECOND + nbytes / _BYTES_A_SECOND) * len(workload(module).steps)


def _measures(context: Context) -> bool:
    return context.cluster.estimator is not context.cluster


def _label(pass_: Pass) -> str:
    return (isinstance(pass_, Sequence) and pass_.title) or str(pass_)


def _steps(pass_: Pass) -> Iterator[Pass]:
    if type(pass_) is Sequence:
        for child in pass_.passes:
            yield from _steps(child)
    else:
        yield pass_
