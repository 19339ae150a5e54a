"""A step on some hardware as plain arrays: all that a kernel needs to price any placement of it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from passman.clusters.virtual import Hardware, VirtualCluster, memory
from passman.clusters.virtual.node_costs import FREE
from passman.clusters.virtual.scheduler import Floats
from passman.clusters.virtual.simulation import Run, Simulator, host_seconds
from passman.clusters.virtual.work import total_bytes
from passman.ir import index, walks
from passman.ir.index import Ids, Mask
from passman.ir.inference import Inference
from passman.partitioning.constraints import Constraints

NO_TENSOR = -1


class Nodes(NamedTuple):
    """The nodes that run, in the graph's order. Two-dimensional arrays are by node and device."""

    group: Ids
    seconds: Floats
    lanes: Ids
    host_seconds: Floats  # to feed or fetch it
    priority: Floats
    stored: Floats  # bytes of weights
    nbytes: Floats  # of its results
    scratch: Floats
    held: Floats  # bytes of its results that are alive at the peak, were all on one device
    in_place: Mask
    is_kept: Mask
    is_weight: Mask  # a constant, a variable, or a view of one


class Edges(NamedTuple):
    """The edges into node `order[i]` are `start[i]:start[i + 1]`, and `order` is topological."""

    order: Ids
    start: Ids
    source: Ids
    target: Ids
    tensor: Ids  # NO_TENSOR for a control edge
    is_alias: Mask  # whether the target only passes this buffer on


class Tensors(NamedTuple):
    node: Ids
    nbytes: Floats
    repeats: Floats


class Machine(NamedTuple):
    limit: Floats  # bytes, by device
    latency: Floats  # by two devices
    bandwidth: Floats
    capacity: Ids  # as the scheduler takes them, with the two weights of its policy
    time_weight: float
    queue_weight: float
    step_seconds: float


class Problem(NamedTuple):
    nodes: Nodes
    edges: Edges
    tensors: Tensors
    machine: Machine
    allowed: Mask  # by group and device


def solo_runs(facts: Inference, cluster: VirtualCluster) -> list[Run]:
    """For each device, the step with all its nodes there."""
    runs: dict[int, Run] = {}
    for name, profile in cluster.hardware.devices.items():
        if id(profile) not in runs:
            alone = Simulator(Hardware({name: profile}), cluster.op_estimator, cluster.policy, cluster.settings)
            runs[id(profile)] = alone.run(facts)
    return [runs[id(profile)] for profile in cluster.hardware.devices.values()]


def problem(runs: list[Run], rules: Constraints, cluster: VirtualCluster) -> Problem:
    edges, tensors = _edges(runs[0])
    return Problem(_nodes(runs, rules, cluster), edges, tensors, _machine(cluster), rules.allowed)


def _nodes(runs: list[Run], rules: Constraints, cluster: VirtualCluster) -> Nodes:
    run, costs = runs[0], runs[0].nodes
    chosen, count = np.flatnonzero(costs.needed), len(costs.graph)
    buffers, freed = memory.lifetimes(costs, run.plan, run.schedule)
    peak = run.live[0].argmax()
    is_view = costs.work.map(lambda work: "view" in work.families) | (costs.mode == FREE)
    seconds = np.stack([each.nodes.seconds for each in runs], axis=1)
    cores = np.stack([np.minimum(each.nodes.lanes, each.capacity[0]) for each in runs], axis=1)
    everything = Nodes(
        group=rules.group,
        seconds=seconds,
        lanes=np.where(seconds > 0, cores, 0).astype(np.int32),
        host_seconds=host_seconds(costs.facts, cluster.hardware),
        priority=run.plan.tasks.priority[:count],
        stored=_stored(run),
        nbytes=buffers.nbytes[:count],
        scratch=costs.scratch,
        held=(buffers.nbytes * ((run.schedule.began <= peak) & (peak < freed)))[:count],
        in_place=buffers.in_place[:count],
        is_kept=buffers.is_kept[:count],
        is_weight=~walks.downstream(index.edges(costs.graph), costs.is_fed | ~is_view),
    )
    return Nodes._make(column[chosen] for column in everything)


def _stored(run: Run) -> Floats:
    """The weights inside a function that was not expanded go with its first caller."""
    stored, seen = memory.stored_bytes(run.nodes), set[str | None]()
    for n, callees in run.callees.items():
        for callee, _ in callees:
            stored[n] += 0 if callee.nodes.body.name in seen else callee.stored.sum()
            seen.add(callee.nodes.body.name)
    return stored


def _edges(run: Run) -> tuple[Edges, Tensors]:
    costs, graph = run.nodes, run.nodes.graph
    edges, number = index.edges(graph), np.cumsum(costs.needed, dtype=np.int32) - np.int32(1)
    order = index.order(graph)[costs.needed[index.order(graph)]]
    position = np.zeros(len(graph), np.int32)
    position[order] = np.arange(len(order))
    chosen = np.flatnonzero(costs.forward_edges)
    chosen = chosen[np.argsort(position[edges.target[chosen]], kind="stable")]
    source, port, target, slot = (column[chosen] for column in (edges.source, edges.port, edges.target, edges.slot))

    ports = int(port.max(initial=0)) + 1
    keys, inverse = np.unique((source.astype(np.int64) * ports + port)[slot >= 0], return_inverse=True)
    tensor, makers = np.full(len(chosen), NO_TENSOR, np.int32), keys // ports
    tensor[slot >= 0] = inverse
    values = (graph.nodes[n].output(p) for n, p in zip(makers.tolist(), (keys % ports).tolist(), strict=True))
    nbytes = np.fromiter((total_bytes([costs.facts.type(value)]) for value in values), np.float64)

    start = np.searchsorted(position[target], np.arange(len(order) + 1)).astype(np.int32)
    is_alias = (slot == 0) & memory.aliases(costs)[target]
    return (
        Edges(number[order], start, number[source], number[target], tensor, is_alias),
        Tensors(number[makers], nbytes, costs.repeats[makers]),
    )


def _machine(cluster: VirtualCluster) -> Machine:
    hardware, policy = cluster.hardware, cluster.policy
    links = [[hardware.link(a, b) for b in hardware.devices] for a in hardware.devices]
    return Machine(
        limit=np.array([device.memory_bytes or math.inf for device in cluster.devices], np.float64),
        latency=np.array([[link.latency_seconds for link in row] for row in links], np.float64),
        bandwidth=np.array([[link.bytes_per_second for link in row] for row in links], np.float64),
        capacity=Simulator(hardware, cluster.op_estimator, policy, cluster.settings).capacity,
        time_weight=float(policy.time_weight),
        queue_weight=float(policy.queue_weight),
        step_seconds=float(max(profile.step_seconds for profile in hardware.devices.values())),
    )
