"""XLA calls the C library for each sine on a CPU. A polynomial stays in vector registers."""

from __future__ import annotations

import math
from collections.abc import Callable

from passman.implementations import Site, implementation
from passman.ir import DType, Editor, Function, Module, Node, Value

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
    magnitudes = site.add("Reshape", site.add("Abs", angle), site.constant([-1]))
    is_small = site.add("All", site.add("Less", magnitudes, site.constant(BOUND)), site.constant(0))  # a NaN is not
    exact = site.edit.define(_function(f"passman_{op.lower()}", lambda edit, x: edit.add(op, x)))
    quick = site.edit.define(
        _function(f"passman_small_{op.lower()}", lambda edit, x: _polynomial(edit, x, op == "Cos"))
    )
    branches = {"then_branch": quick.name, "else_branch": exact.name, "Tout": [DType.FLOAT32]}
    return site.add(
        "StatelessIf", is_small, angle, output_shapes=[site.type(angle).shape], _likely_branch=1, **branches
    )


def _polynomial(edit: Editor, angle: Node, is_cosine: bool) -> Node:
    def scale(x: Node, factor: float) -> Node:
        return edit.add("Mul", x, edit.constant(factor))

    def shift(x: Node, amount: float) -> Node:
        return edit.add("AddV2", x, edit.constant(amount))

    # The nearest zero is `zero` half turns away, and the function rises through it if `turns` is even.
    turns = edit.add("Floor", shift(scale(angle, 1 / math.pi), 1.0 if is_cosine else 0.5))
    zero, rest = shift(turns, -0.5) if is_cosine else turns, angle
    for piece in _pieces_of_pi():
        rest = edit.add("Sub", rest, scale(zero, piece))
    parity = edit.add("Sub", turns, scale(edit.add("Floor", scale(turns, 0.5)), 2.0))
    square, series = edit.add("Square", rest), edit.constant(1 / math.factorial(13))
    for power in range(11, 0, -2):
        series = shift(edit.add("Mul", series, square), (-1) ** (power // 2) / math.factorial(power))
    return edit.add("Mul", edit.add("Mul", rest, shift(scale(parity, -2.0), 1.0)), series)


def _function(name: str, build: Callable[[Editor, Node], Node]) -> Function:
    edit = Module().body().edit()
    result = build(edit, edit.insert(Function.parameter("angle", DType.FLOAT32, 0)))
    return Function.build(name, edit.graph(), [(result.output(), DType.FLOAT32)])
