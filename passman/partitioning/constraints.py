"""Which nodes of a flat graph must share a device, and which devices each such group may use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from passman import ir
from passman.clusters.virtual.flattening import Flat
from passman.clusters.virtual.node_costs import NodeCosts
from passman.ir import calls, facts, index
from passman.ir.index import Ids, Mask
from passman.ir.traits import families
from passman.placement.assignment import CallSite, Solution, solve
from passman.placement.limits import Limits, Target, candidates, target_of
from passman.placement.refusals import depends_on_device_type
from passman.placement.traits import Tie, traits, traits_of

_HANDLES = (ir.DType.RESOURCE, ir.DType.VARIANT)


class Constraints(NamedTuple):
    group: Ids  # by node; -1 if nothing in its group runs
    allowed: Mask  # by group and device
    start: Ids  # by group: where TensorFlow would put it
    is_writable: Mask  # by node: whether it can carry a pin to its group's device


def constraints(flat: Flat, nodes: NodeCosts, devices: tuple[ir.DeviceName, ...]) -> Constraints:
    """TensorFlow's colocation groups, joined and narrowed where a legal placement would still be wrong."""
    target, count = target_of(devices, soft=True), len(nodes.graph)
    solution = solve(nodes.body, target, CallSite())
    root, default = solution.group[:count], solution.device[:count]
    legal = solution.limits.map(lambda limits: _legal(limits, target))[:count]
    is_writable = legal.any(axis=1) & solution.groups.traits.map(lambda op: op.has_kernel)[:count]
    is_writable[[copy.ids[n] for copy in flat.copies for n in copy.callees]] = False

    safe = _safe(flat, nodes, solution) & legal & is_writable[:, None]
    safe[np.arange(count), default] |= ~safe.any(axis=1)
    allowed = np.ones((len(solution.group), len(devices)), np.bool_)
    np.logical_and.at(allowed, root, safe)
    allowed[root, default] |= ~allowed[root].any(axis=1)
    root = _joined(root, allowed, _ties(nodes))

    roots, first = np.unique(root[nodes.needed], return_index=True)
    number = np.full(len(allowed), -1, np.int32)
    number[roots] = np.arange(len(roots))
    start = default[nodes.needed][first]
    start = np.where(allowed[roots, start], start, allowed[roots].argmax(axis=1))
    return Constraints(number[root], allowed[roots], start.astype(np.int32), is_writable)


def _legal(limits: Limits, target: Target) -> list[bool]:
    """The devices that meet the pins. A kernel of low priority, such as a dataset's on a GPU, must be asked for."""
    found = [device for device in candidates(limits, target) if device.satisfies(limits.requested)]
    priority = dict(limits.types)
    best = max((priority[str(device.type)] for device in found), default=0)
    return [d in found and (d.type == "CPU" or priority[str(d.type)] == best) for d in target.devices]


def _safe(flat: Flat, nodes: NodeCosts, solution: Solution) -> Mask:
    """By node and device, whether the node would mean there what it means where TensorFlow puts it."""
    module, graph, target = flat.module, nodes.graph, solution.groups.target
    default, devices = solution.device[: len(graph)], target.devices
    same_type = np.array([[a.type == b.type for b in devices] for a in devices])[default]
    same_task = np.array([[a.address_space == b.address_space for b in devices] for a in devices])[default]
    same_device = np.eye(len(devices), dtype=np.bool_)[default]

    signatures = index.by_signature(graph)
    safe: Mask = signatures.map(lambda node: _callees_can_follow(module, node, target))
    for stays, within in [
        (signatures.map(lambda node: _uses_its_host(module, node, target)), same_task),
        (index.mask(graph, _chosen_by_type(nodes)), same_type),
        (index.mask(graph, _found_by_name(flat, target)), same_device),
    ]:
        safe[stays] &= within[stays]
    return safe


def _inner_nodes(module: ir.Module, node: ir.Node) -> Iterator[ir.Node]:
    for name in sorted(calls.reachable(module, calls.callees(module, node))):
        yield from index.by_signature(module.functions[name].graph).values


