"""Branches and loops in the style of TensorFlow 1, made of Switch and Merge."""

from __future__ import annotations

import attrs

from passman.ir import DType, Value
from passman.testing.generation.constructs import construct
from passman.testing.generation.functional import BODY_STEPS, predicate, shared_variables, trip_count
from passman.testing.generation.scope import Scope, Term, example_of


@construct("Switch Merge", "switches", nests=True)
def _branch(scope: Scope, op: str, x: Term) -> Term:
    condition, variables = predicate(scope), shared_variables(scope, x, scope.one_in(3))
    switch, results, has_effects = scope.node("Switch", x, condition), [], False
    for port in (0, 1):
        start = scope.helper("Identity", attrs.evolve(x, value=switch.output(port)))
        side = scope.inner(
            nodes=scope.nodes, terms=[start], variables=variables, pivot=(start.value.node,), writes=scope.effects
        )
        scope.shared.grow(side, BODY_STEPS)
        result = side.like(x.dtype, x.dims, reuse=True)
        has_effects |= side.effects != scope.effects
        results.append(side.helper("Identity", result, after=side.effects) if side.effects else result)
    return _leave(scope, scope.helper("Merge", *results), has_effects)


@construct("Enter Exit LoopCond NextIteration", "frames", nests=True)
def _loop(scope: Scope, op: str, x: Term) -> Term:
    frame, variables = scope.shared.name("frame"), shared_variables(scope, x, scope.one_in(3))
    other = scope.like(x.dtype, x.dims) if scope.one_in(2) else None

    def enter(term: Term, is_constant: bool) -> Term:
        after = (*scope.effects, *scope.pivot)
        return scope.helper("Enter", term, after=after, frame_name=frame, is_constant=is_constant)

    bound, starts = enter(trip_count(scope), True), [enter(term, False) for term in (scope.constant(0), x)]
    merges = [scope.helper("Merge", start, start) for start in starts]
    positions = range(len(scope.nodes) - 2, len(scope.nodes))
    goes_on = scope.helper("LoopCond", scope.helper("Less", merges[0], bound, like=example_of(DType.BOOL)))
    switches = [scope.helper("Switch", merge, goes_on) for merge in merges]
    count, state = (scope.helper("Identity", attrs.evolve(s, value=Value(s.value.node, 1))) for s in switches)

    inside = [attrs.evolve(variable, handle=enter(variable.handle, True)) for variable in variables]
    body = scope.inner(nodes=scope.nodes, terms=[count, state], variables=inside, pivot=(count.value.node,))
    if other:
        body.terms.insert(1, body.helper("Identity", enter(other, True), after=body.pivot))
    scope.shared.grow(body, BODY_STEPS)
    updated = body.like(x.dtype, x.dims, reuse=True)
    following = [body.helper("AddV2", count, body.constant(1), after=body.effects), updated]
    for position, start, term in zip(positions, starts, following, strict=True):
        back = scope.helper("NextIteration", term)
        scope.nodes[position] = attrs.evolve(scope.nodes[position], inputs=(start.value, back.value))
    if body.effects:
        scope.wrote(scope.node("Identity", scope.helper("Exit", switches[0])).name)
    return _leave(scope, scope.helper("Exit", switches[1]), False)


def _leave(scope: Scope, result: Term, has_effects: bool) -> Term:
    [result] = scope.op("Identity", [result], [result])
    if has_effects:
        scope.wrote(result.value.node)
    return result
