"""A tensor bundle: `PREFIX.index` says where each tensor lies in the shards `PREFIX.data-00000-of-0000N`."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import attrs
from google.protobuf.message import DecodeError

from passman.ir.checkpoints import encoding, slices, table
from passman.ir.checkpoints.encoding import Damaged
from passman.ir.errors import ModelError
from passman.ir.tensor import Tensor
from passman.ir.types import DType, Shape, TensorType
from passman.ir.wire import schema
from passman.ir.wire.attributes import DTYPE_CODES, DTYPES, decode_shape, encode_shape
from passman.ir.wire.schema import Message

INDEX = ".index"
ONLY_SHARD = ".data-00000-of-00001"
LFS_POINTER = b"version https://git-lfs"

_VERSION = 1
_CHUNK_BYTES = 1 << 24


@attrs.frozen(eq=False, slots=False)
class Bundle:
    """The index is read when it is first needed, and a tensor each time that it is asked for."""

    prefix: Path

    @functools.cached_property
    def names(self) -> list[str]:
        """Not the header, whose key is empty, nor the slices, whose keys start with a zero."""
        return [key.decode(errors="surrogateescape") for key in self._rows if key[:1] > b"\0"]

    def type(self, name: str) -> TensorType:
        entry = self._entry(_key(name))
        return TensorType(DTYPES.get(entry.dtype), decode_shape(entry.shape))

    def read(self, name: str) -> Tensor:
        entry = self._entry(_key(name))
        return self._assemble(name, entry) if entry.slices else self._tensor(name, entry)

    def copy(self, name: str, shard: BinaryIO) -> dict[bytes, Message]:
        """Append a tensor's bytes to another shard without decoding them, and give its rows for that shard's index."""
        rows = {_key(name): self._entry(_key(name))}
        parts = [encoding.slice_key(_key(name), _extents(part)) for part in rows[_key(name)].slices]
        rows.update({key: self._entry(key) for key in parts})
        for entry in (entry for entry in rows.values() if not entry.slices):
            offset = shard.tell()
            shard.writelines(self._chunks(name, entry, _CHUNK_BYTES))
            entry.shard_id, entry.offset = 0, offset
        return rows

    def _tensor(self, name: str, entry: Message) -> Tensor:
        dtype, shape = self._dtype_and_shape(name, entry)
        data = b"".join(self._chunks(name, entry, entry.size))
        with _blaming(self._shard(entry), name):
            content: bytes | tuple[bytes, ...]
            if dtype is DType.STRING:
                content, crc = encoding.decode_strings(data, math.prod(shape))
            elif len(data) == TensorType(dtype, Shape(shape)).nbytes:
                content, crc = data, encoding.checksum(data)
            else:
                raise Damaged(f"{len(data)} bytes are no {dtype}{Shape(shape)}")
            if crc != entry.crc32c:
                raise Damaged("it fails its checksum")
        return Tensor(dtype, shape, content)

    def _assemble(self, name: str, entry: Message) -> Tensor:
        dtype, shape = self._dtype_and_shape(name, entry)
        keys = {where: encoding.slice_key(_key(name), where) for where in map(_extents, entry.slices)}
        parts = [(where, self._tensor(name, self._entry(key))) for where, key in keys.items()]
        with _blaming(self._file(INDEX), name):
            return slices.assemble(dtype, shape, parts)

    def _dtype_and_shape(self, name: str, entry: Message) -> tuple[DType, tuple[int, ...]]:
        dtype, shape = DTYPES.get(entry.dtype), decode_shape(entry.shape).static
        if dtype is None or dtype in (DType.RESOURCE, DType.VARIANT) or shape is None:
            raise ModelError(f"{name!r} is no plain tensor, so only TensorFlow can decode it", file=self._file(INDEX))
        return dtype, shape

    def _chunks(self, name: str, entry: Message, most: int) -> Iterator[bytes]:
        path = self._shard(entry)
        with _blaming(path, name), path.open("rb") as shard:
            if min(entry.offset, entry.size) < 0 or entry.offset + entry.size > path.stat().st_size:
                _check_is_fetched(shard.read(len(LFS_POINTER)), path)
                raise Damaged("the file is cut short")
            shard.seek(entry.offset)
            for done in range(0, entry.size, most or 1):
                yield shard.read(min(most, entry.size - done))

    def _entry(self, key: bytes) -> Message:
        with _blaming(self._file(INDEX)):
            if key not in self._rows:
                raise Damaged(f"it lacks the row {key!r}")
            return schema.message("BundleEntryProto").FromString(self._rows[key])

    def _shard(self, entry: Message) -> Path:
        return self._file(f".data-{entry.shard_id:05}-of-{_header(self._rows).num_shards:05}")

    def _file(self, suffix: str) -> Path:
        return Path(f"{self.prefix}{suffix}")

    @functools.cached_property
    def _rows(self) -> dict[bytes, bytes]:
        path = self._file(INDEX)
        with _blaming(path):
            data = path.read_bytes()
            _check_is_fetched(data, path)
            rows = table.decode(data)
            header = _header(rows)
        if header.endianness != header.LITTLE:
            raise ModelError("it was written on a big-endian machine, and passman cannot read that", file=path)
        if header.version.min_consumer > _VERSION or _VERSION in header.version.bad_consumers:
            raise ModelError("it is in a newer format than passman can read", file=path)
        return rows


def _append(tensor: Tensor, shard: BinaryIO) -> Message:
    """Append a tensor to a shard, and give its entry for the index."""
    full = slices.spelt_out(tensor)
    if isinstance(full.data, tuple):
        data, crc = encoding.encode_strings(full.data)
    else:
        data, crc = full.data, encoding.checksum(full.data)
    described = {"dtype": DTYPE_CODES[tensor.dtype], "shape": encode_shape(Shape(tensor.shape))}
    entry = schema.message("BundleEntryProto")(**described, offset=shard.tell(), size=len(data), crc32c=crc)
    shard.write(data)
    return entry


def write(files: Mapping[str, Path], source: Bundle | None, copied: Iterable[str], new: Mapping[str, Tensor]) -> None:
    """Write a bundle of one shard, with some tensors of `source` and some new ones."""
    rows = {b"": schema.message("BundleHeaderProto")(num_shards=1, version={"producer": _VERSION})}
    with files[ONLY_SHARD].open("wb") as shard:
        for name in copied:
            assert source
            rows.update(source.copy(name, shard))
        rows.update({_key(name): _append(new[name], shard) for name in sorted(new)})
    files[INDEX].write_bytes(table.encode({key: row.SerializeToString() for key, row in rows.items()}))


@contextlib.contextmanager
def _blaming(file: Path, name: str | None = None) -> Iterator[None]:
    try:
        yield
    except (Damaged, DecodeError) as error:
        raise ModelError(f"{repr(name) if name else 'the checkpoint'} is damaged: {error}", file=file) from None
    except OSError as error:
        raise ModelError(f"cannot read it: {error.strerror or error}", file=file) from error


def _check_is_fetched(start: bytes, file: Path) -> None:
    if start.startswith(LFS_POINTER):
        raise ModelError("it is a Git LFS pointer; run `git lfs pull`", file=file)


def _header(rows: Mapping[bytes, bytes]) -> Message:
    if b"" not in rows:
        raise Damaged("it has no header")
    return schema.message("BundleHeaderProto").FromString(rows[b""])


def _key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _extents(part: Message) -> slices.Extents:
    return tuple((extent.start, extent.length if extent.HasField("length") else -1) for extent in part.extent)
