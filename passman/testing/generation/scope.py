"""The state of a module being generated. Every choice is a small number, and the least is the simplest."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
import numpy.typing as npt

from passman.ir import DeviceName, DType, Function, Node, Shape, Tensor, Value, facts
from passman.ir.builder import complete_attrs
from passman.ir.graph import COLOCATION_PREFIX, NO_DEVICE
from passman.testing.inputs import make_up

T = TypeVar("T")
Dims: TypeAlias = tuple[int | None, ...]  # None is the batch size, which is the same throughout a run

FLOATS = (DType.FLOAT32, DType.FLOAT64)
NUMBERS = (DType.FLOAT32, DType.INT32, DType.FLOAT64, DType.INT64)
_LARGEST = 400  # elements of a value that later ops may still take


@attrs.frozen
class Term:
    """A value with its exact type."""

    value: Value
    dtype: DType
    dims: Dims
    is_positive: bool = False

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_static(self) -> bool:
        return None not in self.dims


@attrs.frozen
class Want:
    """What an op asks of its first operand."""

    dtypes: tuple[DType, ...] = (*NUMBERS, DType.BOOL)
    ranks: tuple[int, ...] = (1, 2, 0, 3, 4)

    def accepts(self, term: Term) -> bool:
        # Only the first dimension of an operand may be the batch.
        fits = None not in term.dims[1:] and math.prod(size or 1 for size in term.dims) <= _LARGEST
        return fits and term.dtype in self.dtypes and term.rank in self.ranks

    def narrowed(self, other: Want) -> Want:
        dtypes = tuple(dtype for dtype in self.dtypes if dtype in other.dtypes)
        return Want(dtypes or self.dtypes, tuple(rank for rank in self.ranks if rank in other.ranks) or self.ranks)


ANYTHING = Want()


@attrs.frozen
class Variable:
    handle: Term
    dtype: DType
    dims: Dims


@attrs.define(eq=False)
class Draft:
    """What all the scopes of one module share."""

    below: Callable[[int], int]  # makes one choice
    features: frozenset[str]
    devices: Sequence[DeviceName]
    grow: Callable[[Scope, int], None]  # adds up to so many steps to a scope
    functions: dict[str, Function] = attrs.Factory(dict)
    names: Counter[str] = attrs.Factory(Counter)
    read: set[Value] = attrs.Factory(set)

    def name(self, stem: str) -> str:
        self.names[stem] += 1
        return f"{stem}_{self.names[stem]}"


@attrs.define(eq=False)
class Scope:
    """Where nodes go: the top graph, a function's body, or one side of a Switch.

    Its effects form one chain, in which only reads run side by side. So no generated module has a race.
    """

    draft: Draft
    depth: int = 0
    nodes: list[Node] = attrs.Factory(list)
    terms: list[Term] = attrs.Factory(list)
    variables: list[Variable] = attrs.Factory(list)
    pivot: tuple[str, ...] = ()  # what ties a node with no inputs to its branch or frame
    writes: tuple[str, ...] = ()  # the latest effects
    reads: tuple[str, ...] = ()  # the reads since then
    marks: dict[str, Any] = attrs.Factory(dict)  # attributes for every new op

    # Choosing

    def below(self, limit: int) -> int:
        return self.draft.below(limit) if limit > 1 else 0

    def choose(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def one_in(self, odds: int, feature: str | None = None) -> bool:
        return (feature is None or feature in self.draft.features) and self.below(odds) == odds - 1

    # Operands

    def pick(self, want: Want = ANYTHING) -> Term:
        """A value that the op accepts: most often the latest, sometimes a new one."""
        found = [term for term in reversed(self.terms) if want.accepts(term)]
        if found and not self.one_in(8):
            return self._recent(found)
        dims: list[int | None] = [self.choose((2, 3, 1, 4)) for _ in range(self.choose(want.ranks))]
        if dims and not self.depth and self.one_in(3, "batch"):
            dims[0] = None
        return self.fresh(self.choose(want.dtypes) if self.one_in(3) else want.dtypes[0], tuple(dims))

    def like(self, dtype: DType, dims: Dims, *, reuse: bool = False) -> Term:
        """A value of exactly this type."""
        found = [term for term in reversed(self.terms) if (term.dtype, term.dims) == (dtype, dims)]
        if found and (reuse or (self.depth and None in dims) or not self.one_in(3)):
            return self._recent(found)
        return self.fresh(dtype, dims)

    def fresh(self, dtype: DType, dims: Dims) -> Term:
        if self.depth or (None not in dims and self.one_in(4)):
            return self.weights(dtype, dims)
        node = self.node("Placeholder", stem="x", dtype=dtype, shape=Shape(dims))
        self.terms.append(Term(node.output(), dtype, dims))
        return self.terms[-1]

    def weights(self, dtype: DType, dims: Dims, *, positive: bool = False) -> Term:
        """A constant: often all ones or all zeros, which rewrites look for."""
        shape, choice = tuple(size or 1 for size in dims), self.below(12)
        values = np.full(shape, (1, 0, 2, -1)[choice]) if choice < 4 else make_up(f"{choice}", dtype, shape)
        return self.constant(np.abs(values) + (values == 0) if positive else values, dtype)

    def constant(self, values: npt.ArrayLike, dtype: DType = DType.INT32) -> Term:
        tensor = Tensor.of(values, dtype)
        node = self.node("Const", value=tensor, dtype=dtype, **({} if dtype is DType.STRING else self.marks))
        return Term(node.output(), dtype, tensor.shape, dtype in NUMBERS and bool(np.all(tensor.numpy() > 0)))

    # Adding

    def node(self, op: str, *inputs: Term, stem: str = "", after: Iterable[str] = (), **given: Any) -> Node:
        """Add a node just as it is described."""
        definition = self.draft.functions[op].definition if op in self.draft.functions else facts.op(op)
        assert definition, op
        values = complete_attrs(definition, [term.dtype for term in inputs], given)
        controls = tuple(dict.fromkeys((*after, *(() if inputs else self.pivot))))
        self.draft.read.update(term.value for term in inputs)
        name = self.draft.name(stem or op.lower())
        self.nodes.append(Node(name, op, tuple(term.value for term in inputs), controls, values))
        return self.nodes[-1]

    def several(self, op: str, inputs: Sequence[Term], types: Sequence[tuple[DType, Dims]], **given: Any) -> list[Term]:
        """Add an op, perhaps with a device, a tie, a control edge or stated shapes. Later ops may take its outputs."""
        node = self.node(op, *inputs, **given, **self.marks)
        if self.one_in(3):
            self.nodes[-1] = self._decorated(node, [dims for _, dims in types])
        outputs = [Term(node.output(port), dtype, dims) for port, (dtype, dims) in enumerate(types)]
        self.terms += outputs
        return outputs

    def op(self, op: str, *inputs: Term, dims: Dims | None = None, gives: DType | None = None, **given: Any) -> Term:
        """Add an op with one output, by default of its first operand's type."""
        return self.several(
            op, inputs, [(gives or inputs[0].dtype, inputs[0].dims if dims is None else dims)], **given
        )[0]

    def helper(self, op: str, *inputs: Term, gives: DType | None = None, **given: Any) -> Term:
        """Add plumbing, which no later op will choose as an operand."""
        return Term(
            self.node(op, *inputs, **given).output(), gives or inputs[0].dtype, inputs[0].dims if inputs else ()
        )

    @property
    def effects(self) -> tuple[str, ...]:
        """What a write must wait for."""
        return self.reads or self.writes

    def wrote(self, *names: str) -> None:
        self.writes, self.reads = names, ()

    def _recent(self, found: Sequence[Term]) -> Term:
        return self.choose(found) if self.one_in(2) else found[0]

    def _decorated(self, node: Node, shapes: Sequence[Dims]) -> Node:
        others = [term.value.node for term in self.terms if term.value.node != node.name]
        device, values, controls = NO_DEVICE, node.attrs, node.controls
        is_free = not self.marks and "resource" not in str(values.get("Tin", values.get("T"))).lower()
        if is_free and self.draft.devices and self.one_in(2, "devices"):
            device = self.choose(self.draft.devices)
        if is_free and others and self.one_in(3, "colocation"):
            values |= {"_class": (COLOCATION_PREFIX + self.choose(others),)}
        if others and self.one_in(3, "controls"):
            controls = tuple(dict.fromkeys((*controls, self.choose([*self.writes, *others]))))
        if self.one_in(4, "shapes"):
            values |= {"_output_shapes": tuple(map(Shape, shapes))}
        return attrs.evolve(node, device=device, attrs=values, controls=controls)
