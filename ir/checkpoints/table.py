"""LevelDB's sorted table, which is the format of a checkpoint's index.

The file is a row of blocks, each a sorted list of keys and values, and then a footer. The footer locates one block
whose values locate all the others.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence

import cramjam

from passman.ir.checkpoints.encoding import Damaged, checksum, read_varints
from passman.ir.wire.schema import varint

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)

_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")  # after each block: its compression and its checksum
_PLAIN, _SNAPPY = 0, 1
_MAX_EXPANSION = 32  # more than Snappy can achieve
_MAX_KEY_BYTES = 1 << 16
_ROWS_PER_BLOCK = 1024


def decode(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise Damaged("it is cut short, or is no checkpoint index")
    (_, _, offset, size), _ = read_varints(data, len(data) - _FOOTER_BYTES, 4)
    rows: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _rows(_block(data, offset, size)):
        (start, length), _ = read_varints(handle, 0, 2)
        if start < end:
            raise Damaged("its blocks overlap")
        rows.update(_rows(_block(data, start, length)))
        end = start + length
    return rows


def encode(rows: Mapping[bytes, bytes]) -> bytes:
    data, ordered = bytearray(), sorted(rows.items())

    def append(block_rows: Sequence[tuple[bytes, bytes]]) -> bytes:
        block = _encode_block(block_rows)
        handle = varint(len(data)) + varint(len(block))
        data.extend(block + _TRAILER.pack(_PLAIN, checksum(block, bytes([_PLAIN]))))
        return handle

    blocks = [ordered[start : start + _ROWS_PER_BLOCK] for start in range(0, len(ordered), _ROWS_PER_BLOCK)]
    index = [(block[-1][0], append(block)) for block in blocks]
    handles = append([]) + append(index)  # the first block is for metadata, of which there is none
    return bytes(data) + handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


def _block(data: bytes, offset: int, size: int) -> bytes:
    if offset + size + _TRAILER.size > len(data):
        raise Damaged("a block lies beyond its end")
    block, (compression, expected) = data[offset : offset + size], _TRAILER.unpack_from(data, offset + size)
    if checksum(block, bytes([compression])) != expected:
        raise Damaged("a block fails its checksum")
    if compression == _PLAIN:
        return block
    if compression != _SNAPPY:
        raise Damaged(f"a block has the unknown compression {compression}")
    try:
        if cramjam.snappy.decompress_raw_len(block) > _MAX_EXPANSION * size:
            raise Damaged("a compressed block claims an impossible size")
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise Damaged(f"a block cannot be decompressed: {error}") from None


def _rows(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A key shares a prefix with the one before. The block ends with the offsets of those that do not, for seeking."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise Damaged("a block is cut short")
    key, position = b"", 0
    while position < end:
        (shared, own, size), start = read_varints(block, position, 3)
        position = start + own + size
        if shared > len(key) or shared + own > _MAX_KEY_BYTES or position > end:
            raise Damaged("a row does not fit its block")
        key = key[:shared] + block[start : start + own]
        yield key, block[start + own : position]


def _encode_block(rows: Sequence[tuple[bytes, bytes]]) -> bytes:
    data, offsets = bytearray(), []
    for key, value in rows:
        offsets.append(len(data))
        data += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    offsets = offsets or [0]
    return bytes(data) + struct.pack(f"<{len(offsets) + 1}I", *offsets, len(offsets))
