"""Turn a priced graph into tasks for the scheduler: one for each node, each XLA cluster and each transfer."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import numpy as np

from passman.clusters.virtual.node_costs import NodeCosts
from passman.clusters.virtual.policies import ReadyPolicy
from passman.clusters.virtual.scheduler import Floats, Tasks
from passman.clusters.virtual.work import total_bytes
from passman.ir import Value, index
from passman.ir.index import Ids, Mask


@attrs.frozen
class Transfer:
    """One tensor's move between two devices, which are given by number."""

    value: Value
    source: int
    target: int
    nbytes: int
    task: int


@attrs.frozen(eq=False)
class Plan:
    """The tasks of one body. A node's task has the node's id."""

    tasks: Tasks
    region_task: Ids  # by XLA cluster
    transfers: list[Transfer]
    sender: Ids  # by edge, the task that delivers its tensor: its source, or a transfer


def plan(nodes: NodeCosts, policy: ReadyPolicy, capacity: Ids) -> Plan:
    graph, edges, forward = nodes.graph, index.edges(nodes.graph), nodes.forward_edges
    priority = np.fromiter(map(policy.priority, graph), np.float64) if policy.priority else np.zeros(len(graph))
    tasks = TaskGraph(
        nodes.seconds.copy(), nodes.device, nodes.lanes.copy(), priority, edges.source[forward], edges.target[forward]
    )

    sender, transfers = edges.source.copy(), list[Transfer]()
    if len(nodes.profiles) > 1 and (crossing := _crossing(nodes)).any():
        transfers, sender[crossing] = _add_transfers(nodes, crossing, tasks)
        tasks.route(crossing[forward], sender[crossing])

    entries = np.zeros(int(nodes.region.max(initial=-1)) + 1)  # how often each XLA cluster is entered
    if nodes.compiled_on is None:  # otherwise the caller pays
        np.maximum.at(entries, nodes.region[nodes.region >= 0], nodes.repeats[nodes.region >= 0])
    region_task = tasks.outline(nodes.region, lambda device, count: entries * nodes.call_overhead(device, count))
    return Plan(tasks.finish(capacity), region_task, transfers, sender)


def _crossing(nodes: NodeCosts) -> Mask:
    """The edges whose tensor moves to another device on every step."""
    edges = index.edges(nodes.graph)
    is_apart = nodes.device[edges.source] != nodes.device[edges.target]
    is_inside = (nodes.region[edges.source] >= 0) & (nodes.region[edges.source] == nodes.region[edges.target])
    crossing: Mask = nodes.forward_edges & (edges.slot >= 0) & is_apart & ~is_inside
    return crossing


def _add_transfers(nodes: NodeCosts, crossing: Mask, tasks: TaskGraph) -> tuple[list[Transfer], Ids]:
    """One task for each tensor and destination. Also returns the task that carries each crossing edge."""
    edges, names = index.edges(nodes.graph), list(nodes.hardware.devices)
    rows = np.stack([edges.source, edges.port, nodes.device[edges.target]], axis=1)[crossing]
    distinct, carrier = np.unique(rows, axis=0, return_inverse=True)
    transfers, seconds = [], []
    for task, (n, port, target) in enumerate(distinct.tolist(), len(tasks.seconds)):
        value, source = nodes.graph.nodes[n].output(port), int(nodes.device[n])
        nbytes = total_bytes([nodes.facts.type(value)])
        transfers.append(Transfer(value, source, target, nbytes, task))
        seconds.append(nodes.hardware.link(names[source], names[target]).seconds(nbytes) * nodes.repeats[n])
    # Resources are numbered as in `Simulator.capacity`: the devices, then a row of links for each.
    links = np.array([len(names) * (1 + each.source) + each.target for each in transfers], np.int32)
    return transfers, tasks.extend(np.array(seconds), links, np.ones(len(seconds), np.int32))[carrier.ravel()]


@attrs.define
class TaskGraph:
    """Tasks start as the graph's nodes, with their ids. `extend` appends more."""

    seconds: Floats
    resource: Ids
    lanes: Ids
    priority: Floats
    source: Ids
    target: Ids

    def extend(self, seconds: Floats, resource: Ids, lanes: Ids) -> Ids:
        first = len(self.seconds)
        self.seconds = np.concatenate([self.seconds, seconds])
        self.resource = np.concatenate([self.resource, resource]).astype(np.int32)
        self.lanes = np.concatenate([self.lanes, lanes]).astype(np.int32)
        self.priority = np.concatenate([self.priority, np.zeros(len(seconds))])
        return np.arange(first, len(self.seconds), dtype=np.int32)

    def route(self, edges: Mask, through: Ids) -> None:
        """Put a task in the middle of each of these edges."""
        source = self.source.copy()
        self.source[edges] = through
        self.connect(source[edges], through)

    def connect(self, source: Ids, target: Ids) -> None:
        self.source, self.target = np.concatenate([self.source, source]), np.concatenate([self.target, target])

    def outline(self, region: Ids, overhead: Callable[[Ids, Ids], Floats]) -> Ids:
        """Make each region one task that waits for all its inputs and holds back all its outputs, as XLA does.

        `overhead` takes each region's device and its number of inputs and outputs.
        """
        members = np.flatnonzero(region >= 0).astype(np.int32)
        of_member, count = region[members], int(region.max(initial=-1)) + 1
        region = np.concatenate([region, np.full(len(self.seconds) - len(region), -1, np.int32)])
        crosses = region[self.source] != region[self.target]
        enters, leaves = crosses & (region[self.target] >= 0), crosses & (region[self.source] >= 0)
        ends = np.concatenate([region[self.target[enters]], region[self.source[leaves]]])

        device = np.zeros(count, np.int32)
        np.maximum.at(device, of_member, self.resource[members])
        seconds = np.bincount(of_member, self.seconds[members], count)
        busy = np.bincount(of_member, self.seconds[members] * self.lanes[members], count)
        lanes = np.rint(busy / np.maximum(seconds, 1e-30)).clip(1)
        whole = self.extend(
            seconds + overhead(device, np.bincount(ends, minlength=count).astype(np.int32)), device, lanes
        )

        self.seconds[members], self.lanes[members] = 0, 0
        self.connect(self.source[enters], whole[region[self.target[enters]]])
        self.connect(whole[of_member], members)
        return whole

    def finish(self, capacity: Ids) -> Tasks:
        starts = np.zeros(len(self.seconds) + 1, np.int32)
        np.cumsum(np.bincount(self.source, minlength=len(self.seconds)), out=starts[1:])
        successors = self.target[np.argsort(self.source, kind="stable")].astype(np.int32)
        lanes = np.where(self.seconds > 0, np.minimum(self.lanes, capacity[self.resource]), 0).astype(np.int32)
        return Tasks(self.seconds, self.resource, lanes, self.priority, starts, successors)
