"""The inline form of a pipeline: `place,repeat{max_rounds=3}(fold-constants,prune)`."""

from __future__ import annotations

import enum
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from passman.ir import UsageError
from passman.options import Word

MAX_NESTING = 32
SEQUENCE = "sequence"  # what a list of passes stands for
WORD = re.compile(r"""[^\s,=(){}\[\]"']+""")
_TOKEN = re.compile(rf"""\s*({WORD.pattern}|"(?:[^"\\]|\\.)*"|'[^']*'|\S)""")
T = TypeVar("T")


@attrs.frozen
class Spec:
    """A pass as it was written, before its name is looked up."""

    name: str
    options: Mapping[str, Any] = attrs.Factory(dict)
    children: tuple[Spec, ...] | None = None


def value_to_text(value: object) -> str:
    if isinstance(value, enum.Enum):
        return value_to_text(value.value)
    if isinstance(value, tuple | list):
        return f"[{','.join(map(value_to_text, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{value_to_text(key)}={value_to_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, set | frozenset):
        return value_to_text(sorted(value))
    if value is None or isinstance(value, bool | int | float):
        return str(value).lower()
    text = str(value)
    return text if WORD.fullmatch(text) and Word(text).literal() == text else json.dumps(text, ensure_ascii=False)


def parse(text: str) -> Spec:
    parser = _Parser(text)
    if not (specs := parser.list_of(parser.spec, "")):
        raise parser.error("the name of a pass")
    return specs[0] if len(specs) == 1 else Spec(SEQUENCE, children=tuple(specs))


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.depth = text, 0
        self.tokens = [(len(text), ""), *reversed([(match.start(1), match[1]) for match in _TOKEN.finditer(text)])]

    def spec(self) -> Spec:
        name = SEQUENCE if self.peek() == "(" else self.word("the name of a pass")
        options = self.table() if self.accept("{") else {}
        return Spec(name, options, tuple(self.list_of(self.spec, ")")) if self.accept("(") else None)

    def table(self) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in self.list_of(self.option, "}"):
            if key in table:
                raise UsageError(f"in the pipeline {self.text[:200]!r}: the option {key!r} is given twice")
            table[key] = value
        return table

    def option(self) -> tuple[str, Any]:
        name = self.word("the name of an option")
        return name, self.value() if self.accept("=") else True

    def value(self) -> Any:
        if self.accept("["):
            return self.list_of(self.value, "]")
        if self.accept("{"):
            return self.table()
        is_quoted, text = self.peek().startswith(("'", '"')), self.word("a value")
        return text if is_quoted else Word(text)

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
