"""The nodes that may join an XLA cluster, and for each of the others the first rule that keeps it out."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence

import numpy as np

from passman.ir import Body, DeviceName, Graph, Module, Node, analysis, calls, directives, index
from passman.ir.index import Column, Mask
from passman.ir.traits import families
from passman.passes.xla import masks
from passman.passes.xla.constants import constant_nodes
from passman.passes.xla.marking import reasons
from passman.passes.xla.marking.compilability import JIT_DEVICES, Compilability
from passman.passes.xla.marking.policy import Policy
from passman.remarks import Reason, Remark


class Exclusions:
    """Why each node is left out. The first reason given for a node stands."""

    def __init__(self, nodes: int) -> None:
        self._causes: list[Remark | None] = [None]
        self._ids = np.zeros(nodes, np.int32)

    @property
    def remaining(self) -> Mask:
        remaining: Mask = self._ids == 0
        return remaining

    def cause(self, node: int) -> Remark | None:
        return self._causes[int(self._ids[node])]

    def add(self, nodes: Mask | index.Ids | int, reason: Reason, /, **details: object) -> None:
        ids = self._ids[nodes]
        self._ids[nodes] = np.where(ids == 0, len(self._causes), ids)
        self._causes.append(Remark(reason, details=details))

    def add_each(self, causes: Column[Remark | None]) -> None:
        chosen = causes.map(lambda cause: cause is not None) & self.remaining
        self._ids[chosen] = causes.ids[chosen] + len(self._causes)
        self._causes += causes.values


def find_candidates(body: Body, devices: Column[DeviceName], policy: Policy, judge: Compilability) -> Exclusions:
    graph, out = body.graph, Exclusions(len(body.graph))
    out.add(index.is_op(graph, families.PLACEHOLDERS | {"_Arg"}) | index.mask(graph, graph.feeds), reasons.INPUT)
    out.add(index.is_op(graph, {"_Retval"}), reasons.OUTPUT)
    out.add_each(_by_kind_and_device(body, devices, policy, judge))
    out.add(index.having(graph, "_scoped_allocator") | index.having(graph, "_forward_from"), reasons.SHARED_BUFFER)
    out.add(index.having(graph, directives.XLA_OUTSIDE_COMPILATION), reasons.OUTSIDE_COMPILATION)
    out.add(masks.forwards_reference(body), reasons.FORWARDS_REFERENCE)
    out.add(_ties_loop_constants(graph), reasons.LOOP_CONSTANTS)
    if (stateful := out.remaining & index.by_signature(graph).map(lambda node: _is_stateful(body.module, node))).any():
        out.add(stateful & constant_nodes(body), reasons.STATEFUL_CONSTANT)
    _apply_filters(body, policy, out)
    _avoid_hazards(body, policy, out)
    return out


def excluded(graph: Graph, policy: Policy) -> Mask:
    """The nodes that the user has asked never to compile."""
    return _matching(graph, "op", policy.exclude_ops) | _matching(graph, "name", policy.exclude)


def is_requested(module: Module, node: Node, policy: Policy) -> bool:
    """Whether a node asks to be compiled, whatever the size of its XLA cluster."""
    return _wish(module, node) is True or (bool(policy.jit_on) and directives.must_compile(node))


def _wish(module: Module, node: Node) -> object:
    wish = node.attrs.get(directives.XLA_COMPILE)
    if wish is None and (callee := calls.callee(module, node)) and callee.name in module.functions:
        return module.functions[callee.name].attrs.get(directives.XLA_COMPILE)
    return wish


def _by_kind_and_device(
    body: Body, devices: Column[DeviceName], policy: Policy, judge: Compilability
) -> Column[Remark | None]:
    def cause(node: Node, device: DeviceName) -> Remark | None:
        if directives.must_compile(node) and calls.callee(body.module, node):
            return Remark(reasons.ALREADY_COMPILED)
        if _wish(body.module, node) is False:
            return Remark(reasons.OPTED_OUT)
        if device.type not in JIT_DEVICES:
            return Remark(reasons.DEVICE_TYPE, details={"device": device})
        if device.type in policy.jit_on or device.type.startswith("XLA_") or is_requested(body.module, node, policy):
            return judge.obstacle(node, device.type)
        return Remark(reasons.NOT_REQUESTED, details={"device_type": device.type})

    signatures, count = index.by_signature(body.graph), len(devices.values)
    pairs, ids = np.unique(signatures.ids.astype(np.int64) * count + devices.ids, return_inverse=True)
    causes = [cause(signatures.values[pair // count], devices.values[pair % count]) for pair in pairs.tolist()]
    return Column(causes, ids.astype(np.int32))


def _ties_loop_constants(graph: Graph) -> Mask:
    """Each `Identity` on the taken side of a loop's `Switch` that a `Const` waits for."""
    edges, is_switch = index.edges(graph), index.is_op(graph, families.SWITCHES)
    awaited = np.zeros(len(graph), np.bool_)
    if not is_switch.any():
        return awaited
    awaited[edges.source[index.is_op(graph, {"Const"})[edges.target]]] = True
    loop_switches = is_switch & masks.readers(graph, index.is_op(graph, {"LoopCond"})[edges.source] & (edges.slot == 1))
    taken = masks.readers(graph, loop_switches[edges.source] & (edges.port == 1))
    return awaited & taken & index.is_op(graph, {"Identity"})


