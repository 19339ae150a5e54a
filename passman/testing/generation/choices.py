"""The choices that make a module. Each is a small number, and the least is the simplest, so Hypothesis can shrink."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import attrs

T = TypeVar("T")


class Rejected(Exception):
    """The choices led to an op that TensorFlow would refuse. Whoever catches this chooses again."""


@attrs.frozen
class Hints:
    """What a pass's source mentions, and so what it probably tests for."""

    ops: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    words: frozenset[str] = frozenset()
    vectors: tuple[tuple[int, ...], ...] = ()  # such as a permutation
    are_scalars: bool = False  # whether, in this module, most constants are scalars with one of the `numbers`


@attrs.define(eq=False)
class Chooser:
    source: Callable[[int], int]  # gives a whole number below its argument
    features: frozenset[str]
    hints: Hints = Hints()

    def below(self, limit: int) -> int:
        return self.source(limit) if limit > 1 else 0

    def choose(self, options: Sequence[T]) -> T:
        if not options:
            raise Rejected
        return options[self.below(len(options))]

    def one_in(self, odds: int, feature: str | None = None) -> bool:
        return (feature is None or feature in self.features) and self.below(odds) == odds - 1

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(-1 - self.below(len(rest))) for _ in items]

    def near(self, number: float) -> float:
        """A near miss, for a test of a constant that lets too much through."""
        return self.choose((number + 1, -number, number + 0.25, number - 1, 2 * number, 3 * number, 6 * number))
