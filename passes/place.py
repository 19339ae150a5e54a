"""The `place` pass: write TensorFlow's placement into a model, or repair only the pins that cannot be met."""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Literal

import attrs

from passman import Context, Pass, Property, Reason, Remark, ir, option
from passman.ir import calls, directives, index
from passman.ir.caching import bulk_allocation
from passman.ir.dataflow import copies
from passman.ir.graph import COLOCATION_PREFIX, NO_DEVICE
from passman.passes.interfaces.choosing import Devices, idle_functions
from passman.passes.interfaces.declarations import with_alternatives
from passman.placement import PLACED, Placement, PlacementError, place, relax_pins
from passman.placement.refusals import refusals
from passman.placement.sites import library_nodes
from passman.placement.steps import Words

PLACED_ON = Reason("placed", "runs on {device}: {why}")
MOVED = Reason("moved", "runs on {device}, not on {pin}: {why}", "change the pin, or use a cluster that can meet it")
RELAXED = Reason("pin-relaxed", "its pin {pin} became {kept}, because this cluster cannot meet it: {why}")
UNPLACEABLE = Reason("unplaceable", "TensorFlow cannot place it: {cause}", "{fix}")
COMPILED = Reason("body-compiled", "gets no devices: XLA compiles it as a whole, on the device of its call")
NOT_RUN = Reason("body-not-run", "is left alone: it serves an implementation for a device that this cluster lacks")
SHARED = Reason("body-shared", "gets no devices: they depend on which caller runs it")
MAKES_RESOURCE = Reason(
    "body-makes-resource", "gets no devices: its callers decide where the resource it returns lives"
)


@attrs.frozen
class Place(Pass):
    """Give every node the device that TensorFlow would give it."""

    soft: bool | None = option(None, "move a node whose pin cannot be met; by default, as the cluster does")
    log: bool = option(False, "print each node's device on standard error")
    write: Literal["all", "unmet"] = option("all", "write every device, or only loosen the pins that cannot be met")
    only_if_described: bool = option(False, "write nothing, and refuse nothing, unless the hardware was described")

    is_required = True
    is_idempotent = True

    @property
    def provides(self) -> tuple[Property, ...]:  # type: ignore[override]
        return (PLACED,) if self.write == "all" and not self.only_if_described else ()

    @bulk_allocation()
    def run(self, module: ir.Module, context: Context) -> ir.Module:
        devices = context.cluster.device_names
        soft = context.cluster.settings.soft_placement if self.soft is None else self.soft
        idle, compiled = idle_functions(module, devices), _compiled(module)
        for name in module.functions:
            if name in idle or (name in compiled and self.write == "all"):
                context.inside(name).remark(NOT_RUN if name in idle else COMPILED)
        running = [name for name in (None, *module.functions) if name not in idle]
        interpreted = [name for name in running if name not in compiled]

        if self.only_if_described and not context.cluster.is_described:
            placed = result = module
        elif self.write == "all":
            placed, result = module, _write_all(module, interpreted, devices, soft, context)
        else:
            placed = result = _write_unmet(module, running, interpreted, devices, context)

        def placements() -> Iterator[Placement]:
            return (place(placed.body(name), devices, soft=soft, lenient=True) for name in interpreted)

        context.remark_lazily(lambda: (remark for placement in placements() for remark in _decisions(placement)))
        if self.log:
            sys.stderr.writelines(line for placement in placements() for line in _log(placement))
        return result


def _write_all(
    module: ir.Module, bodies: list[str | None], devices: Devices, soft: bool, context: Context
) -> ir.Module:
    placements = [place(module.body(name), devices, soft=soft, lenient=True) for name in bodies]
    if refused := [placement for placement in placements if placement.conflicts]:
        live = {None, *with_alternatives(module, calls.live_functions(module))}
        if conflicts := [conflict for p in refused if p.body.name in live for conflict in p.conflicts]:
            raise PlacementError(conflicts)
        _report_conflicts(refused, context)  # nothing calls these, so TensorFlow would not mind
    makers, graphs = _resource_makers(module), {}
    for placement in placements:
        name = placement.body.name
        if placement.conflicts:
            continue
        if name in makers or placement.varies:
            context.inside(name).remark(MAKES_RESOURCE if name in makers else SHARED)
        else:
            graphs[name] = _written(placement)
    written = module.with_graphs(graphs)
    pinned = [name for name in bodies if name not in graphs and any(index.devices(module.body(name).graph).values)]
    result = _without_overruled_pins(written, graphs.keys(), pinned, devices) if pinned else written
    context.remark_lazily(lambda: (r for name in pinned for r in _relaxed(module.body(name), result, devices)))
    return result


def _without_overruled_pins(
    module: ir.Module, callers: Collection[str | None], callees: Collection[str | None], devices: Devices
) -> ir.Module:
    """A pin that soft placement overruled, in a body that got no devices, may clash with those that its callers got."""
    while True:
        conflicts = (c for name in callers for c in place(module.body(name), devices, lenient=True).conflicts)
        pins = (step for c in conflicts for step in c.steps if step.kind == "pin" and step.function in callees)
        if (pin := next(pins, None)) is None:
            return module
        edit = module.body(pin.function).edit()
        edit.update(pin.node, device=NO_DEVICE)
        module = edit.finish()


