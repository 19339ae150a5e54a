"""The placement of a body: a cached analysis that writes nothing."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from passman import ir
from passman.base import Property
from passman.ir import index
from passman.placement.assignment import Site, solve, unanimous
from passman.placement.explaining import Explainer
from passman.placement.limits import Target, target_of
from passman.placement.sites import MAX_SITES, call_sites
from passman.placement.steps import Conflict, PlacementError, Step

PLACED = Property("placed", lambda module: all(pin.is_full for pin in index.devices(module.graph).values), "place")


@attrs.frozen(eq=False)
class Placement:
    """Where each node of a body runs. For a function whose callers differ, that is for the first of them."""

    body: ir.Body
    device: index.Column[ir.DeviceName]
    _target: Target = attrs.field(repr=False)
    _sites: tuple[Site, ...] = attrs.field(repr=False)

    def device_of(self, name: str) -> ir.DeviceName:
        return self.device.values[self.device.ids[self._id(name)]]

    def explain(self, name: str) -> tuple[Step, ...]:
        """The constraints behind a node's device, from the node outwards. The last step is the choice."""
        return self._explainer.explain(self._id(name))

    @functools.cached_property
    def conflicts(self) -> tuple[Conflict, ...]:
        """Why TensorFlow would refuse. Only a lenient placement has any."""
        solutions = (solve(self.body, self._target, site) for site in self._sites if not self._is_trivial(site))
        return tuple(dict.fromkeys(c for solution in solutions if not solution.is_sound for c in solution.conflicts))

    @functools.cached_property
    def moved(self) -> index.Mask:
        """The nodes that are not where their pins ask. `explain` says why."""
        pins, devices = index.devices(self.body.graph), self.device
        unmet = np.array([[not device.specialises(pin) for device in devices.values] for pin in pins.values], np.bool_)
        moved: index.Mask = unmet.reshape(len(pins.values), len(devices.values))[pins.ids, devices.ids]
        return moved

    @functools.cached_property
    def untied(self) -> tuple[tuple[str, str], ...]:
        """The pairs of nodes whose `_class` tie soft placement gave up."""
        if self._is_trivial(self._sites[0]):
            return ()
        groups = solve(self.body, self._target, self._sites[0]).groups
        return tuple((groups.layout.name(link.user), groups.layout.name(link.source)) for link, _ in groups.ignored)

    @functools.cached_property
    def varies(self) -> index.Mask:
        """The nodes of a function whose device depends on which caller runs it."""
        varies = np.full(len(self.body.graph), len(self._sites) > MAX_SITES)
        for site in self._sites[1:]:
            varies |= _devices(self.body, self._target, site) != _devices(self.body, self._target, self._sites[0])
        return varies

    @functools.cached_property
    def _explainer(self) -> Explainer:
        return Explainer(solve(self.body, self._target, self._sites[0]), self._sites[0])

    def _is_trivial(self, site: Site) -> bool:
        return unanimous(self.body, self._target, site) is not None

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
    callers_cannot_matter = body.name is None or (len(target.devices) == 1 and unanimous(body, target, Site()))
    sites = (Site(),) if callers_cannot_matter else call_sites(body.module, target)[body.name]
    if everywhere := unanimous(body, target, sites[0]):
        return Placement(body, index.Column([everywhere], np.zeros(len(body.graph), np.int32)), target, sites)
    used, ids = np.unique(_devices(body, target, sites[0]), return_inverse=True)
    return Placement(body, index.Column([target.devices[i] for i in used], ids.astype(np.int32)), target, sites)


def _devices(body: ir.Body, target: Target, site: Site) -> index.Ids:
    if everywhere := unanimous(body, target, site):
        return np.full(len(body.graph), target.devices.index(everywhere), np.int32)
    return solve(body, target, site).device[: len(body.graph)]