def _callees_can_follow(module: ir.Module, node: ir.Node, target: Target) -> list[bool]:
    """The resources of a loop or a branch are where it is, so whatever uses them inside needs a kernel there."""
    inner = (traits_of(module, each, target) for each in _inner_nodes(module, node))
    users = [dict(op.types) for op in inner if Tie.RESOURCE in op.ties]
    return [all(device.type in types for types in users) for device in target.devices]


def _uses_its_host(module: ir.Module, node: ir.Node, target: Target) -> bool:
    """Files and Python functions are not the same in another task."""

    def is_local(each: ir.Node) -> bool:
        op = traits_of(module, each, target)
        is_about_state = op.holds_state or bool(op.ties) or bool(calls.callees(module, each))
        has_gpu_kernel = facts.find_kernel(each.op, each.attrs, "GPU") is not None
        is_named = "PyFunc" in each.op or "File" in each.op
        return is_named or (calls.has_effects(module, each) and not is_about_state and not has_gpu_kernel)

    return any(map(is_local, (node, *_inner_nodes(module, node))))


def _chosen_by_type(nodes: NodeCosts) -> Iterator[str]:
    """The calls whose code was picked, or will be, for one type of device."""
    for n in np.flatnonzero(nodes.is_call & nodes.needed).tolist():
        if depends_on_device_type(nodes.body, node := nodes.graph.nodes[n]):
            yield node.name


def _found_by_name(flat: Flat, target: Target) -> Iterator[str]:
    """A resource is looked up by name on one device, so those that several nodes may name have to stay there."""
    module, graph = flat.module, flat.module.graph

    def holds_state(node: ir.Node) -> bool:
        return node.op != "_Arg" and traits_of(module, node, target).holds_state

    makers = index.names(graph, traits(module, graph, target).map(lambda op: op.holds_state))
    keys = {name: graph[name].attrs.get("shared_name") or flat.origin(name)[1] for name in makers}
    counts = Counter(keys.values())
    for function in module.functions.values():
        counts.update(node.attrs.get("shared_name") for node in index.by_attrs(function.graph).values)
    yield from (name for name, key in keys.items() if counts[key] > 1 or flat.origin(name)[0].depth)
    yield from index.names(
        graph, index.by_signature(graph).map(lambda node: any(map(holds_state, _inner_nodes(module, node))))
    )


def _ties(nodes: NodeCosts) -> Iterator[tuple[int, int]]:
    """What stays together besides: a handle and its users, a loop's back edge, a fused op, and an XLA cluster."""
    body, edges = nodes.body, index.edges(nodes.graph)
    runs = nodes.needed[edges.source] & nodes.needed[edges.target] & (edges.slot >= 0)
    is_fused = nodes.absorbed & ~nodes.work.map(lambda work: "view" in work.families)
    tied = (is_fused[edges.target] & (edges.slot == 0)) | index.is_op(body.graph, families.BACK_EDGES)[edges.source]
    makes_handle = nodes.ops.map(lambda op: any(value.dtype in _HANDLES for value in op.outputs))
    for e in np.flatnonzero(runs & makes_handle[edges.source]).tolist():
        tied[e] |= nodes.facts.type(body.graph.nodes[edges.source[e]].output(int(edges.port[e]))).dtype in _HANDLES
    yield from zip(edges.source[runs & tied].tolist(), edges.target[runs & tied].tolist(), strict=True)
    first: dict[int, int] = {}
    for n in np.flatnonzero(nodes.region >= 0).tolist():
        yield first.setdefault(int(nodes.region[n]), n), n


def _joined(root: Ids, allowed: Mask, ties: Iterable[tuple[int, int]]) -> Ids:
    """Each node's root once the ties are made, narrowing `allowed`. A tie that would leave no device is not made."""
    parent, roots = list(range(len(allowed))), root.tolist()

    def find(n: int) -> int:
        while parent[n] != n:
            parent[n] = parent[parent[n]]
            n = parent[n]
        return n

    for one, other in ties:
        kept, merged = find(roots[one]), find(roots[other])
        if kept != merged and (common := allowed[kept] & allowed[merged]).any():
            parent[merged], allowed[kept] = kept, common
    return np.fromiter(map(find, roots), np.int32)
