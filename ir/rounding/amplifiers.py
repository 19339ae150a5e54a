"""The ops that can turn a rounding error into a different answer, and the checks that show when they have not."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from passman.ir import calls, index, sequencing, traits, versions, walks
from passman.ir.caching import analysis
from passman.ir.graph import Graph, Node
from passman.ir.index import Ids, Mask
from passman.ir.inference import Inference, infer
from passman.ir.module import Body, Module
from passman.ir.rounding.errors import Cancellation, Errors
from passman.ir.traits import Trait, families

# The most by which an error may grow unnoticed: the last bit of a float32 then comes to about 1e-4.
LIMIT = 2.0**10
# A check of more thresholds, or of more rankings, than this would fail on too many ordinary requests.
_MOST_THRESHOLDS, _MOST_RANKINGS = 256, 1024
_LARGE_GAIN = 16  # a smaller factor is covered by the slack in the check of the difference itself
_CHECKABLE_STEPS = families.COMPARISONS | families.ROUNDINGS | {"Sign", "Cast"}


class Check(enum.Enum):
    """What can be asked, at run time, to learn that an amplifier did no harm."""

    INSIDE = "the amplifiers in the functions that it runs did none"
    FINITE = "its input is finite"
    SMALL = "its input is not large"
    OFF_THRESHOLD = "no input is near a threshold"
    NO_TIES = "the leading elements are well apart"
    KEEPS_DIGITS = "the difference is not far smaller than large operands"
    NOT_NEAR_ZERO = "the difference is not far smaller than its operands"
    QUOTIENT_KEEPS_DIGITS = "the divisor is not far smaller than what was subtracted"
    VARIANCE_NOT_TINY = "the variance is not far smaller than the squared mean"


@attrs.frozen
class Amplifier:
    node: Node
    check: Check | None  # None if nothing short of TensorFlow's own rounding will do
    difference: Cancellation | None = None  # the cancellation that it amplifies
    # Whether ordinary input may fail the check: on raw features, a tie or a large offset is no accident.
    fails_on_raw_input: bool = False
    fails_often: bool = False
    jumps: bool = False  # at a threshold or a tie


def amplifiers(facts: Inference, exact_parameters: bool = True) -> Mapping[str, list[Amplifier]]:
    """By the name of the node. A node that runs functions is an amplifier if they hold one."""
    return _amplifiers(facts.body, facts, exact_parameters)


@analysis
def _amplifiers(body: Body, facts: Inference, exact_parameters: bool) -> Mapping[str, list[Amplifier]]:
    graph, errors = body.graph, Errors(facts, exact_parameters)
    seen = _feeding(graph, index.mask(graph, graph.roots) | sequencing.effects(body))  # others are only waited for
    return {node.name: found for node in itertools.compress(graph, seen) if (found := list(_at(node, errors)))}


def must_be_exact(facts: Inference, among: Mask, checkable: Mask) -> Ids:
    """For each node, an amplifier `among` these that depends on it and will not be checked, or -1.

    Only those that are `checkable` can be. One that reads little more than raw input is cheaper to leave alone.
    """
    graph, found = facts.body.graph, list[int]()
    is_call = index.by_signature(graph).map(lambda node: bool(calls.callees(facts.body.module, node)))
    after_layer = _after_layers(graph) | sequencing.downstream(graph, is_call)
    for name, at_node in amplifiers(facts).items():
        n = graph.ids[name]
        is_raw = not after_layer[n] and any(each.fails_on_raw_input for each in at_node)
        if among[n] and (is_raw or not checkable[n] or any(map(_is_unchecked, at_node))):
            found.append(n)
    return walks.claimed(index.data_edges(graph), np.array(found, np.int32), index.with_trait(graph, Trait.READS_SHAPE))


def before_amplifiers(body: Body, only_likely: bool = False) -> Mask:
    """The nodes whose rounding may reach an amplifier, in this body or after it has returned.

    A rewrite that rounds otherwise must leave them alone. A variant has none: its amplifiers are checked.
    The likely amplifiers are those that no check could clear, and thresholds on little more than raw input.
    """
    if versions.is_speculative(body.module):
        return np.zeros(len(body.graph), np.bool_)
    return np.ones(len(body.graph), np.bool_) if feeds_amplifier(body, only_likely) else _before_own(body, only_likely)


def feeds_amplifier(body: Body, only_likely: bool = False) -> bool:
    """Whether this is a function whose results may reach an amplifier."""
    return body.name is not None and body.name in _watched(body.module, only_likely)


@analysis
def _before_own(body: Body, only_likely: bool) -> Mask:
    graph = body.graph

    def is_likely(found: Amplifier) -> bool:
        return found.check is None or (found.jumps and not _after_layers(graph)[graph.ids[found.node.name]])

    every = amplifiers(infer(body), body.name is None).items()
    return _feeding(
        graph, index.mask(graph, (name for name, at in every if not only_likely or any(map(is_likely, at))))
    )


@analysis
def _after_layers(graph: Graph) -> Mask:
    """After a product of matrices, a value is on a threshold only by chance."""
    return sequencing.downstream(graph, index.with_trait(graph, Trait.CONTRACTS))


def _feeding(graph: Graph, chosen: Mask) -> Mask:
    """These nodes, and all whose values flow into them. A shape does not depend on any rounding."""
    reads_shape = index.with_trait(graph, Trait.READS_SHAPE)
    return walks.upstream(index.data_edges(graph), chosen, reads_shape) & ~reads_shape


@analysis
def _watched(module: Module, only_likely: bool) -> set[str]:
    watched: set[str] = set()
    for body in module.bodies():
        for node in calls.sites(body):
            users = [body.graph.ids[user.name] for user in index.users(body.graph, node.name)]
            is_looped = node.op in calls.WHILES  # each trip reads the results of the one before
            if _before_own(body, only_likely)[users + [body.graph.ids[node.name]] * is_looped].any():
                watched.update(calls.callees(module, node))
    return calls.reachable(module, watched)


def _is_unchecked(amplifier: Amplifier) -> bool:
    return amplifier.check is None or amplifier.fails_often


def _at(node: Node, errors: Errors) -> Iterator[Amplifier]:
    if names := calls.callees(errors.body.module, node):
        yield from (found for name in names if (found := _in_callee(node, name, errors.facts.callee(node, name))))
        return
    op = traits.of(node.op)
    if op.flags & (Trait.READS_SHAPE | Trait.REPORTS) or not any(map(errors.holds_floats, node.inputs)):
        return
    if node.op in families.BATCH_NORMS:
        yield from _batch_norm(node, errors)
    elif op.flags & Trait.ARG_EXTREMUM:
        yield from _ranking(node, errors)
    elif all(errors[value].is_exact for value in node.inputs):
        if op.flags & Trait.DISCONTINUOUS and op.flags & Trait.ROUNDS:  # it rounds a quotient of its own
            yield Amplifier(node, None)
    elif node.op in families.FINITENESS_TESTS:
        yield Amplifier(node, Check.FINITE, fails_on_raw_input=node.op.startswith("Is"))
    elif op.flags & Trait.DISCONTINUOUS:
        yield from _step(node, errors)
    elif op.flags & Trait.CONTINUOUS:
        yield from _slopes(node, errors)
        yield from _cancellations(node, errors)
    elif not op.flags & Trait.CHECKS:
        yield Amplifier(node, None)  # nothing is known of this op


def _in_callee(call: Node, name: str, callee: Inference | None) -> Amplifier | None:
    if callee is None:
        return Amplifier(call, None)
    found = [each for at_node in amplifiers(callee, False).values() for each in at_node]
    is_condition = call.op in calls.WHILES and name == call.attrs["cond"].name  # it has nowhere to return a flag
    is_checked = not (is_condition or any(map(_is_unchecked, found)))
    return Amplifier(call, Check.INSIDE if is_checked else None, jumps=any(a.jumps for a in found)) if found else None


def _batch_norm(node: Node, errors: Errors) -> Iterator[Amplifier]:
    if node.attrs.get("is_training", True):
        yield Amplifier(node, Check.VARIANCE_NOT_TINY)
        return
    scale, _, mean, variance = map(errors.constant, node.inputs[1:])
    if scale is not None and mean is not None and variance is not None:
        with np.errstate(all="ignore"):
            if not (np.abs(mean * scale) / np.sqrt(variance + node.attrs.get("epsilon", 1e-4)) <= LIMIT).all():
                yield Amplifier(node, None)


def _ranking(node: Node, errors: Errors) -> Iterator[Amplifier]:
    """Grappler drops a monotonic op before a ranking, which breaks its ties. So even an exact one matters."""
    scores = node.inputs[0]
    if errors[scores].is_exact and not traits.has(errors.body.graph[scores].op, Trait.ELEMENTWISE):
        return
    rankings = errors.facts.type(node.output()).shape.size
    check = Check.NO_TIES if node.op != "TopK" else None
    yield Amplifier(
        node, check, fails_on_raw_input=True, fails_often=rankings is None or rankings > _MOST_RANKINGS, jumps=True
    )


def _step(node: Node, errors: Errors) -> Iterator[Amplifier]:
    if node.op == "Cast" and errors.holds_floats(node.output()):
        return  # at worst, the last bit of the new type differs
    check = Check.OFF_THRESHOLD if node.op in _CHECKABLE_STEPS else None
    size = errors.facts.type(node.output()).shape.size
    yield Amplifier(
        node, check, fails_on_raw_input=True, fails_often=size is None or size > _MOST_THRESHOLDS, jumps=True
    )


def _slopes(node: Node, errors: Errors) -> Iterator[Amplifier]:
    """Where the slope is infinite, only a relative error stays small."""
    op, last = traits.of(node.op), errors[node.inputs[-1]]
    if op.flags & Trait.STEEP and not (node.op in ("Log1p", "Xlog1py") and last.is_non_negative):
        yield Amplifier(node, None)
    elif op.flags & Trait.PERIODIC and (errors.bound(node.inputs[0]) or np.inf) > LIMIT:
        yield Amplifier(node, Check.SMALL, fails_on_raw_input=True)
    for slot in () if _is_polynomial(node, errors) else op.singular:
        if not (error := errors[node.inputs[slot]]).is_relative:
            check = _check_near_zero(error.difference, errors) if error.difference else None
            yield Amplifier(node, check, error.difference)


def _is_polynomial(node: Node, errors: Errors) -> bool:
    exponent = errors.constant(node.inputs[1]) if node.op == "Pow" else None
    return exponent is not None and bool(((exponent >= 0) & (exponent == np.floor(exponent))).all())


def _check_near_zero(difference: Cancellation, errors: Errors) -> Check | None:
    """A variance is rarely near zero. One minus a probability often is, and so is some element of a large tensor."""
    if total := difference.total:
        shapes = {errors.facts.type(value).shape for value in (total.inputs[0], difference.node.output())}
        return Check.VARIANCE_NOT_TINY if len(shapes) == 1 else None
    operands = difference.node.inputs
    is_of_norms = any(errors[value].is_relative and errors[value].is_non_negative for value in operands)
    is_of_means = all(map(errors.is_reduced, operands))
    return Check.NOT_NEAR_ZERO if is_of_norms and is_of_means and not difference.is_squared else None


def _cancellations(node: Node, errors: Errors) -> Iterator[Amplifier]:
    """A difference keeps the error of its operands, which shows if they are large, or once it is scaled up."""
    difference, first = errors[node.output()].difference, errors[node.inputs[0]].difference
    if difference and (difference.node is node or (node.op in ("Mul", "RealDiv") and difference.gain > _LARGE_GAIN)):
        bounds = [size for size in map(errors.bound, difference.node.inputs) if size is not None]
        if not bounds or min(bounds) * difference.gain > LIMIT:
            has_offset = any(errors.constant(value) is not None for value in difference.node.inputs)
            yield Amplifier(node, Check.KEEPS_DIGITS, difference, fails_on_raw_input=has_offset)
    elif first and errors.body.graph[node.inputs[0]] is first.node and _divides_by_data(node, errors):
        yield Amplifier(node, Check.QUOTIENT_KEEPS_DIGITS, first, fails_on_raw_input=True)


def _divides_by_data(node: Node, errors: Errors) -> bool:
    return node.op in families.DIVISIONS and errors.constant(node.inputs[1]) is None
