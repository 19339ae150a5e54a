"""A placement of one step's colocation groups, as a value."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import attrs
import numpy as np

from passman import ir
from passman.clusters import Cluster, Cost
from passman.clusters.virtual import Hardware, VirtualCluster
from passman.clusters.virtual.flattening import flatten
from passman.ir.caching import bulk_allocation
from passman.ir.index import Ids
from passman.ir.inference import infer_step
from passman.ir.workload import Step, current_step, focused
from passman.partitioning import writing
from passman.partitioning.constraints import constraints
from passman.partitioning.pricing import price
from passman.partitioning.problem import problem, solo_runs


@attrs.frozen(eq=False)
class Group:
    """Nodes of the step that share a device."""

    number: int  # its position in `Partition.groups`
    nodes: tuple[str, ...]  # a node of a function is `NODE@FUNCTION`, with `#2` after it for the second call
    devices: tuple[ir.DeviceName, ...]  # those that it may use
    weight_bytes: int  # of its variables and constants


class Space:
    """What all the partitions of one step on one cluster share."""

    def __init__(self, module: ir.Module, cluster: VirtualCluster, step: Step) -> None:
        self.module, self.cluster, self.devices = module, cluster, cluster.device_names
        self.limits = {str(device.name): device.memory_bytes for device in cluster.devices if device.memory_bytes}
        self.flat = flatten(focused(module, step))
        runs = solo_runs(infer_step(self.flat.module, unknown_dim=1), cluster)
        self.rules = constraints(self.flat, runs[0].nodes, self.devices)
        self.problem = problem(runs, self.rules, cluster)
        self.ids = np.flatnonzero(runs[0].nodes.needed)  # in the flat graph, of the problem's nodes

    @functools.cached_property
    def groups(self) -> tuple[Group, ...]:
        nodes, allowed = self.problem.nodes, self.problem.allowed.tolist()
        members: list[list[str]] = [[] for _ in allowed]
        for n, group in zip(self.ids.tolist(), nodes.group.tolist(), strict=True):
            members[group].append(self.flat.module.graph.nodes[n].name)
        stored = np.bincount(nodes.group, nodes.stored, len(allowed)).tolist()
        return tuple(
            Group(g, tuple(members[g]), tuple(itertools.compress(self.devices, allowed[g])), int(stored[g]))
            for g in range(len(allowed))
        )


@attrs.frozen(eq=False)
class Partition:
    """A device for each colocation group of a step. Every partition is legal, though it may not fit in memory."""

    space: Space = attrs.field(repr=False)
    assignment: Ids  # by group, the position of its device among the cluster's

    @staticmethod
    def of(module: ir.Module, cluster: Cluster, step: Step | None = None) -> Partition:
        """The step as TensorFlow would place it. This does all the slow work, once."""
        with bulk_allocation():
            space = Space(module, simulation_of(cluster), step or current_step(module))
        return Partition(space, space.rules.start)

    @property
    def groups(self) -> Sequence[Group]:
        return self.space.groups

    def group_of(self, node: str) -> Group:
        graph = self.space.flat.module.graph
        if (number := self.space.rules.group[graph.ids[graph[node].name]]) < 0:
            raise ir.UsageError(f"{node!r} is no part of the step")
        return self.space.groups[int(number)]

    def device_of(self, group: Group) -> ir.DeviceName:
        return self.space.devices[int(self.assignment[group.number])]

    def move(self, group: Group, device: ir.DeviceName) -> Partition:
        """This partition, with one group on another of its `devices`."""
        if device not in group.devices:
            choices = ", ".join(map(str, group.devices))
            raise ir.UsageError(f"the group of {group.nodes[0]!r} cannot go to {device}, only to {choices}")
        assignment = self.assignment.copy()
        assignment[group.number] = self.space.devices.index(device)
        return Partition(self.space, assignment)

    @functools.cached_property
    def cost(self) -> Cost:
        """The simulated step time and peak memory."""
        found = price(self.space.problem, self.assignment)
        peaks = dict(zip(map(str, self.space.devices), map(int, found.peak_bytes), strict=True))
        overfull = tuple(name for name, limit in self.space.limits.items() if peaks[name] > limit)
        return Cost(found.seconds, peak_bytes=peaks, limit_bytes=self.space.limits, out_of_memory=overfull)

    @property
    def module(self) -> ir.Module:
        """The model, with each node of the step pinned to its device."""
        return self.written.module

    @functools.cached_property
    def written(self) -> writing.Written:
        space, rules = self.space, self.space.rules
        device = np.append(self.assignment, writing.UNWRITTEN)[np.where(rules.is_writable, rules.group, -1)]
        return writing.write(space.module, space.flat, device.astype(np.int32), space.devices)


def simulation_of(cluster: Cluster) -> VirtualCluster:
    """A virtual cluster with these devices, and with the memory that the cluster says they have."""
    if isinstance(cluster, VirtualCluster):
        return cluster
    model = cluster.estimator
    if not isinstance(model, VirtualCluster) or model.device_names != cluster.device_names:
        model = VirtualCluster(map(str, cluster.device_names))
    limits = {device.name: device.memory_bytes for device in cluster.devices}
    profiles = {
        name: attrs.evolve(profile, memory_bytes=limits[name]) if limits.get(name) else profile
        for name, profile in model.hardware.devices.items()
    }
    hardware = Hardware(profiles, model.hardware.links)
    return VirtualCluster(hardware, op_estimator=model.op_estimator, policy=model.policy, settings=cluster.settings)
