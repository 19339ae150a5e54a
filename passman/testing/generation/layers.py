"""Recipes for the layers of a neural network."""

from __future__ import annotations

from typing import Any

from passman.ir import DType
from passman.testing.generation.recipes import recipe
from passman.testing.generation.scope import FLOATS, Dims, Scope, Term, Want

_IMAGE = Want((DType.FLOAT32,), (4,))


@recipe("MatMul", "layers", Want(FLOATS, (2,)))
def _product(scope: Scope, op: str, x: Term) -> Term:
    flips_x, flips_y, columns = x.is_static and scope.one_in(4), scope.one_in(3), scope.choose((2, 3, 1))
    rows, inner = x.dims[::-1] if flips_x else x.dims
    y = _parameter(scope, x, (columns, inner) if flips_y else (inner, columns))
    # An unrolled recurrent layer multiplies by the same weights again and again, and its gradient adds products up.
    operands = [x, *(scope.like(x.dtype, x.dims) for _ in range(3 * scope.one_in(8)))]
    products = [scope.op(op, a, y, dims=(rows, columns), transpose_a=flips_x, transpose_b=flips_y) for a in operands]
    return scope.op("AddN", *products) if len(products) > 1 and scope.one_in(2) else products[-1]


@recipe("BatchMatMulV2", "layers", Want(FLOATS, (3, 4)))
def _batched_product(scope: Scope, op: str, x: Term) -> Term:
    if scope.one_in(2):
        return scope.op(op, x, scope.like(x.dtype, x.dims), dims=(*x.dims[:-1], x.dims[-2]), adj_y=True)
    return scope.op(op, x, _parameter(scope, x, (x.dims[-1], 2)), dims=(*x.dims[:-1], 2))


@recipe("BiasAdd", "layers", Want(FLOATS, (2, 4, 3)))
def _bias(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, x, _parameter(scope, x, x.dims[-1:]))


@recipe("Softmax LogSoftmax", "layers", Want(FLOATS, (2, 3)))
def _softmax(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, x)


@recipe("Conv2D DepthwiseConv2dNative", "layers", _IMAGE)
def _convolution(scope: Scope, op: str, x: Term) -> Term:
    kernel, sizes, given = _window(scope, x)
    channels, filters = x.dims[3] or 1, scope.choose((1, 2))
    weights = _parameter(scope, x, (*kernel, channels, filters))
    return scope.op(op, x, weights, dims=(*sizes, filters if op == "Conv2D" else filters * channels), **given)


@recipe("MaxPool AvgPool", "layers", _IMAGE)
def _pool(scope: Scope, op: str, x: Term) -> Term:
    kernel, sizes, given = _window(scope, x)
    return scope.op(op, x, dims=(*sizes, x.dims[3]), ksize=[1, *kernel, 1], **given)


@recipe("FusedBatchNormV3", "layers", _IMAGE)
def _batch_norm(scope: Scope, op: str, x: Term) -> Term:
    channels, is_training = x.dims[3:], scope.one_in(4)
    vectors = [_parameter(scope, x, channels), scope.weights(x.dtype, channels)]
    if is_training:
        vectors += [scope.constant([], x.dtype)] * 2
    else:
        vectors += [scope.weights(x.dtype, channels), scope.weights(x.dtype, channels, positive=True)]
    epsilon = scope.choose((0.001, 0.25))
    node = scope.node(op, x, *vectors, is_training=is_training, epsilon=epsilon, **scope.marks)
    scope.terms.append(Term(node.output(), x.dtype, x.dims))  # the other outputs serve only to train
    return scope.terms[-1]


def _parameter(scope: Scope, x: Term, dims: Dims) -> Term:
    return scope.like(x.dtype, dims) if scope.one_in(4) else scope.weights(x.dtype, dims)


def _window(scope: Scope, x: Term) -> tuple[list[int], Dims, dict[str, Any]]:
    """A kernel's height and width, all but the last dimension of the result, and the attributes."""
    stride, padding = scope.choose((1, 2)), scope.choose(("VALID", "SAME"))
    sizes = [size or 1 for size in x.dims[1:3]]
    kernel = [min(size, scope.choose((1, 3, 2, 3))) for size in sizes]
    spans = sizes if padding == "SAME" else [size - taps + 1 for size, taps in zip(sizes, kernel, strict=True)]
    dims = (x.dims[0], *(-(-span // stride) for span in spans))
    return kernel, dims, {"strides": [1, stride, stride, 1], "padding": padding}
