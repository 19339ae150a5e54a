"""Loosen the pins that a cluster cannot meet, until a strict placer has nothing to say against them."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import attrs
import numpy as np

from passman import ir
from passman.ir import index
from passman.placement.limits import Target, attainable, target_of
from passman.placement.placer import place

Devices = tuple[ir.DeviceName, ...]
Pin = tuple[str | None, str, ir.DeviceName]  # a function, a node, and its new pin
_FIELDS = ("id", "type", "task", "replica", "job")  # in the order in which they are given up


def relax_pins(module: ir.Module, devices: Devices, bodies: Collection[str | None]) -> ir.Module:
    """Drop only unmet fields, and only in these bodies. With nothing to drop, the result is `module` itself."""
    target = target_of(devices, soft=False)
    module = module.with_graphs({name: _without_absent(module.body(name).graph, target) for name in bodies})
    # Each round drops at least one field, and nearly always the first drops all that must go.
    while pins := [pin for name in bodies for pin in _loosened(module.body(name), devices) if pin[0] in bodies]:
        editors = {function: module.body(function).edit() for function in {pin[0] for pin in pins}}
        for function, node, pin in pins:
            editors[function].update(node, device=pin)
        module = module.with_graphs({function: edit.graph() for function, edit in editors.items()})
    return module


def _without_absent(graph: ir.Graph, target: Target) -> ir.Graph:
    pins = index.devices(graph)
    changed = [attainable(pin, target.types, target) for pin in pins.values]
    return graph if changed == list(pins.values) else index.relabel(graph, device=index.Column(changed, pins.ids))


def _loosened(body: ir.Body, devices: Devices) -> Iterator[Pin]:
    conflicts = place(body, devices, soft=False, lenient=True).conflicts
    ends = ([step for step in (c.second, c.first) if step.kind == "pin"] for c in conflicts)
    blamed = [steps[0] for steps in ends if steps]
    if not blamed:
        return
    soft = place(body, devices, lenient=True)
    for n in np.flatnonzero(soft.moved).tolist():
        node = body.graph.nodes[n]
        yield body.name, node.name, _common(node.device, soft.device_of(node.name))
    if not soft.moved.any():  # soft placement gave up a tie instead, which a strict placer will not
        for step in blamed:
            yield step.function, step.node, _one_field_less(body.module.body(step.function).graph[step.node].device)


def _common(pin: ir.DeviceName, device: ir.DeviceName) -> ir.DeviceName:
    kept = attrs.evolve(pin, **{name: None for name in _FIELDS if getattr(pin, name) != getattr(device, name)})
    return kept if kept.type else kept.address_space


def _one_field_less(pin: ir.DeviceName) -> ir.DeviceName:
    field = next(name for name in _FIELDS if getattr(pin, name) is not None)
    return attrs.evolve(pin, **{field: None})
