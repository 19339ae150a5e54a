"""The table of constructs: calls, branches, loops, effects and the like, which take more than one node."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs

from passman.testing.generation.scope import ANYTHING, Scope, Term, Want

Build: TypeAlias = Callable[[Scope, str, Term], Term]
MAX_DEPTH = 2  # of bodies inside bodies


@attrs.frozen
class Construct:
    """`build(scope, op, x)` adds nodes around `x`, and returns a value to go on with."""

    build: Build
    want: Want
    family: str
    nests: bool

    def suits(self, scope: Scope) -> bool:
        if self.family in ("random", "xla") and scope.depth:
            return False
        return not scope.marks and not (self.nests and scope.depth >= MAX_DEPTH)


CONSTRUCTS: dict[str, Construct] = {}


def construct(ops: str, family: str, want: Want = ANYTHING, *, nests: bool = False) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        CONSTRUCTS.update(dict.fromkeys(ops.split(), Construct(build, want, family, nests)))
        return build

    return register
