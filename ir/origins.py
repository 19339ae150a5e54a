"""What a file said beyond the IR, as far as the text form or an analysis needs it. The formats keep the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from passman.ir.module import Module
from passman.ir.types import TensorType

PRODUCER = 2474  # the GraphDef version of the TensorFlow that the op facts come from


@attrs.frozen
class Origin:
    producer: int = attrs.field(default=PRODUCER, kw_only=True)


@attrs.frozen
class NodeOrigin:
    """Most nodes have none."""

    op: str
    extra_fields: bytes = b""  # debug information, full types and unknown fields
    inputs: tuple[str, ...] = ()  # as written, if that is not how passman would write them
    output_names: tuple[str, ...] = ()  # in a function, how the outputs of an unknown op were named, by port


@attrs.frozen
class FunctionOrigin:
    header: bytes  # the FunctionDef without its nodes
    held: Mapping[str, Sequence[TensorType]]  # what the file says that each resource or variant parameter holds


def producer_of(module: Module) -> int:
    """The GraphDef version of the TensorFlow that wrote the module."""
    return module.origin.producer if isinstance(module.origin, Origin) else PRODUCER


def has_legacy_placeholders(module: Module) -> bool:
    """Whether the file is so old that a Placeholder's scalar shape stands for an unknown one."""
    return producer_of(module) <= 21
