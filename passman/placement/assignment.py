"""Give every node of one body a device, for one caller."""

from __future__ import annotations

import functools
from typing import NamedTuple

import attrs
import numpy as np

from passman import ir
from passman.ir import index
from passman.ir.calls import PARTITIONED_CALLS
from passman.placement import conflicts, kernels
from passman.placement.chains import Chains
from passman.placement.groups import Groups, by_signature_and_pin
from passman.placement.inspection import constrain
from passman.placement.layout import lay_out
from passman.placement.limits import Limits, Target, attainable, candidates
from passman.placement.steps import Conflict
from passman.placement.traits import Role, Traits, inspected_callee, traits_of


class CallSite(NamedTuple):
    """What a caller decides for a function: the default device, and by node id where its resource parameters live."""

    default: ir.DeviceName | None = None
    resources: tuple[tuple[int, ir.DeviceName], ...] = ()


@attrs.frozen(eq=False)
class Solution:
    """The placer's whole working, over the nodes of `groups.layout`."""

    groups: Groups
    group: index.Ids
    limits: index.Column[Limits]  # of each node's group
    device: index.Ids  # positions in the target's devices
    settler: index.Ids  # by group: the member that was placed first
    followed: index.Ids  # by group: the neighbour that this member followed, or a negative number
    homeless: list[int]  # the groups that no device suits
    inner_conflicts: list[Conflict]

    @functools.cached_property
    def chains(self) -> Chains:
        return Chains(self.groups)

    @functools.cached_property
    def conflicts(self) -> tuple[Conflict, ...]:
        groups = self.groups
        failed = self.homeless or self.inner_conflicts or groups.clashes or groups.refused
        if not failed and all(op.has_kernel for op in groups.traits.values):
            return ()
        unplaced = (conflicts.of_group(self.chains, root) for root in self.homeless)
        return tuple(dict.fromkeys([*self.inner_conflicts, *conflicts.of_constraints(self.chains), *unplaced]))


@ir.analysis
def unanimous(body: ir.Body, target: Target, site: CallSite) -> ir.DeviceName | None:
    """The device that every node would choose by itself, if there is one. Then no tie or heuristic can matter."""
    choice = common_choice(body.module, body.graph, target, site.default)
    return choice if all(device is choice for _, device in site.resources) else None


def common_choice(
    module: ir.Module, graph: ir.Graph, target: Target, default: ir.DeviceName | None
) -> ir.DeviceName | None:
    signatures, pinned = index.by_signature(graph).values, by_signature_and_pin(graph).values
    first = {_first_choice(traits_of(module, signatures[n], target), pin, target, default) for n, pin in pinned}
    if len(first) > 1 or any(inspected_callee(module, node) for node in signatures if node.op in PARTITIONED_CALLS):
        return None
    return first.pop() if first else default or target.devices[0]


@functools.lru_cache(maxsize=4096)
def _first_choice(
    op: Traits, pin: ir.DeviceName, target: Target, default: ir.DeviceName | None
) -> ir.DeviceName | None:
    """None unless such a node is simple: it has a kernel, its pin is met, and it keeps no other on the CPU."""
    options = candidates(op.limits(pin), target, default)
    if not (op.has_kernel and options and options[0].satisfies(pin)):
        return None
    return None if (op.is_host_list or op.makes_host_variant) and options[0].type != "CPU" else options[0]


@ir.analysis
def solve(body: ir.Body, target: Target, site: CallSite) -> Solution:
    layout = lay_out(body.module, body.graph)
    groups, inner_conflicts = constrain(body, layout, target, dict(site.resources))
    group = groups.roots()
    final = _final_limits(groups, group)
    options = [candidates(limits, target, site.default) for limits in final.values]
    is_homeless = np.array([not devices for devices in options], np.bool_)[final.ids]
    options = [found or _last_resort(limits, target, site) for found, limits in zip(options, final.values, strict=True)]
    number = {device: position for position, device in enumerate(target.devices)}
    allowed = np.zeros((len(options), len(target.devices)), np.bool_)
    for row, devices in zip(allowed, options, strict=True):
        row[[number[device] for device in devices]] = True
    best = np.array([number[devices[0]] for devices in options], np.int32)

    role = groups.traits.map(lambda op: op.role, np.int8)
    role[[n for n, _ in site.resources]] = Role.PLAIN
    is_generator, order = role == Role.GENERATOR, layout.order
    turns = np.concatenate([order[~is_generator[order]], order[is_generator[order]]])
    edges, leader = index.edges(layout.graph), _leaders(groups, role)
    device, settler, followed = kernels.assign(edges, turns, group, is_generator, leader, final.ids, best, allowed)
    homeless = np.unique(group[is_homeless]).tolist()
    return Solution(groups, group, final, device, settler, followed, homeless, inner_conflicts)


def _final_limits(groups: Groups, group: index.Ids) -> index.Column[Limits]:
    numbers: dict[Limits, int] = {}
    ids = groups.own.map(lambda limits: numbers.setdefault(limits, len(numbers)), np.int32)
    ids[list(groups.merged)] = [numbers.setdefault(limits, len(numbers)) for limits in groups.merged.values()]
    return index.Column(list(numbers), ids[group])


def _last_resort(limits: Limits, target: Target, site: CallSite) -> tuple[ir.DeviceName, ...]:
    return candidates(Limits(limits.types, attainable(limits.requested, limits.types, target)), target, site.default)


def _leaders(groups: Groups, role: np.ndarray[tuple[int], np.dtype[np.int8]]) -> index.Ids:
    """The input that each node would rather be with, or -1."""
    edges, pins = index.edges(groups.graph), index.devices(groups.graph)
    fan_in, fan_out = np.diff(edges.in_start), np.diff(edges.out_start)
    leader = np.full(len(role), -1, np.int32)

    metadata = np.flatnonzero((role == Role.METADATA) & (fan_in > 0))
    leader[metadata] = edges.source[edges.in_start[metadata]]
    for n, _ in groups.layout.rewired:  # rewiring moves a node's last edge to the front
        if role[n] == Role.METADATA:
            leader[n] = edges.source[edges.in_start[n + 1] - 1]

    # An Identity follows its input if both its neighbours spell their pins alike. The graph's sink has none.
    blank = next((i for i, pin in enumerate(pins.values) if not pin.spelling), -1)
    passing = np.flatnonzero((role == Role.IDENTITY) & (fan_in == 1) & (fan_out <= 1) & (pins.ids == blank))
    source = edges.source[edges.in_start[passing]]
    onward, is_read = np.full(len(passing), blank), fan_out[passing] == 1
    onward[is_read] = pins.ids[edges.target[edges.out_edge[edges.out_start[passing[is_read]]]]]
    alike = (pins.ids[source] == onward) & (is_read | (passing < len(groups.body.graph)))
    leader[passing[alike]] = source[alike]
    return leader
