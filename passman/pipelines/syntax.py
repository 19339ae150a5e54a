"""The inline form of a pipeline: `place,repeat{max_rounds=3}(fold-constants,prune)`."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from passman.ir import UsageError

MAX_NESTING = 32
WORD = re.compile(r"""[^\s,=(){}\[\]"']+""")
_TOKEN = re.compile(rf"""\s*({WORD.pattern}|"(?:[^"\\]|\\.)*"|'[^']*'|\S)""")
T = TypeVar("T")


@attrs.frozen
class Spec:
    """A pass as it was written, before its name is looked up."""

    name: str
    options: Mapping[str, Any] = attrs.Factory(dict)
    children: tuple[Spec, ...] | None = None


def parse(text: str) -> Spec:
    parser = _Parser(text)
    specs = parser.list_of(parser.spec, "")
    return specs[0] if len(specs) == 1 else Spec("sequence", children=tuple(specs))


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.depth = text, 0
        self.tokens = [(len(text), ""), *reversed([(match.start(1), match[1]) for match in _TOKEN.finditer(text)])]

    def spec(self) -> Spec:
        name = "sequence" if self.peek() == "(" else self.word("the name of a pass")
        pairs = self.list_of(self.option, "}") if self.accept("{") else []
        if len(options := dict(pairs)) < len(pairs):
            raise UsageError(f"in the pipeline {self.text!r}: an option of {name!r} is given twice")
        return Spec(name, options, tuple(self.list_of(self.spec, ")")) if self.accept("(") else None)

    def option(self) -> tuple[str, Any]:
        name = self.word("the name of an option")
        return name, self.value() if self.accept("=") else True

    def value(self) -> Any:
        if self.accept("["):
            return self.list_of(self.value, "]")
        is_quoted, text = self.peek().startswith(("'", '"')), self.word("a value")
        return text if is_quoted else literal(text)

    def list_of(self, item: Callable[[], T], end: str) -> list[T]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"at most {MAX_NESTING} levels of nesting")
        items = []
        while not self.accept(end):
            items.append(item())
            if not self.accept(",") and self.peek() != end:
                raise self.error(f"',' or {end!r}" if end else "','")
        self.depth -= 1
        return items

    def word(self, what: str) -> str:
        token = self.peek()
        is_quoted = len(token) > 1 and token[0] in "'\""
        if not is_quoted and not WORD.fullmatch(token):
            raise self.error(what)
        try:
            text: str = json.loads(token) if token[0] == '"' else token[1:-1] if is_quoted else token
        except ValueError:
            raise self.error("a string with valid escapes") from None
        self.tokens.pop()
        return text

    def peek(self) -> str:
        return self.tokens[-1][1]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        if found and token:
            self.tokens.pop()
        return found

    def error(self, expected: str) -> UsageError:
        column, token = self.tokens[-1]
        found = repr(token) if token else "the end"
        return UsageError(
            f"in the pipeline {self.text[:200]!r}: expected {expected} at column {column + 1}, not {found}"
        )


def literal(word: str) -> Any:
    """What a bare word means: a truth value, none, a number, or else itself."""
    if word.lower() in ("true", "false", "none"):
        return {"true": True, "false": False, "none": None}[word.lower()]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(word)
    return word
