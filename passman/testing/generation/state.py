"""Ops with effects."""

from __future__ import annotations

import attrs

from passman.ir import DType, Shape
from passman.testing.generation.constructs import construct
from passman.testing.generation.operands import value_for
from passman.testing.generation.recipes import Operand, Role
from passman.testing.generation.scope import FLOATS, NUMBERS, Scope, Term, Variable, Want, example_of

_STORABLE, _TABLE = Want(NUMBERS, (0, 1, 2)), Want(FLOATS, (2, 1))
_MOST_DRAWS = 2  # pairs of random ops: a comparison tries each way to match up those that a pass renamed


@construct("ReadVariableOp", "variables", _STORABLE)
def _read(scope: Scope, op: str, x: Term) -> Term:
    variable = variable_for(scope, x)
    return _reading(scope, op, variable, variable.content) if variable else x


def _reading(scope: Scope, op: str, variable: Variable, like: Term, *inputs: Term) -> Term:
    after = (*scope.writes, *scope.pivot)
    scope.terms.append(
        scope.helper(op, variable.handle, *inputs, like=like, stem="read", after=after, dtype=like.dtype)
    )
    scope.reads += (scope.terms[-1].value.node,)
    return scope.terms[-1]


@construct(
    "AssignVariableOp AssignAddVariableOp AssignSubVariableOp ResourceApplyGradientDescent", "variables", _STORABLE
)
def _write(scope: Scope, op: str, x: Term) -> Term:
    variable = variable_for(scope, x)
    if variable is None:
        return x
    dtype, dims = variable.content.dtype, variable.content.dims
    inputs = [x if (x.dtype, x.dims) == (dtype, dims) else scope.like(dtype, dims)]
    if op == "ResourceApplyGradientDescent":
        op, inputs = (op, [scope.constant(0.5, dtype), *inputs]) if dtype.is_float else ("AssignSubVariableOp", inputs)
    copies = 2 if op.startswith(("AssignAdd", "AssignSub")) and scope.one_in(2) else 1  # equal updates commute
    stem, after = op.removesuffix("VariableOp").lower(), (*scope.effects, *scope.pivot)
    scope.wrote(*(scope.node(op, variable.handle, *inputs, stem=stem, after=after).name for _ in range(copies)))
    if scope.one_in(3):
        x = _identity(scope, "Identity", x)
    return _read(scope, "ReadVariableOp", inputs[-1]) if scope.one_in(2) else x


@construct("ResourceGather ResourceScatterAdd ResourceScatterSub", "variables", _TABLE)
def _embedding(scope: Scope, op: str, x: Term) -> Term:
    variable = variable_for(scope, x)
    if variable is None or not variable.content.dims or not variable.content.example.size:
        return x
    table = variable.content
    ids = value_for(scope, Operand([scope.choose((2, 1, 3))], DType.INT32, Role.IDS, limit=table.dims[0]))
    rows = attrs.evolve(table, example=table.example[ids.example])
    if op == "ResourceGather":
        return _reading(scope, op, variable, rows, ids)
    updates = scope.like(rows.dtype, rows.dims)
    scope.wrote(
        scope.node(op, variable.handle, ids, updates, stem="scatter", after=(*scope.effects, *scope.pivot)).name
    )
    return x


@construct("NoOp", "variables")
def _group(scope: Scope, op: str, x: Term) -> Term:
    if scope.effects:
        scope.wrote(scope.node(op, after=scope.effects).name)
    return x


@construct("Identity", "arithmetic")
def _identity(scope: Scope, op: str, x: Term) -> Term:
    """Often a link in the chain of effects, as under `tf.control_dependencies`."""
    if not scope.effects or not scope.one_in(2):
        return scope.op(op, [x], [x])[0]
    scope.terms.append(scope.helper("Identity", x, after=scope.effects))
    scope.wrote(scope.terms[-1].value.node)
    return scope.terms[-1]


@construct("PrintV2", "prints")
def _print(scope: Scope, op: str, x: Term) -> Term:
    text = scope.constant(scope.choose(("tick", "tock")), DType.STRING)
    scope.wrote(scope.node(op, text, stem="print", after=scope.effects).name)
    return x


@construct("Assert CheckNumerics", "checks", Want(FLOATS))
def _check(scope: Scope, op: str, x: Term) -> Term:
    """Both hold on ordinary inputs, and fail on a NaN."""
    if op == "CheckNumerics":
        return scope.op(op, [x], [x], message="not finite")[0]
    flag = example_of(DType.BOOL)
    holds = scope.helper("All", scope.helper("IsFinite", x, like=flag), scope.constant(range(len(x.dims))))
    scope.reads += (scope.node(op, holds, x, after=scope.writes).name,)  # a function must say that it is to run
    scope.terms.append(scope.helper("Identity", x, after=scope.reads[-1:]))
    return scope.terms[-1]


@construct("RandomUniform RandomStandardNormal", "random", Want(FLOATS))
def _random(scope: Scope, op: str, x: Term) -> Term:
    if scope.shared.names["random"] >= 2 * _MOST_DRAWS - 1:
        return x
    shape = scope.helper("Shape", x, like=example_of(DType.INT32)) if scope.one_in(3) else scope.constant(x.dims)
    scope.terms += [scope.helper(op, shape, like=x, stem="random", dtype=x.dtype) for _ in range(1 + scope.below(2))]
    return scope.terms[-1]


def variable_for(scope: Scope, x: Term) -> Variable | None:
    """A variable in reach, of this value's type if there is one. Only the top graph makes new ones."""
    alike = [each for each in scope.variables if (each.content.dtype, each.content.dims) == (x.dtype, x.dims)]
    if scope.depth or (scope.variables and not scope.one_in(4)):
        return scope.choose(alike or scope.variables) if scope.variables else None
    given = {"dtype": x.dtype, "shape": Shape(x.dims), "shared_name": f"v_{scope.shared.names['v'] + 1}"}
    node = scope.node("VarHandleOp", stem="v", after=(), **given)
    scope.variables.append(Variable(Term(node.output(), DType.RESOURCE), x))
    if "initializers" in scope.features:
        start = scope.weights(x.dtype, x.dims)
        assignment = scope.node("AssignVariableOp", scope.variables[-1].handle, start, stem="initializer")
        scope.nodes[-1] = attrs.evolve(assignment, name=f"{node.name}/Assign")
        scope.shared.stored[node.name] = start.example
    return scope.variables[-1]
