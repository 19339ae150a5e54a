"""GELU and softmax, in the forms that are cheapest in XLA and that TensorFlow joins to the product before them."""

from __future__ import annotations

import math

import numpy as np

from passman.ir import Node, Value
from passman.passes.layers.views import dims, is_static, reshaped
from passman.passes.rewriting.rounding import can_change_rounding
from passman.patterns import Match, Pattern, const, op, rewrite

_ROOT_HALF, _ROOT_TWO_OVER_PI, _CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715


def _near(number: float) -> Pattern:
    """A scalar that is this number, give or take the last bit: libraries round it in their own ways."""
    nearest = np.float32(number)
    below, above = (const(equal_to=np.nextafter(nearest, np.float32(toward))) for toward in (-np.inf, np.inf))
    return (const(equal_to=nearest) | below | above).typed("float32", [])


def _scaled(x: Pattern, factor: float) -> Pattern:
    return op("Mul", x, _near(factor)) | op("RealDiv", x, _near(1 / factor))


def _plus_one(x: Pattern) -> Pattern:
    return op("Add|AddV2", x, _near(1))


def _gate(twice_the_share: Pattern) -> Pattern:
    """`x * share`, wherever the half is applied."""
    return (
        op("Mul", _scaled(_X, 0.5), twice_the_share)
        | op("Mul", _X, _scaled(twice_the_share, 0.5))
        | _scaled(op("Mul", _X, twice_the_share), 0.5)
    ).where(can_change_rounding)


# After a layer, an error that is small beside the typical element is there already. So 1 + erf may stand for erfc.
_BIASED = op("BiasAdd").named("biased").typed("float32").where(is_static)
_X = (_BIASED | op("Reshape", _BIASED, const()).where(is_static)).named("x")
_ERFC = op("Erfc", _scaled(op("Neg", _X), _ROOT_HALF) | _scaled(_X, -_ROOT_HALF)).named("erfc")
_CUBE = op("Pow", _X, _near(3)) | op("Mul", _X, op("Square", _X) | op("Mul", _X, _X))
_TANH = op("Tanh", _scaled(op("Add|AddV2", _X, _scaled(_CUBE, _CUBIC)), _ROOT_TWO_OVER_PI))


@rewrite(_gate(_ERFC | _plus_one(op("Erf", _scaled(_X, _ROOT_HALF)))))
def exact_gelu(match: Match, x: Value, biased: Value, erfc: Value | None) -> Node | None:
    """XLA's erf takes less than half the time of its erfc."""
    if x == biased and not erfc:
        return None
    erf = match.add("Erf", match.add("Mul", biased, _ROOT_HALF))
    gelu = match.add("Mul", match.add("Mul", biased, 0.5), match.add("AddV2", erf, 1.0))
    return reshaped(match, gelu, dims(match, x))


@rewrite(_gate(_plus_one(_TANH)))
def approximate_gelu(match: Match, x: Value, biased: Value) -> Node | None:
    if x == biased:
        return None
    cubic = match.add("AddV2", biased, match.add("Mul", match.add("Pow", biased, 3.0), _CUBIC))
    tanh = match.add("Tanh", match.add("Mul", cubic, _ROOT_TWO_OVER_PI))
    gelu = match.add("Mul", match.add("Mul", match.add("AddV2", tanh, 1.0), 0.5), biased)
    return reshaped(match, gelu, dims(match, x))


_SHIFTED = op("Add|AddV2", "scores", const("shift").typed("float32", [])).used_once()


@rewrite(op("Softmax", _SHIFTED).where(can_change_rounding))
def unshifted_softmax(match: Match, scores: Value) -> Node | None:
    """Hugging Face adds 1e-9 to every score, which a softmax cannot tell."""
    return match.add("Softmax", scores) if abs(match.array("shift")) <= 1 else None


RULES = (exact_gelu, approximate_gelu, unshifted_softmax)
