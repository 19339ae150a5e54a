"""Which functions a call, branch or loop runs, how often, and for which of their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from passman.clusters.virtual.repeats import EVEN_ODDS, UNKNOWN_TRIP_COUNT, UNKNOWN_TRIPS
from passman.ir import Module, Node, calls, directives
from passman.ir.dataflow import demand
from passman.ir.inference import Inference

Assume = Callable[[str, Node], None]


class Invocation(NamedTuple):
    function: str
    times: float  # for one run of the node
    results: frozenset[int] | None  # None for all


def invocations(facts: Inference, node: Node, used: frozenset[int] | None, assume: Assume) -> list[Invocation]:
    """`used` are the node's outputs that something reads. A loop gives its condition, then its body."""
    module = facts.body.module
    if node.op in calls.WHILES:
        return _loop(facts, node, used, assume)
    if node.op in calls.BRANCHES:
        return _branch(facts, node, used, assume)
    return [Invocation(calls.callees(module, node)[0], 1, None if compiles(module, node) else used)]


def compiles(module: Module, node: Node) -> bool:
    """Whether a node hands its function to XLA. The function's own mark counts only for a call by name."""
    marked = module.functions[node.op].attrs if node.op in module.functions else {}
    return bool(directives.must_compile(node) or marked.get(directives.XLA_MUST_COMPILE))


def _loop(facts: Inference, node: Node, used: frozenset[int] | None, assume: Assume) -> list[Invocation]:
    module, condition, body = facts.body.module, node.attrs["cond"].name, node.attrs["body"].name
    if (trips := facts.trip_count(node)) is None:
        assume(UNKNOWN_TRIP_COUNT, node)
        trips = UNKNOWN_TRIPS
    if condition in module.functions and body in module.functions:
        used = demand.live_loop_variables(module.body(condition), module.body(body), used)
    return [Invocation(condition, trips + 1, None), Invocation(body, trips, used)]


def _branch(facts: Inference, node: Node, used: frozenset[int] | None, assume: Assume) -> list[Invocation]:
    branches = node.attrs.get("branches") or (node.attrs["else_branch"], node.attrs["then_branch"])
    known = facts.constant(node.inputs[0])
    if known is not None and known.shape == ():
        chosen = int(bool(known)) if node.op in calls.IFS else int(known)
    elif "_likely_branch" in node.attrs:
        assume("a branch that is marked as likely is always taken", node)
        chosen = node.attrs["_likely_branch"]
    else:
        assume(EVEN_ODDS, node)
        return [Invocation(branch.name, 1 / len(branches), used) for branch in branches]
    return [Invocation(branches[chosen if 0 <= chosen < len(branches) else -1].name, 1, used)]
