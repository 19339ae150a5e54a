"""The errors that passman raises on purpose. The command line prints these without a traceback."""

from __future__ import annotations

import difflib
import heapq
from collections.abc import Iterable
from itertools import takewhile
from operator import eq
from pathlib import Path

_MOST_COMPARED = 500


class PassmanError(Exception):
    """Something is wrong with what passman was given, and the message says what."""


class UsageError(PassmanError):
    """A mistake in an option, a pipeline or a cluster description."""


class ModelError(PassmanError):
    """A fault in a model, located as closely as it is known."""

    def __init__(
        self, cause: str, *, node: str | None = None, function: str | None = None, file: Path | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.node, self.function, self.file = cause, node, function, file

    def __str__(self) -> str:
        function = self.function and f"function {self.function!r}"
        node = self.node and f"node {self.node!r}"
        return ": ".join(str(part) for part in (self.file, function, node, self.cause) if part)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The tail of an error message: the choice nearest to a misspelt `word`, or nothing."""
    names = list(choices)
    tail = f"/{word.casefold()}"
    same = [name for name in names if f"/{name.casefold()}".endswith(tail)]  # but for case, or a scope in front
    nearest = min(same or difflib.get_close_matches(word, _few(word, names), 1), key=len, default=None)
    return f"; did you mean {nearest!r}?" if nearest else ""


def _few(word: str, names: list[str]) -> list[str]:
    """difflib takes a minute over a million names, so give it those that share most at the two ends."""

    def shared(name: str) -> int:
        return sum(takewhile(bool, map(eq, word, name))) + sum(takewhile(bool, map(eq, word[::-1], name[::-1])))

    return names if len(names) <= _MOST_COMPARED else heapq.nlargest(_MOST_COMPARED, names, key=shared)
