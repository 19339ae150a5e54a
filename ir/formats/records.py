"""TFRecord files: each record is its length, a checksum of that, its bytes, and a checksum of those."""

from __future__ import annotations

import gzip
import struct
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path

import google_crc32c

from passman.ir.errors import UsageError

MAX_RECORD_BYTES = 1 << 30
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_GZIP = b"\x1f\x8b\x08"


def read_records(path: Path) -> Iterator[bytes]:
    """The records of a file, which may be compressed with gzip."""
    try:
        with path.open("rb") as file:
            start = file.peek(_HEADER.size)[: _HEADER.size]
            is_gzip = start.startswith(_GZIP) and _length(start) is None
            yield from _records(gzip.GzipFile(fileobj=file) if is_gzip else file)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def encode_records(records: Iterable[bytes]) -> bytes:
    framed = ((struct.pack("<Q", len(record)), record) for record in records)
    return b"".join(part + _checksum(part) for parts in framed for part in parts)


def _records(stream: BufferedIOBase) -> Iterator[bytes]:
    count = 0
    while header := stream.read(_HEADER.size):
        count, length = count + 1, _length(header)
        if length is None:
            raise ValueError("it is no TFRecord file" if count == 1 else f"record {count} is damaged")
        if length > MAX_RECORD_BYTES:
            raise ValueError(f"record {count} is larger than 1 GB, which is passman's limit")
        record = stream.read(length)
        if stream.read(_CHECKSUM.size) != _checksum(record):
            raise ValueError(f"record {count} is damaged or cut short")
        yield record


def _length(header: bytes) -> int | None:
    return _HEADER.unpack(header)[0] if header[8:] == _checksum(header[:8]) else None


def _checksum(data: bytes) -> bytes:
    """A CRC32C, rotated and offset so that data which holds checksums of its own is checked as well as any."""
    crc = google_crc32c.value(data)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
