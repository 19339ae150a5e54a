"""What must hold of a node's values for a variant to give TensorFlow's result, and to raise no error in its stead.

Each check is a tensor of booleans, all of which must be true. A NaN fails every one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

from passman.ir import DType, Editor, Graph, Node, Value, index, traits, versions
from passman.ir.editor import Operand
from passman.ir.inference import Inference
from passman.ir.rounding import LIMIT, Amplifier, Check
from passman.ir.rounding.errors import Cancellation
from passman.ir.traits import Trait

CHECKED_FLOATS = (DType.FLOAT32, DType.FLOAT64)  # XLA is given no others
LARGEST_INPUT = 2.0**32  # beyond it products overflow, and kernels disagree on whether to infinity or to NaN
_LARGEST_EXPONENT = 87.0  # whose power of e, and its reciprocal, are normal in a float32
_FAR_SMALLER = 1 / 8  # the size of an operand that is broadcast, beside its result
_LARGEST_SQUARED_RATIO = (LIMIT / 4) ** 2  # of a mean to a deviation. The mean itself may be two bits off
_MARGIN = 2.0**-15  # a generous bound on the error that a deep network gathers, beside values of about 1


class Unchecked(Exception):
    """No check can be written for this node, so XLA must not have it."""


@attrs.frozen
class Checker:
    """Writes the checks of one node."""

    edit: Editor
    facts: Inference
    node: Node

    def __call__(self, op: str, /, *inputs: Operand | float, **attributes: Any) -> Value:
        """Add a node. A number stands for a constant of the other inputs' dtype."""
        dtype = next((self.edit.dtype(each) for each in inputs if isinstance(each, Value | Node)), None)
        values = (each if isinstance(each, Value | Node) else self.constant(each, dtype) for each in inputs)
        return self.edit.add(op, *values, name=f"{self.node.name}/check", **attributes).output()

    def constant(self, values: npt.ArrayLike, dtype: DType | None = None) -> Value:
        return self.edit.constant(values, dtype, name=f"{self.node.name}/check").output()

    def shape(self, value: Value) -> tuple[int, ...]:
        if (static := self.facts.type(value).shape.static) is None:
            raise Unchecked
        return static

    def size(self, value: Value) -> float:
        return float(self.facts.type(value).shape.size or np.inf)

    def integer(self, value: Value) -> int:
        if (known := self.facts.fact(value).scalar) is None:
            raise Unchecked
        return known

    def below(self, value: Value, limit: Value | float) -> Value:
        return self("Less", self("Abs", value), limit)

    def in_range(self, indices: Value, limits: npt.ArrayLike) -> Iterator[Value]:
        yield self("GreaterEqual", indices, 0)
        yield self("Less", indices, self.constant(limits, self.edit.dtype(indices)))


def for_failures(add: Checker) -> Iterator[Value]:
    """The checks of an op that XLA lets pass where TensorFlow fails, or that the two treat differently."""
    node = add.node
    if node.op in _BY_OP:
        yield from _BY_OP[node.op](add, *node.inputs)
    if traits.has(node.op, Trait.LOSES_NAN) or node.op in ("CheckNumerics", "CheckNumericsV2"):
        # XLA's maximum keeps a NaN in its first operand, and it puts a constant second: so none is lost then.
        is_harmless = node.op in ("Maximum", "Minimum") and any(fact.value for fact in add.facts.inputs(node))
        floats = [value for value in node.inputs if add.edit.dtype(value) in CHECKED_FLOATS and not is_harmless]
        if traits.has(node.op, Trait.CHECKS):
            yield from (add("IsFinite", value) for value in floats)
        else:
            yield from (add("LogicalNot", add("IsNan", value)) for value in floats if not add.facts.fact(value).value)


def _gather(add: Checker, params: Value, indices: Value, axis: Value) -> Iterator[Value]:
    yield from add.in_range(indices, add.shape(params)[add.integer(axis)])


def _coordinates(add: Checker, indices: Value, dims: tuple[int, ...]) -> Iterator[Value]:
    yield from add.in_range(indices, dims[: add.shape(indices)[-1]])


def _quotient(add: Checker, dividend: Value, divisor: Value) -> Iterator[Value]:
    dtype = add.edit.dtype(divisor)
    known = add.facts.constant(divisor)
    if dtype and dtype.is_integer and not (known is not None and (known > 0).all()):
        yield add("NotEqual", divisor, 0)
        if least := int(np.iinfo(dtype.numpy).min):  # divided by -1, it overflows
            yield add("LogicalOr", add("NotEqual", divisor, -1), add("NotEqual", dividend, least))


