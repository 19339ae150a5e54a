"""The parts that explanations and placement errors are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import attrs

from passman.ir import ModelError
from passman.placement.limits import Limits

MAX_SHOWN = 20


@attrs.frozen
class Step:
    """One link in a chain of reasons. `kind` is a stable code, listed in docs/placement.md."""

    kind: str
    node: str
    function: str | None
    text: str
    other: str | None = None  # the node at the far end, if this step is a tie

    def __str__(self) -> str:
        return self.text


class Words:
    """Text that is made only when someone reads it."""

    def __init__(self, make: Callable[[], Iterable[object]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[str]:
        return map(str, self._make())

    def __str__(self) -> str:
        return "; ".join(self)


class Fact(NamedTuple):
    """One constraint, and the steps that lead to it. The last of them states it."""

    limits: Limits
    steps: tuple[Step, ...]


@attrs.frozen
class Conflict:
    """Two constraints that cannot both hold, the shortest chain of ties between them, and a way out."""

    node: str
    function: str | None
    first: Step
    chain: tuple[Step, ...]
    second: Step
    fix: str

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.first, *self.chain, self.second

    @property
    def cause(self) -> str:
        return f"{'; '.join(map(str, self.steps[:-1]))}; but {self.second}"

    def __str__(self) -> str:
        where = str(ModelError("cannot be placed", node=self.node, function=self.function))
        return "\n    ".join([where, *map(str, self.steps[:-1]), f"but {self.second}", f"fix: {self.fix}"])


class PlacementError(ModelError):
    """TensorFlow would refuse to place this model. `conflicts` has every reason; the message folds repeats."""

    def __init__(self, conflicts: Iterable[Conflict]) -> None:
        self.conflicts = tuple(dict.fromkeys(conflicts))
        alike: dict[object, list[Conflict]] = {}
        for conflict in self.conflicts:
            alike.setdefault(conflict if conflict.chain else (conflict.function, conflict.fix), []).append(conflict)
        parts = [f"{first}{_others(rest)}" for first, *rest in list(alike.values())[:MAX_SHOWN]]
        if len(alike) > MAX_SHOWN:
            parts.append(f"and {len(alike) - MAX_SHOWN} more")
        heading = [f"{len(self.conflicts)} placement conflicts"] if len(self.conflicts) > 1 else []
        super().__init__("\n  ".join(heading + parts))

    def __reduce__(self) -> tuple[type[PlacementError], tuple[object, ...]]:
        return type(self), (self.conflicts,)


def _others(conflicts: list[Conflict]) -> str:
    names = ", ".join(repr(conflict.node) for conflict in conflicts[:3])
    more = f" and {len(conflicts) - 3} more" if len(conflicts) > 3 else ""
    return f"\n    likewise {names}{more}" if conflicts else ""
