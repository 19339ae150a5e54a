"""Recipes for elementwise ops, reductions and products."""

from __future__ import annotations

from typing import Any

from passman.testing.generation.recipes import Draw, Operand, recipe

_SOME_AXES = (2, 3, 1, 4)


def elementwise(draw: Draw, x: Operand) -> list[Any]:
    """For every op that the table of traits calls elementwise, unless it has a recipe of its own."""
    count = len(draw.definition.inputs) - 1
    if draw.op.endswith("Grad"):  # these do not broadcast
        return [x, *(draw.data(x.shape) for _ in range(count))]
    return [x, *(_partner(draw, x) for _ in range(count))]


def _partner(draw: Draw, x: Operand) -> Operand:
    if draw.prefers_scalars and not draw.one_in(4):
        return draw.weights(())
    shape = draw.broadcasting(x.shape)
    return draw.weights(shape, positive=draw.one_in(3)) if draw.one_in(2) else draw.data(shape)


def guessed(draw: Draw, x: Operand) -> list[Any]:
    """For an op with no recipe: inputs and attributes of the kinds that ops usually take. Most guesses are rejected."""
    inputs: list[Any] = []
    for position, arg in enumerate(draw.definition.inputs):
        allowed = draw.definition.attrs[arg.type_attr].allowed if arg.type_attr else ()
        is_index = all(str(dtype).startswith(("int", "uint")) for dtype in allowed or [arg.dtype])
        for _ in range(draw.count(len(draw.definition.inputs) - 1) if arg.number_attr or arg.type_list_attr else 1):
            if not inputs:
                inputs.append(x)
            elif is_index and arg.type_attr != (draw.definition.inputs[0].type_attr or None) and position:
                length = draw.choose((x.rank, 1, 2))
                inputs.append(draw.choose([draw.axis(x.rank + 1), [draw.below(3) + 1 for _ in range(length)]]))
            else:
                inputs.append(draw.data(draw.choose([x.shape, (), x.shape[-1:], x.shape[:1]])))
    for name, spec in draw.definition.attrs.items():
        if spec.type == "list(int)" and name not in draw.definition.defaults:
            draw.attr(name, [[1, *(1 + draw.below(2) for _ in x.shape[2:]), 1]])
        elif spec.type == "int" and "axis" in name:
            draw.attr(name, [draw.axis(x.rank)])
    return inputs


@recipe("Identity Snapshot StopGradient PreventGradient L2Loss")
def _unary(draw: Draw, x: Operand) -> list[Any]:
    return [x]


