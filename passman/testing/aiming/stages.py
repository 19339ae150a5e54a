"""Where a pass is tried: on which hardware, and after which other passes. What makes it fire is chosen more often."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Sequence

import attrs

from passman.base import Pass
from passman.ir import DeviceName, Module
from passman.pipelines.combinators import Group
from passman.results import PassError
from passman.testing.checks import Checker

# A pass that leaves generated modules alone may be meant for what one of these makes of them.
_EARLIER = ("compile", "mark-for-compilation{min_size=1}", "place")
_PATIENCE = 40  # modules


@attrs.define(eq=False)
class Stage:
    checker: Checker
    earlier: Checker | None = None
    tried: int = 0
    changed: int = 0

    @property
    def devices(self) -> list[DeviceName]:
        """Those to which a node may be pinned."""
        names = dict.fromkeys(f"/device:{name.type}:{name.id}" for name in self.checker.loaded_cluster.device_names)
        return list(map(DeviceName.parse, names))

    @property
    def promise(self) -> float:
        """Earlier passes take time, which a pass that seldom fires needs for more modules. So they must pay soon."""
        if self.earlier and not self.changed:
            return float(0.5 / (self.tried + 2) ** 1.5)
        return (self.changed + 1) / (self.tried + 2)

    def prepared(self, module: Module) -> Module:
        with contextlib.suppress(PassError):  # that is not the fault of the pass under test
            module = self.earlier.run(module) if self.earlier else module
        return with_requirements(self.checker, module)


class Stages:
    def __init__(self, checkers: Sequence[Checker], source: random.Random) -> None:
        self._stages, self._source = list(map(Stage, checkers)), source

    def choose(self) -> Stage:
        stages = self._stages
        if sum(stage.tried for stage in stages) == _PATIENCE and not any(stage.changed for stage in stages):
            last = stages[-1].checker
            stages += (Stage(last, Checker.of(passes, (), last.cluster)) for passes in _EARLIER)
        [stage] = self._source.choices(stages, [stage.promise for stage in stages])
        stage.tried += 1
        return stage


def with_requirements(checker: Checker, module: Module) -> Module:
    """The module with the properties that the pass requires."""
    for needed in (needed for leaf in leaves(checker.pass_)[:1] for needed in leaf.requires):
        if not needed.holds(module):
            module = Checker.of(needed.provider, (), checker.cluster).run(module)
    return module


def leaves(pass_: Pass) -> list[Pass]:
    return list(pass_.leaves()) if isinstance(pass_, Group) else [pass_]
