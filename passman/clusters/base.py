"""The interface of a cost oracle."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import attrs
from attrs import field

from passman.clusters.cost import Cost
from passman.ir import DeviceName, Module, PassmanError

LOCALHOST = DeviceName("localhost", 0, 0)


class ClusterError(PassmanError):
    """A cluster could not price a model: it crashed, hung, or gave other answers than the original."""


@attrs.frozen
class Device:
    name: DeviceName  # with every field set
    memory_bytes: int | None = field(default=None, kw_only=True)
    # For people to read: model, cores, rates, their source.
    properties: Mapping[str, str | float] = field(factory=dict, kw_only=True)


@attrs.frozen(kw_only=True)
class Settings:
    """How a cluster runs models. A cluster ignores what does not apply to it."""

    soft_placement: bool = field(default=True, metadata={"help": "move a node whose pin cannot be met"})
    threads: int | None = field(default=None, metadata={"help": "how many ops may run at once; by default, one a core"})
    warm_up_steps: int = field(default=3, metadata={"help": "steps to run before timing"})
    detailed_statistics: bool = field(default=False, metadata={"help": "record a timeline when measuring"})
    peak_memory: bool = field(default=False, metadata={"help": "record peak memory when measuring"})
    disable_optimizer: bool = field(default=False, metadata={"help": "switch off TensorFlow's own optimizer"})
    timeout_seconds: float = field(default=300.0, metadata={"help": "the time allowed to load a model or run a step"})


class Cluster(abc.ABC):
    """Hardware, real or simulated. A subclass needs only `run`, and `devices` if it has more than one CPU.

    Use it as a context manager, which provisions it and shuts it down. What is priced is `passman.ir.step(module)`.
    """

    settings: Settings = Settings()
    # Whether the user said that the model will run on these devices. If not, its pins and GPU code are left alone.
    is_described: bool = True

    @property
    def devices(self) -> Sequence[Device]:
        """The devices, sorted by name."""
        return (Device(attrs.evolve(LOCALHOST, type="CPU", id=0)),)

    @property
    def device_names(self) -> tuple[DeviceName, ...]:
        return tuple(device.name for device in self.devices)

    @property
    def estimator(self) -> Cluster:
        """A cluster that is quick enough to ask after every pass: this one, or a simulation of it."""
        return self

    def provision(self) -> None:  # noqa: B027
        """Acquire all that the cluster needs, or raise `ClusterError`. Doing so twice is harmless."""

    def shutdown(self) -> None:  # noqa: B027
        """Release it all."""

    def initialize(self, module: Module) -> None:  # noqa: B027
        """Take `module` as the original: later modules are variants of it, and must give its answers."""

    @abc.abstractmethod
    def run(self, module: Module) -> Cost:
        """The cost of one step."""

    def compare(
        self, modules: Sequence[Module], *, budget_seconds: float | None = None, progress: Callable[[str], object] = str
    ) -> list[Cost | ClusterError]:
        """Price several modules on equal terms. One that fails gets an error in its place.

        A cluster that is slow to ask takes them in order, and gives an error for those that the budget does not reach.
        """
        return [self._try(module) for module in modules]

    def __enter__(self) -> Self:
        self.provision()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def _try(self, module: Module) -> Cost | ClusterError:
        try:
            return self.run(module)
        except ClusterError as error:
            return error
