"""Why a step cannot run on some devices, whatever its pins say."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from passman import ir
from passman.ir import calls, directives, index
from passman.ir.steps import needed_by
from passman.placement.placer import place
from passman.placement.steps import Conflict


@ir.analysis
def refusals(module: ir.Module, devices: tuple[ir.DeviceName, ...]) -> tuple[Conflict, ...]:
    """The conflicts among the nodes of the step that no pin causes, such as an op with no kernel on these devices."""
    if any(device.type not in ("CPU", "GPU") for device in devices):  # we have no table of their kernels
        return ()
    if not any(device.type == "CPU" for device in devices):  # every machine has one, listed or not
        devices = (attrs.evolve(devices[0], type="CPU", id=0), *devices)
    return tuple(
        conflict
        for body, needed in _bodies_of_step(module)
        for conflict in place(body, devices, lenient=True).conflicts
        if conflict.function == body.name and needed[body.graph.ids[conflict.node]]
        if not any(step.kind in ("pin", "argument") for step in conflict.steps)
    )


def _bodies_of_step(module: ir.Module) -> Iterator[tuple[ir.Body, index.Mask]]:
    """Each body that TensorFlow's placer is sure to meet, with the nodes that it does not prune."""
    pending: list[str | None] = [None]
    seen = set(pending)
    while pending:
        body = module.body(pending.pop())
        graph, function = body.graph, body.function
        needed = index.ancestors(graph, graph.roots) if function else needed_by(graph, ir.step(module))
        yield body, needed
        is_call = index.by_signature(graph).map(lambda node: bool(calls.callees(module, node)))
        found = (name for n in np.flatnonzero(needed & is_call).tolist() for name in _callees(body, graph.nodes[n]))
        new = [name for name in dict.fromkeys(found) if name not in seen]
        seen.update(new)
        pending += new


def _callees(body: ir.Body, node: ir.Node) -> list[str]:
    """XLA needs no kernels, and a selector passes over an implementation or a branch that is for another device."""
    names = () if depends_on_device_type(body, node) else calls.callees(body.module, node)
    return [name for name in names if name in body.module.functions]


def depends_on_device_type(body: ir.Body, node: ir.Node) -> bool:
    """Whether the code that a call runs is compiled or selected for its type of device."""
    if directives.must_compile(node) or (node.op in calls.CASES and body.graph[node.inputs[0]].op == "DeviceIndex"):
        return True
    functions = body.module.functions
    return any(is_made_for_a_device(functions[name]) for name in calls.callees(body.module, node) if name in functions)


def is_made_for_a_device(function: ir.Function) -> bool:
    return bool(function.attrs.get(directives.XLA_MUST_COMPILE) or directives.interface(function.attrs))
