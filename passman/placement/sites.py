"""The circumstances in which each function is called, found from the top graph down."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from passman import ir
from passman.ir import calls, index
from passman.placement.assignment import Site, solve, unanimous
from passman.placement.limits import Target

MAX_SITES = 16  # for one function; with more, all that depends on the caller is left open


@ir.analysis
def call_sites(module: ir.Module, target: Target) -> Mapping[str | None, tuple[Site, ...]]:
    """The distinct sites of every body. One that nothing calls has a single site, which decides nothing."""
    sites: dict[str | None, dict[Site, None]] = {body.name: {} for body in module.bodies()}
    callers_first = dict.fromkeys([None, *reversed(calls.bottom_up(module)), *module.functions])
    reached = calls.reachable(module, [None])
    # The first round follows the top graph alone, so that a caller which never runs cannot blur its callees.
    for name in sorted(callers_first, key=lambda name: name is not None and name not in reached):
        is_reached = name is None or name in reached
        work = [] if sites[name] else [(name, Site())]
        while work:
            caller, site = work.pop()
            if site not in sites[caller] and len(sites[caller]) <= MAX_SITES:
                sites[caller][site] = None
                found = [
                    call for call in _calls(module.body(caller), target, site) if is_reached or call[0] not in reached
                ]
                work += reversed(found)
    return {name: tuple(found) for name, found in sites.items()}


def _calls(body: ir.Body, target: Target, site: Site) -> Iterator[tuple[str | None, Site]]:
    module = body.module
    if not calls.call_graph(module)[body.name]:
        return
    everywhere = unanimous(body, target, site)
    solution = None if everywhere else solve(body, target, site)
    graph = solution.groups.graph if solution else body.graph
    knows_its_resources = body.name is None or bool(site.resources) or not _resource_params(body.graph)

    def device(n: int) -> ir.DeviceName:
        return target.devices[solution.device[n]] if solution else everywhere or target.devices[0]

    for n in np.flatnonzero(index.kinds(graph).map(lambda node: bool(calls.callees(module, node)))).tolist():
        node = graph.nodes[n]
        ports = body.ports(node)
        passed = zip(node.inputs, ports.inputs if ports else (), strict=False)
        homes = [device(_origin(graph, value)) for value, port in passed if port.dtype is ir.DType.RESOURCE]
        for callee in calls.callees(module, node):
            if callee in module.functions:
                # Every op that calls a function passes its own inputs on in order, with captured ones last.
                params = _resource_params(module.functions[callee].graph)
                is_known = knows_its_resources and len(params) <= len(homes)
                yield callee, Site(device(n), tuple(zip(params[::-1], homes[::-1], strict=False)) if is_known else ())


def _origin(graph: ir.Graph, value: ir.Value) -> int:
    """`IdentityN` may be anywhere, so a resource that passes through it lives where it came from."""
    while (node := graph[value]).op == "IdentityN":
        value = node.inputs[value.port]
    return graph.ids[value.node]


@ir.analysis
def _resource_params(graph: ir.Graph) -> list[int]:
    params = (graph.ids[value.node] for signature in graph.signatures.values() for value in signature.inputs.values())
    return [n for n in params if graph.nodes[n].attrs.get("T") is ir.DType.RESOURCE]
