"""Messages in protobuf's text form."""

from __future__ import annotations

import re

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError

from passman.ir.errors import ModelError
from passman.ir.wire import schema
from passman.ir.wire.schema import Message

MAX_NESTING = 100  # as in the binary form

_LONG_LINE = 4096
_WEIGHTS = re.compile(r'(\s*tensor_content: ")((?:[^"\\]++|\\.)*+)(".*)')
_PIECE = re.compile(r"(?=.)(?:[^\\]*+\\.){0,512}+[^\\]*+")  # ends where an escape begins


def parse(text: str, kind: str) -> Message:
    lines = [_in_pieces(line) if len(line) > _LONG_LINE else line for line in text.split("\n")]
    try:
        message = text_format.ParseLines(lines, schema.message(kind)(), descriptor_pool=schema.pool())  # type: ignore[attr-defined]
        return type(message).FromString(message.SerializeToString())  # only the binary parser limits nesting
    except text_format.ParseError as error:
        raise ModelError(_cause(error, lines)) from None
    except (RecursionError, DecodeError, EncodeError):
        raise ModelError(f"its messages nest more than {MAX_NESTING} deep") from None


def to_text(data: bytes, kind: str) -> str:
    """A serialized message as text."""
    message = schema.message(kind).FromString(data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() < size:
        raise ModelError("it has fields that passman does not know, and text cannot hold those; write it as binary")
    return text_format.MessageToString(message, descriptor_pool=schema.pool())


def _in_pieces(line: str) -> str:
    """Spell weights as adjacent short strings. On one long string, protobuf's tokenizer takes 450 bytes for each."""
    match = _WEIGHTS.fullmatch(line)
    return match[1] + '" "'.join(_PIECE.findall(match[2])) + match[3] if match else line


def _cause(error: text_format.ParseError, lines: list[str]) -> str:
    """The parser quotes the whole line before it gives the cause, and a line can hold megabytes."""
    number = error.GetLine()
    if not number:
        return str(error)[:200]
    cause = str(error).partition(" : ")[2].removeprefix(f"'{lines[number - 1]}': ").removeprefix("'': ")
    is_at_end = not any(map(str.strip, lines[number:]))
    return f"line {number}: {cause[:200]}" + " (is the file cut short?)" * is_at_end