@recipe("Cast")
def _cast(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("Truncate", [False, True] if draw.mentioned("Truncate") else [False])  # `tf.cast` cannot set it
    if draw.one_in(2):  # back to an earlier dtype, or on to one of the same kind
        alike = [dtype for dtype in draw.dtypes if dtype is not x.dtype][-2:]
        draw.attr("DstT", alike if alike and not draw.one_in(3) else draw.kindred(x.dtype))
    return [x]


@recipe("Bucketize")
def _buckets(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("boundaries", [[0.0], [-1.0, 0.5, 1.0], [-0.5, 2.0]])
    return [x]


@recipe("Pow")
def _power(draw: Draw, x: Operand) -> list[Any]:
    is_float = x.dtype and x.dtype.is_float
    exponent = draw.choose((2, 1, 0, 3, 0.5, -1, -0.5) if is_float else (2, 1, 0, 3))
    return [x, _partner(draw, x) if draw.one_in(3) else exponent]


@recipe("ClipByValue")
def _clip(draw: Draw, x: Operand) -> list[Any]:
    if draw.one_in(2):
        return [x, *draw.choose([(0, 6), (0, 1), (1, 2), (1, 1)])]
    return [x, *(draw.weights(draw.choose([(), x.shape])) for _ in range(2))]


@recipe("AddN")
def _sum_of_many(draw: Draw, x: Operand) -> list[Any]:
    return [x, *(draw.data(x.shape) for _ in range(draw.count() - 1))]


@recipe("Select SelectV2", position=1)
def _select(draw: Draw, x: Operand) -> list[Any]:
    if draw.op == "Select":  # its condition may choose whole rows
        return [draw.data(draw.choose([x.shape, x.shape[:1], ()])), x, draw.data(x.shape)]
    return [draw.data(draw.broadcasting(x.shape)), x, _partner(draw, x)]


@recipe("Sum Max Min Prod Mean Any All EuclideanNorm", ranks=(*_SOME_AXES, 2, 3, 0))
def _reduction(draw: Draw, x: Operand) -> list[Any]:
    count = draw.choose((1, 1, 2, 1, x.rank, 1, 2, 0))
    axes = [axis - x.rank * draw.one_in(3) for axis in draw.shuffled(range(x.rank))[:count]]
    return [x, axes[0] if len(axes) == 1 and draw.one_in(2) else axes]


@recipe("ArgMax ArgMin Cumsum Cumprod", ranks=_SOME_AXES)
def _along_an_axis(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.axis(x.rank)]


@recipe("TopKV2", ranks=_SOME_AXES)
def _top(draw: Draw, x: Operand) -> list[Any]:
    draw.attr("sorted", [True])  # otherwise the order is each kernel's own
    return [x, draw.choose(range(1, x.shape[-1] + 1))]


@recipe("MatMul", ranks=(2,), family="layers")
def _product(draw: Draw, x: Operand) -> list[Any]:
    return [x, draw.weights(_right_factor(draw, x, "transpose_a", "transpose_b"))]


@recipe("BatchMatMul BatchMatMulV2 BatchMatMulV3", ranks=(3, 4, 2), family="layers")
def _batched_product(draw: Draw, x: Operand) -> list[Any]:
    if draw.op == "BatchMatMulV3":
        draw.attributes.update(Tb=x.dtype, Tout=x.dtype)
    batch = x.shape[:-2] if draw.op == "BatchMatMul" else draw.broadcasting(x.shape[:-2])
    shape = (*batch, *_right_factor(draw, x, "adj_x", "adj_y"))
    return [x, draw.weights(shape) if draw.one_in(2) else draw.data(shape)]


def _right_factor(draw: Draw, x: Operand, flips_left: str, flips_right: str) -> tuple[int, int]:
    inner, columns = x.shape[-2 if draw.attr(flips_left) else -1], draw.choose((draw.size(), *x.shape[-2:]))
    return (columns, inner) if draw.attr(flips_right) else (inner, columns)


@recipe("Einsum", ranks=(2, 3, 2, 4, 1), family="layers")
def _einsum(draw: Draw, x: Operand) -> list[Any]:
    equations = [*(_equation(draw, x) for _ in range(3)), *draw.mentioned(r"[\w.,]+->[\w.]*")[:6]]
    terms = draw.attr("equation", equations).partition("->")[0].split(",")
    first, _, last = terms[0].partition("...")
    sizes = dict(zip(first, x.shape, strict=False)) | dict(zip(last[::-1], x.shape[::-1], strict=False))
    batch = x.shape[len(first) : x.rank - len(last)]

    def shape(term: str) -> list[int]:
        parts = (batch if label == "*" else [sizes.setdefault(label, draw.size())] for label in term)
        return [size for part in parts for size in part]

    return [x, *(draw.data(shape(term.replace("...", "*"))) for term in terms[1:])]


def _equation(draw: Draw, x: Operand) -> str:
    """Mostly a contraction of two operands, with labels in any order. Only a lone operand may repeat a label."""
    dots = "..." * (x.rank > 1 and draw.one_in(6))
    labels = draw.choose(("abcdefg", "ijklmno"))
    left, unused = labels[: x.rank - bool(dots)], labels[x.rank :]
    if draw.count() == 1:
        left = left[0] * len(left) if len(set(x.shape)) == 1 and draw.one_in(2) else left
        kept = draw.shuffled(sorted(set(left)))
        return f"{dots}{left}->{dots}{''.join(kept[draw.below(2) :])}"
    if x.rank > 1 and not dots and draw.one_in(2):  # a product of matrices, as in most models, with any transposes
        summed, free = draw.shuffled(left[-2:])
        right, output = (draw.shuffled(pair) for pair in [(summed, unused[0]), (unused[0], free)])
        batch = left[:-2] * draw.one_in(2)
        return f"{left},{batch}{''.join(right)}->{left[:-2]}{''.join(output if draw.one_in(2) else (free, unused[0]))}"
    shared = draw.shuffled(left)[: draw.choose((1, 1, 2, 0))]
    right = draw.shuffled([*shared, *unused[: draw.choose((1, 1, 2, 0))]])
    lost = [label for label in shared if not draw.one_in(4)]
    output = [label for label in dict.fromkeys([*left, *right]) if label not in lost and not draw.one_in(16)]
    output = draw.shuffled(output) if draw.one_in(3) else output
    return f"{dots}{left},{dots * draw.one_in(2)}{''.join(right)}->{dots}{''.join(output)}"
