"""Tensor literals, such as `float32[2](1.0, nan)`. They keep every bit."""

from __future__ import annotations

import base64
import math
import re
import zlib
from typing import Any

import numpy as np

from passman.ir.tensor import Tensor
from passman.ir.text.words import ELIDED, Cursor, quote
from passman.ir.types import DType, Shape

MAX_RANK = 254  # TensorFlow's own limit
MOST_INLINE = 64  # elements that are written as numbers rather than in base64
MOST_INLINE_ELIDED = 12
MOST_SHOWN = 1024  # bytes of a string or opaque value, when eliding

_BITS = re.compile(r"0x[0-9a-fA-F]{1,16}\b")
_REAL = re.compile(r"-?(?:inf|nan|[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)")
_PARTS = {DType.COMPLEX64: DType.FLOAT32, DType.COMPLEX128: DType.FLOAT64}
_FLOATS = (DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)
_SIGNED = (DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.QINT8, DType.QINT16, DType.QINT32)


def spell_tensor(tensor: Tensor, elide: bool) -> str:
    data, width = tensor.data, tensor.dtype.itemsize
    most = MOST_INLINE_ELIDED if elide else MOST_INLINE
    if isinstance(data, tuple):
        if elide and (len(data) > most or sum(map(len, data)) > MOST_SHOWN):
            return f"{tensor.type} {spell_elided(repr(data).encode())}"
        elements = [quote(item.decode(errors="surrogateescape")) for item in data]
    elif width is None or len(data) % width or len(data) // width > min(most, tensor.size):
        return f"{tensor.type} {spell_elided(data) if elide else spell_bytes(data)}"
    else:
        elements = [spell_element(data[at : at + width], tensor.dtype) for at in range(0, len(data), width)]
    return f"{tensor.type}({', '.join(elements)}{', ...' if 0 < len(elements) < tensor.size else ''})"


def parse_tensor(cursor: Cursor, dtype: DType, shape: Shape) -> Tensor:
    """What follows a tensor's type."""
    start = cursor.position
    if shape.static is None or len(shape.static) > MAX_RANK:
        raise cursor.error(f"a tensor's shape must be fully known, with at most {MAX_RANK} dimensions")
    size = math.prod(shape.static)
    if cursor.at("base64") and dtype is not DType.STRING:
        data, width = parse_bytes(cursor), dtype.itemsize or 1
        if len(data) % width or len(data) > size * width:
            raise cursor.error(f"{len(data)} bytes do not fit {dtype}{shape}", start)
        return Tensor(dtype, shape.static, data)
    elements, repeats = list[bytes](), False
    for _ in cursor.items("(", ")"):
        if repeats:
            raise cursor.expected("')'")
        if not (repeats := cursor.take("...")):
            elements.append(_parse_element(cursor, dtype))
    if len(elements) > size or (0 < len(elements) < size and not repeats):
        raise cursor.error(f"{dtype}{shape} does not have {len(elements)} elements; '...' repeats the last", start)
    return Tensor(dtype, shape.static, tuple(elements) if dtype is DType.STRING else b"".join(elements))


def spell_bytes(data: bytes) -> str:
    return f'base64"{base64.b64encode(data).decode()}"'


def parse_bytes(cursor: Cursor) -> bytes:
    cursor.expect("base64")
    start = cursor.position
    try:
        return base64.b64decode(cursor.string(), validate=True)
    except ValueError:
        raise cursor.error("this is not base64", start) from None


def spell_elided(data: bytes) -> str:
    """The checksum lets a diff show that a hidden value changed."""
    return f"{ELIDED} {zlib.crc32(data):08x}>"


def spell_element(data: bytes, dtype: DType) -> str:
    """The shortest decimal that gives these bits back, or else the bits."""
    if dtype in _PARTS:
        half = len(data) // 2
        return f"({spell_element(data[:half], _PARTS[dtype])}, {spell_element(data[half:], _PARTS[dtype])})"
    bits = int.from_bytes(data, "little", signed=dtype in _SIGNED)
    if dtype is DType.BOOL and bits < 2:
        return "true" if bits else "false"
    if dtype in _FLOATS and pack_float(float(decimal := _decimal(data, dtype)), dtype) == data:
        return decimal
    return f"0x{bits:0{2 * len(data)}x}" if dtype.is_float or dtype is DType.BOOL else str(bits)


def pack_float(number: float, dtype: DType) -> bytes:
    with np.errstate(all="ignore"):
        if dtype is not DType.BFLOAT16:
            return np.array(number, dtype.numpy).tobytes()
        bits = int(np.float32(number).view(np.uint32))
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to_bytes(2, "little")  # to nearest, ties to even


def _decimal(data: bytes, dtype: DType) -> str:
    wide = dtype is DType.BFLOAT16
    number: Any = np.frombuffer(b"\0\0" + data if wide else data, np.float32 if wide else dtype.numpy)[0]
    return repr(float(np.format_float_scientific(number)))  # not `str`, which follows NumPy's print options


def _parse_element(cursor: Cursor, dtype: DType) -> bytes:
    start, width = cursor.position, dtype.itemsize or 0
    if dtype in _PARTS:
        parts = [_parse_element(cursor, _PARTS[dtype]) for _ in cursor.items("(", ")")]
        if len(parts) != 2:
            raise cursor.error("a complex number is written (real, imaginary)", start)
        return b"".join(parts)
    try:
        if dtype is DType.STRING:
            return cursor.string().encode(errors="surrogateescape")
        if bits := cursor.match(_BITS):
            return int(bits, 16).to_bytes(width, "little")
        if dtype in _FLOATS and (real := cursor.match(_REAL)):
            return pack_float(float(real), dtype)
        if dtype is DType.BOOL and (cursor.keyword("true") or cursor.keyword("false")):
            return bytes([cursor.text.startswith("true", start)])
        if dtype.is_float or dtype is DType.BOOL or not width:
            raise cursor.expected(f"a {dtype} element")
        return cursor.integer(f"a {dtype} element").to_bytes(width, "little", signed=dtype in _SIGNED)
    except (OverflowError, UnicodeEncodeError):
        raise cursor.error(f"this does not fit {dtype}", start) from None
