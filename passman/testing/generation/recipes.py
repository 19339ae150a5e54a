"""The table of ways to add an op to a scope."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs

from passman.testing.generation.scope import ANYTHING, Scope, Term, Want

Build: TypeAlias = Callable[[Scope, str, Term], Term]
MAX_DEPTH = 2  # of bodies inside bodies


@attrs.frozen
class Recipe:
    """`build(scope, op, x)` applies the op to `x`, finds its other operands, and returns a value to go on with."""

    op: str
    build: Build
    want: Want
    family: str
    nests: bool

    def suits(self, scope: Scope) -> bool:
        if self.family in ("random", "xla") and scope.depth:
            return False
        is_compilable = self.family in PLAIN
        return (is_compilable or not scope.marks) and not (self.nests and scope.depth >= MAX_DEPTH)


RECIPES: dict[str, Recipe] = {}
PLAIN = ("arithmetic", "arrays", "layers")


def recipe(ops: str, family: str, want: Want = ANYTHING, *, nests: bool = False) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        RECIPES.update({op: Recipe(op, build, want, family, nests) for op in ops.split()})
        return build

    return register
