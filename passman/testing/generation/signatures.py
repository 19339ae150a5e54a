"""The dtypes and attribute values that an op takes, from its signature and TensorFlow's table of kernels."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from passman.ir import Attrs, DType, OpDef, facts
from passman.testing.generation.choices import Chooser

COMMON = (DType.FLOAT32, DType.INT32, DType.FLOAT64, DType.INT64, DType.BOOL)
NARROW = (DType.FLOAT16, DType.BFLOAT16, DType.UINT8, DType.INT8, DType.INT16)
_LAST_RESORT = (DType.COMPLEX64, DType.STRING)  # only for an op that takes nothing else
_FACTORS = (0.5, 0.01, 2.0, -0.25, 0.0, 1.0)


def dtypes_of(definition: OpDef, name: str, known: Mapping[str, Any] = {}) -> tuple[DType, ...]:
    """The values of a type attribute for which there is a CPU kernel, given the other type attributes."""
    others = frozenset(item for item in known.items() if isinstance(item[1], DType))
    return _dtypes_of(definition.name, name, definition.attrs[name].allowed, others)


@functools.cache
def _dtypes_of(
    op: str, name: str, allowed: tuple[DType | str, ...], known: frozenset[tuple[str, DType]]
) -> tuple[DType, ...]:
    kernels = [kernel.dtypes for kernel in facts.kernels(op) if kernel.device_type in ("CPU", "DEFAULT")] or [{}]

    def is_served(dtype: DType) -> bool:
        wanted = {**dict(known), name: dtype}.items()
        return any(all(value in kernel.get(key, {value}) for key, value in wanted) for kernel in kernels)

    def usable(dtypes: Sequence[DType]) -> tuple[DType, ...]:
        return tuple(dtype for dtype in dtypes if (not allowed or dtype in allowed) and is_served(dtype))

    return usable(COMMON + NARROW) or usable(_LAST_RESORT)


def operand_dtypes(definition: OpDef, position: int) -> tuple[DType, ...]:
    """The dtypes that the op takes for this argument."""
    if not definition.inputs:
        return COMMON + NARROW
    arg = definition.inputs[position]
    return (arg.dtype,) if arg.dtype else dtypes_of(definition, arg.type_attr) if arg.type_attr else COMMON + NARROW


def choose_dtype(chooser: Chooser, dtypes: Sequence[DType]) -> DType:
    """Most often the first, and a narrow one only in a module that is meant to have them."""
    common, narrow = ([dtype for dtype in dtypes if (dtype in NARROW) == is_narrow] for is_narrow in (False, True))
    if narrow and (not common or not chooser.one_in(3)) and "narrow" in chooser.features:
        return chooser.choose(narrow)
    return chooser.choose(common if chooser.one_in(2) else common[:1])


def has_kernel(definition: OpDef, values: Attrs, device_type: str) -> bool:
    """Whether TensorFlow can run a node. A plugin's op is taken on trust."""
    return facts.op(definition.name) is None or facts.find_kernel(definition.name, values, device_type) is not None


def values_of(definition: OpDef, name: str, numbers: Sequence[float] = ()) -> Sequence[Any]:
    """What to try for an attribute that is no dtype, the default first. `numbers` are also worth a try."""
    spec, default = definition.attrs[name], [definition.defaults[name]] if name in definition.defaults else []
    match spec.type:
        case "bool":
            return [*default, not default[0]] if default else [False, True]
        case "float":
            return [*default, *_FACTORS, *numbers]
        case "string" if spec.allowed:
            return list(dict.fromkeys([*default, *spec.allowed]))
        case "int" if not default:
            return [1, 2, 0, 3]
    return default
