"""The circumstances in which each function is called, found from the top graph down."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from passman import ir
from passman.ir import calls, index
from passman.placement.assignment import CallSite, common_choice, solve, unanimous
from passman.placement.limits import Limits, Target, candidates

MAX_SITES = 16  # for one function; with more, all that depends on the caller is left open


def sites_of(body: ir.Body, target: Target) -> tuple[CallSite, ...]:
    """The distinct sites of a body. A function that nothing calls has the site of an eager call."""
    if body.name is None:
        return (CallSite(),)
    eager = _eager_site(target)
    is_settled = sole_device(body.module, target) or (len(target.devices) == 1 and unanimous(body, target, eager))
    return (eager,) if is_settled else _all_sites(body.module, target)[body.name]


@functools.lru_cache(maxsize=64)
def _eager_site(target: Target) -> CallSite:
    return CallSite(candidates(Limits(target.types), target)[0])


@ir.analysis
def sole_device(module: ir.Module, target: Target) -> ir.DeviceName | None:
    """The default device, if every node goes there. Then all callers are alike, and none need be looked for."""
    default = _eager_site(target).default
    is_sole = unanimous(module.body(), target, CallSite()) is default
    return default if is_sole and common_choice(module, library_nodes(module), target, default) is default else None


@ir.analysis
def library_nodes(module: ir.Module) -> ir.Graph:
    """The nodes of all functions, to be indexed by signature and pin at once. Names may repeat, so it has no edges."""
    return ir.Graph(tuple(itertools.chain.from_iterable(f.graph.nodes for f in module.functions.values())))


@ir.analysis
def _all_sites(module: ir.Module, target: Target) -> Mapping[str | None, tuple[CallSite, ...]]:
    sites: dict[str | None, dict[CallSite, None]] = {body.name: {} for body in module.bodies()}
    running = {None, *calls.reachable(module, [None])}
    callers_first = dict.fromkeys([None, *reversed(calls.bottom_up(module)), *module.functions])
    for root in callers_first:
        if sites[root]:
            continue
        work = [(root, _eager_site(target) if root else CallSite())]
        while work:
            caller, site = work.pop()
            if site not in sites[caller] and len(sites[caller]) <= MAX_SITES:
                sites[caller][site] = None
                found = list(_calls(module.body(caller), target, site))
                # A caller that never runs must not blur a callee that does.
                work += (call for call in reversed(found) if root is None or call[0] not in running)
    return {name: tuple(found) for name, found in sites.items()}


def _calls(body: ir.Body, target: Target, site: CallSite) -> Iterator[tuple[str | None, CallSite]]:
    module = body.module
    if not calls.call_graph(module)[body.name]:
        return
    everywhere = unanimous(body, target, site)
    solution = None if everywhere else solve(body, target, site)
    graph = solution.groups.graph if solution else body.graph
    knows_its_resources = body.name is None or bool(site.resources) or not _resource_params(body.graph)

    def device(n: int) -> ir.DeviceName:
        return target.devices[solution.device[n]] if solution else everywhere or target.devices[0]

    for n in np.flatnonzero(index.by_signature(graph).map(lambda node: bool(calls.callees(module, node)))).tolist():
        node = graph.nodes[n]
        ports = body.ports(node)
        passed = zip(node.inputs, ports.inputs if ports else (), strict=False)
        homes = [device(_origin(graph, value)) for value, port in passed if port.dtype is ir.DType.RESOURCE]
        for callee in calls.callees(module, node):
            if callee in module.functions:
                # Every op that calls a function passes its own inputs on in order, with captured ones last.
                params = _resource_params(module.functions[callee].graph)
                is_known = knows_its_resources and len(params) <= len(homes)
                resources = tuple(zip(params[::-1], homes[::-1], strict=False)) if is_known else ()
                yield callee, CallSite(device(n), resources)


def _origin(graph: ir.Graph, value: ir.Value) -> int:
    """`IdentityN` may be anywhere, so a resource that passes through it lives where it came from."""
    while (node := graph[value]).op == "IdentityN":
        value = node.inputs[value.port]
    return graph.ids[value.node]


@ir.analysis
def _resource_params(graph: ir.Graph) -> list[int]:
    params = (graph.ids[value.node] for signature in graph.signatures.values() for value in signature.inputs.values())
    return [n for n in params if graph.nodes[n].attrs.get("T") is ir.DType.RESOURCE]
