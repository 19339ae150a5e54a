"""Simulate one step: price each node, enter calls, branches and loops, then schedule each body."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

import attrs
import numpy as np

from passman.clusters.base import ClusterError, Settings
from passman.clusters.virtual import memory
from passman.clusters.virtual.estimator import OpEstimator
from passman.clusters.virtual.hardware import Hardware
from passman.clusters.virtual.invocations import compiles, invocations
from passman.clusters.virtual.node_costs import FREE, NodeCosts
from passman.clusters.virtual.policies import ReadyPolicy
from passman.clusters.virtual.scheduler import Floats, Schedule, schedule
from passman.clusters.virtual.tasks import plan
from passman.clusters.virtual.work import total_bytes
from passman.ir import Node, calls, step
from passman.ir.dataflow import demand
from passman.ir.index import Ids
from passman.ir.inference import Inference

_LOOP_PLUMBING = 3  # a Merge, a Switch and a NextIteration for each loop variable, on each trip


@attrs.define
class Simulator:
    """Simulates the bodies of one module, each once for each way that it is called."""

    hardware: Hardware
    estimator: OpEstimator
    policy: ReadyPolicy
    settings: Settings
    assumptions: dict[str, dict[str, None]] = attrs.Factory(dict)  # each with the nodes that it concerns
    runs: dict[Hashable, Run] = attrs.Factory(dict)

    def run(
        self,
        facts: Inference,
        results: frozenset[int] | None = None,
        compiled_on: int | None = None,
        called_on: int | None = None,
    ) -> Run:
        key = facts, results, compiled_on, called_on
        if key not in self.runs:
            nodes = NodeCosts(
                facts,
                demand.needed(facts.body, results),
                compiled_on,
                called_on,
                hardware=self.hardware,
                estimator=self.estimator,
                optimizes=not self.settings.disable_optimizer,
                assume=self.assume,
            )
            self.runs[key] = Run(self, nodes)
        return self.runs[key]

    def assume(self, what: str, node: Node) -> None:
        self.assumptions.setdefault(what, {})[node.name] = None

    @functools.cached_property
    def capacity(self) -> Ids:
        """The lanes of each resource: the devices, then the link from each device to each other."""
        threads = self.settings.threads
        cores = [min(profile.cores, threads or profile.cores) for profile in self.hardware.devices.values()]
        return np.array(cores + [1] * len(cores) ** 2, np.int32)


def host_seconds(facts: Inference, hardware: Hardware) -> Floats:
    """By node of the top graph and device, the time that its feeds and fetches take from and to the first CPU."""
    graph, names, signature = facts.body.graph, list(hardware.devices), step(facts.body.module)
    seconds = np.zeros((len(graph), len(names)))
    if host := next((name for name in names if name.type == "CPU"), None):
        links = {number: hardware.link(host, name) for number, name in enumerate(names) if name != host}
        for value in (*signature.inputs.values(), *signature.outputs.values()):
            for number, link in links.items():
                seconds[graph.ids[value.node], number] += link.seconds(total_bytes([facts.type(value)]))
    return seconds


class Run:
    """One body, priced with all that it calls, and scheduled. Seconds are totals over all repeats."""

    def __init__(self, simulator: Simulator, nodes: NodeCosts) -> None:
        self._simulator, self.nodes, self.capacity = simulator, nodes, simulator.capacity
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
    def stored(self) -> Floats:
        """Bytes of weights by device, with those of all that it calls."""
        runs, seen = [self], {(self.nodes.body.name, self.nodes.device.tobytes())}
        for run in runs:  # it grows
            for callee in (callee for callees in run.callees.values() for callee, _ in callees):
                if (key := (callee.nodes.body.name, callee.nodes.device.tobytes())) not in seen:
                    seen.add(key)
                    runs.append(callee)
        count = len(self.nodes.profiles)
        total: Floats = np.sum([np.bincount(r.nodes.device, memory.stored_bytes(r.nodes), count) for r in runs], axis=0)
        return total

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
                yield simulator.run(facts, results, compiled_on, int(device)), times

    def _schedule(self) -> Schedule:
        policy = self._simulator.policy
        result = schedule(self.plan.tasks, self._simulator.capacity, policy.time_weight, policy.queue_weight)
        if (result.ended < 0).any():
            stuck = self.nodes.graph.nodes[int(np.argmax(result.ended < 0))].name
            raise ClusterError(f"node {stuck!r} can never run: an XLA cluster closes a cycle")
        return result
