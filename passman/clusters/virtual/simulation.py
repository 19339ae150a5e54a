"""Simulate one step: price each node, enter calls, branches and loops, then schedule each body."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

import attrs
import numpy as np

from passman import placement
from passman.clusters.base import ClusterError
from passman.clusters.virtual import demand, fusions
from passman.clusters.virtual.estimator import OpEstimator, OpTime
from passman.clusters.virtual.hardware import Hardware
from passman.clusters.virtual.invocations import compiles, invocations
from passman.clusters.virtual.memory import Buffers, live_bytes
from passman.clusters.virtual.policies import ReadyPolicy
from passman.clusters.virtual.repeats import repeats
from passman.clusters.virtual.scheduler import Floats, Schedule, Tasks, schedule
from passman.clusters.virtual.tasks import TaskGraph
from passman.clusters.virtual.work import FAMILIES, Op, Work, total_bytes
from passman.clusters.virtual.work_rules import CONTROL, VIEWS
from passman.ir import DType, Node, TensorType, Value, calls, index, step
from passman.ir.index import Ids, Mask
from passman.ir.inference import Fact, Inference

FREE, KERNEL, COMPILED, FUSED = range(4)
_ALIASES = frozenset(f"{VIEWS} {CONTROL}".split())
_STORED = frozenset({"Const", "VarHandleOp", "Variable", "VariableV2"})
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
            self.runs[key] = Run(self, facts, demand.needed(facts.body, results), compiled_on)
        return self.runs[key]

    def assume(self, what: str, node: Node) -> None:
        self.assumptions.setdefault(what, {})[node.name] = None

    @functools.cached_property
    def capacity(self) -> Ids:
        """The lanes of each resource: the devices, then the link from each device to each other."""
        cores = [min(profile.cores, self.threads or profile.cores) for profile in self.hardware.devices.values()]
        return np.array(cores + [1] * len(cores) ** 2, np.int32)


@attrs.frozen
class Transfer:
    value: Value
    source: int
    target: int
    nbytes: int
    task: int


class Run:
    """One body, priced and scheduled. Arrays are by node id, and seconds are totals over all repeats."""

    def __init__(self, simulator: Simulator, facts: Inference, needed: Mask, compiled_on: int | None) -> None:
        self.simulator, self.facts, self.compiled_on = simulator, facts, compiled_on
        self.body, self.graph, self.profiles = facts.body, facts.body.graph, list(simulator.hardware.devices.values())
        self.repeats = repeats(facts, needed, simulator.assume)
        self.needed = self.repeats > 0
        self.device, self.region = self._devices(), self._regions()
        self.ops = index.Column([_op(node, facts) for node in facts.instances.values], facts.instances.ids)
        self.work = index.Column([simulator.estimator.work(op) for op in self.ops.values], self.ops.ids)
        self.mode = self._modes()
        self.node_seconds, self.lanes = self._times()
        self.scratch = np.zeros(len(self.graph))
        self.callees: dict[int, list[tuple[Run, float]]] = {}
        for n in np.flatnonzero(self._is_call & (self.mode != FREE)).tolist():
            self._enter(n)
        self.node_seconds *= self.repeats
        self.transfers: list[Transfer] = []
        self.tasks, self.whole = self._tasks()
        self.schedule = self._schedule()
        self.seconds = float((self.schedule.start + self.tasks.seconds).max(initial=0.0))

    @property
    def busy_lanes(self) -> float:
        return float(self.tasks.seconds @ self.tasks.lanes / self.seconds) if self.seconds else 0.0

    @functools.cached_property
    def live(self) -> Floats:
        """Bytes of tensors in flight, by device and event."""
        edges, extra = index.edges(self.graph), len(self.tasks.seconds) - len(self.graph)
        is_alias = index.is_op(self.graph, _ALIASES) | (self.mode == FUSED) | self._absorbed
        nbytes = self.ops.map(lambda op: total_bytes(op.outputs), np.float64) * (~is_alias & (self.mode != FREE))
        alias = np.arange(len(self.tasks.seconds), dtype=np.int32)
        first_inputs = (edges.slot == 0) & self._forward_edges & is_alias[edges.target]
        alias[edges.target[first_inputs]] = edges.source[first_inputs]
        in_place = self.work.map(lambda work: "elementwise" in work.families)
        buffers = Buffers(
            np.pad(nbytes, (0, extra)),
            np.pad(self.scratch, (0, extra)),
            np.pad(self.device, (0, extra)),
            alias,
            np.pad(in_place, (0, extra)),
            np.pad(index.mask(self.graph, self.graph.roots) & self.needed, (0, extra)),
        )
        data = self._forward_edges & (edges.slot >= 0)
        source = edges.source.copy()
        for transfer in self.transfers:
            buffers.nbytes[transfer.task], buffers.device[transfer.task] = transfer.nbytes, transfer.target
        source[self._crossing] = self._carrier
        return live_bytes(buffers, source[data], edges.target[data], self.schedule, len(self.profiles))

    @property
    def stored_bytes(self) -> Floats:
        """Constants and variables, by device."""
        nbytes = self.ops.map(lambda op: _stored_bytes(op, self.facts), np.float64)
        return np.bincount(self.device, nbytes * self.needed, len(self.profiles)).astype(np.float64)

    @property
    def host_seconds(self) -> float:
        """For the top graph: feeds start in the first CPU's memory, and fetches end there."""
        hardware, signature, seconds = self.simulator.hardware, step(self.body.module), 0.0
        names = list(hardware.devices)
        host = next((name for name in names if name.type == "CPU"), None)
        for value in (*signature.inputs.values(), *signature.outputs.values()):
            if host and (device := names[self.device[self.graph.ids[value.node]]]) != host:
                seconds += hardware.link(host, device).seconds(total_bytes([self.facts.type(value)]))
        return seconds

    @property
    def compile_seconds(self) -> float:
        each = np.array([profile.compile_seconds for profile in self.profiles])
        return float(each[self.device[(self.mode == COMPILED) | (self.mode == FUSED)]].sum())

    def _devices(self) -> Ids:
        names = tuple(self.simulator.hardware.devices)
        if self.compiled_on is not None or len(names) == 1:
            return np.full(len(self.graph), self.compiled_on or 0, np.int32)
        return placement.place(self.body, names, lenient=True).device.map(names.index, np.int32)

    def _regions(self) -> Ids:
        """The number of each node's XLA cluster, or -1."""
        if self.compiled_on is not None:
            return np.where(self.needed, 0, -1).astype(np.int32)
        numbers: dict[str | None, int] = {None: -1}
        region = index.forms(self.graph).map(
            lambda n: numbers.setdefault(n.attrs.get("_XlaCluster"), len(numbers) - 1), np.int32
        )
        return np.where(self.needed, region, -1).astype(np.int32)

    @functools.cached_property
    def _is_call(self) -> Mask:
        return index.kinds(self.graph).map(lambda node: bool(calls.callees(self.body.module, node)))

    @functools.cached_property
    def _absorbed(self) -> Mask:
        if not self.simulator.optimizes:
            return np.zeros(len(self.graph), np.bool_)
        return fusions.absorbed_by_tensorflow(self.body, self.region < 0, self.needed)

    @functools.cached_property
    def _is_fed(self) -> Mask:
        fed = self.graph.feeds if self.body.name else {value.node for value in step(self.body.module).inputs.values()}
        return index.mask(self.graph, fed)

    @functools.cached_property
    def _forward_edges(self) -> Mask:
        edges = index.edges(self.graph)
        is_back_edge = index.is_op(self.graph, index.BACK_EDGE_OPS)[edges.source]
        forward: Mask = (
            self.needed[edges.source] & self.needed[edges.target] & ~self._is_fed[edges.target] & ~is_back_edge
        )
        return forward

    def _modes(self) -> Ids:
        is_free = ~self.needed | self._is_fed | self._absorbed | index.is_op(self.graph, {"Const"})
        is_known = self.facts.instances.map(lambda node: _is_known(self.facts.outputs(node))) & ~self._is_call
        is_free |= fusions.folded(self.body, is_known) & ((self.region >= 0) | self.simulator.optimizes)
        fusion = self.work.map(lambda work: FAMILIES[work.family].fusion, np.int32)
        is_view = self.work.map(lambda work: "view" in work.families)
        is_fused = fusions.fused_by_xla(self.body, self.region, fusion, is_view, self.needed)
        return np.select([is_free, is_fused, self.region >= 0], [FREE, FUSED, COMPILED], KERNEL).astype(np.int32)

    def _times(self) -> tuple[Floats, Ids]:
        """Price each distinct instance once for each device and mode that it runs in."""
        shape = len(self.ops.values), len(self.profiles), FUSED + 1
        keys, inverse = np.unique(
            np.ravel_multi_index((self.ops.ids, self.device, self.mode), shape), return_inverse=True
        )
        times = [
            self._time(*key) for key in zip(*(axis.tolist() for axis in np.unravel_index(keys, shape)), strict=True)
        ]
        seconds, cores = np.array([t.seconds for t in times], np.float64), np.array([t.cores for t in times], np.int32)
        return seconds[inverse], cores[inverse]

    def _time(self, instance: int, device: int, mode: int) -> OpTime:
        op, work, estimator = self.ops.values[instance], self.work.values[instance], self.simulator.estimator
        if mode == FREE:
            return OpTime(0.0, 0)
        if calls.callees(self.body.module, op.node):
            work = Work("control")
        elif work.family == "unknown":
            self.simulator.assume("an op with no cost rule costs as much as copying its inputs and outputs", op.node)
        if "view" not in work.families and any(_is_vague(value) for value in (*op.inputs, *op.outputs[:1])):
            self.simulator.assume("a dimension that cannot be inferred is 1", op.node)
        price = {KERNEL: estimator.kernel, COMPILED: estimator.compiled, FUSED: estimator.fused}[mode]
        return price(op, work, self.profiles[device])

    def _enter(self, n: int) -> None:
        """Add what a call, branch or loop spends in its functions."""
        self.callees[n] = runs = list(self._callees(n))
        seconds = sum(run.seconds * times for run, times in runs)
        if seconds:
            self.node_seconds[n] += seconds
            self.lanes[n] = max(round(sum(run.busy_lanes * run.seconds * times for run, times in runs) / seconds), 1)
            self.scratch[n] = max(run.live.max() for run, _ in runs)

    def _callees(self, n: int) -> Iterator[tuple[Run, float]]:
        node, simulator, is_inside_xla = self.graph.nodes[n], self.simulator, self.region[n] >= 0
        invoked = invocations(self.facts, node, demand.used_outputs(self.body, n, self.needed), simulator.assume)
        enters_xla = compiles(self.body.module, node) and not is_inside_xla
        if node.op in calls.WHILES:
            plumbing = 1 if is_inside_xla else _LOOP_PLUMBING * len(invoked[1].results or node.inputs)
            self.node_seconds[n] *= 1 + invoked[1].times * plumbing
        elif enters_xla:
            self.node_seconds[n] += self._call_overhead(
                self.device[n], len(node.inputs) + len(self.facts.outputs(node))
            )
        for function, times, results in invoked:
            if (facts := self.facts.callee(node, function)) is None:
                simulator.assume("a function that is recursive, or that its op calls in its own way, is free", node)
            elif times:
                yield simulator.run(facts, results, int(self.device[n]) if is_inside_xla or enters_xla else None), times

    def _call_overhead(self, device: Ids, arguments: Ids | int) -> Floats:
        fixed, each = np.array([(profile.call_seconds, profile.argument_seconds) for profile in self.profiles]).T
        overhead: Floats = fixed[device] + each[device] * arguments
        return overhead

    def _tasks(self) -> tuple[Tasks, Ids]:
        edges, forward, rank = index.edges(self.graph), self._forward_edges, self.simulator.policy.priority
        priority = np.array([rank(node) for node in self.graph], np.float64) if rank else np.zeros(len(self.graph))
        tasks = TaskGraph(
            self.node_seconds.copy(),
            self.device,
            self.lanes.copy(),
            priority,
            edges.source[forward],
            edges.target[forward],
        )
        self._carrier = self._add_transfers(tasks)
        tasks.route(self._crossing[forward], self._carrier)
        times = np.zeros(int(self.region.max(initial=-1)) + 1)
        np.maximum.at(times, self.region[self.region >= 0], self.repeats[self.region >= 0] * (self.compiled_on is None))
        whole = tasks.outline(self.region, lambda device, arguments: times * self._call_overhead(device, arguments))
        return tasks.finish(self.simulator.capacity), whole

    @functools.cached_property
    def _crossing(self) -> Mask:
        """The edges whose tensor moves to another device on every step."""
        edges = index.edges(self.graph)
        is_apart = self.device[edges.source] != self.device[edges.target]
        is_inside = (self.region[edges.source] >= 0) & (self.region[edges.source] == self.region[edges.target])
        crossing: Mask = self._forward_edges & (edges.slot >= 0) & is_apart & ~is_inside
        return crossing

    def _add_transfers(self, tasks: TaskGraph) -> Ids:
        """One task for each tensor and destination. Returns the task that carries each crossing edge."""
        edges, names = index.edges(self.graph), list(self.simulator.hardware.devices)
        rows = np.stack([edges.source, edges.port, self.device[edges.target]], axis=1)[self._crossing]
        distinct, carrier = np.unique(rows, axis=0, return_inverse=True)
        seconds: list[float] = []
        for n, port, target in distinct.tolist():
            value, source = self.graph.nodes[n].output(port), int(self.device[n])
            nbytes = total_bytes([self.facts.type(value)])
            link = self.simulator.hardware.link(names[source], names[target])
            self.transfers.append(Transfer(value, source, target, nbytes, len(tasks.seconds) + len(seconds)))
            seconds.append(link.seconds(nbytes) * self.repeats[n])
        links = np.array([len(names) * (1 + t.source) + t.target for t in self.transfers], np.int32)
        return tasks.extend(np.array(seconds), links, np.ones(len(seconds), np.int32))[carrier.ravel()]

    def _schedule(self) -> Schedule:
        policy = self.simulator.policy
        result = schedule(self.tasks, self.simulator.capacity, policy.time_weight, policy.queue_weight)
        if (result.ended < 0).any():
            stuck = self.graph.nodes[int(np.argmax(result.ended < 0))].name
            raise ClusterError(f"node {stuck!r} can never run: an XLA cluster closes a cycle")
        return result


def _op(node: Node, facts: Inference) -> Op:
    return Op(node, tuple(fact.type for fact in facts.inputs(node)), tuple(fact.type for fact in facts.outputs(node)))


def _is_known(outputs: tuple[Fact, ...]) -> bool:
    return bool(outputs) and all(fact.value is not None for fact in outputs)


def _is_vague(value: TensorType) -> bool:
    return value.shape.static is None and value.dtype not in (DType.RESOURCE, DType.VARIANT)


def _stored_bytes(op: Op, facts: Inference) -> int:
    if op.node.op not in _STORED:
        return 0
    return total_bytes(fact.content or fact.type for fact in facts.outputs(op.node))
