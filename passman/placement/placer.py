"""The placement of a body: a cached analysis that writes nothing."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from passman import ir
from passman.ir import index
from passman.placement.assignment import CallSite, Solution, solve, unanimous
from passman.placement.explaining import Explainer
from passman.placement.limits import Target, target_of
from passman.placement.sites import MAX_SITES, sites_of, sole_device
from passman.placement.steps import Conflict, PlacementError, Step
from passman.properties import Property

PLACED = Property("placed", lambda module: all(pin.is_full for pin in index.devices(module.graph).values), "place")


@attrs.frozen(eq=False)
class Placement:
    """Where each node of a body runs. For a function whose callers differ, that is for the first of them."""

    body: ir.Body
    device: index.Column[ir.DeviceName]
    _target: Target = attrs.field(repr=False)
    _sites: tuple[CallSite, ...] = attrs.field(repr=False)
    _solutions: list[Solution] = attrs.field(repr=False)  # for the sites at which the nodes were not unanimous

    def device_of(self, name: str) -> ir.DeviceName:
        return self.device.values[int(self.device.ids[self._id(name)])]

    def called_on(self, caller: ir.DeviceName) -> index.Column[ir.DeviceName]:
        """`device`, for the first of a function's callers that is on this device."""
        site = next((site for site in self._sites if site.default == caller), self._sites[0])
        if site is self._sites[0]:
            return self.device
        return index.Column(self._target.devices, _devices(self.body, self._target, site))

    def explain(self, name: str) -> tuple[Step, ...]:
        """The constraints behind a node's device, from the node outwards. The last step is the choice."""
        return self._explainer.explain(self._id(name))

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        """Why TensorFlow would refuse. Only a lenient placement has any."""
        if not self._solutions:
            return ()
        return tuple(dict.fromkeys(c for solution in self._solutions for c in solution.conflicts))

    @functools.cached_property
    def moved(self) -> index.Mask:
        """The nodes that are not where their pins ask. `explain` says why."""
        pins, devices = index.devices(self.body.graph), self.device
        unmet = np.array([[not device.satisfies(pin) for device in devices.values] for pin in pins.values], np.bool_)
        moved: index.Mask = unmet.reshape(len(pins.values), len(devices.values))[pins.ids, devices.ids]
        return moved

    @property
    def untied(self) -> list[tuple[str, str]]:
        """The pairs of nodes whose `_class` tie soft placement gave up."""
        groups = [solution.groups for solution in self._solutions]
        return [(g.layout.name(link.user), g.layout.name(link.source)) for g in groups for link, _ in g.ignored]

    @property
    def varies(self) -> list[str]:
        """The nodes of a function whose device depends on which caller runs it."""
        if len(self._sites) == 1:
            return []
        varies = np.full(len(self.body.graph), len(self._sites) > MAX_SITES)
        for site in self._sites[1:]:
            varies |= _devices(self.body, self._target, site) != _devices(self.body, self._target, self._sites[0])
        return index.names(self.body.graph, varies)

    @functools.cached_property
    def _explainer(self) -> Explainer:
        return Explainer(solve(self.body, self._target, self._sites[0]), self._sites[0])

    def _id(self, name: str) -> int:
        return self.body.graph.ids[self.body.graph[name].name]


def place(body: ir.Body, devices: tuple[ir.DeviceName, ...], *, soft: bool = True, lenient: bool = False) -> Placement:
    """Place a body on these devices as TensorFlow would, or raise `PlacementError` with every conflict.

    With `lenient`, give the nearest answer instead and keep the conflicts on the result.
    """
    placement = _place(body, target_of(tuple(devices), soft))
    if not lenient and placement.conflicts:
        raise PlacementError(placement.conflicts)
    return placement


@ir.analysis
def _place(body: ir.Body, target: Target) -> Placement:
    sites = sites_of(body, target)
    sole = sole_device(body.module, target) if body.name else None
    choices = [sole or unanimous(body, target, site) for site in sites]
    solutions = [solve(body, target, site) for site, choice in zip(sites, choices, strict=True) if choice is None]
    if choices[0] is not None:
        device = index.Column([choices[0]], np.zeros(len(body.graph), np.int32))
    else:
        used, ids = np.unique(solutions[0].device[: len(body.graph)], return_inverse=True)
        device = index.Column([target.devices[i] for i in used], ids.astype(np.int32))
    return Placement(body, device, target, sites, solutions)


def _devices(body: ir.Body, target: Target, site: CallSite) -> index.Ids:
    if everywhere := unanimous(body, target, site):
        return np.full(len(body.graph), target.devices.index(everywhere), np.int32)
    return solve(body, target, site).device[: len(body.graph)]
