"""What is known of the rounding error in each value, if the ops before it are run by other kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs
import numpy as np

from passman.ir import calls, index, traits
from passman.ir.graph import Node, Value
from passman.ir.inference import Inference
from passman.ir.inference.fact import Array
from passman.ir.traits import Trait, families
from passman.ir.types import DType

CLEAR_OF_ZERO = 2.0**-10  # beside a number this large, the error of a value of ordinary size is small
ADDITIONS = families.ADDITIONS | families.BIAS_ADDITIONS
_HOLD_FLOATS = frozenset({DType.VARIANT, DType.COMPLEX64, DType.COMPLEX128, None})


@attrs.frozen
class Cancellation:
    """A subtraction whose operands may cancel, and what has been done to its result since."""

    node: Node
    gain: float = 1.0  # the largest constant factor
    epsilon: float = 0.0  # a constant that was added, or taken as a lower bound
    is_squared: bool = False
    total: Node | None = None  # the Sum or Mean of its squares, as in a variance


@attrs.frozen
class Error:
    """By default, an error that is small beside the tensor's typical element, but not beside one that is near zero."""

    is_exact: bool = False
    is_relative: bool = False  # small beside every element
    is_non_negative: bool = False  # of the value itself
    difference: Cancellation | None = None


_ANY = Error()
_EXACT = Error(is_exact=True, is_relative=True)


