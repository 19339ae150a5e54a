"""Recipes for elementwise ops and reductions. Operands stay inside each op's domain."""

from __future__ import annotations

import itertools

import attrs

from passman.ir import DType
from passman.testing.generation.recipes import recipe
from passman.testing.generation.scope import FLOATS, NUMBERS, Dims, Scope, Term, Want

_FLOAT, _NUMBER, _BOOL = Want(FLOATS), Want(NUMBERS), Want((DType.BOOL,))
_SOME_AXES = (2, 1, 3, 4)


@recipe("Neg Abs Square Sign", "arithmetic", _NUMBER)
@recipe("Relu Relu6 LeakyRelu Elu Tanh Sin Cos Floor", "arithmetic", _FLOAT)
@recipe("LogicalNot", "arithmetic", _BOOL)
@recipe("StopGradient Snapshot ZerosLike OnesLike", "arithmetic")
def _unary(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, x)


@recipe("Exp Sigmoid Softplus", "arithmetic", _FLOAT)
def _positive_result(scope: Scope, op: str, x: Term) -> Term:
    scope.terms[-1] = attrs.evolve(scope.op(op, x), is_positive=True)
    return scope.terms[-1]


@recipe("Sqrt Rsqrt Log Reciprocal", "arithmetic", _FLOAT)
def _of_positive(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, _positive(scope, x))


@recipe("AddV2 Add Sub Mul Maximum Minimum SquaredDifference", "arithmetic", _NUMBER)
@recipe("LogicalAnd LogicalOr", "arithmetic", _BOOL)
def _binary(scope: Scope, op: str, x: Term) -> Term:
    y = _partner(scope, x)
    return scope.op(op, *((y, x) if scope.one_in(3) else (x, y)), dims=_broadcast(x, y))


@recipe("Less LessEqual Greater GreaterEqual Equal NotEqual", "arithmetic", _NUMBER)
def _comparison(scope: Scope, op: str, x: Term) -> Term:
    y = _partner(scope, x)
    return scope.op(op, x, y, dims=_broadcast(x, y), gives=DType.BOOL)


@recipe("RealDiv", "arithmetic", _FLOAT)
@recipe("FloorDiv FloorMod", "arithmetic", Want((DType.INT32, DType.INT64)))
def _division(scope: Scope, op: str, x: Term) -> Term:
    if op == "RealDiv" and scope.one_in(3):
        y = _positive(scope, _partner(scope, x))
    else:
        y = scope.weights(x.dtype, _compatible(scope, x.dims), positive=True)
    return scope.op(op, x, y, dims=_broadcast(x, y))


@recipe("Pow", "arithmetic", _FLOAT)
def _power(scope: Scope, op: str, x: Term) -> Term:
    exponents = (2, 1, 0, 3, 0.5, -1, -0.5) if x.is_positive else (2, 1, 0, 3)
    return scope.op(op, x, scope.constant(scope.choose(exponents), x.dtype))


@recipe("AddN", "arithmetic", _NUMBER)
def _sum_of_many(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, x, *(scope.like(x.dtype, x.dims) for _ in range(scope.choose((1, 2, 0)))))


@recipe("SelectV2", "arithmetic")
def _select(scope: Scope, op: str, x: Term) -> Term:
    y, condition = _partner(scope, x), scope.like(DType.BOOL, x.dims if x.is_static or not scope.depth else ())
    return scope.op(op, condition, x, y, dims=_broadcast(x, y), gives=x.dtype)


@recipe("Cast", "arithmetic")
def _cast(scope: Scope, op: str, x: Term) -> Term:
    dtype = scope.choose((*NUMBERS, DType.BOOL))
    return scope.op(op, x, gives=dtype, DstT=dtype)


@recipe("Sum Max Min Prod", "arithmetic", Want(NUMBERS, _SOME_AXES))
@recipe("Mean", "arithmetic", Want(FLOATS, _SOME_AXES))
@recipe("Any All", "arithmetic", Want((DType.BOOL,), _SOME_AXES))
def _reduction(scope: Scope, op: str, x: Term) -> Term:
    axes, keeps = sorted({scope.below(x.rank) for _ in range(1 + scope.below(2))}), scope.one_in(2)
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(x.dims) if keeps or axis not in axes)
    spelt = [axis - x.rank for axis in axes] if scope.one_in(3) else axes
    return scope.op(op, x, scope.constant(spelt), dims=dims, keep_dims=keeps)


@recipe("ArgMax ArgMin", "arithmetic", Want(NUMBERS, _SOME_AXES))
def _position(scope: Scope, op: str, x: Term) -> Term:
    axis, dtype = scope.below(x.rank), scope.choose((DType.INT64, DType.INT32))
    dims = x.dims[:axis] + x.dims[axis + 1 :]
    return scope.op(op, x, scope.constant(axis), dims=dims, gives=dtype, output_type=dtype)


@recipe("Cumsum", "arithmetic", Want(NUMBERS, _SOME_AXES))
def _running_sum(scope: Scope, op: str, x: Term) -> Term:
    return scope.op(op, x, scope.constant(scope.below(x.rank)), exclusive=scope.one_in(2), reverse=scope.one_in(2))


def _positive(scope: Scope, x: Term) -> Term:
    return x if x.is_positive else scope.helper("AddV2", scope.helper("Abs", x), scope.constant(0.5, x.dtype))


def _partner(scope: Scope, x: Term) -> Term:
    """A second operand, which may broadcast against `x`, or make `x` broadcast."""
    way = scope.below(3)
    if way == 0:
        return scope.like(x.dtype, x.dims)
    dims = _compatible(scope, x.dims)
    return scope.weights(x.dtype, dims) if way == 1 else scope.like(x.dtype, dims)


def _compatible(scope: Scope, dims: Dims) -> Dims:
    kept = dims[len(dims) - scope.below(len(dims) + 1) :]
    sizes = [scope.choose((1, 2)) if size == 1 else 1 if size is None or scope.one_in(4) else size for size in kept]
    grows = len(kept) == len(dims) < 4 and None not in dims and scope.one_in(3)
    return (2, *sizes) if grows else tuple(sizes)


def _broadcast(x: Term, y: Term) -> Dims:
    pairs = itertools.zip_longest(reversed(x.dims), reversed(y.dims), fillvalue=1)
    return tuple(b if a == 1 else a for a, b in pairs)[::-1]