def _is_stateful(module: Module, node: Node) -> bool:
    definition = module.op(node.op)
    return definition is not None and definition.is_stateful


def _apply_filters(body: Body, policy: Policy, out: Exclusions) -> None:
    for option, field in [("include_ops", "op"), ("include", "name")]:
        if patterns := getattr(policy, option):
            out.add(~_matching(body.graph, field, patterns), reasons.NOT_INCLUDED, option=option)
    for option, field in [("exclude_ops", "op"), ("exclude", "name")]:
        if patterns := getattr(policy, option):
            out.add(_matching(body.graph, field, patterns), reasons.EXCLUDED, option=option)
            holders = _functions_matching(body.module, field, patterns)
            out.add(masks.runs_any(body, holders), reasons.EXCLUDED_IN_CALLEE, option=option)


@analysis
def _functions_matching(module: Module, field: str, patterns: tuple[str, ...]) -> set[str]:
    """The functions that run a matching node, at any depth."""
    found: set[str] = set()
    for name in calls.bottom_up(module):
        runs_one = not found.isdisjoint(calls.call_graph(module)[name])
        if runs_one or _matching(module.functions[name].graph, field, patterns).any():
            found.add(name)
    return found


def _matching(graph: Graph, field: str, patterns: Sequence[str]) -> Mask:
    """The nodes whose `op` or `name` matches one of these globs."""
    if not patterns:
        return np.zeros(len(graph), np.bool_)
    matches = re.compile("|".join(map(fnmatch.translate, patterns))).match
    if field == "op":
        return index.by_signature(graph).map(lambda node: bool(matches(node.op)))
    return np.fromiter((bool(matches(node.name)) for node in graph), np.bool_, len(graph))


def _avoid_hazards(body: Body, policy: Policy, out: Exclusions) -> None:
    if not policy.is_careful:
        return
    from passman.passes.xla.strict.rules import hazards  # it brings in shape inference, which nothing else here needs

    found = hazards(
        body,
        untested_ops=policy.avoid_untested_ops,
        random_ops=policy.avoid_random_ops,
        dynamic_shapes=policy.avoid_dynamic_shapes,
    )
    ids = np.zeros(len(body.graph), np.int32)
    ids[[body.graph.ids[name] for name in found]] = np.arange(1, len(found) + 1)
    out.add_each(Column([None, *found.values()], ids))
