"""The simulated cluster."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np

from passman.clusters.base import Cluster, ClusterError, Device, Settings
from passman.clusters.cost import Cost
from passman.clusters.virtual import flattening, simulation, timeline
from passman.clusters.virtual.estimator import OpEstimator
from passman.clusters.virtual.hardware import Hardware
from passman.clusters.virtual.policies import POLICIES, ReadyPolicy, named_policy
from passman.ir import Module, Shape, versions
from passman.ir.inference import infer_step
from passman.ir.workload import Step, current_step, focused
from passman.placement import PlacementError
from passman.placement.refusals import refusals
from passman.wording import short_device, some

DISPATCH_SECONDS = 40e-6  # what choosing among versions adds to a step


class VirtualCluster(Cluster):
    """Hardware simulated from profiles of its devices. It needs neither the hardware nor TensorFlow."""

    def __init__(
        self,
        hardware: Hardware | Iterable[str] | None = None,
        *,
        op_estimator: OpEstimator | None = None,
        policy: ReadyPolicy | str = "first-ready",
        settings: Settings = Settings(),
    ) -> None:
        """With no `hardware` it is a generic CPU, which says nothing of where the model will run."""
        self.is_described = hardware is not None
        hardware = ("CPU:0",) if hardware is None else hardware
        self.hardware = hardware if isinstance(hardware, Hardware) else Hardware.of(hardware)
        self.policy = named_policy(policy) if isinstance(policy, str) else policy
        self.op_estimator, self.settings = op_estimator or OpEstimator(), settings

    @property
    def devices(self) -> Sequence[Device]:
        return tuple(
            Device(
                name,
                memory_bytes=None if p.memory_bytes is None else int(p.memory_bytes),
                properties={"cores": p.cores, "source": p.source},
            )
            for name, p in self.hardware.devices.items()
        )

    def run(self, module: Module) -> Cost:
        if self.is_described and (conflicts := refusals(module, self.device_names)):
            raise ClusterError(str(PlacementError(conflicts)))
        step = current_step(module)
        module = versions.as_run(focused(module, step))
        flat = flattening.flatten(module) if len(self.hardware.devices) > 1 else None
        simulator = simulation.Simulator(self.hardware, self.op_estimator, self.policy, self.settings)
        facts = infer_step(flat.module if flat else module, unknown_dim=1)
        top = simulator.run(facts)
        stored, device = top.stored, top.nodes.device
        host_seconds = float(simulation.host_seconds(facts, self.hardware)[np.arange(len(device)), device].sum())
        host_seconds += DISPATCH_SECONDS * bool(versions.versions(module))
        peaks = dict(zip(map(str, self.device_names), map(int, stored + top.live.max(axis=1)), strict=True))
        limits = {str(device.name): device.memory_bytes for device in self.devices if device.memory_bytes}
        return Cost(
            top.seconds + host_seconds + max(profile.step_seconds for profile in top.nodes.profiles),
            peak_bytes=peaks,
            limit_bytes=limits,
            out_of_memory=tuple(name for name, limit in limits.items() if peaks[name] > limit),
            warm_up_seconds=sum(run.nodes.compile_seconds for run in simulator.runs.values()),
            assumptions=(*self._sources(), *_unknown_feeds(step), *_in_words(simulator.assumptions)),
            make_timeline=functools.partial(timeline.spans, top, stored, flat),
        )

    def _sources(self) -> Iterator[str]:
        if unnamed := [short_device(str(name)) for name in self.hardware.unnamed_gpus]:
            yield (
                f"no profile was named for {some(unnamed, 3)}, so an A100 with 80 GB is assumed;"
                " choose t4, a100 or h100, as in --devices GPU:0=t4"
            )
        yield from dict.fromkeys(f"simulated; {p.type} rates: {p.source}" for p in self.hardware.devices.values())


def virtual(
    devices: Annotated[tuple[str, ...], "the devices to simulate"] = (),
    gpu: Annotated[str | None, "the profile of a GPU that names none: t4, a100 or h100"] = None,
    file: Annotated[str | None, "a cluster file, in place of those two"] = None,
    policy: Annotated[str, f"which ready op runs next: {', '.join(POLICIES)}"] = "first-ready",
) -> VirtualCluster:
    """Hardware simulated from profiles of its devices. By default, a generic CPU with this machine's cores."""
    names = [f"{name}={gpu}" if gpu and "GPU" in name.upper() and "=" not in name else name for name in devices]
    return VirtualCluster(Hardware.read(file) if file else names or None, policy=policy)


def _unknown_feeds(step: Step) -> Iterator[str]:
    yield from step.assumptions
    for key in step.open_inputs[:10]:
        shape = step.signature.shapes.get(key, Shape())
        guess = "it is a scalar" if shape.dims is None else "each unknown dimension is 1"
        yield f"the input {key!r} has shape {shape}, and for this price {guess}; give its shape with --feed"


def _in_words(assumptions: Mapping[str, Mapping[str, None]]) -> Iterator[str]:
    for what, nodes in assumptions.items():
        yield f"{what} (at {', '.join(map(repr, list(nodes)[:3]))}{' and elsewhere' if len(nodes) > 3 else ''})"
