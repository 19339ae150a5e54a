"""The state of a module that is being generated."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

from passman.evaluation import Array
from passman.ir import DeviceName, DType, Function, Node, OpDef, Shape, Tensor, Value, facts
from passman.ir.builder import complete_attrs
from passman.ir.graph import COLOCATION_PREFIX, NO_DEVICE
from passman.testing.generation.choices import Chooser, Rejected
from passman.testing.generation.recipes import RANKS, SIZES, Dims
from passman.testing.generation.signatures import COMMON, NARROW, choose_dtype
from passman.testing.values import make_up

FLOATS = (DType.FLOAT32, DType.FLOAT64)
NUMBERS = (DType.FLOAT32, DType.INT32, DType.FLOAT64, DType.INT64)
_LARGEST = 400  # elements of a value that later ops may still take
_FILLINGS = (1, 0, 2, -1, 0.5, 3)


@attrs.frozen
class Term:
    """A value, and an example of what it holds. Its shape is the same in every run on inputs of the example's size."""

    value: Value
    dtype: DType
    example: Array = attrs.field(default=np.zeros(()), eq=False)

    @property
    def dims(self) -> Dims:
        return self.example.shape


@attrs.frozen
class Want:
    """What an op asks of its main operand. `sizes` are only for a new one."""

    dtypes: tuple[DType, ...] = COMMON + NARROW
    ranks: tuple[int, ...] = RANKS
    sizes: tuple[int, ...] = SIZES

    def accepts(self, term: Term) -> bool:
        return term.example.size <= _LARGEST and term.dtype in self.dtypes and len(term.dims) in self.ranks


ANYTHING = Want()


@attrs.frozen
class Variable:
    handle: Term
    content: Term


@attrs.define(eq=False)
class Shared:
    """What all the scopes of one module share."""

    devices: Sequence[DeviceName]
    grow: Callable[[Scope, int], None]  # adds up to so many steps to a scope
    functions: dict[str, Function] = attrs.Factory(dict)
    custom_ops: dict[str, OpDef] = attrs.Factory(dict)
    names: Counter[str] = attrs.Factory(Counter)
    # By placeholder:
    shapes: dict[str, Dims] = attrs.Factory(dict)
    feeds: dict[str, Array] = attrs.Factory(dict)  # the only values that make sense, as for an axis
    limits: dict[str, int] = attrs.Factory(dict)  # of ids
    stored: dict[str, Array] = attrs.Factory(dict)  # by variable, if it has an initializer

    def name(self, stem: str) -> str:
        self.names[stem] += 1
        return f"{stem}_{self.names[stem]}"


