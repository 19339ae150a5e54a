"""How far another correct way to compute an op may stray from the interpreter's."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import attrs
import numpy as np

from passman.comparing import rounding
from passman.evaluation import Array
from passman.ir import Attrs, DType, OpDef, traits
from passman.ir.traits import OpTraits, Trait
from passman.testing.interpreter import kernels
from passman.testing.outcome import Undefined

_FLOAT32_ERROR = 4 * rounding.epsilon(np.float32)  # for float64 too, since attributes hold only 32 bits
_SHORT_FLOAT_ULPS = 2
_GRID = 64  # multiples of 1/64 up to 64 have twelve bits, so float32 holds their sums and products exactly


@attrs.frozen
class Noise:
    """Errors to add to a run. What they change in its results is not the module's to decide."""

    seed: int  # its negative gives the opposite errors
    is_strict: bool = False  # whether infinities, signs of zeros, and what a kernel makes of NaN must all stay
    coarsest: float = 1.0  # an epsilon, to stand for that of any shorter float
    approximate: Collection[tuple[str | None, str]] = ()  # nodes, by function, that may be off by the `tolerance`
    tolerance: float = 0.0


class Disturbance:
    """The noise of one run. It raises `Undefined` where rearranged arithmetic could give any answer."""

    def __init__(self, noise: Noise) -> None:
        self._noise, self._random = noise, np.random.default_rng(abs(noise.seed))

    def run(self, definition: OpDef, values: Attrs, inputs: Sequence[Any], may_use_tensorflow: bool) -> list[Any]:
        """A sum's error goes by its terms, which may cancel, so they are nudged. A product's goes by its result."""
        known, floats = traits.of(definition.name), list(filter(_is_float, inputs))
        if not self._noise.is_strict:
            _check_kernels_agree(definition, values, inputs)
        rounds = may_round(definition.name) and not _is_exact(known, floats)
        if rounds and not (known.singular or (Trait.ELEMENTWISE | Trait.SCALES) in known.flags):
            inputs = [self._nudged(x) if _is_float(x) else x for x in inputs]
        outputs = kernels.run(definition, values, inputs, may_use_tensorflow)
        if rounds:
            self._check_range(known, floats, list(filter(_is_float, outputs)))
            return [self._nudged(x, underflows=True) if _is_float(x) else x for x in outputs]
        if not self._noise.is_strict and known.flags & (Trait.ROUNDS | Trait.LOSES_NAN | Trait.NON_NEGATIVE):
            return [self._with_any_zeros(x) if _is_float(x) else x for x in outputs]
        return outputs

    def approximated(self, node: tuple[str | None, str], outputs: Sequence[Any]) -> Sequence[Any]:
        """The first two runs err in one direction throughout, as an approximation tends to."""
        if node not in self._noise.approximate:
            return outputs

        def moved(x: Array) -> Array:
            signs = np.sign(self._noise.seed) if abs(self._noise.seed) == 1 else np.sign(self._errors(x))
            return np.asarray(x.astype(float) + signs * self._noise.tolerance * max(rounding.largest(x), 1), x.dtype)

        return [moved(x) if _is_float(x) else x for x in outputs]

    def _errors(self, x: Array) -> Array:
        return np.asarray(np.sign(self._noise.seed) * self._random.uniform(-1, 1, x.shape))

    def _nudged(self, x: Array, underflows: bool = False) -> Array:
        size = max(_FLOAT32_ERROR, _SHORT_FLOAT_ULPS * min(rounding.epsilon(x.dtype), self._noise.coarsest))
        errors, least = self._errors(x), 2 * float(rounding.limits(x.dtype).tiny) * underflows
        return np.asarray(x.astype(float) * (1 + size * errors) + least * np.sign(errors)).astype(x.dtype)

    def _with_any_zeros(self, x: Array) -> Array:
        return np.where((x == 0) & (self._errors(x) < 0), -x, x)

    def _check_range(self, known: OpTraits, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """An infinity at a pole is an answer, but not one from an overflow, nor what is then computed from either."""
        if any(np.isinf(x).any() for x in inputs):
            if not self._noise.is_strict:
                raise Undefined("it computes with an infinity")
        elif any(np.isinf(x).any() for x in outputs) and not (known.singular and any((x == 0).any() for x in inputs)):
            raise Undefined("it overflows")


def may_round(op: str) -> bool:
    """Of an op that the table of traits lacks, the worst is assumed."""
    flags = traits.of(op).flags
    return Trait.ROUNDS in flags or (not flags and op != "Const" and op not in kernels.KERNELS)


def _is_float(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind != "c" and rounding.is_inexact(x)


def _is_exact(known: OpTraits, inputs: Sequence[Array]) -> bool:
    """Whether it adds or multiplies short numbers. Then a tie stays a tie, in whatever order that is done."""
    if not ("i" in known.kinds or known.flags & Trait.CONTRACTS) or known.singular:
        return False
    return all(x.itemsize >= 4 and ((np.abs(x) <= _GRID) & (x * _GRID % 1 == 0)).all() for x in inputs)


def _check_kernels_agree(definition: OpDef, values: Attrs, inputs: Sequence[Any]) -> None:
    """`passman.evaluation` declines just those values for which they do not."""
    is_cast = definition.name == "Cast" and DType.of(values["DstT"]).is_integer and _is_float(inputs[0])
    if is_cast or not all(np.isfinite(x).all() for x in inputs if _is_float(x)):
        try:
            kernels.run(definition, values, inputs, may_use_tensorflow=False)
        except NotImplementedError:
            if not traits.has(definition.name, Trait.REARRANGES):
                raise Undefined("kernels disagree on such values") from None
