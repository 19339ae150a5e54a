"""Patterns, and what it takes for a value to match one."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from passman.ir import Body, DType, ModelError, Node, Shape, Tensor, UsageError, Value, calls, directives, index
from passman.ir.builder import convert_attr
from passman.ir.traits.families import CONTROL_FLOW

Test: TypeAlias = Callable[[Body, Value], object]
DTypes: TypeAlias = DType | str | Iterable[DType | str]
# A node with one of these does not do just what its op says.
_SPECIAL = ("_kernel", "_gradient_op_type", directives.XLA_MUST_COMPILE)


@attrs.frozen
class Binding:
    """What a match has gathered so far."""

    root: Node
    captures: Mapping[str, Value] = attrs.Factory(dict)
    nodes: tuple[Node, ...] = ()  # those that `op` and `const` matched, each before its inputs
    hazard: str | None = None  # why it would not be safe to rewrite them


@attrs.frozen
class Pattern(abc.ABC):
    """A description of a value. `a | b` matches either, and each method gives a narrower pattern."""

    @abc.abstractmethod
    def bind(self, body: Body, value: Value, binding: Binding) -> Iterator[Binding]:
        """Each way in which `value` matches."""

    @property
    def parts(self) -> tuple[Pattern, ...]:
        """The patterns that it is made of."""
        return ()

    @property
    def names(self) -> frozenset[str]:
        """The names that it may capture."""
        return frozenset().union(*(part.names for part in self.parts))

    @property
    def mentioned_ops(self) -> frozenset[str]:
        """Every op that it names, at any depth."""
        return frozenset(self.ops or ()).union(*(part.mentioned_ops for part in self.parts))

    @property
    def ops(self) -> frozenset[str] | None:
        """The ops that can produce a matching value, or None for any."""
        return None

    def __or__(self, other: Pattern) -> Pattern:
        return Either(self, other)

    def named(self, name: str) -> Pattern:
        """Capture the value. Where a name appears twice, both must be the same value."""
        return Narrowed(self, name=name)

    def where(self, test: Test) -> Pattern:
        """Require `test(body, value)` to be true."""
        return Narrowed(self, test)

    def typed(self, dtype: DTypes | None = None, shape: Iterable[int | None] | None = None) -> Pattern:
        """Require one of these dtypes, and a shape that is known to be this one. A size of None allows any."""
        dtypes = tuple(map(DType.of, [dtype] if isinstance(dtype, DType | str) else dtype or ()))
        return self.where(HasType(dtypes, Shape(shape)))

    def used_once(self) -> Pattern:
        """Require that nothing else needs the producer, so that the rewrite leaves no work to be done twice."""
        return self.where(lambda body, v: v.node not in body.graph.roots and len(index.users(body.graph, v.node)) == 1)


def value(name: str | None = None) -> Pattern:
    """Any value. As an operand, the plain string `"x"` means `value("x")`."""
    return _Any() if name is None else _Any().named(name)


def const(name: str | None = None, *, equal_to: npt.ArrayLike | None = None) -> Pattern:
    """A `Const` that nobody feeds. A scalar `equal_to` must equal every element, and an array the whole."""
    return Constant(equal_to) if name is None else Constant(equal_to).named(name)


def op(
    ops: str, /, *operands: Pattern | str, port: int = 0, commutative: bool | None = None, **attributes: Any
) -> Pattern:
    """Output `port` of a node whose op is among `ops`, as in `"Add|AddV2"`. With no operands, any inputs match.

    An attribute must have the value given, or satisfy it if that is a function. Two operands match in either order if
    the op is commutative, or if `commutative` says so.
    """
    names = frozenset(name.strip() for name in ops.split("|"))
    if flow := names & CONTROL_FLOW:
        raise UsageError(f"a pattern cannot match {min(flow)}: rewriting it safely takes more than its neighbours")
    if odd := [operand for operand in operands if not isinstance(operand, Pattern | str)]:
        raise UsageError(f"an operand must be a pattern or a name, not {odd[0]!r}; try const(equal_to=...)")
    inputs = tuple(value(operand) if isinstance(operand, str) else operand for operand in operands)
    return Operation(names, inputs, port, commutative, attributes)


@attrs.frozen
class HasType:
    """The test of `typed`. It is a record, so that the fuzzer can read what to generate."""

    dtypes: tuple[DType, ...]
    shape: Shape

    def __call__(self, body: Body, value: Value) -> bool:
        if self.dtypes and body.dtype(value) not in self.dtypes:
            return False
        found = self.shape if self.shape.dims is None else body.type(value).shape
        return found.rank == self.shape.rank and self.shape.refine(found) == found


@attrs.frozen
class _Any(Pattern):
    def bind(self, body: Body, value: Value, binding: Binding) -> Iterator[Binding]:
        yield binding


@attrs.frozen(eq=False)
class Constant(Pattern):
    equal_to: npt.ArrayLike | None

    @property
    def ops(self) -> frozenset[str]:
        return frozenset({"Const"})

    def bind(self, body: Body, value: Value, binding: Binding) -> Iterator[Binding]:
        node = body.graph[value]
        tensor = node.attrs.get("value") if node.op == "Const" and node.name not in body.graph.feeds else None
        if isinstance(tensor, Tensor) and tensor.dtype.numpy is not None and self._is_equal(tensor.numpy()):
            yield attrs.evolve(binding, nodes=(*binding.nodes, node))

    def _is_equal(self, array: npt.NDArray[Any]) -> bool:
        if self.equal_to is None:
            return True
        wanted = np.asarray(self.equal_to)
        if wanted.dtype.kind in "SU":
            wanted = Tensor.of(wanted).numpy()
        if DType.of(array.dtype).is_float and wanted.dtype.kind == "f":
            wanted = wanted.astype(array.dtype)  # so that 0.1 finds the float32 nearest to it
        return bool(array.size and (array == wanted).all()) if wanted.ndim == 0 else np.array_equal(array, wanted)


@attrs.frozen(eq=False)
class Operation(Pattern):
    _names: frozenset[str]
    operands: tuple[Pattern, ...]
    port: int
    commutative: bool | None
    attributes: Mapping[str, Any]

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return self.operands

    @property
    def ops(self) -> frozenset[str]:
        return self._names

    def bind(self, body: Body, value: Value, binding: Binding) -> Iterator[Binding]:
        node = body.graph[value]
        if node.op not in self._names or len(self.operands) not in (0, len(node.inputs)):
            return
        if value.port != self.port:
            return
        if all(_has_attribute(body, node, name, wanted) for name, wanted in self.attributes.items()):
            hazard = binding.hazard or self._hazard(body, node, binding.root)
            binding = attrs.evolve(binding, nodes=(*binding.nodes, node), hazard=hazard)
            yield from self._bind_inputs(body, node.inputs, binding, 0)
            if len(self.operands) == 2 and self._commutes(body, node):
                yield from self._bind_inputs(body, node.inputs[::-1], binding, 0)

    def _bind_inputs(self, body: Body, inputs: tuple[Value, ...], binding: Binding, first: int) -> Iterator[Binding]:
        if first == len(self.operands):
            yield binding
            return
        for extended in self.operands[first].bind(body, inputs[first], binding):
            yield from self._bind_inputs(body, inputs, extended, first + 1)

    def _commutes(self, body: Body, node: Node) -> bool:
        if self.commutative is not None:
            return self.commutative
        definition = body.module.op(node.op)
        is_sum = node.op == "Add" and node.attrs.get("T") is not DType.STRING  # on strings it joins them
        return is_sum or bool(definition and definition.is_commutative)

    def _hazard(self, body: Body, node: Node, root: Node) -> str | None:
        """Why the node's outputs may not follow from its inputs, wherever and whenever the root runs."""
        if node.name in body.graph.feeds:
            return f"{node.name} may be fed"
        if special := [name for name in _SPECIAL if name in node.attrs and name not in self.attributes]:
            return f"{node.name} carries {special[0]}"
        if any(_is_reference(body, value) for value in node.inputs):
            return f"{node.name} reads a reference variable"
        if node is root:
            return None
        if not (root.device.satisfies(node.device) and set(node.colocated_with) <= {*root.colocated_with}):
            return f"{node.name} may be placed apart from it"
        return f"{node.name} has effects" if calls.has_effects(body.module, node) else None


