"""Large constants go round the protobuf library, which would copy each several times on its way in and out.

While a message is parsed or serialized, a short stub stands for each among its node's attributes.
"""

from __future__ import annotations

import bisect
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias, TypeGuard

import attrs

from passman.ir.tensor import Tensor
from passman.ir.wire import schema
from passman.ir.wire.attributes import decode, encode
from passman.ir.wire.schema import varint

Chunks: TypeAlias = list[bytes | memoryview]  # to be joined

LARGE = 4096  # bytes in a tensor
WORTH_SEARCHING = 2**24  # bytes in a message

# The way from a container to the attributes of its nodes, by field number.
_ENTRY = "NodeDef.AttrEntry"
_FIELDS = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {2: "GraphDef"},
    "GraphDef": {1: "NodeDef", 2: "FunctionDefLibrary"},
    "FunctionDefLibrary": {1: "FunctionDef"},
    "FunctionDef": {3: "NodeDef"},
    "NodeDef": {5: _ENTRY},
}
_KEY, _VALUE, _TENSOR, _CONTENT = 1, 2, 8, 4  # of an entry, an entry, an AttrValue and a TensorProto
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5


class _Field(NamedTuple):
    number: int
    at: int  # where its tag is
    start: int
    end: int


class Weights:
    """The large constants of one message."""

    def __init__(self) -> None:
        self._marker = os.urandom(16)  # so that nothing in a model can pass for a stub
        self._stubs: dict[tuple[str, Tensor], bytes] = {}
        self.by_stub: dict[bytes, tuple[str, Tensor]] = {}

    def stub(self, name: str, tensor: Tensor) -> bytes:
        stub = self._stubs.setdefault((name, tensor), b"%b%d" % (self._marker, len(self._stubs)))
        self.by_stub.setdefault(stub, (name, tensor))
        return stub

    def taken_from(self, data: bytes, container: str) -> bytes:
        """A serialized message, with stubs in place of its large constants."""
        if len(data) < WORTH_SEARCHING:
            return data

        def stubbed(entry: memoryview) -> Chunks:
            found = _decoded(entry)
            return [self.stub(*found) if found else entry]

        return b"".join(_rewritten(memoryview(data), container, 0, lambda start, end: end - start > LARGE, stubbed))

    def put_into(self, data: bytes, container: str) -> Chunks:
        """The reverse. No constant is copied."""
        if not self.by_stub:
            return [data]
        places = [match.start() for match in re.finditer(re.escape(self._marker), data)]

        def holds_stub(start: int, end: int) -> bool:
            return bisect.bisect_left(places, start) < bisect.bisect_left(places, end)

        def restored(stub: memoryview) -> Chunks:
            name, tensor = self.by_stub[bytes(stub)]
            assert isinstance(tensor.data, bytes)
            return [_head(name, tensor), tensor.data]

        return _rewritten(memoryview(data), container, 0, holds_stub, restored)


def is_large(value: object) -> TypeGuard[Tensor]:
    """Whether this is a tensor of many numbers, with all of them spelt out."""
    if not (isinstance(value, Tensor) and isinstance(value.data, bytes)):
        return False
    return len(value.data) >= LARGE and len(value.data) == value.type.nbytes


def _rewritten(
    data: memoryview,
    message: str,
    offset: int,
    is_wanted: Callable[[int, int], bool],
    replace: Callable[[memoryview], Chunks],
) -> Chunks:
    """A message with some attributes replaced. `is_wanted` says which spans of the whole to look into."""
    if message == _ENTRY:
        return replace(data)
    chunks, done = Chunks(), 0
    for number, at, start, end in _fields(data):
        if number in _FIELDS[message] and is_wanted(offset + start, offset + end):
            inner = _rewritten(data[start:end], _FIELDS[message][number], offset + start, is_wanted, replace)
            chunks += [data[done:at], _prefix(number, sum(map(len, inner))), *inner]
            done = end
    return [*chunks, data[done:]]


def _decoded(entry: memoryview) -> tuple[str, Tensor] | None:
    """None unless the entry is a large tensor, and is written just as `_head` would write it again."""
    content, before = entry, {}
    for number in (_VALUE, _TENSOR, _CONTENT):
        if not (field := next((field for field in _fields(content) if field.number == number), None)):
            return None
        before[number], content = bytes(content[: field.at]), content[field.start : field.end]
    name = schema.message(_ENTRY).FromString(before[_VALUE]).key
    empty = decode(schema.message("AttrValue")(tensor=schema.message("TensorProto").FromString(before[_CONTENT])))
    if not (isinstance(empty, Tensor) and is_large(tensor := attrs.evolve(empty, data=bytes(content)))):
        return None
    return (name, tensor) if entry[: -len(content)] == _head(name, tensor) else None


def _head(name: str, tensor: Tensor) -> bytes:
    """All of an entry but the tensor's elements, which come last."""
    encode(attrs.evolve(tensor, data=b""), empty := schema.message("AttrValue")())
    head: bytes = empty.tensor.SerializeToString() + _prefix(_CONTENT, len(tensor.data))
    for number in (_TENSOR, _VALUE):
        head = _prefix(number, len(head) + len(tensor.data)) + head
    return _prefix(_KEY, len(name.encode())) + name.encode() + head


def _prefix(number: int, length: int) -> bytes:
    return varint(number << 3 | _DELIMITED) + varint(length)


def _fields(data: memoryview) -> Iterator[_Field]:
    """The fields that have a length. This stops at any damage, which the parser will report."""
    at, size = 0, len(data)
    while at < size:
        tag, start = _read_varint(data, at)
        if tag & 7 == _DELIMITED:
            length, start = _read_varint(data, start)
            if start + length <= size:
                yield _Field(tag >> 3, at, start, start + length)
            at = start + length
        elif tag & 7 == _VARINT:
            at = _read_varint(data, start)[1]
        else:
            at = start + {_FIXED_64: 8, _FIXED_32: 4}.get(tag & 7, size)


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """A number and its end, which is past that of the data if the number is damaged."""
    number = shift = 0
    while at < len(data) and shift < 70:
        number, at, shift = number | (data[at] & 0x7F) << shift, at + 1, shift + 7
        if data[at - 1] < 0x80:
            return number, at
    return 0, len(data) + 1