class Errors:
    """The error in each node of one body. A node with several outputs has one error for all."""

    def __init__(self, facts: Inference, exact_parameters: bool) -> None:
        self.facts, self.body, self._exact_parameters = facts, facts.body, exact_parameters
        self._by_node: dict[str, Error] = {}
        self.holds_floats, self.constant = functools.cache(self._holds_floats), functools.cache(self._constant)
        for node in index.in_order(self.body.graph):
            self._by_node[node.name] = self._of_node(node)

    def __getitem__(self, value: Value) -> Error:
        if not self.holds_floats(value):
            return _EXACT
        return self._by_node.get(value.node, _ANY)  # it is missing only along the back edge of a loop

    def _holds_floats(self, value: Value) -> bool:
        dtype = self.body.dtype(value)
        return dtype in _HOLD_FLOATS or bool(dtype and dtype.is_float)

    def _constant(self, value: Value) -> Array | None:
        """The value, if it is a known tensor of floats with at least one element."""
        tensor = self.facts.fact(value).value
        return self.facts.constant(value) if tensor and tensor.dtype.is_float and tensor.size else None

    def magnitude(self, value: Value) -> float | None:
        array = self.constant(value)
        return None if array is None else max(abs(float(array.max())), abs(float(array.min())))

    def bound(self, value: Value) -> float | None:
        """The largest magnitude that a value can have, if it is a constant or a multiple of a bounded function."""
        node = self.body.graph[value]
        if node.op in ("Neg", "Mul") and len(varying := [v for v in node.inputs if self.constant(v) is None]) == 1:
            is_bounded = traits.has(self.body.graph[varying[0]].op, Trait.BOUNDED)
            return (self.gain(node) if node.op == "Mul" else 1.0) if is_bounded else None
        return 1.0 if traits.has(node.op, Trait.BOUNDED) else self.magnitude(value)

    def cancels(self, node: Node) -> bool:
        """Whether the node subtracts, perhaps by adding a constant, something negated, or raw inputs of either sign.

        Other sums rarely cancel.
        """
        if node.op not in ADDITIONS:
            return traits.has(node.op, Trait.SUBTRACTS)
        is_raw = all(self[value].is_relative for value in node.inputs)
        return is_raw or any(self.constant(value) is not None or self._is_negated(value) for value in node.inputs)

    def is_reduced(self, value: Value) -> bool:
        """Whether the value is a Sum or a Mean, or the square of one."""
        node = self.body.graph[value]
        while self._squares(node) or traits.has(node.op, Trait.IDENTITY):
            node = self.body.graph[node.inputs[0]]
        return node.op in ("Mean", "Sum")

    def _is_negated(self, value: Value) -> bool:
        node = self.body.graph[value]
        factors = map(self.constant, node.inputs if node.op == "Mul" else ())
        return node.op == "Neg" or any(factor is not None and factor.max() < 0 for factor in factors)

    def _of_node(self, node: Node) -> Error:
        flags = traits.of(node.op).flags
        if node.op == "_Arg":
            return _EXACT if self._exact_parameters else _ANY
        if calls.callees(self.body.module, node):
            return _ANY
        operands = [] if flags & Trait.READS_SHAPE else list(filter(self.holds_floats, node.inputs))
        errors = [self._signed(value) for value in operands]
        if not all(error.is_exact for error in errors):
            return self._carried(node, operands, errors)
        is_non_negative = self._is_non_negative(node, errors)
        if not flags & Trait.ROUNDS:
            return attrs.evolve(_EXACT, is_non_negative=is_non_negative)
        if flags & Trait.ELEMENTWISE and not flags & (
            Trait.PERIODIC | Trait.OFFSET
        ):  # one rounding, of the true result
            return Error(is_relative=True, is_non_negative=is_non_negative)
        return self._carried(node, operands, errors)

    def _signed(self, value: Value) -> Error:
        """The sign of a constant is looked up only when needed, and never that of a large one: it is a weight."""
        error, array = self[value], self.constant(value)
        is_known = array is not None and array.size <= 4096 and array.min() >= 0
        return attrs.evolve(error, is_non_negative=True) if is_known else error

    def _is_non_negative(self, node: Node, errors: Sequence[Error]) -> bool:
        flags, signs = traits.of(node.op).flags, [error.is_non_negative for error in errors]
        if flags & (Trait.NON_NEGATIVE | Trait.POSITIVE) or self._squares(node):
            return True
        if node.op == "Maximum":
            return any(signs)
        keeps_sign = flags & (Trait.REARRANGES | Trait.SUMS | Trait.SCALES) or node.op in ("Max", "Minimum", *ADDITIONS)
        return bool(keeps_sign and signs and all(signs)) and not flags & Trait.NEGATES

    def _squares(self, node: Node) -> bool:
        if node.op == "Pow":
            return (exponent := self.constant(node.inputs[1])) is not None and bool((exponent == 2).all())
        return traits.has(node.op, Trait.SQUARES) or (node.op == "Mul" and len(set(node.inputs)) == 1)

    def _carried(self, node: Node, operands: Sequence[Value], errors: Sequence[Error]) -> Error:
        is_non_negative = self._is_non_negative(node, errors)
        difference = self._difference(node, operands, errors)
        is_relative = difference is None and self._is_relative(node, operands, errors, is_non_negative)
        return Error(is_relative=is_relative, is_non_negative=is_non_negative, difference=difference)

    def _is_relative(self, node: Node, operands: Sequence[Value], errors: Sequence[Error], is_positive: bool) -> bool:
        flags, all_relative = traits.of(node.op).flags, all(error.is_relative for error in errors)
        if flags & Trait.POSITIVE:
            return True
        if flags & (Trait.SCALES | Trait.REARRANGES) or node.op == "Cast":
            return all_relative
        if flags & Trait.SUMS or node.op == "Max":  # a norm is accurate even if its smallest terms are not
            return is_positive
        if node.op in ("Maximum", *ADDITIONS):
            return is_positive and (all_relative or self._floor(operands) >= CLEAR_OF_ZERO)
        return False

    def _floor(self, operands: Sequence[Value]) -> float:
        arrays = (array for array in map(self.constant, operands) if array is not None)
        return max((float(array.min()) for array in arrays), default=-np.inf)

    def _difference(self, node: Node, operands: Sequence[Value], errors: Sequence[Error]) -> Cancellation | None:
        """The subtraction whose error this node's result still shows."""
        varying = {value: error for value, error in zip(operands, errors, strict=True) if self.constant(value) is None}
        earlier = next(iter(varying.values())).difference if len(varying) == 1 else None
        if earlier and node.op in ("Maximum", "Relu", *ADDITIONS):
            floor = 0.0 if node.op == "Relu" else self._floor(operands)
            if floor >= 0 and (floor < 1 or earlier.is_squared):
                return attrs.evolve(earlier, epsilon=earlier.epsilon + floor / earlier.gain)
        if self.cancels(node) and not (node.op in ADDITIONS and all(error.is_non_negative for error in errors)):
            return Cancellation(node, is_squared=self._squares(node))
        return earlier and self._followed(node, earlier)

    def _followed(self, node: Node, difference: Cancellation) -> Cancellation | None:
        if self._squares(node):
            return attrs.evolve(difference, is_squared=True)
        if node.op in ("Mean", "Sum") and difference.is_squared:
            return difference if difference.total else attrs.evolve(difference, total=node)
        if node.op in ("Mul", "RealDiv"):
            gain = self.gain(node)
            return attrs.evolve(difference, gain=difference.gain * gain) if gain else None
        is_kept = traits.has(node.op, Trait.REARRANGES | Trait.SUMS) or node.op in ("Abs", "Cast", "Neg")
        return difference if is_kept else None

    def gain(self, node: Node) -> float | None:
        """The largest factor by which a product or a quotient with a constant scales its other operand."""
        if node.op == "Mul":
            return self.magnitude(node.inputs[1]) or self.magnitude(node.inputs[0])
        divisor = self.constant(node.inputs[1])
        return None if divisor is None else 1 / max(float(np.abs(divisor).min()), 1e-38)
