"""Which implementation a call should run, and on which type of device."""

from __future__ import annotations

from collections import defaultdict

import attrs

from passman.ir import Body, DeviceName, Module, Node, analysis, calls, facts, index
from passman.passes.interfaces.declarations import Role, Version, implementations, interfaces
from passman.passes.interfaces.retargeting import origin
from passman.placement import place

Devices = tuple[DeviceName, ...]


@attrs.frozen
class Call:
    """A call of an implementation. The backward calls that read a forward call share its site, and so its fate."""

    call: Node
    current: Version
    backwards: tuple[Node, ...] = ()


def sites(body: Body) -> list[Call]:
    is_site = index.by_signature(body.graph).map(lambda node: called(body.module, node) is not None)
    nodes = map(body.graph.__getitem__, index.names(body.graph, is_site))
    found = {node.name: Call(node, current) for node in nodes if (current := called(body.module, node))}
    backwards = defaultdict[str, list[Node]](list)
    for name, site in list(found.items()):
        if site.current.role is Role.BACKWARD and site.call.inputs:
            source = found.get(origin(body, site.call.inputs[-1]).node)
            if source and (source.current.role, source.current.interface) == (Role.FORWARD, site.current.interface):
                backwards[source.call.name].append(found.pop(name).call)
    return [attrs.evolve(site, backwards=tuple(backwards[name])) for name, site in found.items()]


def called(module: Module, node: Node) -> Version | None:
    callee = calls.callee(module, node)
    found = implementations(module).get(callee.name) if callee else None
    return None if found is None or found.is_ours else found


def device_type(body: Body, node: Node, devices: Devices) -> str | None:
    """The type of device that will run a node, or None if that depends on who calls its function."""
    types = {device.type for device in devices}
    if len(types) == 1:
        return types.pop()
    return node.device.type if node.device.type in types else _placed_types(body, devices).get(node.name)


def rivals(module: Module, current: Version) -> list[Version]:
    """The other implementations that could take this one's place, in library order."""
    return [other for other in interfaces(module)[current.interface] if other.role is current.role and other != current]


def choose(module: Module, current: Version, kind: str, devices: Devices) -> Version:
    """The first that prefers this type of device, starting with the current one. Else the first that can run."""
    candidates = [current, *rivals(module, current)]
    preferring = (candidate for candidate in candidates if candidate.preferred_device == kind)
    runnable = (candidate for candidate in candidates if not missing_kernel(module, candidate.name, devices))
    return next(preferring, None) or next(runnable, current)


def backward_of(module: Module, forward: Version) -> Version | None:
    """The backward function that a forward one names. Failing that, the first that prefers the same device."""
    backwards = [other for other in interfaces(module)[forward.interface] if other.role is Role.BACKWARD]
    named = (other for other in backwards if other.name == forward.partner or other.partner == forward.name)
    alike = (other for other in backwards if other.preferred_device == forward.preferred_device)
    return next(named, None) or next(alike, None)


@analysis
def missing_kernel(module: Module, function: str, devices: Devices) -> str | None:
    """An op that the function needs, and that has kernels only for devices other than these."""
    types, stack, seen = {device.type or "" for device in devices}, [function], {function}
    while stack:
        for node in index.by_signature(module.functions[stack.pop()].graph).values:
            if _has_kernel(node, {"CPU", "GPU"}) and not _has_kernel(node, types) and types <= {"CPU", "GPU"}:
                return node.op
            # The branches of a Case, like other implementations, may be meant for other devices.
            callees = () if node.op in calls.CASES else calls.callees(module, node)
            new = [f for f in callees if f in module.functions and f not in seen and f not in implementations(module)]
            seen.update(new)
            stack += new
    return None


def _has_kernel(node: Node, types: set[str]) -> bool:
    return any(facts.find_kernel(node.op, node.attrs, kind) for kind in types)


@analysis
def _placed_types(body: Body, devices: Devices) -> dict[str, str | None]:
    placement = place(body, devices, lenient=True)
    varies = set(placement.varies)
    return {node.name: placement.device_of(node.name).type for node in calls.sites(body) if node.name not in varies}


def idle_functions(module: Module, devices: Devices) -> set[str]:
    """Implementations for an absent device, such as cuDNN's, which a selector passes over; and what only they call."""
    types, described = {"", *(device.type for device in devices)}, implementations(module)
    passed_over = {
        name
        for name, ours in described.items()
        if not ours.is_ours
        and ours.preferred_device not in types
        and any(other.preferred_device in types for other in interfaces(module)[ours.interface])
    }
    if not passed_over:
        return set()
    idle, graph = calls.reachable(module, passed_over), calls.call_graph(module)
    stack = [name for name in graph if name not in idle or (name in described and name not in passed_over)]
    idle.difference_update(stack)
    while stack:
        needed = idle.intersection(graph[stack.pop()]) - passed_over
        idle -= needed
        stack += needed
    return idle
