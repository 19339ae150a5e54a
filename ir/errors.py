"""The errors that passman raises on purpose. The command line prints these without a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from pathlib import Path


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
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
