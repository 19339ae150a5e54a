"""Make well-formed nodes: attributes are converted to the op's types, and dtypes and counts come from the inputs."""

from __future__ import annotations

import difflib
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passman.ir import facts
from passman.ir.attributes import Attribute, AttrRef, Attrs, FuncRef, Opaque
from passman.ir.errors import ModelError, suggest
from passman.ir.ops import ArgDef, OpDef
from passman.ir.tensor import Tensor
from passman.ir.types import DType, Shape

# Each raises for a value of another type: `+ 0` refuses text, and `+ ""` all but text.
_CONVERTERS: Mapping[str, Any] = {
    "bool": lambda value: {0: False, 1: True}[value],
    "int": operator.index,
    "float": lambda value: float(np.float32(value + 0)),
    "string": lambda value: value.decode(errors="surrogateescape") if isinstance(value, bytes) else value + "",
    "type": DType.of,
    "shape": lambda value: value if isinstance(value, Shape) else Shape(value),
    "tensor": lambda value: value if isinstance(value, Tensor) else Tensor.of(value),
    "func": lambda value: value if isinstance(value, FuncRef) else FuncRef(value),
}


def complete_attrs(op: OpDef, input_dtypes: Sequence[DType | None], given: Mapping[str, Any]) -> Attrs:
    """All the attributes of a new node: those given, then those that its inputs imply, then the defaults."""
    complete = known_attrs(op, input_dtypes, given)
    if missing := [name for name in op.attrs if name not in complete]:
        raise ModelError(f"{op.name} needs a value for {', '.join(missing)}")
    return complete


def known_attrs(op: OpDef, input_dtypes: Sequence[DType | None], given: Mapping[str, Any]) -> Attrs:
    """As `complete_attrs`, but without those that nothing decides."""
    values = {name: convert_attr(op, name, value) for name, value in given.items()}
    position = 0
    for number, arg in enumerate(op.inputs):
        # A list whose length is not given takes all the inputs that the later arguments do not need.
        spare = len(input_dtypes) - position - sum(_length(later, values, 1) for later in op.inputs[number + 1 :])
        length = _length(arg, values, max(spare, 0))
        values = _implied(arg, input_dtypes[position : position + length]) | values
        position += length
    if position != len(input_dtypes):
        raise ModelError(f"{op.name} takes {position} inputs, not {len(input_dtypes)}")
    return op.with_defaults(Attrs(values))


def _length(arg: ArgDef, values: Mapping[str, Any], otherwise: int) -> int:
    if arg.type_list_attr:
        return len(values[arg.type_list_attr]) if arg.type_list_attr in values else otherwise
    return int(values.get(arg.number_attr, otherwise)) if arg.number_attr else 1


def _implied(arg: ArgDef, dtypes: Sequence[DType | None]) -> dict[str, Attribute]:
    known = tuple(dtype for dtype in dtypes if dtype)
    implied: dict[str, Attribute] = {}
    if arg.number_attr:
        implied[arg.number_attr] = len(dtypes)
    if arg.type_attr and known:
        implied[arg.type_attr] = known[0]
    if arg.type_list_attr and len(known) == len(dtypes):
        implied[arg.type_list_attr] = known
    return implied


def convert_attr(op: OpDef, name: str, value: Any) -> Any:
    """A Python value as the type that the op gives this attribute."""
    if name.startswith("_") or isinstance(value, AttrRef | Opaque):
        return tuple(value) if isinstance(value, list) else value
    if name not in op.attrs:
        raise ModelError(f"{op.name} has no attribute {name!r}{suggest(name, op.attrs)}")
    kind = op.attrs[name].type
    try:
        if not kind.startswith("list("):
            return _CONVERTERS[kind](value)
        if not isinstance(value, str | bytes):
            return tuple(map(_CONVERTERS[kind.removeprefix("list(").removesuffix(")")], value))
    except (TypeError, ValueError, KeyError):
        pass
    raise ModelError(f"the attribute {name!r} of {op.name} must be of type {kind}, not {value!r}")


@functools.cache
def intended_op(unknown: str) -> str | None:
    """The op of TensorFlow's whose name is so like this one that it is probably misspelt, rather than a custom op."""
    ops = {name.lower(): name for name in facts.op_names()}
    nearest = difflib.get_close_matches(unknown.lower(), ops, n=1, cutoff=0.88)
    return ops[nearest[0]] if nearest else None
