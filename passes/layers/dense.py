"""The many spellings of a dense layer, as one MatMul and a BiasAdd.

With oneDNN, TensorFlow fuses that pair and packs its constant weights once. Any other product packs them on every run.
"""

from __future__ import annotations

import math
import re

from passman.ir import Body, Node, Value
from passman.ir.dataflow import loading
from passman.passes.layers.views import dims, is_static, loaded, reshaped
from passman.passes.rewriting.rounding import can_change_rounding
from passman.patterns import Match, const, op, rewrite, value

_ROWS = value("x").typed("float32").where(is_static)
_WEIGHTS = value("weights").where(is_static)
_BATCH_OF_ONE = op("Pack", _WEIGHTS, axis=0) | op("ExpandDims", _WEIGHTS, const(equal_to=0))


def _is_well_formed(body: Body, product: Value) -> bool:
    """Whether it waits for nothing, and cannot fail."""
    node = body.graph[product]
    left, right = (body.type(operand).shape.dims or () for operand in node.inputs)
    return not node.controls and is_static(body, product) and left[1:] == right[:1]


# A product that may be taken apart, or joined to others.
BY_CONSTANTS = (
    op("MatMul", _ROWS, _WEIGHTS.where(loading.is_foldable), transpose_a=False, transpose_b=False)
    .where(_is_well_formed)
    .where(can_change_rounding)
)


def _product(match: Match, x: Value, weights: Value | Node, depth: int, transpose_b: bool = False) -> Node:
    rows = reshaped(match, x, (math.prod(dims(match, x)) // depth, depth))
    product = match.add("MatMul", rows, weights, transpose_b=transpose_b)
    return reshaped(match, product, dims(match, match.root.output()))


@rewrite(op("BatchMatMulV2", _ROWS, _BATCH_OF_ONE | _WEIGHTS, adj_x=False).where(is_static).where(can_change_rounding))
def unbatch_product(match: Match, x: Value, weights: Value) -> Node | None:
    """A batch of matrices times one matrix."""
    left, right, is_transposed = dims(match, x), dims(match, weights), match.root.attrs["adj_y"]
    if len(left) < 2 or len(right) != 2 or left[-1] != right[is_transposed]:
        return None
    return _product(match, x, weights, left[-1], is_transposed)


@rewrite(op("Einsum", _ROWS, _WEIGHTS).where(is_static).where(can_change_rounding))
def einsum_as_product(match: Match, x: Value, weights: Value) -> Node | None:
    """One that sums the last axes of its input against the first of its weights, as Keras's EinsumDense does."""
    equation = re.fullmatch(r"((?:\.\.\.)?\w*?)(\w+),\2(\w+)->\1\3", match.root.attrs["equation"].replace(" ", ""))
    letters = "".join(equation.groups()).lstrip(".") if equation else ""
    if not equation or len(set(letters)) < len(letters):
        return None
    summed, kept = dims(match, weights)[: len(equation[2])], dims(match, weights)[len(equation[2]) :]
    if dims(match, x)[-len(summed) :] != summed or len(kept) != len(equation[3]):
        return None
    matrix = (
        loaded(match, "Reshape", weights, operands=[(math.prod(summed), math.prod(kept))])
        if len(summed + kept) > 2
        else weights
    )
    return _product(match, x, matrix, math.prod(summed))


def _is_weights(body: Body, bias: Value) -> bool:
    return body.graph[bias].op in ("Const", "ReadVariableOp") and is_static(body, bias)


_PRODUCT = op("MatMul").named("product").typed("float32").where(is_static).used_once()
_LAYER = (_PRODUCT | op("Reshape", _PRODUCT, const()).used_once()).named("layer").where(is_static)
_BIAS = value("bias").where(_is_weights)
_BIASED = op("BiasAdd", _LAYER, _BIAS, data_format="NHWC") | op("Add|AddV2", _LAYER, _BIAS)


@rewrite(_BIASED.where(is_static).where(can_change_rounding))
def bias_beside_product(match: Match, product: Value, layer: Value, bias: Value) -> Node | None:
    (rows, columns), shape, given = dims(match, product), dims(match, layer), dims(match, bias)
    if match.root.op == "BiasAdd" and (layer == product or len(given) != 1 or len(shape) < 2):
        return None
    trailing = given[next((axis for axis, size in enumerate(given) if size != 1), len(given) - 1) :]
    is_by_column = bool(given) and math.prod(given) == columns and shape[-len(trailing) :] == trailing
    if (
        not is_by_column
        or math.prod(shape) != rows * columns
        or not is_static(match.edit.body, match.node(product).inputs[0])
    ):
        return None
    biased = match.add("BiasAdd", product, bias if len(given) == 1 else reshaped(match, bias, (columns,)))
    return reshaped(match, biased, dims(match, match.root.output()))


RULES = (unbatch_product, einsum_as_product, bias_beside_product)