def _write_unmet(
    module: ir.Module, running: list[str | None], interpreted: list[str | None], devices: Devices, context: Context
) -> ir.Module:
    result = relax_pins(module, devices, dict.fromkeys(running))
    if context.cluster.is_described and (conflicts := refusals(result, devices)):
        raise PlacementError(conflicts)
    _report_conflicts((place(result.body(name), devices, soft=False, lenient=True) for name in interpreted), context)
    if result is not module:
        context.remark_lazily(lambda: (r for name in running for r in _relaxed(module.body(name), result, devices)))
    return result


def _written(placement: Placement) -> ir.Graph:
    graph, function = placement.body.graph, placement.body.function
    values, ids = [*placement.device.values, NO_DEVICE], placement.device.ids.copy()
    if function:  # a parameter is no node in the file, so it cannot have a device
        ids[[n for n, node in enumerate(graph.nodes) if node.op == "_Arg"]] = len(values) - 1
    # A node that has its device already should stay the very same node.
    if not function or _library_has_pins(placement.body.module):
        present = {pin.spelling: pin for pin in index.devices(graph).values}
        values = [present.get(device.spelling, device) for device in values]
    graph = index.relabel(graph, device=index.Column(values, ids))
    return _without_broken_ties(graph, placement) if placement.untied else graph


@ir.analysis
def _library_has_pins(module: ir.Module) -> bool:
    return any(index.devices(library_nodes(module)).values)


def _without_broken_ties(graph: ir.Graph, placement: Placement) -> ir.Graph:
    """A tie that soft placement gave up would pull its nodes off their written devices in the next placer."""

    def untie(node: ir.Node) -> ir.Node:
        device = placement.device_of(node.name)
        apart = {COLOCATION_PREFIX + n for n in node.colocated_with if n in graph and placement.device_of(n) != device}
        if not apart:
            return node
        kept = tuple(entry for entry in node.attrs["_class"] if entry not in apart)
        return attrs.evolve(node, attrs=node.attrs | {"_class": kept} if kept else node.attrs.without("_class"))

    nodes = tuple(node if node.op == "_Arg" else untie(node) for node in graph)
    return graph if nodes == graph.nodes else graph.with_same_edges(nodes=nodes)


def _compiled(module: ir.Module) -> set[str]:
    roots = [name for name, function in module.functions.items() if function.attrs.get(directives.XLA_MUST_COMPILE)]
    roots += (
        name
        for node in _kinds(module)
        if node.attrs.get(directives.XLA_MUST_COMPILE)
        for name in calls.callees(module, node)
    )
    return calls.reachable(module, roots) if roots else set()


def _resource_makers(module: ir.Module) -> set[str]:
    """The called functions that return a resource which is not simply one of their parameters."""

    def is_made(body: ir.Body, value: ir.Value) -> bool:
        if body.dtype(value) is not ir.DType.RESOURCE:
            return False
        return body.graph[copies.source(body.graph, value)].op != "_Arg"  # the placer sees through no IdentityN

    may_return_one = [
        function
        for function in module.functions.values()
        if any(arg.dtype in (ir.DType.RESOURCE, None) for arg in function.definition.outputs)
    ]
    makers = {f.name for f in may_return_one if any(is_made(module.body(f.name), value) for value in f.results)}
    if not makers:
        return makers
    return makers & {callee.name for node in _kinds(module) if (callee := calls.callee(module, node))}


def _kinds(module: ir.Module) -> Iterator[ir.Node]:
    return (node for graph in (module.graph, library_nodes(module)) for node in index.by_signature(graph).values)


def _decisions(placement: Placement) -> Iterator[Remark]:
    body, devices = placement.body, [str(device) for device in placement.device.values]
    for node, device, moved in zip(body, placement.device.ids.tolist(), placement.moved.tolist(), strict=True):
        details = {"device": devices[device], "why": Words(functools.partial(placement.explain, node.name))}
        if moved:
            details["pin"] = node.device.spelling
        yield Remark(MOVED if moved else PLACED_ON, node.name, body.name, details)


def _relaxed(before: ir.Body, result: ir.Module, devices: Devices) -> Iterator[Remark]:
    after = result.body(before.name).graph
    if after is not before.graph:
        placement = place(before, devices, lenient=True)
        for node in before:
            if (kept := after[node.name].device) != node.device:
                why = Words(functools.partial(placement.explain, node.name))
                details = {"pin": node.device.spelling, "kept": str(kept) or "no pin", "why": why}
                yield Remark(RELAXED, node.name, before.name, details)


def _report_conflicts(placements: Iterable[Placement], context: Context) -> None:
    for conflict in dict.fromkeys(conflict for placement in placements for conflict in placement.conflicts):
        context.inside(conflict.function).remark(UNPLACEABLE, conflict.node, cause=conflict.cause, fix=conflict.fix)


def _log(placement: Placement) -> Iterator[str]:
    where = "" if placement.body.name is None else f" in {placement.body.name!r}"
    for node in placement.body:
        yield f"{node.name!r}{where} ({repr(node.op)[1:-1]}): {placement.device_of(node.name)}\n"
