"""TensorFlow's message classes, in private descriptor pools that cannot clash with TensorFlow's own."""

from __future__ import annotations

import functools
import gzip
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any  # the classes are made at run time


@functools.cache
def message(name: str) -> Message:
    """The class of a message, as TensorFlow defines it."""
    return message_factory.GetMessageClass(pool().FindMessageTypeByName(f"tensorflow.{name}"))


@functools.cache
def shallow(name: str) -> Message:
    """Like `message`, with the same wire form, but with the attributes of nodes and functions left as bytes.

    A graph repeats a few attribute sets many times, so the reader decodes each distinct one once. A node's rarely
    used fields are left out, which keeps them among its unknown fields.
    """
    return message_factory.GetMessageClass(_shallow_pool().FindMessageTypeByName(f"tensorflow.{name}"))


@functools.cache
def pool() -> descriptor_pool.DescriptorPool:
    return _pool_of(_files())


@functools.cache
def _shallow_pool() -> descriptor_pool.DescriptorPool:
    files = _files()
    types = {described.name: described for file in files.file for described in file.message_type}
    del types["NodeDef"].field[5:]
    arg_attrs = next(nested for nested in types["FunctionDef"].nested_type if nested.name == "ArgAttrs")
    for described in (types["NodeDef"], types["FunctionDef"], arg_attrs):
        field = next(field for field in described.field if field.name == "attr")
        field.type = field.TYPE_BYTES
        field.ClearField("type_name")
    return _pool_of(files)


def _files() -> descriptor_pb2.FileDescriptorSet:
    data = (resources.files("passman.ir") / "facts" / "schemas.pb.gz").read_bytes()
    return descriptor_pb2.FileDescriptorSet.FromString(gzip.decompress(data))


def _pool_of(files: descriptor_pb2.FileDescriptorSet) -> descriptor_pool.DescriptorPool:
    private = descriptor_pool.DescriptorPool()
    for file in files.file:
        private.AddSerializedFile(file.SerializeToString())
    return private


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
