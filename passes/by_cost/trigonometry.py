"""XLA calls the C library for each sine on a CPU. A polynomial stays in vector registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from passman.implementations import Site, implementation
from passman.ir import DType, Editor, Function, Module, Value, versions

# Below this, a multiple of half a turn has few enough bits for each product with a piece of pi to be exact.
BOUND = 4096.0


def _pieces_of_pi() -> list[float]:
    """Three numbers of 11 bits, and the rest."""
    pieces, rest = [], math.pi
    for _ in range(3):
        unit = 2.0 ** (math.frexp(rest)[1] - 11)
        pieces.append(round(rest / unit) * unit)
        rest -= pieces[-1]
    return [*pieces, rest]


@implementation("Sin", "Cos")
def sine_as_polynomial(site: Site) -> Value | None:
    """A polynomial after exact range reduction. If any element is too large for that, the original op runs."""
    [angle], op = site.node.inputs, site.node.op
    if not site.is_compiled or site.type(angle).dtype is not DType.FLOAT32:
        return None
    if site.node.attrs.get(versions.SMALL_INPUT):
        return _polynomial(site.add, site.constant, angle, op == "Cos")
    magnitudes = site.add("Reshape", site.add("Abs", angle), site.constant([-1]))
    is_small = site.add("All", site.add("Less", magnitudes, site.constant(BOUND)), site.constant(0))  # a NaN is not
    exact = site.edit.define(_function(f"passman_{op.lower()}", functools.partial(_exact, op)))
    quick = site.edit.define(_function(f"passman_small_{op.lower()}", functools.partial(_quick, op)))
    branches = {"then_branch": quick.name, "else_branch": exact.name, "Tout": [DType.FLOAT32]}
    return site.add(
        "StatelessIf", is_small, angle, output_shapes=[site.type(angle).shape], _likely_branch=1, **branches
    )


def _exact(op: str, edit: Editor, angle: Value) -> Value:
    """Without the barrier, XLA would compute both branches and select."""
    return edit.add("XlaOptimizationBarrier", edit.add(op, angle), _gradient_op_type="IdentityN").output()


def _quick(op: str, edit: Editor, angle: Value) -> Value:
    return _polynomial(lambda *args: edit.add(*args).output(), lambda x: edit.constant(x).output(), angle, op == "Cos")


def _polynomial(add: Callable[..., Value], constant: Callable[[float], Value], angle: Value, is_cosine: bool) -> Value:
    def scale(x: Value, factor: float) -> Value:
        return add("Mul", x, constant(factor))

    def shift(x: Value, amount: float) -> Value:
        return add("AddV2", x, constant(amount))

    # The nearest zero is `zero` half turns away, and the function rises through it if `turns` is even.
    turns = add("Floor", shift(scale(angle, 1 / math.pi), 1.0 if is_cosine else 0.5))
    zero, rest = shift(turns, -0.5) if is_cosine else turns, angle
    for piece in _pieces_of_pi():
        rest = add("Sub", rest, scale(zero, piece))
    parity = add("Sub", turns, scale(add("Floor", scale(turns, 0.5)), 2.0))
    square, series = add("Square", rest), constant(1 / math.factorial(13))
    for power in range(11, 0, -2):
        series = shift(add("Mul", series, square), (-1) ** (power // 2) / math.factorial(power))
    return add("Mul", add("Mul", rest, shift(scale(parity, -2.0), 1.0)), series)


def _function(name: str, build: Callable[[Editor, Value], Value]) -> Function:
    edit = Module().body().edit()
    result = build(edit, edit.insert(Function.parameter("angle", DType.FLOAT32, 0)).output())
    return Function.build(name, edit.graph(), [(result, DType.FLOAT32)])
