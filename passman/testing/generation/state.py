"""Recipes for ops with effects."""

from __future__ import annotations

from passman.ir import DType, Shape
from passman.testing.generation.recipes import recipe
from passman.testing.generation.scope import FLOATS, NUMBERS, Scope, Term, Variable, Want

_STORABLE = Want(NUMBERS, (0, 1, 2))
_MOST_DRAWS = 2  # pairs of random ops: a comparison tries each way to match up those that a pass renamed


@recipe("ReadVariableOp", "variables", _STORABLE)
def _read(scope: Scope, op: str, x: Term) -> Term:
    variable = variable_for(scope, x)
    if variable is None:
        return x
    node = scope.node(op, variable.handle, stem="read", after=(*scope.writes, *scope.pivot), dtype=variable.dtype)
    scope.reads += (node.name,)
    scope.terms.append(Term(node.output(), variable.dtype, variable.dims))
    return scope.terms[-1]


@recipe("AssignVariableOp AssignAddVariableOp AssignSubVariableOp", "variables", _STORABLE)
def _write(scope: Scope, op: str, x: Term) -> Term:
    variable = variable_for(scope, x)
    if variable is None:
        return x
    value = x if (x.dtype, x.dims) == (variable.dtype, variable.dims) else scope.like(variable.dtype, variable.dims)
    copies = 2 if op != "AssignVariableOp" and scope.one_in(2) else 1  # equal updates commute, so need no order
    stem, after = op.removesuffix("VariableOp").lower(), (*scope.effects, *scope.pivot)
    scope.wrote(*(scope.node(op, variable.handle, value, stem=stem, after=after).name for _ in range(copies)))
    if scope.one_in(3):
        x = _identity(scope, "Identity", x)
    return _read(scope, "ReadVariableOp", value) if scope.one_in(2) else x


@recipe("NoOp", "variables")
def _group(scope: Scope, op: str, x: Term) -> Term:
    if scope.effects:
        scope.wrote(scope.node(op, after=scope.effects).name)
    return x


@recipe("Identity", "arithmetic")
def _identity(scope: Scope, op: str, x: Term) -> Term:
    """Often a link in the chain of effects, as under `tf.control_dependencies`."""
    if not scope.effects or scope.marks or not scope.one_in(2):
        return scope.op(op, x)
    scope.terms.append(scope.helper("Identity", x, after=scope.effects))
    scope.wrote(scope.terms[-1].value.node)
    return scope.terms[-1]


@recipe("PrintV2", "prints")
def _print(scope: Scope, op: str, x: Term) -> Term:
    text = scope.constant(scope.choose(("tick", "tock")), DType.STRING)
    scope.wrote(scope.node(op, text, stem="print", after=scope.effects).name)
    return x


@recipe("RandomUniform RandomStandardNormal", "random", Want(FLOATS))
def _random(scope: Scope, op: str, x: Term) -> Term:
    if scope.draft.names["random"] >= 2 * _MOST_DRAWS - 1:
        return x
    shape = (
        scope.constant([size or 1 for size in x.dims]) if x.is_static else scope.helper("Shape", x, gives=DType.INT32)
    )
    for _ in range(1 + scope.below(2)):
        scope.terms.append(Term(scope.node(op, shape, stem="random", dtype=x.dtype).output(), x.dtype, x.dims))
    return scope.terms[-1]


def variable_for(scope: Scope, x: Term) -> Variable | None:
    """A variable in reach, of this value's type if there is one. Only the top graph makes new ones."""
    alike = [variable for variable in scope.variables if (variable.dtype, variable.dims) == (x.dtype, x.dims)]
    if scope.depth or (scope.variables and not scope.one_in(4)):
        return scope.choose(alike or scope.variables) if scope.variables else None
    dims, name = tuple(size or 2 for size in x.dims), f"v_{scope.draft.names['v'] + 1}"
    handle = scope.helper(
        "VarHandleOp", stem="v", gives=DType.RESOURCE, dtype=x.dtype, shape=Shape(dims), shared_name=name
    )
    scope.variables.append(Variable(handle, x.dtype, dims))
    return scope.variables[-1]
