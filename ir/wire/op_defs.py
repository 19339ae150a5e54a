"""Op and function signatures on the wire."""

from __future__ import annotations

from collections.abc import Iterable

from passman.ir.attributes import Attrs
from passman.ir.ops import ArgDef, AttrDef, OpDef
from passman.ir.wire import schema
from passman.ir.wire.attributes import DTYPE_CODES, DTYPES, decode, encode
from passman.ir.wire.schema import Message


def decode_op(message: Message) -> OpDef:
    return OpDef(
        message.name,
        tuple(map(_decode_arg, message.input_arg)),
        tuple(map(_decode_arg, message.output_arg)),
        {attr.name: AttrDef(attr.type, _allowed(attr)) for attr in message.attr},
        Attrs({attr.name: decode(attr.default_value) for attr in message.attr if attr.HasField("default_value")}),
        is_stateful=message.is_stateful,
        is_commutative=message.is_commutative,
    )


def encode_op(op: OpDef, earlier: Message) -> Message:
    """The wire form of `op`. Parts that have not changed since the `earlier` message keep all that it said of them."""
    if decode_op(earlier) == op:
        return earlier
    message = schema.shallow("OpDef")(
        name=op.name,
        input_arg=_encode_args(op.inputs, earlier.input_arg),
        output_arg=_encode_args(op.outputs, earlier.output_arg),
        control_output=earlier.control_output,
        is_stateful=op.is_stateful,
        is_commutative=op.is_commutative,
    )
    for name, spec in op.attrs.items():
        attr = message.attr.add(name=name, type=spec.type)
        for field, value in [(attr.default_value, op.defaults.get(name)), (attr.allowed_values, spec.allowed or None)]:
            if value is not None:
                full = schema.message("AttrValue")()
                encode(value, full)
                field.MergeFromString(full.SerializeToString())
    return message


def _decode_arg(arg: Message) -> ArgDef:
    return ArgDef(
        arg.name,
        DTYPES.get(arg.type),
        type_attr=arg.type_attr,
        number_attr=arg.number_attr,
        type_list_attr=arg.type_list_attr,
        is_ref=arg.is_ref,
    )


def _encode_args(args: Iterable[ArgDef], earlier: Iterable[Message]) -> list[Message]:
    unchanged = {_decode_arg(message): message for message in earlier}
    return [unchanged[arg] if arg in unchanged else _encode_arg(arg) for arg in args]


def _encode_arg(arg: ArgDef) -> Message:
    return schema.shallow("OpDef.ArgDef")(
        name=arg.name,
        type=DTYPE_CODES[arg.dtype] if arg.dtype else 0,
        type_attr=arg.type_attr,
        number_attr=arg.number_attr,
        type_list_attr=arg.type_list_attr,
        is_ref=arg.is_ref,
    )


def _allowed(attr: Message) -> tuple[Message, ...]:
    listed = attr.allowed_values.list
    return (*(DTYPES[code] for code in listed.type if code in DTYPES), *(s.decode(errors="replace") for s in listed.s))
