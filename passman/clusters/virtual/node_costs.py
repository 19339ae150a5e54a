"""Where each node of one body runs, how, and for how long."""

from __future__ import annotations

import functools

import numpy as np

from passman import placement
from passman.clusters.virtual import fusions
from passman.clusters.virtual.estimator import OpEstimator, OpTime
from passman.clusters.virtual.hardware import Hardware
from passman.clusters.virtual.invocations import Assume
from passman.clusters.virtual.repeats import repeats
from passman.clusters.virtual.scheduler import Floats
from passman.clusters.virtual.work import FAMILIES, Op, Work
from passman.ir import DType, Node, TensorType, calls, directives, index, step, traits
from passman.ir.facts import find_kernel
from passman.ir.index import Ids, Mask
from passman.ir.inference import Fact, Inference
from passman.ir.traits import Trait, families

FREE, KERNEL, COMPILED, FUSED = range(4)  # the modes in which a node can run


class NodeCosts:
    """Arrays by node id. `seconds` starts as one run of a node's own kernel; the simulator adds callees and repeats."""

    def __init__(
        self,
        facts: Inference,
        needed: Mask,
        compiled_on: int | None,
        called_on: int | None,
        *,
        hardware: Hardware,
        estimator: OpEstimator,
        optimizes: bool,
        assume: Assume,
    ) -> None:
        """`compiled_on` numbers the device for which XLA compiles the whole body, and `called_on` the caller's."""
        self.facts, self.body, self.graph = facts, facts.body, facts.body.graph
        self.compiled_on = compiled_on
        self.hardware, self.profiles = hardware, list(hardware.devices.values())
        self._estimator, self._optimizes, self._assume = estimator, optimizes, assume
        self.repeats = repeats(facts, needed, assume)
        self.needed = self.repeats > 0
        self.device = self._devices(called_on)
        self._state_absent_devices()
        self.region = self._regions()
        self.ops = index.Column([_op(node, facts) for node in facts.instances.values], facts.instances.ids)
        self.work = index.Column([estimator.work(op) for op in self.ops.values], self.ops.ids)
        self.mode = self._modes()
        self.seconds, self.lanes = self._times()
        self.scratch = np.zeros(len(self.graph))  # bytes that its callees need

    @property
    def compile_seconds(self) -> float:
        each = np.array([profile.compile_seconds for profile in self.profiles])
        return float(each[self.device[(self.mode == COMPILED) | (self.mode == FUSED)]].sum())

    @functools.cached_property
    def is_call(self) -> Mask:
        return index.by_signature(self.graph).map(lambda node: bool(calls.callees(self.body.module, node)))

    @functools.cached_property
    def absorbed(self) -> Mask:
        """The nodes that TensorFlow's optimizer removes, or joins to another."""
        if not self._optimizes:
            return np.zeros(len(self.graph), np.bool_)
        return fusions.absorbed_by_tensorflow(self.body, self.region < 0, self.needed, self.device)

    @functools.cached_property
    def forward_edges(self) -> Mask:
        """The edges along which one running node waits for another."""
        edges = index.edges(self.graph)
        is_back_edge = index.is_op(self.graph, families.BACK_EDGES)[edges.source]
        forward: Mask = (
            self.needed[edges.source] & self.needed[edges.target] & ~self.is_fed[edges.target] & ~is_back_edge
        )
        return forward

    def call_overhead(self, device: Ids, arguments: Ids | int) -> Floats:
        """The seconds that it takes to enter compiled code."""
        fixed, each = np.array([(profile.call_seconds, profile.argument_seconds) for profile in self.profiles]).T
        overhead: Floats = fixed[device] + each[device] * arguments
        return overhead

    @functools.cached_property
    def is_fed(self) -> Mask:
        fed = self.graph.feeds if self.body.name else {value.node for value in step(self.body.module).inputs.values()}
        return index.mask(self.graph, fed)

    def _devices(self, called_on: int | None) -> Ids:
        names = tuple(self.hardware.devices)
        if self.compiled_on is not None or len(names) == 1:
            return np.full(len(self.graph), self.compiled_on or 0, np.int32)
        placed = placement.place(self.body, names, lenient=True)
        return (placed.device if called_on is None else placed.called_on(names[called_on])).map(names.index, np.int32)

    def _state_absent_devices(self) -> None:
        names = self.hardware.devices
        is_absent = index.devices(self.graph).map(lambda pin: not any(name.satisfies(pin) for name in names))
        for n in np.flatnonzero(is_absent & self.needed)[:4].tolist():
            self._assume("a node pinned to a device that is not simulated is priced on another", self.graph.nodes[n])

    def _regions(self) -> Ids:
        """The number of each node's XLA cluster, or -1."""
        if self.compiled_on is not None:
            return np.where(self.needed, 0, -1).astype(np.int32)
        numbers: dict[str | None, int] = {None: -1}
        region = index.by_attrs(self.graph).map(
            lambda n: numbers.setdefault(n.attrs.get(directives.XLA_CLUSTER), len(numbers) - 1), np.int32
        )
        return np.where(self.needed, region, -1).astype(np.int32)

    def _modes(self) -> Ids:
        is_free = ~self.needed | self.is_fed | self.absorbed | index.is_op(self.graph, {"Const"})
        is_known = self.facts.instances.map(lambda node: _is_known(self.facts.outputs(node))) & ~self.is_call
        is_free |= fusions.folded(self.body, is_known) & ((self.region >= 0) | self._optimizes)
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
        op, work, estimator = self.ops.values[instance], self.work.values[instance], self._estimator
        if mode == FREE:
            return OpTime(0.0, 0)
        if calls.callees(self.body.module, op.node):
            work = Work("control")
        elif work.family == "unknown":
            self._assume("an op with no cost rule costs as much as copying its inputs and outputs", op.node)
        if _shapes_clash(op):
            shapes = " and ".join(str(value.shape) for value in op.inputs)
            self._assume(f"TensorFlow will refuse this step, since {shapes} do not broadcast; check --feed", op.node)
        elif "view" not in work.families and any(_is_vague(value) for value in (*op.inputs, *op.outputs[:1])):
            self._assume("a dimension that cannot be inferred is 1", op.node)
        if mode == KERNEL and self.profiles[device].type == "CPU" and _needs_gpu(op.node):
            self._assume("an op that has a kernel only for a GPU is priced as though the CPU could run it", op.node)
        price = {KERNEL: estimator.kernel, COMPILED: estimator.compiled, FUSED: estimator.fused}[mode]
        return price(op, work, self.profiles[device])


def _needs_gpu(node: Node) -> bool:
    return not find_kernel(node.op, node.attrs, "CPU") and bool(find_kernel(node.op, node.attrs, "GPU"))


def _op(node: Node, facts: Inference) -> Op:
    inputs, outputs = facts.inputs(node), facts.outputs(node)
    return Op(node, tuple(f.type for f in inputs), tuple(f.type for f in outputs), tuple(f.value for f in inputs))


def _is_known(outputs: tuple[Fact, ...]) -> bool:
    return bool(outputs) and all(fact.value is not None for fact in outputs)


def _shapes_clash(op: Op) -> bool:
    """Inference gives an elementwise op on static shapes a static shape, unless they contradict each other."""
    is_settled = len(op.inputs) == 2 and all(value.shape.static is not None for value in op.inputs)
    return is_settled and traits.has(op.node.op, Trait.ELEMENTWISE) and op.outputs[0].shape.static is None


def _is_vague(value: TensorType) -> bool:
    return value.shape.static is None and value.dtype not in (DType.RESOURCE, DType.VARIANT)
