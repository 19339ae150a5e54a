"""What a trait is, and the table that holds them."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs


class Trait(enum.Flag):
    # Flag's own operators are written in Python, and some analyses ask many questions of every node.
    __hash__ = object.__hash__
    if not TYPE_CHECKING:
        __and__, __or__ = functools.cache(enum.Flag.__and__), functools.cache(enum.Flag.__or__)

    NONE = 0

    # What the op computes
    ELEMENTWISE = enum.auto()  # each result depends on one element of each input, after broadcasting
    IDENTITY = enum.auto()  # it hands its inputs on unchanged
    REARRANGES = enum.auto()  # its results are copies of elements of its inputs, or zeros
    READS_SHAPE = enum.auto()  # it does not look at the elements of its input
    SUMS = enum.auto()  # it adds up many elements, in an order that each kernel chooses
    CONTRACTS = enum.auto()  # it sums products, as a matrix product or a convolution does
    NO_WORK = enum.auto()  # it only names a value or hands one on, and cannot fail
    VIEWS = enum.auto()  # it only describes, reshapes or regroups its inputs, or gives a constant of their shape
    DATA_SHAPED = enum.auto()  # the shapes of its results depend on the values of its inputs

    # How it treats floats
    ROUNDS = enum.auto()  # two correct kernels may differ in the last bits
    IEEE = enum.auto()  # IEEE 754 fixes the result of the op on its own, so NumPy's is TensorFlow's to the bit
    CONTINUOUS = enum.auto()  # a small change of an input is a small change of the result, except at a `singular` zero
    DISCONTINUOUS = enum.auto()  # the result jumps where an input crosses a threshold
    ARG_EXTREMUM = enum.auto()  # the result is the position of the largest or smallest elements
    SUBTRACTS = enum.auto()  # it takes the difference of its two inputs, which may cancel
    STEEP = enum.auto()  # the slope is infinite somewhere other than at zero, as that of an arccosine is at 1
    PERIODIC = enum.auto()  # it forgets the leading digits of a large input
    POSITIVE = enum.auto()  # the result is above zero, with a small relative error however small it is
    NON_NEGATIVE = enum.auto()
    BOUNDED = enum.auto()  # the result is between -1 and 1
    OFFSET = enum.auto()  # some kernel subtracts 1 last, so a result near zero has few good digits
    SQUARES = enum.auto()  # it squares its input, or the difference of its inputs
    NEGATES = enum.auto()  # positive inputs give a negative result
    SCALES = enum.auto()  # the result has about the relative error of the inputs, as a product has
    LOSES_NAN = enum.auto()  # some kernel gives a number although an input is NaN

    # State and effects
    READS_VARIABLE = enum.auto()
    WRITES_VARIABLE = enum.auto()  # a resource variable, or a reference
    RANDOM = enum.auto()
    CHECKS = enum.auto()  # its only effect is to fail on bad input
    REPORTS = enum.auto()  # it prints or summarises its inputs for people to read


@attrs.frozen
class OpTraits:
    flags: Trait = Trait.NONE
    # An elementwise op's result from NumPy arrays, and the kinds of NumPy dtype for which that is TensorFlow's.
    compute: Callable[..., Any] | None = None
    kinds: str = ""
    singular: tuple[int, ...] = ()  # the inputs at whose zero the slope is infinite
    cost: str = "elementwise"  # the family of rates by which the virtual cluster prices an elementwise op
    compiled: str = ""  # the kinds of dtype, at 32 and 64 bits, for which a test has held XLA's kernel to TensorFlow's


_UNKNOWN = OpTraits()
_TABLE: dict[str, OpTraits] = {}


def declare(ops: str, flags: Trait = Trait.NONE, **fields: Any) -> None:
    """Give ops, separated by spaces, more traits. `fields` are those of `OpTraits`."""
    for op in ops.split():
        known = of(op)
        _TABLE[op] = attrs.evolve(known, flags=known.flags | flags, **fields)


def of(op: str) -> OpTraits:
    return _TABLE.get(op, _UNKNOWN)


def has(op: str, any_of: Trait) -> bool:
    return bool(of(op).flags & any_of)


def ops_with(any_of: Trait) -> frozenset[str]:
    return frozenset(op for op in _TABLE if has(op, any_of))
