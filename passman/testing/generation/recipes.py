"""Recipes, which say what operands and attributes suit an op, and the table of them.

A recipe only proposes. The op is then run on example values, which gives its outputs' shapes or rejects the proposal.
"""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from passman.evaluation import Array
from passman.ir import DType, OpDef
from passman.testing.generation import signatures
from passman.testing.generation.choices import Chooser, Rejected

T = TypeVar("T")
Dims: TypeAlias = tuple[int, ...]
RANKS = (2, 1, 3, 0, 4)
SIZES = (2, 3, 1, 4, 2, 3)


class Role(enum.Enum):
    DATA = enum.auto()  # any values, from anywhere
    WEIGHTS = enum.auto()  # any values, but usually a constant
    POSITIVE = enum.auto()  # weights above zero
    IDS = enum.auto()  # whole numbers below a limit
    LITERAL = enum.auto()  # just these values: axes, sizes and the like


def _dims(sizes: Iterable[int]) -> Dims:
    return tuple(map(int, sizes))


@attrs.frozen(eq=False)
class Operand:
    """A description of one input of an op. Without a dtype, it gets one that the op's signature allows."""

    shape: Dims = attrs.field(converter=_dims)
    dtype: DType | None = None
    role: Role = Role.DATA
    values: Array | None = None
    limit: int = 0

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@attrs.define(eq=False)
class Draw:
    """What a recipe chooses with. Attributes that it does not set are drawn from the op's signature."""

    _chooser: Chooser
    definition: OpDef
    _required: Mapping[str, Any] = attrs.Factory(dict)  # by a pattern: a value, or a test of one
    _arity: int = 0  # the number of inputs, if a pattern fixes it
    shapes: Sequence[Dims] = ()  # of the values so far
    dtypes: Sequence[DType] = ()  # likewise
    attributes: dict[str, Any] = attrs.field(factory=dict, init=False)
    defined_outputs: int | None = attrs.field(default=None, init=False)  # set it if later ones are a kernel's own

    @property
    def op(self) -> str:
        return self.definition.name

    @property
    def prefers_scalars(self) -> bool:
        return self._chooser.hints.are_scalars

    def kindred(self, dtype: DType | None) -> list[DType]:
        """The dtypes that hold the same kind of number."""
        dtypes = signatures.COMMON + signatures.NARROW * ("narrow" in self._chooser.features)
        return [each for each in dtypes if dtype and each.is_float == dtype.is_float]

    def below(self, limit: int) -> int:
        return self._chooser.below(limit)

    def choose(self, options: Sequence[T]) -> T:
        return self._chooser.choose(options)

    def one_in(self, odds: int) -> bool:
        return self._chooser.one_in(odds)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self._chooser.shuffled(items)

    def size(self) -> int:
        """A small length for an axis."""
        return self.choose(SIZES)

    def axis(self, rank: int) -> int:
        """An axis, which may be counted from the end."""
        if not rank:
            raise Rejected
        return rank - 1 - self.below(rank) - rank * self.one_in(3)

    def count(self, besides: int = 0) -> int:
        """The length of a list of inputs, for an op that has so many others."""
        return self._arity - besides if self._arity else self.choose((2, 3, 1, 2))

    def attr(self, name: str, options: Sequence[Any] | None = None) -> Any:
        """Set an attribute to one of `options`, by default any that the op allows, and return it."""
        if name not in self.attributes:
            required = self._required.get(name)
            if options is None:
                options = self.options(name)
            if callable(required):
                options = list(filter(required, options))
            self.attributes[name] = self.choose(options) if required is None or callable(required) else required
        return self.attributes[name]

    def dtype(self, name: str, is_index: bool = False) -> DType:
        """Set a type attribute to a dtype for which there is a kernel, and return it."""
        if name not in self.attributes:
            options = signatures.dtypes_of(self.definition, name, self.attributes)
            if is_index or not any(dtype.is_float for dtype in options):
                options = tuple(dtype for dtype in options if dtype in (DType.INT32, DType.INT64)) or options
            self.attr(name, [signatures.choose_dtype(self._chooser, options) for _ in range(3)])
        return DType.of(self.attributes[name])

    def completed(self) -> dict[str, Any]:
        """All the attributes but the lengths and dtypes of lists of inputs, which follow from those."""
        implied = {name for arg in self.definition.inputs for name in (arg.number_attr, arg.type_list_attr)}
        for name, spec in self.definition.attrs.items():
            if name not in implied:
                self.dtype(name) if spec.type == "type" else self.attr(name)
        return self.attributes

    def mentioned(self, pattern: str) -> list[str]:
        """The strings and names that match a regular expression, in the source of the pass that is being fuzzed."""
        return sorted(filter(re.compile(pattern).fullmatch, self._chooser.hints.words))

    def data(self, shape: Iterable[int], dtype: DType | None = None) -> Operand:
        return Operand(shape, dtype)

    def weights(self, shape: Iterable[int], *, positive: bool = False) -> Operand:
        return Operand(shape, role=Role.POSITIVE if positive else Role.WEIGHTS)

    def ids(self, shape: Iterable[int], limit: int) -> Operand:
        return Operand(shape, role=Role.IDS, limit=limit)

    def broadcasting(self, shape: Sequence[int]) -> Dims:
        """A shape that broadcasts with this one: the same, smaller, or one that makes the result larger."""
        if not self.below(3):
            return tuple(shape)
        kept = shape[len(shape) - self.below(len(shape) + 1) :]
        sizes = [self.choose((1, 2)) if size == 1 else 1 if self.one_in(3) else size for size in kept]
        grows = len(kept) == len(shape) < 4 and self.one_in(3)
        return (self.choose((2, 1)), *sizes) if grows else tuple(sizes)

    def options(self, name: str) -> Sequence[Any]:
        """The values that the op's signature suggests for an attribute."""
        options = signatures.values_of(self.definition, name, self._chooser.hints.numbers)
        if name == "data_format":  # no CPU kernel takes the vectorised layouts
            options = [layout for layout in options if "_" not in layout]
            return [layout for layout in options if layout[-1] == "C" or "layouts" in self._chooser.features]
        return options


Propose: TypeAlias = Callable[[Draw, Operand], Sequence[Any]]
P = TypeVar("P", bound=Propose)


@attrs.frozen
class Recipe:
    propose: Propose
    ranks: tuple[int, ...] = RANKS
    sizes: tuple[int, ...] = SIZES
    position: int | None = 0
    family: str = "arithmetic"
    definition: OpDef | None = None


RECIPES: dict[str, Recipe] = {}


def recipe(
    ops: str | OpDef,
    *,
    ranks: Sequence[int] = RANKS,
    sizes: Sequence[int] = SIZES,
    position: int | None = 0,
    family: str = "arithmetic",
) -> Callable[[P], P]:
    """Teach the fuzzer to generate ops, given by names with spaces between them, or a custom op by its signature.

    The function takes a `Draw` and the op's main `Operand`, which is input number `position`, has one of `ranks`, and
    if it is new has axes of these `sizes`. It returns all the op's inputs: operands, or numbers and lists for
    constants. With no `position`, the operand is only a shape to take ideas from.
    """

    def register(propose: P) -> P:
        names, definition = (ops.split(), None) if isinstance(ops, str) else ([ops.name], ops)
        RECIPES.update(dict.fromkeys(names, Recipe(propose, tuple(ranks), tuple(sizes), position, family, definition)))
        return propose

    return register
