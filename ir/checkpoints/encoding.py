"""The small encodings that a checkpoint is made of: checksums, string tensors and the keys of slices."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence

import google_crc32c

from passman.ir.wire.schema import varint


class Damaged(Exception):
    """Some bytes are not what the format allows. The catcher knows the file's name."""


def read_varints(data: bytes, start: int, count: int) -> tuple[list[int], int]:
    """The numbers at `start`, and where they end."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if start >= len(data) or shift > 63:
            raise Damaged("a number is cut short")
        number, shift = number | (data[start] & 0x7F) << shift, shift + 7
        if data[start] < 0x80:
            numbers.append(number)
            number = shift = 0
        start += 1
    return numbers, start


def checksum(*parts: bytes) -> int:
    """The CRC32C of the parts, masked as LevelDB does, since the CRC of data that holds CRCs is weak."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def encode_strings(strings: Sequence[bytes]) -> tuple[bytes, int]:
    """A string tensor's bytes and their checksum. The lengths come first, with a checksum of their own."""
    lengths = list(map(len, strings))
    rest = struct.pack("<I", checksum(_fixed_width(lengths))) + b"".join(strings)
    return b"".join(map(varint, lengths)) + rest, checksum(_fixed_width(lengths), rest)


def decode_strings(data: bytes, count: int) -> tuple[tuple[bytes, ...], int]:
    """The inverse of `encode_strings`. The caller compares the checksum."""
    lengths, start = read_varints(data, 0, count)
    bounds = list(itertools.accumulate(lengths, initial=start + 4))
    if bounds[-1] != len(data):
        raise Damaged("its strings do not fill it")
    return tuple(data[a:b] for a, b in itertools.pairwise(bounds)), checksum(_fixed_width(lengths), data[start:])


def slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """The key under which one slice of a partitioned tensor is stored. An extent is a start and a length, or -1."""
    escaped = b"".join({0x00: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(map(_ordered, itertools.chain(*extents)))


def _fixed_width(lengths: Sequence[int]) -> bytes:
    return b"".join(length.to_bytes(4 if length < 2**32 else 8, "little") for length in lengths)


def _ordered(number: int) -> bytes:
    """A signed number in bytes that sort as the numbers do. As many leading bits are flipped as there are bytes."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number % (1 << 8 * size)) ^ (((1 << size) - 1) << 7 * size)).to_bytes(size, "big")