@attrs.define(eq=False, kw_only=True)
class Scope(Chooser):
    """Where nodes go: the top graph, a function's body, or one side of a Switch.

    Its effects form one chain, in which only reads run side by side. So no generated module has a race.
    """

    shared: Shared
    depth: int = 0
    nodes: list[Node] = attrs.Factory(list)
    terms: list[Term] = attrs.Factory(list)  # what later ops may take
    variables: list[Variable] = attrs.Factory(list)
    pivot: tuple[str, ...] = ()  # what ties a node with no inputs to its branch or frame
    writes: tuple[str, ...] = ()  # the latest effects
    reads: tuple[str, ...] = ()  # the reads since then
    marks: dict[str, Any] = attrs.Factory(dict)  # attributes for every new op
    _weights: list[Term] = attrs.field(factory=list, init=False)

    def inner(self, **state: Any) -> Scope:
        return Scope(self.source, self.features, self.hints, shared=self.shared, depth=self.depth + 1, **state)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """If what is built inside is rejected, leave the scope as it was."""
        lists: list[list[Any]] = [self.nodes, self.terms, self.variables, self._weights]
        lengths, effects = list(map(len, lists)), (self.writes, self.reads)
        try:
            yield
        except Rejected:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.writes, self.reads = effects
            raise

    # Operands

    def pick(self, want: Want = ANYTHING) -> Term:
        """A value that the op accepts: most often the latest, sometimes a new one."""
        found = [term for term in self.terms if want.accepts(term)]
        return self._recent(found) if found and not self.one_in(6) else self.fresh(*self.choose_type(want))

    def choose_type(self, want: Want) -> tuple[DType, Dims]:
        """Some arrays are square, since only there does a mixed-up axis give wrong numbers and no error."""
        dims = [self.choose(want.sizes) for _ in range(self.choose(want.ranks))]
        if dims and self.one_in(5) and dims[0] ** len(dims) <= _LARGEST:
            dims = dims[:1] * len(dims)
        if dims and self.one_in(24, "empty"):
            dims[self.below(len(dims)) * self.below(2)] = 0
        return choose_dtype(self, want.dtypes), tuple(dims)

    def like(self, dtype: DType, dims: Dims, *, reuse: bool = False) -> Term:
        """A value of exactly this type."""
        found = [term for term in self.terms if (term.dtype, term.dims) == (dtype, dims)]
        return self._recent(found) if found and (reuse or self.one_in(2)) else self.fresh(dtype, dims)

    def fresh(self, dtype: DType, dims: Dims) -> Term:
        if self.depth or (self.one_in(6) and math.prod(dims)):
            return self.weights(dtype, dims)
        self.terms.append(self.placeholder(dtype, dims))
        return self.terms[-1]

    def placeholder(self, dtype: DType, dims: Dims, example: Array | None = None) -> Term:
        """It may declare less than its shape: nothing of the first axis, of any axes, or even of its rank."""
        declared = Shape(None if self.one_in(5 if axis else 2, "batch") else size for axis, size in enumerate(dims))
        node = self.node("Placeholder", stem="x", dtype=dtype, shape=Shape() if self.one_in(8, "ranks") else declared)
        self.shared.shapes[node.name] = dims
        return Term(node.output(), dtype, make_up(node.name, dtype, dims) if example is None else example)

    def weights(self, dtype: DType, dims: Dims, *, positive: bool = False) -> Term:
        """A constant: often one number throughout, or nearly so, which rewrites look for. Layers may share one."""
        found = [term for term in self._weights if (term.dtype, term.dims) == (dtype, dims) and not positive]
        if found and self.one_in(4):
            return self._recent(found)
        values = make_up(str(self.below(100)), dtype, dims, self.choose((0, 0, 1)))
        is_named = self.hints.are_scalars and not dims and not self.one_in(4)
        if dtype is not DType.STRING and (is_named or not self.below(3)):
            numbers = self.hints.numbers if is_named or self.one_in(2) else ()
            number = self.choose(numbers or _FILLINGS)
            filled = np.full(dims, self.near(number) if self.one_in(4) else number)
            if filled.size > 1 and self.one_in(5):
                filled.flat[-1] += 1
            with np.errstate(all="ignore"):
                values = filled.astype(dtype.numpy)
        self._weights.append(self.constant(np.abs(values) + (values == 0) if positive else values, dtype))
        return self._weights[-1]

    def constant(self, values: npt.ArrayLike, dtype: DType = DType.INT32) -> Term:
        tensor = Tensor.of(values, dtype)
        node = self.node("Const", value=tensor, dtype=dtype, **({} if dtype is DType.STRING else self.marks))
        return Term(node.output(), dtype, tensor.numpy())

    # Adding

    def node(self, op: str, /, *inputs: Term, stem: str = "", after: Iterable[str] = (), **given: Any) -> Node:
        """Add a node just as it is described."""
        function = self.shared.functions.get(op)
        definition = function.definition if function else facts.op(op) or self.shared.custom_ops[op]
        values = complete_attrs(definition, [term.dtype for term in inputs], given)
        controls = tuple(dict.fromkeys((*after, *(() if inputs else self.pivot))))
        name = self.shared.name(stem or op.lower().lstrip("_"))
        self.nodes.append(Node(name, op, tuple(term.value for term in inputs), controls, values))
        return self.nodes[-1]

    def op(self, op: str, inputs: Sequence[Term], results: Sequence[Term], /, **given: Any) -> list[Term]:
        """Add an op whose outputs are like `results`, perhaps with a device, a tie, a control edge or stated shapes."""
        node = self.node(op, *inputs, **given, **self.marks)
        if self.one_in(3):
            self.nodes[-1] = self._decorated(node, results)
        outputs = [attrs.evolve(result, value=node.output(port)) for port, result in enumerate(results)]
        self.terms += (term for term in outputs if term.dtype.numpy is not None)
        return outputs

    def helper(self, op: str, *inputs: Term, like: Term | None = None, **given: Any) -> Term:
        """Add plumbing, which no later op will choose as an operand. By default its output is like its first input."""
        return attrs.evolve(like or inputs[0], value=self.node(op, *inputs, **given).output())

    def stated_shape(self, term: Term) -> Shape:
        """What an attribute may say of a value's shape."""
        is_fixed = self.features.isdisjoint(("batch", "ranks", "dynamic"))
        return Shape(size if is_fixed else None for size in term.dims)

    @property
    def effects(self) -> tuple[str, ...]:
        """What a write must wait for."""
        return self.reads or self.writes

    def wrote(self, *names: str) -> None:
        self.writes, self.reads = names, ()

    def _recent(self, found: Sequence[Term]) -> Term:
        return self.choose(found[::-1]) if self.one_in(2) else found[-1]

    def _decorated(self, node: Node, results: Sequence[Term]) -> Node:
        others = [term.value.node for term in self.terms if term.value.node != node.name]
        device, values, controls = NO_DEVICE, node.attrs, node.controls
        is_free = not self.marks and "resource" not in str(values.get("Tin", values.get("T"))).lower()
        if is_free and self.shared.devices and self.one_in(2, "devices"):
            device = self.choose(self.shared.devices)
        if is_free and others and self.one_in(3, "colocation"):
            values |= {"_class": (COLOCATION_PREFIX + self.choose(others),)}
        if others and self.one_in(3, "controls"):
            controls = tuple(dict.fromkeys((*controls, self.choose([*self.writes, *others]))))
        if self.one_in(4, "shapes") and not node.op.startswith("FusedBatchNorm"):  # not all its outputs are `results`
            values |= {"_output_shapes": tuple(map(self.stated_shape, results))}
        return attrs.evolve(node, device=device, attrs=values, controls=controls)


def example_of(dtype: DType, example: Array | None = None) -> Term:
    """A term that stands only for a type, to say what an op's output is like."""
    return Term(Value(""), dtype, np.zeros((), dtype.numpy) if example is None else example)