def _cast(add: Checker, value: Value) -> Iterator[Value]:
    """Beyond an integer's range, each kernel has its own answer."""
    source, target = add.node.attrs["SrcT"], add.node.attrs["DstT"]
    if source in CHECKED_FLOATS and target.is_integer:
        yield add.below(value, float(np.iinfo(target.numpy).max // 2))


def _item(add: Checker, items: Value, position: Value, *_: Value) -> Iterator[Value]:
    length = add.facts.fact(items).length
    if length is None:
        raise Unchecked
    yield from add.in_range(position, length)


def _segments(add: Checker, data: Value, ids: Value, count: Value) -> Iterator[Value]:
    yield add("Less", ids, add.integer(count))  # a negative id is dropped by both


def _exponents(add: Checker, *values: Value) -> Iterator[Value]:
    """XLA takes the exponential out of `log(exp(x))`, `y / exp(x)` and the like, and with it any overflow."""
    sources = [add.facts.body.graph[value] for value in values]
    if all(source.op == "Exp" for source in sources):
        yield from (add.below(source.inputs[0], _LARGEST_EXPONENT) for source in sources)


def _square(add: Checker, root: Value, subtracted: Value | None = None) -> Iterator[Value]:
    """XLA takes a square never to be negative, but an integer's is once it overflows."""
    dtype = add.edit.dtype(root)
    if dtype and dtype.is_integer:
        yield add.below(add("Sub", root, subtracted) if subtracted else root, math.isqrt(np.iinfo(dtype.numpy).max))


def _product(add: Checker, left: Value, right: Value) -> Iterator[Value]:
    if left == right:
        yield from _square(add, left)
    yield from _exponents(add, left, right)


def _unchecked(add: Checker, *inputs: Value) -> Iterator[Value]:
    raise Unchecked


def _if_constant(add: Checker, value: Value) -> Iterator[Value]:
    if add.facts.fact(value).value is None:
        raise Unchecked
    yield from ()


_BY_OP: Mapping[str, Callable[..., Iterator[Value]]] = {
    "Assert": lambda add, condition, *data: iter([condition]),
    "Cast": _cast,
    "ClipByValue": lambda add, value, low, high: iter([add("LessEqual", low, high)]),
    "FloorDiv": _quotient,
    "FloorMod": _quotient,
    "GatherNd": lambda add, params, indices: _coordinates(add, indices, add.shape(params)),
    "GatherV2": _gather,
    "InvertPermutation": _if_constant,
    "Log": _exponents,
    "Mul": _product,
    "Pow": lambda add, base, exponent: _exponents(add, base),
    "RealDiv": lambda add, dividend, divisor: _exponents(add, divisor),
    "Reciprocal": _exponents,
    "ScatterNd": lambda add, indices, *_: _coordinates(add, indices, add.shape(add.node.output())),
    "SoftmaxCrossEntropyWithLogits": lambda add, logits, labels: iter([add("IsFinite", logits)]),
    "SparseSoftmaxCrossEntropyWithLogits": lambda add, logits, labels: add.in_range(labels, add.shape(logits)[-1]),
    "Square": _square,
    "SquaredDifference": _square,
    "TensorListGetItem": _item,
    "TensorListPopBack": _unchecked,  # XLA does not know how many items a growing list holds
    "TensorListPushBack": _unchecked,
    "TensorListSetItem": _item,
    "TensorScatterAdd": lambda add, tensor, indices, updates: _coordinates(add, indices, add.shape(tensor)),
    "TopKV2": _unchecked,  # XLA puts a negative zero below a positive one
    "UnsortedSegmentSum": _segments,
}


def for_rounding(add: Checker, amplifier: Amplifier) -> Iterator[Value]:
    """The checks that show an amplifier to have done no harm."""
    node, difference = add.node, amplifier.difference
    match amplifier.check:
        case Check.INSIDE:
            return
        case Check.FINITE:
            yield add("IsFinite", node.inputs[0])
        case Check.SMALL:
            add.edit.update(node, attrs=node.attrs | {versions.SMALL_INPUT: True})
            yield add.below(node.inputs[0], LIMIT)
        case Check.OFF_THRESHOLD:
            yield _off_threshold(add, *node.inputs)
        case Check.NO_TIES:
            yield _top_k_apart(add, *node.inputs) if node.op == "TopKV2" else _best_apart(add, *node.inputs)
        case Check.KEEPS_DIGITS if difference:
            yield _keeps_digits(add, difference)
        case Check.QUOTIENT_KEEPS_DIGITS if difference:
            scale = add("AddV2", add("Abs", node.inputs[1]), add("Abs", node.inputs[0]))
            yield add("LessEqual", add("Abs", _smaller_operand(add, difference)), add("Mul", scale, LIMIT))
        case Check.NOT_NEAR_ZERO if difference:
            margin = add("Mul", add("AddV2", add("Abs", difference.node), difference.epsilon), LIMIT)
            yield add("LessEqual", add("Abs", _smaller_operand(add, difference)), margin)
        case Check.VARIANCE_NOT_TINY:
            yield _varies(add, difference) if difference else _normalizes_what_varies(add)
        case _:
            raise Unchecked


def _smaller_operand(add: Checker, difference: Cancellation) -> Value:
    """Operands cancel only where they are about as large as each other, so either tells the size of both."""
    return min(reversed(difference.node.inputs), key=add.size)


def _keeps_digits(add: Checker, difference: Cancellation) -> Value:
    node, operand, limit = difference.node, _smaller_operand(add, difference), LIMIT / difference.gain
    if add.facts.type(operand).shape.rank and _ends_in_softmax(add.edit.body.graph, node):
        # An attention mask. The scores that it pushes far below the best of their row count for nothing.
        signed = add("Neg", operand) if node.op == "Sub" and operand == node.inputs[1] else operand
        return add.below(add("Max", signed, add.constant(-1)), limit)
    is_mask = add.facts.fact(operand).value is not None  # a large constant that is added to most elements, perhaps
    if add.size(operand) <= _FAR_SMALLER * add.size(node.output()) and not is_mask:
        return add.below(operand, limit)  # stricter, but it spares a pass over the large one
    if node.op.startswith("BiasAdd") and node.attrs.get("data_format") == "NCHW":
        raise Unchecked
    result = add("Sub", *node.inputs) if node.op == "SquaredDifference" else node.output()
    return add.below(operand, add("AddV2", add("Mul", add("Abs", result), LIMIT), limit))


def _ends_in_softmax(graph: Graph, node: Node, depth: int = 4) -> bool:
    """Whether this sum is only added to, and then put through a softmax."""
    users = index.users(graph, node.output())
    if node.op not in ("Add", "AddV2", "Sub") or node.name in graph.roots or not (users and depth):
        return False
    return all(
        user.op == "Softmax" or (user.op != "Sub" and _ends_in_softmax(graph, user, depth - 1)) for user in users
    )


def _varies(add: Checker, difference: Cancellation) -> Value:
    assert difference.total
    total, mean = difference.total, _smaller_operand(add, difference)
    squares, whole = add("Square", mean), add.shape(total.inputs[0])
    if len(add.shape(mean)) != len(whole) or total.op == "Sum":
        squares = add("BroadcastTo", squares, add.constant(whole, DType.INT32))
    level = add(total.op, squares, total.inputs[1], keep_dims=total.attrs["keep_dims"])
    return add("LessEqual", level, add("Mul", add("AddV2", total, difference.epsilon), _LARGEST_SQUARED_RATIO))


def _normalizes_what_varies(add: Checker) -> Value:
    data, given = add.node.inputs[0], add.node.attrs
    if given.get("exponential_avg_factor", 1.0) == 1.0:
        mean, variance = add.node.output(1), add.node.output(2)
    else:  # those outputs are running averages
        channels = given["data_format"].index("C")
        axes = add.constant([axis for axis in range(len(given["data_format"])) if axis != channels])
        mean = add("Mean", data, axes, keep_dims=True)
        variance = add("Mean", add("SquaredDifference", data, mean), axes, keep_dims=True)
    return add(
        "LessEqual", add("Square", mean), add("Mul", add("AddV2", variance, given["epsilon"]), _LARGEST_SQUARED_RATIO)
    )


def _margin(add: Checker, value: Value) -> Value:
    return add("Mul", add("AddV2", add("Abs", value), 1.0), _MARGIN)


def _off_threshold(add: Checker, value: Value, other: Value | None = None) -> Value:
    op = add.node.op
    if op in ("Rint", "Round"):
        threshold = add("AddV2", add("Floor", value), 0.5)
    elif op in ("Ceil", "Floor") or (op == "Cast" and add.node.attrs["DstT"] is not DType.BOOL):
        threshold = add("Round", value)
    else:
        threshold = other or add("ZerosLike", value)
    return add("Greater", add("Abs", add("Sub", value, threshold)), _margin(add, value))


def _best_apart(add: Checker, scores: Value, axis: Value) -> Value:
    scores = add("Neg", scores) if add.node.op == "ArgMin" else scores
    best = add("Max", scores, axis, keep_dims=True)
    rivals = add("Cast", add("Greater", scores, add("Sub", best, _margin(add, best))), DstT=DType.INT32)
    return add("Equal", add("Sum", rivals, axis), 1)


def _top_k_apart(add: Checker, scores: Value, k: Value) -> Value:
    *outer, length = add.shape(scores)
    count = min(add.integer(k) + 1, length)
    leaders, size = add("TopKV2", scores, add.constant(count)), add.constant([*outer, max(count - 1, 0)])
    above, below = (
        add("Slice", leaders, add.constant([0] * len(outer) + [first]), size) for first in (0, min(count, 1))
    )
    return add("Greater", add("Sub", above, below), _margin(add, above))
