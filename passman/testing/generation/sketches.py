"""A sketch says what some nodes must be like, and leaves the rest to chance."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from passman.evaluation import Array
from passman.ir import DType, Shape
from passman.testing.generation.choices import Chooser


@attrs.frozen(eq=False)
class Sketch:
    """A description of a value. With no `ops`, it may come from anywhere."""

    ops: tuple[str, ...] = ()  # one of these produces it
    operands: tuple[Sketch, ...] = ()  # all the inputs, if they matter
    source: Sketch | None = None  # or just the main one, wherever the op takes it
    attributes: Mapping[str, Any] = attrs.Factory(dict)  # a value, or a test of one
    port: int | None = None
    commutes: bool = False
    name: str | None = None  # sketches with one name are one value
    dtypes: tuple[DType, ...] = ()
    shape: Shape = attrs.Factory(Shape)
    is_new: bool = False  # whether it must depend on nothing that is already there
    is_constant: bool = False
    values: Array | None = None  # of a constant. A scalar stands for every element
    alternatives: tuple[Sketch, ...] = ()  # if there are any, it is one of these

    @staticmethod
    def chain(*ops: str) -> Sketch:
        """Ops that feed each other in this order."""
        return Sketch(ops[-1:], source=Sketch.chain(*ops[:-1]) if ops[:-1] else None)

    @property
    def parts(self) -> tuple[Sketch, ...]:
        return (*self.operands, *self.alternatives, *([self.source] if self.source else []))

    @property
    def all_ops(self) -> frozenset[str]:
        return frozenset(self.ops).union(*(part.all_ops for part in self.parts))

    def loosened(self, chooser: Chooser, odds: int) -> Sketch:
        """A near miss: each condition is dropped one time in `odds`."""
        dropped: dict[str, Any] = {"name": None, "dtypes": (), "shape": Shape(), "values": None, "port": None}
        dropped |= {"is_constant": False} if chooser.one_in(3) else {}
        kept = {name: value for name, value in self.attributes.items() if not chooser.one_in(odds)}
        changes = {field: value for field, value in dropped.items() if chooser.one_in(odds)}
        if self.values is not None and not self.values.ndim and self.values.dtype.kind in "fi" and chooser.one_in(odds):
            changes["values"] = np.asarray(chooser.near(self.values.item()))
        return attrs.evolve(self._with_parts(lambda part: part.loosened(chooser, odds)), attributes=kept, **changes)

    def of_any_dtype(self) -> Sketch:
        """Operands must agree, so dtypes can only change all at once."""
        return attrs.evolve(self._with_parts(Sketch.of_any_dtype), dtypes=())

    def of_any_shape(self) -> Sketch:
        """Likewise shapes. A constant keeps its value only if that is one number throughout."""
        values = self.values if self.values is not None and not self.values.ndim else None
        shape = self.shape if self.is_constant and self.shape.rank == 0 else Shape()
        return attrs.evolve(self._with_parts(Sketch.of_any_shape), shape=shape, values=values)

    def _with_parts(self, change: Callable[[Sketch], Sketch]) -> Sketch:
        operands, alternatives = (tuple(map(change, parts)) for parts in (self.operands, self.alternatives))
        return attrs.evolve(self, operands=operands, alternatives=alternatives)


ANY = Sketch()
