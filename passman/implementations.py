"""Equivalent implementations of an op. Register one under `passman.implementations`, and `select-by-cost` offers it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy.typing as npt

from passman.ir import DType, Editor, Node, Tensor, TensorType, Value, directives
from passman.ir.dataflow import loading
from passman.ir.editor import Operand
from passman.ir.inference import infer

__all__ = ["Implementation", "Site", "implementation"]


@attrs.frozen
class Site:
    """A node that may be replaced, and the means to build what replaces it."""

    edit: Editor
    node: Node
    is_compiled: bool  # whether XLA will compile it
    _inherited: dict[str, Any]  # attributes that every new node takes over
    _frame: tuple[str, ...]  # in a Switch/Merge loop, what ties a new constant to the loop

    def type(self, value: Value) -> TensorType:
        """What holds of one of the node's inputs or outputs in every valid run."""
        return self.edit.body.type(value)

    def known(self, value: Value) -> npt.NDArray[Any] | None:
        """The value of an input, if it is constant."""
        return infer(self.edit.body).constant(value)

    def is_constant(self, value: Value) -> bool:
        """Whether an input is a constant, or is rearranged from constants when the model is loaded."""
        return self.known(value) is not None or loading.is_foldable(self.edit.body, value)

    def add(self, op: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Add a node beside the original: on its device, in its XLA cluster, and after what it waits for."""
        controls = (*self.node.controls, *(() if inputs else self._frame))
        name, given = f"{self.node.name}/{op}", self._inherited | attributes
        return self.edit.add(op, *inputs, name=name, controls=controls, device=self.node.device, **given).output()

    def at_load(self, op: str, weights: Value, operand: Sequence[int]) -> Value:
        """Reshape or transpose a constant outside XLA. TensorFlow does that once, so the file needs no second copy."""
        sources = [self.edit.node(weights)]
        for node in sources:  # they leave their XLA cluster too, or a path would leave it and come back
            self.edit.update(node, attrs=node.attrs.without(directives.XLA_CLUSTER, directives.XLA_ALREADY_CLUSTERED))
            sources += map(self.edit.node, node.inputs)
        outside = attrs.evolve(self, inherited={})
        return outside.add(op, weights, outside.constant(operand, DType.INT32))

    def constant(self, values: npt.ArrayLike, dtype: DType | None = None) -> Value:
        tensor = Tensor.of(values, dtype)
        return self.add("Const", value=tensor, dtype=tensor.dtype)

    def barrier(self, value: Value) -> Value:
        """Make XLA write a value to memory, rather than fuse or reshuffle across this point."""
        if not self.is_compiled:
            return value
        return self.add("XlaOptimizationBarrier", value, _gradient_op_type="IdentityN")  # it has no gradient of its own


Build: TypeAlias = Callable[[Site], "Value | Sequence[Value] | None"]


@attrs.frozen
class Implementation:
    """Another way to compute some ops, or calls of the functions whose name or `api_implements` is among `ops`.

    `build` returns the node's outputs, or the first few, which serves where nothing reads the rest. It returns None,
    before adding anything, where it does not apply. It must give the same answers up to float rounding.
    """

    ops: frozenset[str]
    build: Build


def implementation(*ops: str) -> Callable[[Build], Implementation]:
    return lambda build: Implementation(frozenset(ops), build)
