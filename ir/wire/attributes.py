"""Attribute values, shapes and tensors on the wire."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from passman.ir.attributes import Attribute, AttrRef, Attrs, FuncRef, Opaque
from passman.ir.errors import ModelError
from passman.ir.tensor import Tensor
from passman.ir.types import DType, Shape
from passman.ir.wire import schema
from passman.ir.wire.schema import Message

_IN_WIRE_ORDER = """
    float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16 quint16
    uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 float8_e4m3fn float8_e4m3fnuz
    float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2 float4_e2m1fn
"""
DTYPES = {code: DType(name) for code, name in enumerate(_IN_WIRE_ORDER.split(), 1)}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}

# Where a TensorProto lists the elements of each dtype, and how those numbers are laid out in memory.
_ELEMENTS = {
    DType.BOOL: ("bool_val", "?"),
    DType.FLOAT16: ("half_val", "<u2"),
    DType.BFLOAT16: ("half_val", "<u2"),
    DType.FLOAT32: ("float_val", "<f4"),
    DType.FLOAT64: ("double_val", "<f8"),
    DType.COMPLEX64: ("scomplex_val", "<f4"),
    DType.COMPLEX128: ("dcomplex_val", "<f8"),
    DType.INT64: ("int64_val", "<i8"),
    DType.UINT32: ("uint32_val", "<u4"),
    DType.UINT64: ("uint64_val", "<u8"),
    **dict.fromkeys([DType.INT8, DType.QINT8], ("int_val", "i1")),
    **dict.fromkeys([DType.UINT8, DType.QUINT8], ("int_val", "u1")),
    **dict.fromkeys([DType.INT16, DType.QINT16], ("int_val", "<i2")),
    **dict.fromkeys([DType.UINT16, DType.QUINT16], ("int_val", "<u2")),
    **dict.fromkeys([DType.INT32, DType.QINT32], ("int_val", "<i4")),
}
_FIELDS = {str: "s", int: "i", float: "f", bool: "b", DType: "type", Shape: "shape", Tensor: "tensor", FuncRef: "func"}
_LARGE = 1024  # bytes


class _NotModelled(Exception):
    """The IR has no type for this value."""


def decode_entry(entry: bytes) -> tuple[str, Attribute, bytes | None]:
    """One item of an attribute map: its name, its value, and its spelling unless encoding the value restores that."""
    parsed = schema.message("NodeDef.AttrEntry").FromString(entry)
    value = decode(parsed.value)
    is_restored = len(entry) > _LARGE and encode_entry(parsed.key, value) == entry  # so weights are held once
    return parsed.key, value, None if is_restored else entry


def encode_entry(name: str, value: Attribute) -> bytes:
    entry = schema.message("NodeDef.AttrEntry")(key=name)
    entry.value.SetInParent()
    try:
        encode(value, entry.value)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"the attribute {name!r} has a value that TensorFlow cannot store: {value!r}") from error
    return bytes(entry.SerializeToString(deterministic=True))


def encode_entries(
    values: Attrs, defaults: Mapping[str, Any] = Attrs(), encode: Callable[[str, Attribute], bytes] = encode_entry
) -> list[bytes]:
    """An attribute map. A default that the file left out stays out, so that older versions of TensorFlow load it."""
    return [
        values.spelling.get(name) or encode(name, values[name])
        for name in values
        if name in values.spelling
        or name not in defaults
        or Attrs({name: values[name]}) != Attrs({name: defaults[name]})
    ]


def decode(message: Message) -> Attribute:
    field = message.WhichOneof("value")
    try:
        if field == "placeholder":
            return AttrRef(message.placeholder)
        if field == "list":
            return _decode_list(message.list)
        if field is not None:
            scalar: Attribute = _decode_scalar(field, getattr(message, field))
            return scalar
    except _NotModelled:
        pass
    return Opaque(message.SerializeToString(deterministic=True))


def encode(value: Attribute, message: Message) -> None:
    if isinstance(value, Opaque):
        message.MergeFromString(value.data)
    elif isinstance(value, AttrRef):
        message.placeholder = value.name
    elif isinstance(value, tuple):
        message.list.SetInParent()
        for item in value:
            getattr(message.list, _FIELDS[type(item)]).append(_encode_scalar(item))
    elif isinstance(value, Shape | Tensor | FuncRef):
        getattr(message, _FIELDS[type(value)]).CopyFrom(_encode_scalar(value))
    else:
        setattr(message, _FIELDS[type(value)], _encode_scalar(value))


def decode_shape(message: Message) -> Shape:
    return Shape() if message.unknown_rank else Shape([dim.size for dim in message.dim])


def encode_shape(shape: Shape) -> Message:
    dims = [{"size": -1 if size is None else size} for size in shape.dims or ()]
    return schema.message("TensorShapeProto")(dim=dims, unknown_rank=shape.dims is None)


def _decode_list(message: Message) -> tuple[Any, ...]:
    fields = message.ListFields()
    if len(fields) > 1:
        raise _NotModelled
    return tuple(_decode_scalar(field.name, item) for field, items in fields for item in items)


def _decode_scalar(field: str, value: Any) -> Any:
    match field:
        case "s":
            return value.decode(errors="surrogateescape")
        case "type":
            return _decode_dtype(value)
        case "shape":
            return decode_shape(value)
        case "tensor":
            return _decode_tensor(value)
        case "func":
            return FuncRef(value.name, Attrs({name: decode(value.attr[name]) for name in sorted(value.attr)}))
    return value


def _encode_scalar(value: Any) -> Any:
    match value:
        case str():
            return value.encode(errors="surrogateescape")
        case DType():
            return DTYPE_CODES[value]
        case Shape():
            return encode_shape(value)
        case Tensor():
            return _encode_tensor(value)
        case FuncRef():
            message = schema.message("NameAttrList")(name=value.name)
            for name in value.attrs:
                encode(value.attrs[name], message.attr[name])
            return message
    return value


def _decode_dtype(code: int) -> DType:
    if code not in DTYPES:
        raise _NotModelled
    return DTYPES[code]


def _decode_tensor(message: Message) -> Tensor:
    dtype, shape, content = (
        _decode_dtype(message.dtype),
        decode_shape(message.tensor_shape).static,
        message.tensor_content,
    )
    if shape is None:
        raise _NotModelled
    if dtype is DType.STRING and not content and len(message.string_val) <= math.prod(shape):
        return Tensor(dtype, shape, tuple(message.string_val))
    if dtype not in _ELEMENTS or dtype.itemsize is None:
        raise _NotModelled
    field, layout = _ELEMENTS[dtype]
    data, full = content or _pack(getattr(message, field), layout), math.prod(shape) * dtype.itemsize
    if len(data) > full or len(data) % dtype.itemsize or (content and len(data) < full):
        raise _NotModelled
    return Tensor(dtype, shape, data)


def _pack(numbers: Iterable[Any], layout: str) -> bytes:
    wide = np.uint64 if layout == "<u8" else None
    return np.array(list(numbers), wide).astype(layout).tobytes()


def _encode_tensor(tensor: Tensor) -> Message:
    message = schema.message("TensorProto")(
        dtype=DTYPE_CODES[tensor.dtype], tensor_shape=encode_shape(Shape(tensor.shape))
    )
    if isinstance(tensor.data, tuple):
        message.string_val.extend(tensor.data)
    elif tensor.size > 1 and len(tensor.data) == tensor.type.nbytes:
        message.tensor_content = tensor.data
    else:
        field, layout = _ELEMENTS[tensor.dtype]
        getattr(message, field).extend(np.frombuffer(tensor.data, layout).tolist())
    return message
