"""Names and strings in both directions, and the cursor that the parser reads them with."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator

from passman.ir.errors import ModelError

VERSION = 1
HEADER = "passman-ir"
ELIDED = "<elided"

INTEGER = re.compile(r"-?[0-9]{1,20}(?![\w.])")
LIST_KIND = re.compile(r"list\([a-z]+\)")
_BARE = re.compile(r"[A-Za-z0-9_.][A-Za-z0-9_./-]*")
_BLANKS = re.compile(r"(?:[ \t\r]++|#[^\n]*+)*+")
_LINES = re.compile(r"(?:[ \t\r\n]++|#[^\n]*+)*+")
_STRING = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"')
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u\{([0-9a-fA-F]{1,6})\}|(.))")
_ESCAPED = {"\n": "n", "\r": "r", "\t": "t", '"': '"', "\\": "\\"}
_UNESCAPED = {letter: character for character, letter in _ESCAPED.items()}
_RAW_BYTES = 0xDC00  # Python keeps a byte that is not UTF-8 as this code point plus its value


def spell_name(name: str) -> str:
    return name if _BARE.fullmatch(name) else quote(name)


def quote(text: str) -> str:
    """A string literal of printable characters only."""
    is_plain = text.isprintable() and '"' not in text and "\\" not in text
    return f'"{text if is_plain else "".join(map(_escape, text))}"'


def _escape(character: str) -> str:
    code = ord(character)
    if character in _ESCAPED:
        return "\\" + _ESCAPED[character]
    if character.isprintable():
        return character
    return f"\\x{code & 0xFF:02x}" if code < 0x80 or 0x80 <= code - _RAW_BYTES <= 0xFF else f"\\u{{{code:x}}}"


class Cursor:
    """A position in a text, always past blanks and comments. It stops at the end of a line, except inside brackets."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self._move(0)

    def at(self, mark: str) -> bool:
        return self.text.startswith(mark, self.position)

    def take(self, mark: str) -> bool:
        if found := self.text.startswith(mark, self.position):
            self._move(self.position + len(mark))
        return found

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            raise self.expected(repr(mark))

    def match(self, pattern: re.Pattern[str]) -> str | None:
        found = pattern.match(self.text, self.position)
        if found is None:
            return None
        self._move(found.end())
        return found[0]

    def keyword(self, word: str) -> bool:
        found = _BARE.match(self.text, self.position)
        return found is not None and found[0] == word and self.take(word)

    def at_name(self) -> bool:
        return self.at('"') or _BARE.match(self.text, self.position) is not None

    def name(self, what: str = "a name") -> str:
        if not self.at('"') and (bare := self.match(_BARE)):
            return bare
        return self.string(what)

    def integer(self, what: str = "a whole number") -> int:
        if digits := self.match(INTEGER):
            return int(digits)
        raise self.expected(what)

    def string(self, what: str = "a string") -> str:
        start, literal = self.position, self.match(_STRING)
        if literal is None:
            raise self.error("this string does not end on its line") if self.at('"') else self.expected(what)

        def unescape(escape: re.Match[str]) -> str:
            if escape[1]:
                return chr(byte if (byte := int(escape[1], 16)) < 0x80 else _RAW_BYTES + byte)
            if escape[2] and int(escape[2], 16) <= sys.maxunicode:
                return chr(int(escape[2], 16))
            if escape[3] not in _UNESCAPED:
                raise self.error(f"unknown escape {quote(escape[0][1:])}", start + 1 + escape.start())
            return _UNESCAPED[escape[3]]

        return _ESCAPE.sub(unescape, literal[1:-1])

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Yield at the start of each item of a list in brackets, for the caller to read it."""
        self.expect(opening)
        while self.skip_lines() and not self.at(closing):
            yield
            self.skip_lines()
            if not self.take(",") and not self.at(closing):
                raise self.expected(f"',' or {closing!r}")
        self.expect(closing)

    def skip_lines(self) -> bool:
        """Move to the next thing on any line, and say whether there is one."""
        self.match(_LINES)
        return self.position < len(self.text)

    def end_line(self) -> None:
        if self.position < len(self.text) and not self.at("\n"):
            raise self.expected("the end of the line")

    def expected(self, what: str) -> ModelError:
        if self.at(ELIDED):
            return self.error("a value was elided here, so this text is only for reading; print the model in full")
        found = self.text[self.position : self.position + 20].partition("\n")[0].rstrip()
        return self.error(f"expected {what}, found {quote(found) if found else 'the end of the line'}")

    def error(self, cause: str, position: int | None = None) -> ModelError:
        position = self.position if position is None else position
        line, column = self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)
        return ModelError(f"line {line}, column {column}: {cause}")

    def _move(self, position: int) -> None:
        blanks = _BLANKS.match(self.text, position)
        assert blanks
        self.position = blanks.end()
