"""An op's work is a family, a count of arithmetic and of memory traffic. No hardware comes into it."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable

import attrs

from passman.ir import DType, Node, Tensor, TensorType


class Fusion(enum.IntEnum):
    """What XLA can do with an op."""

    NONE = 0  # it stays a kernel of its own
    ROOT = 1  # it absorbs the loops that feed it, but writes its result
    LOOP = 2  # it can also be absorbed by its consumer
    CHEAP = 3  # even by several consumers, each computing it again


@attrs.frozen
class Family:
    parent: str | None = None  # whose rate applies if a profile has none for this family
    fusion: Fusion = Fusion.NONE
    operations: int = 1  # for each element of an elementwise op


_STRING_BYTES = 24  # a short string lies within its own record
_COSTLY_FUNCTIONS = dict(divide=4, exp=15, log=20, tanh=15, sigmoid=15, trig=20, erf=15, erfc=30, pow=40)  # noqa: C408
FAMILIES = {
    "view": Family(None, Fusion.CHEAP),
    "control": Family("view"),
    "elementwise": Family(None, Fusion.CHEAP),
    "fused": Family("elementwise"),  # plain arithmetic inside another op's compiled loop
    "broadcast": Family("elementwise", Fusion.CHEAP),
    "bias": Family("elementwise", Fusion.CHEAP),
    "batch_norm": Family("elementwise", Fusion.LOOP),
    **{name: Family("elementwise", Fusion.LOOP, count) for name, count in _COSTLY_FUNCTIONS.items()},
    "update": Family("elementwise", Fusion.ROOT),
    "copy": Family(None, Fusion.LOOP),
    "slice": Family("copy", Fusion.CHEAP),
    "pad": Family("copy", Fusion.ROOT),
    "concat": Family("copy", Fusion.ROOT),
    "transpose": Family("copy", Fusion.LOOP),
    "gather": Family("copy", Fusion.LOOP),
    "scatter": Family("copy"),
    "reduce": Family(None, Fusion.ROOT),
    "reduce_outer": Family("reduce", Fusion.ROOT),
    "softmax": Family("reduce"),
    "moments": Family("reduce"),
    "moments_first": Family("moments"),
    "pool": Family("reduce"),
    "pool_gradient": Family("pool"),
    "matmul": Family(),
    "matmul_thin": Family("matmul"),
    "matmul_tall": Family("matmul"),
    "batch_matmul": Family("matmul"),
    "einsum": Family("batch_matmul"),
    "conv": Family("matmul"),
    "conv_pointwise": Family("conv"),
    "conv_gradient": Family("conv"),
    "depthwise": Family(),
    "depthwise_gradient": Family("depthwise"),
    "sort": Family(),
    "string": Family(),
    "random": Family("elementwise", Fusion.LOOP),
    "unknown": Family("copy"),
}


@attrs.frozen
class Op:
    """One node with the types that it meets. Dimensions that are still unknown count as 1, and the cost says so."""

    node: Node
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    values: tuple[Tensor | None, ...] = attrs.field(default=(), eq=False)  # of the inputs, where they are known

    def dims(self, position: int, rank: int = 0, *, output: bool = False) -> tuple[int, ...]:
        """The dimensions of an input or output, padded in front to `rank`."""
        types = self.outputs if output else self.inputs
        known = tuple(1 if size is None else size for size in types[position].shape.dims or ()) if types else ()
        return (1,) * (rank - len(known)) + known

    @property
    def out_size(self) -> int:
        return size_of(self.outputs[0]) if self.outputs else 0

    @property
    def traffic(self) -> int:
        return total_bytes(self.inputs) + total_bytes(self.outputs)


@attrs.frozen
class Work:
    family: str
    ops: float = 0.0
    nbytes: float = 0.0

    @property
    def families(self) -> tuple[str, ...]:
        """Its family and that family's ancestors."""
        chain: list[str] = [self.family]
        while parent := FAMILIES[chain[-1]].parent:
            chain.append(parent)
        return tuple(chain)


def size_of(value: TensorType) -> int:
    return math.prod(1 if size is None else size for size in value.shape.dims or ())


def total_bytes(values: Iterable[TensorType]) -> int:
    return sum(size_of(value) * _itemsize(value.dtype) for value in values)


def _itemsize(dtype: DType | None) -> int:
    if dtype in (DType.RESOURCE, DType.VARIANT):
        return 0
    return _STRING_BYTES if dtype is DType.STRING else (dtype and dtype.itemsize) or 4