@attrs.frozen
class Either(Pattern):
    first: Pattern
    second: Pattern

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return self.first, self.second

    @property
    def ops(self) -> frozenset[str] | None:
        return self.first.ops and self.second.ops and self.first.ops | self.second.ops

    def bind(self, body: Body, value: Value, binding: Binding) -> Iterator[Binding]:
        yield from self.first.bind(body, value, binding)
        yield from self.second.bind(body, value, binding)


@attrs.frozen
class Narrowed(Pattern):
    inner: Pattern
    test: Test | None = None
    name: str | None = None

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return (self.inner,)

    @property
    def names(self) -> frozenset[str]:
        return self.inner.names | ({self.name} if self.name else set())

    @property
    def ops(self) -> frozenset[str] | None:
        return self.inner.ops

    def bind(self, body: Body, value: Value, binding: Binding) -> Iterator[Binding]:
        for found in self.inner.bind(body, value, binding):
            if self.test and not self.test(body, value):
                return
            if self.name is None:
                yield found
            elif found.captures.get(self.name, value) == value:
                yield attrs.evolve(found, captures={**found.captures, self.name: value})


def _has_attribute(body: Body, node: Node, name: str, wanted: Any) -> bool:
    definition = body.module.op(node.op)
    values = definition.with_defaults(node.attrs) if definition else node.attrs
    if callable(wanted):
        return name in values and bool(wanted(values[name]))
    try:
        return bool(values.get(name) == (convert_attr(definition, name, wanted) if definition else wanted))
    except ModelError as error:  # a misspelt attribute would otherwise just never match
        raise UsageError(f"in a pattern: {error}") from None


def _is_reference(body: Body, value: Value) -> bool:
    """Whether this is a reference variable, whose value depends on when it is read."""
    ports = body.ports(body.graph[value])
    return ports is not None and ports.outputs[value.port].is_ref
