"""Why a step cannot run on some devices, whatever its pins say."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from passman import ir
from passman.ir import calls, index
from passman.ir.steps import needed_by
from passman.placement.placer import place
from passman.placement.steps import Conflict

_LEFT_TO_OTHERS = ("_XlaMustCompile", "api_implements", "experimental_api_implements")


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
        is_call = index.kinds(graph).map(lambda node: bool(calls.callees(module, node)))
        found = (name for n in np.flatnonzero(needed & is_call).tolist() for name in _callees(body, graph.nodes[n]))
        new = [name for name in dict.fromkeys(found) if name not in seen]
        seen.update(new)
        pending += new


def _callees(body: ir.Body, node: ir.Node) -> Iterator[str]:
    """XLA needs no kernels, and a selector passes over an implementation or a branch that is for another device."""
    if node.attrs.get("_XlaMustCompile") or (node.op in calls.CASES and body.graph[node.inputs[0]].op == "DeviceIndex"):
        return
    for name in calls.callees(body.module, node):
        if (function := body.module.functions.get(name)) and not any(map(function.attrs.get, _LEFT_TO_OTHERS)):
            yield name
