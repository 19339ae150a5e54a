"""Simulate one step: price each node, enter calls, branches and loops, then schedule each body."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

import attrs
import numpy as np

from passman.clusters.base import ClusterError
from passman.clusters.virtual import demand, memory
from passman.clusters.virtual.estimator import OpEstimator
from passman.clusters.virtual.hardware import Hardware
from passman.clusters.virtual.invocations import compiles, invocations
from passman.clusters.virtual.node_costs import FREE, NodeCosts
from passman.clusters.virtual.policies import ReadyPolicy
from passman.clusters.virtual.scheduler import Floats, Schedule, schedule
from passman.clusters.virtual.tasks import plan
from passman.clusters.virtual.work import total_bytes
from passman.ir import Node, calls, step
from passman.ir.index import Ids
from passman.ir.inference import Inference

_LOOP_PLUMBING = 3  # a Merge, a Switch and a NextIteration for each loop variable, on each trip


@attrs.define
class Simulator:
    """Simulates the bodies of one module, each once for each way that it is called."""

    hardware: Hardware
    estimator: OpEstimator
    policy: ReadyPolicy
    threads: int | None
    optimizes: bool  # whether TensorFlow's own optimizer runs first
    assumptions: dict[str, dict[str, None]] = attrs.Factory(dict)  # each with the nodes that it concerns
    runs: dict[Hashable, Run] = attrs.Factory(dict)

    def run(self, facts: Inference, results: frozenset[int] | None = None, compiled_on: int | None = None) -> Run:
        key = facts, results, compiled_on
        if key not in self.runs:
            nodes = NodeCosts(
                facts,
                demand.needed(facts.body, results),
                compiled_on,
                hardware=self.hardware,
                estimator=self.estimator,
                optimizes=self.optimizes,
                assume=self.assume,
            )
            self.runs[key] = Run(self, nodes)
        return self.runs[key]

    def assume(self, what: str, node: Node) -> None:
        self.assumptions.setdefault(what, {})[node.name] = None

    @functools.cached_property
    def capacity(self) -> Ids:
        """The lanes of each resource: the devices, then the link from each device to each other."""
        cores = [min(profile.cores, self.threads or profile.cores) for profile in self.hardware.devices.values()]
        return np.array(cores + [1] * len(cores) ** 2, np.int32)


class Run:
    """One body, priced with all that it calls, and scheduled. Seconds are totals over all repeats."""

    def __init__(self, simulator: Simulator, nodes: NodeCosts) -> None:
        self._simulator, self.nodes = simulator, nodes
        self.callees: dict[int, list[tuple[Run, float]]] = {}  # by node id, with how often one run of it runs each
        for n in np.flatnonzero(nodes.is_call & (nodes.mode != FREE)).tolist():
            self._enter(n)
        nodes.seconds *= nodes.repeats
        self.plan = plan(nodes, simulator.policy, simulator.capacity)
        self.schedule = self._schedule()
        self.seconds = float((self.schedule.start + self.plan.tasks.seconds).max(initial=0.0))

    @property
    def busy_lanes(self) -> float:
        tasks = self.plan.tasks
        return float(tasks.seconds @ tasks.lanes / self.seconds) if self.seconds else 0.0

    @functools.cached_property
    def live(self) -> Floats:
        """Bytes of tensors in flight, by device and event."""
        return memory.live_bytes(self.nodes, self.plan, self.schedule)

    @property
    def host_seconds(self) -> float:
        """For the top graph: feeds start in the first CPU's memory, and fetches end there."""
        nodes, seconds = self.nodes, 0.0
        names, signature = list(nodes.hardware.devices), step(nodes.body.module)
        host = next((name for name in names if name.type == "CPU"), None)
        for value in (*signature.inputs.values(), *signature.outputs.values()):
            if host and (device := names[nodes.device[nodes.graph.ids[value.node]]]) != host:
                seconds += nodes.hardware.link(host, device).seconds(total_bytes([nodes.facts.type(value)]))
        return seconds

    def _enter(self, n: int) -> None:
        """Add what a call, branch or loop spends in its functions."""
        self.callees[n] = runs = list(self._callees(n))
        if seconds := sum(run.seconds * times for run, times in runs):
            lane_seconds = sum(run.busy_lanes * run.seconds * times for run, times in runs)
            self.nodes.seconds[n] += seconds
            self.nodes.lanes[n] = max(round(lane_seconds / seconds), 1)
            self.nodes.scratch[n] = max(run.live.max() for run, _ in runs)

    def _callees(self, n: int) -> Iterator[tuple[Run, float]]:
        nodes, simulator = self.nodes, self._simulator
        node, device, is_inside_xla = nodes.graph.nodes[n], nodes.device[n], nodes.region[n] >= 0
        invoked = invocations(nodes.facts, node, demand.used_outputs(nodes.body, n, nodes.needed), simulator.assume)
        enters_xla = compiles(nodes.body.module, node) and not is_inside_xla
        if node.op in calls.WHILES:
            _, body = invoked
            plumbing = 1 if is_inside_xla else _LOOP_PLUMBING * len(body.results or node.inputs)
            nodes.seconds[n] *= 1 + body.times * plumbing
        elif enters_xla:
            nodes.seconds[n] += nodes.call_overhead(device, len(node.inputs) + len(nodes.facts.outputs(node)))
        compiled_on = int(device) if is_inside_xla or enters_xla else None
        for function, times, results in invoked:
            if (facts := nodes.facts.callee(node, function)) is None:
                simulator.assume("a function that is recursive, or that its op calls in its own way, is free", node)
            elif times:
                yield simulator.run(facts, results, compiled_on), times

    def _schedule(self) -> Schedule:
        policy = self._simulator.policy
        result = schedule(self.plan.tasks, self._simulator.capacity, policy.time_weight, policy.queue_weight)
        if (result.ended < 0).any():
            stuck = self.nodes.graph.nodes[int(np.argmax(result.ended < 0))].name
            raise ClusterError(f"node {stuck!r} can never run: an XLA cluster closes a cycle")
        return result
