"""Facts about TensorFlow's ops, from data that scripts/generate_facts.py writes. See NOTICE for the credit."""

from __future__ import annotations

import functools
import gzip
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

import attrs

from passman.ir.attributes import Attrs
from passman.ir.ops import OpDef
from passman.ir.types import DType
from passman.ir.wire import schema
from passman.ir.wire.attributes import DTYPES
from passman.ir.wire.op_defs import decode_op

__all__ = ["Kernel", "find_kernel", "kernels", "op", "op_names"]


@attrs.frozen
class Kernel:
    """One registered implementation of an op."""

    device_type: str  # CPU, GPU, DEFAULT, XLA_CPU_JIT or XLA_GPU_JIT
    label: str
    priority: int
    host_memory: frozenset[str]  # the arguments that stay in host memory
    dtypes: Mapping[str, frozenset[DType]]  # what each constrained type attribute may be
    literals: Mapping[str, frozenset[str | int]]  # the same for a string, a number or a flag, such as `data_format`

    def accepts(self, values: Attrs) -> bool:
        """Whether this kernel serves a node with these attributes. A generic function's open dtype matches none."""
        if any(values.get(name) not in allowed for name, allowed in self.literals.items()):
            return False
        for name, dtypes in self.dtypes.items():
            given = values.get(name)
            if not dtypes.issuperset(given if type(given) is tuple else (given,)):
                return False
        return bool(self.label == values.get("_kernel", ""))


@functools.cache
def op(name: str) -> OpDef | None:
    """The signature of one of TensorFlow's own ops."""
    message = _ops().get(name)
    return None if message is None else decode_op(message)


def op_names() -> list[str]:
    return list(_ops())


@functools.cache
def kernels(op_name: str) -> tuple[Kernel, ...]:
    return tuple(_kernel(*row) for row in _kernels().get(op_name, ()))


def find_kernel(op_name: str, values: Attrs, device_type: str) -> Kernel | None:
    """The kernel that TensorFlow would run on this type of device: the one of highest priority, else a DEFAULT one."""
    for wanted in (device_type,) if device_type.endswith("_JIT") else (device_type, "DEFAULT"):
        matching = [kernel for kernel in kernels(op_name) if kernel.device_type == wanted and kernel.accepts(values)]
        if matching:
            return max(matching, key=lambda kernel: kernel.priority)
    return None


def _kernel(device: str, label: str, priority: int, host: list[str], allowed: dict[str, Any]) -> Kernel:
    dtypes = {name: _dtypes(codes) for name, codes in allowed.items() if isinstance(codes, list)}
    literals = {name: frozenset(entry["values"]) for name, entry in allowed.items() if name not in dtypes}
    return Kernel(device, label, priority, frozenset(host), dtypes, literals)


def _dtypes(codes: list[int]) -> frozenset[DType]:
    return frozenset(DTYPES[code] for code in codes if code in DTYPES)


@functools.cache
def _ops() -> dict[str, Any]:
    return {message.name: message for message in schema.message("OpList").FromString(_data("ops.pb.gz")).op}


@functools.cache
def _kernels() -> dict[str, list[Any]]:
    return dict(json.loads(_data("kernels.json.gz")))


def _data(name: str) -> bytes:
    return gzip.decompress((resources.files(__name__) / name).read_bytes())
