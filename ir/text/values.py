"""Attribute values in both directions."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from typing import Any

from passman.ir.attributes import AttrRef, Attrs, FuncRef, Opaque
from passman.ir.errors import suggest
from passman.ir.tensor import Tensor
from passman.ir.text import tensors
from passman.ir.text.words import ELIDED, INTEGER, Cursor, quote, spell_name
from passman.ir.types import DType, Shape

MAX_NESTING = 64  # of lists and function references inside one attribute
DTYPES = {dtype.value: dtype for dtype in DType}

_CONSTANTS = {"true": True, "false": False}
_FLOAT = re.compile(r"(?:0x[0-9a-fA-F]{16}|-?(?:inf|nan|[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?(?:f64)?))(?![\w.])")
_WORD = re.compile(r"[a-z][a-z0-9_]*")


def spell_attrs(values: Mapping[str, Any], elide: bool) -> str:
    """`{name=value, ...}`. A value of None marks an attribute as absent."""
    return "{" + ", ".join(f"{spell_name(name)}={spell_value(values[name], elide)}" for name in sorted(values)) + "}"


def spell_value(value: object, elide: bool) -> str:
    match value:
        case None:
            return "unset"
        case bool():
            return "true" if value else "false"
        case int() | DType() | Shape():
            return str(value)
        case float():
            return _spell_float(value)
        case str() if elide and len(value) > tensors.MOST_SHOWN:
            return tensors.spell_elided(value.encode(errors="backslashreplace"))
        case str():
            return quote(value)
        case Tensor():
            return tensors.spell_tensor(value, elide)
        case tuple():
            return f"({', '.join(spell_value(item, elide) for item in value)})"
        case FuncRef():
            return f"@{spell_name(value.name)}{spell_attrs(value.attrs, elide) if value.attrs else ''}"
        case AttrRef():
            return f"${spell_name(value.name)}"
        case Opaque() if elide and len(value.data) > tensors.MOST_SHOWN:
            return tensors.spell_elided(value.data)
        case Opaque():
            return tensors.spell_bytes(value.data)
    return f"{ELIDED} {quote(repr(value))}>"  # no attribute at all, but a faulty pass's output must print too


def parse_attrs(cursor: Cursor, depth: int = 0) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for _ in cursor.items("{", "}"):
        start, name = cursor.position, cursor.name("an attribute's name")
        if name in values:
            raise cursor.error(f"the attribute {name!r} is given twice", start)
        cursor.expect("=")
        values[name] = None if cursor.keyword("unset") else parse_value(cursor, depth)
    return values


def present(values: Mapping[str, Any]) -> Attrs:
    return Attrs({name: values[name] for name in sorted(values) if values[name] is not None})


def parse_value(cursor: Cursor, depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise cursor.error(f"values nest at most {MAX_NESTING} deep")
    if cursor.at('"'):
        return cursor.string()
    if cursor.at("["):
        return parse_shape(cursor)
    if cursor.at("("):
        return tuple([parse_value(cursor, depth + 1) for _ in cursor.items("(", ")")])
    if cursor.take("@"):
        return FuncRef(cursor.name(), present(parse_attrs(cursor, depth + 1) if cursor.at("{") else {}))
    if cursor.take("$"):
        return AttrRef(cursor.name())
    if cursor.at("base64"):
        return Opaque(tensors.parse_bytes(cursor))
    if digits := cursor.match(INTEGER):
        return int(digits)
    if number := cursor.match(_FLOAT):
        return _parse_float(number)
    for word, constant in _CONSTANTS.items():
        if cursor.keyword(word):
            return constant
    dtype = parse_dtype(cursor, "a value")
    return tensors.parse_tensor(cursor, dtype, parse_shape(cursor)) if cursor.at("[") else dtype


def parse_dtype(cursor: Cursor, what: str = "a dtype") -> DType:
    start, word = cursor.position, cursor.match(_WORD)
    if word is None:
        raise cursor.expected(what)
    if word not in DTYPES:
        raise cursor.error(f"expected {what}, found {word[:40]!r}{suggest(word[:40], [*DTYPES, *_CONSTANTS])}", start)
    return DTYPES[word]


def parse_shape(cursor: Cursor) -> Shape:
    if cursor.take("[*]"):
        return Shape()
    return Shape([None if cursor.take("?") else cursor.integer("a size or '?'") for _ in cursor.items("[", "]")])


def _spell_float(number: float) -> str:
    """TensorFlow stores float attributes in 32 bits, so that is what a plain decimal means."""
    bits = struct.pack(">d", number)
    short = tensors.spell_element(tensors.pack_float(number, DType.FLOAT32), DType.FLOAT32)
    for text in (short, f"{float(number)!r}f64"):
        if _FLOAT.fullmatch(text) and struct.pack(">d", _parse_float(text)) == bits:
            return text
    return f"0x{bits.hex()}"


def _parse_float(text: str) -> float:
    if text.startswith("0x"):
        return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
    if text.endswith("f64"):
        return float(text.removesuffix("f64"))
    return float(struct.unpack("<f", tensors.pack_float(float(text), DType.FLOAT32))[0])
