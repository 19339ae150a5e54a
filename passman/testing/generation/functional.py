"""Calls, and branches and loops whose bodies are functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from passman.ir import Attrs, DType, Function
from passman.testing.generation.constructs import construct
from passman.testing.generation.scope import FLOATS, NUMBERS, Scope, Term, Variable, Want, example_of
from passman.testing.generation.state import variable_for

BODY_STEPS = 3
_LIST = example_of(DType.VARIANT)


@construct("PartitionedCall StatefulPartitionedCall", "functions", nests=True)
def _call(scope: Scope, op: str, x: Term) -> Term:
    operands, variables = _operands(scope, x), shared_variables(scope, x, op.startswith("Stateful"))
    body, _ = _body(scope, operands, variables)
    scope.shared.grow(body, BODY_STEPS)
    results = [body.terms[-1], *(body.choose(body.terms) for _ in range(body.below(2)))]
    function = _define(body, "f", results, {"_noinline": True} if scope.one_in(6) else {})
    result = _invoke(scope, function, operands, variables, results)
    if scope.one_in(3):  # a second caller
        result = _invoke(scope, function, [scope.like(t.dtype, t.dims) for t in operands], variables, results)
    return result


@construct("api_implements", "implementations", Want(NUMBERS), nests=True)
def _alternatives(scope: Scope, op: str, x: Term) -> Term:
    """A call of one of two functions that compute the same thing, each meant for one type of device."""
    body, _ = _body(scope, [x], [])
    scope.shared.grow(body, BODY_STEPS)
    interface, functions = scope.shared.name("interface"), []
    for device in ("CPU", "GPU"):
        declared = {"api_implements": interface, "api_preferred_device": device}
        results = body.op("Identity", body.terms[-1:], body.terms[-1:])
        functions.append(_define(body, f"on_{device.lower()}", results, declared))
    return _invoke(scope, scope.choose(functions), [x], [], body.terms[-1:])


@construct("If StatelessIf Case StatelessCase", "branches", nests=True)
def _branch(scope: Scope, op: str, x: Term) -> Term:
    operands, variables = _operands(scope, x), shared_variables(scope, x, not op.startswith("Stateless"))
    is_if, functions = op.endswith("If"), []
    for _ in range(2 if is_if else scope.choose((2, 3, 1))):
        body, _ = _body(scope, operands, variables)
        scope.shared.grow(body, BODY_STEPS)
        functions.append(_define(body, "branch", [body.like(t.dtype, t.dims, reuse=True) for t in operands]))
    names = [function.name for function in functions]
    given: dict[str, Any] = {"then_branch": names[0], "else_branch": names[1]} if is_if else {"branches": names}
    given |= {"Tout": [term.dtype for term in operands], "output_shapes": list(map(scope.stated_shape, operands))}
    inputs = [predicate(scope) if is_if else scope.like(DType.INT32, ()), *operands, *(v.handle for v in variables)]
    return scope.choose(_run(scope, op, functions, inputs, operands, given))


@construct("While StatelessWhile", "loops", nests=True)
@construct(
    "TensorListFromTensor TensorListReserve TensorListGetItem TensorListSetItem TensorListStack",
    "lists",
    Want(FLOATS, (2, 3)),
    nests=True,
)
def _loop(scope: Scope, op: str, x: Term) -> Term:
    """A counted loop. With lists it is a scan over the rows of `x`, as a recurrent layer is."""
    is_scan = op.startswith("TensorList") and bool(x.example.size)
    state = [scope.like(x.dtype, x.dims[1:])] if is_scan else _operands(scope, x)
    variables, element = shared_variables(scope, x, op == "While"), dict[str, Any](element_dtype=x.dtype)
    limit, lists = scope.constant(x.dims[0]) if is_scan else trip_count(scope), []
    if is_scan:
        row_shape = scope.constant(x.dims[1:])
        lists = [
            scope.helper("TensorListFromTensor", x, row_shape, like=_LIST),
            scope.helper("TensorListReserve", row_shape, limit, like=_LIST, **element),
        ]
    carried = [scope.constant(0), limit, *lists, *state]

    test, (count, bound, *_) = _body(scope, carried, variables)
    cond = _define(test, "cond", [test.helper("Less", count, bound, like=example_of(DType.BOOL))])

    body, (count, bound, *rest) = _body(scope, carried, variables)
    body.terms, inner = [count, *rest[len(lists) :]], rest[: len(lists)]
    if is_scan:
        [row] = body.op("TensorListGetItem", [inner[0], count, body.constant(x.dims[1:])], state, **element)
        body.op("AddV2", [row, rest[-1]], state)
    scope.shared.grow(body, BODY_STEPS)
    updated = [body.like(term.dtype, term.dims, reuse=True) for term in state]
    if is_scan:
        inner[1] = body.helper("TensorListSetItem", inner[1], count, updated[0])
    results = [body.helper("AddV2", count, body.constant(1)), bound, *inner, *updated]
    step = _define(body, "body", [*results, *(variable.handle for variable in body.variables)])

    inputs = [*carried, *(variable.handle for variable in variables)]
    given = {"cond": cond.name, "body": step.name, "output_shapes": list(map(scope.stated_shape, inputs))}
    outputs = _run(scope, "While" if op == "While" else "StatelessWhile", [step], inputs, inputs, given)
    scope.terms[:] = [term for term in scope.terms if term not in outputs[:2]]
    return scope.op("TensorListStack", [outputs[3], row_shape], [x], **element)[0] if is_scan else outputs[2]


def predicate(scope: Scope) -> Term:
    return scope.like(DType.BOOL, ())


def trip_count(scope: Scope) -> Term:
    if scope.one_in(4):
        return scope.helper("Minimum", scope.like(DType.INT32, ()), scope.constant(3))
    return scope.constant(scope.choose((2, 1, 0, 3, 4)))


def shared_variables(scope: Scope, x: Term, is_wanted: bool) -> list[Variable]:
    """The variables that a body may use."""
    can_have = "variables" in scope.features and (scope.variables or x.dtype in NUMBERS)
    variable = variable_for(scope, x) if is_wanted and can_have else None
    return [variable] if variable else []


def _operands(scope: Scope, x: Term) -> list[Term]:
    return [x, *(scope.like(x.dtype, x.dims) if scope.one_in(2) else scope.pick() for _ in range(scope.below(2)))]


def _body(scope: Scope, operands: Sequence[Term], variables: Sequence[Variable]) -> tuple[Scope, list[Term]]:
    """The scope of a new function, and its parameters for the operands. Those for the variables follow them."""
    body, params = scope.inner(), []
    for position, term in enumerate([*operands, *(variable.handle for variable in variables)]):
        body.nodes.append(Function.parameter(scope.shared.name("arg"), term.dtype, position))
        params.append(attrs.evolve(term, value=body.nodes[-1].output()))
    body.terms = params[: len(operands)]
    body.variables = [attrs.evolve(v, handle=h) for v, h in zip(variables, params[len(operands) :], strict=True)]
    return body, params[: len(operands)]


def _define(body: Scope, stem: str, results: Sequence[Term], declared: dict[str, Any] | None = None) -> Function:
    function = Function.build(
        body.shared.name(stem),
        body.nodes,
        [(term.value, term.dtype) for term in results],
        targets=body.effects,
        attrs=Attrs(declared or {}),
        is_stateful=bool(body.effects or body.variables),
    )
    body.shared.functions[function.name] = function
    return function


def _invoke(
    scope: Scope, function: Function, operands: Sequence[Term], variables: Sequence[Variable], results: Sequence[Term]
) -> Term:
    op, given = "PartitionedCall", {"f": function.name, "Tout": [term.dtype for term in results]}
    if scope.one_in(4):
        op, given = function.name, {}
    inputs = [*operands, *(variable.handle for variable in variables)]
    return scope.choose(_run(scope, op, [function], inputs, results, {**given, "stem": "call"}))


def _run(
    scope: Scope,
    op: str,
    bodies: Sequence[Function],
    inputs: Sequence[Term],
    like: Sequence[Term],
    given: dict[str, Any],
) -> list[Term]:
    """Add the node that runs these functions, as a link in the chain of effects if they have any."""
    is_stateful = any(function.definition.is_stateful for function in bodies)
    if is_stateful:
        op = "StatefulPartitionedCall" if op == "PartitionedCall" else op.removeprefix("Stateless")
        given = {**given, "after": (*scope.effects, *scope.pivot)}
    outputs = scope.op(op, inputs, like, **given)
    if is_stateful:
        scope.wrote(outputs[0].value.node)
    return outputs
