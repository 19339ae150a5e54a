"""The inspecting placer: what a function demands of the devices of its parameters and results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from passman import ir
from passman.ir import calls, index
from passman.placement import conflicts
from passman.placement.chains import Chains
from passman.placement.groups import Demand, Groups
from passman.placement.layout import Layout, lay_out
from passman.placement.limits import Target, candidates, target_of
from passman.placement.steps import Conflict, Fact, PlacementError, Step
from passman.placement.traits import Tie, inspected_callee


@attrs.frozen
class PossibleDevices:
    """Where one colocation group of a call may be."""

    requested: ir.DeviceName
    resource: ir.DeviceName  # where a variable of the group is pinned
    types: tuple[str, ...]  # best first
    devices: tuple[ir.DeviceName, ...]  # best first

    def __str__(self) -> str:
        names = {"requested": self.requested, "resource": self.resource}
        return ", ".join([" or ".join(self.types), *(f"{key} {name}" for key, name in names.items() if name)])


@attrs.frozen
class CallGroups:
    """The colocation group of each input and output of a call. Equal numbers mean one device."""

    function: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    groups: tuple[PossibleDevices, ...]

    def __str__(self) -> str:
        lines = [f"call of {self.function!r}"]
        for number, possible in enumerate(self.groups):
            ends = [f"input {i}" for i, group in enumerate(self.inputs) if group == number]
            ends += [f"output {i}" for i, group in enumerate(self.outputs) if group == number]
            lines.append(f"  group {number} ({', '.join(ends)}): {possible}")
        return "\n".join(lines)


@attrs.frozen
class _Report:
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    demands: tuple[Demand, ...] = ()
    conflicts: tuple[Conflict, ...] = ()


def inspect_call(body: ir.Body, node: str, devices: tuple[ir.DeviceName, ...], *, soft: bool = True) -> CallGroups:
    """Look through a call, and through the calls inside it that return resources. Each function is examined once."""
    callee = calls.callee(body.module, body.graph[node])
    if callee is None:
        raise ir.ModelError("it is not a function call", node=node, function=body.name)
    target = target_of(tuple(devices), soft)
    report = _report(body.module, callee, target)
    if report.conflicts:
        raise PlacementError(report.conflicts)
    groups = tuple(
        PossibleDevices(limits.requested, limits.resource, tuple(dict(limits.types)), candidates(limits, target))
        for limits, _ in report.demands
    )
    return CallGroups(callee.name, report.inputs, report.outputs, groups)


def constrain(
    body: ir.Body, layout: Layout, target: Target, assigned: Mapping[int, ir.DeviceName]
) -> tuple[Groups, list[Conflict]]:
    """Apply every constraint in TensorFlow's order. The conflicts are those found inside callees."""
    groups, found = Groups(body, layout, target, assigned), list[Conflict]()
    groups.tie_edges()
    for call in _in_turn(layout):
        report = _report(body.module, layout.calls[call], target)
        found += report.conflicts
        _apply(groups, call, report)
    groups.tie_classes()
    groups.keep_host_data_on_cpu()
    return groups, list(dict.fromkeys(found))


def _in_turn(layout: Layout) -> list[int]:
    """TensorFlow takes calls in the order of a hash set, which is most often the reverse of the graph's."""
    return list(layout.calls)[::-1]


def _apply(groups: Groups, call: int, report: _Report) -> None:
    edges = index.edges(groups.graph)
    members: list[list[tuple[int, bool]]] = [[] for _ in report.demands]
    for e, group in zip(range(edges.in_start[call], edges.in_start[call + 1]), report.inputs, strict=False):
        members[group].append((int(edges.source[e]), False))
    for e in groups.edges_from(call):
        if 0 <= edges.port[e] < len(report.outputs):
            members[report.outputs[edges.port[e]]].append((int(edges.target[e]), groups.dtype(e) is ir.DType.RESOURCE))
    for ends in members:
        for n, is_resource in ends[1:]:
            groups.tie(ends[0][0], n, Tie.CALL, user_defers=is_resource)
    name, callee = groups.layout.name(call), groups.layout.calls[call].name
    entry = Step("callee", name, groups.body.name, f"{name!r} calls the function {callee!r}")
    for ends, (limits, facts) in zip(members, report.demands, strict=True):
        if ends:
            groups.demand(ends[0][0], Demand(limits, tuple(Fact(f.limits, (entry, *f.steps)) for f in facts)))


def _report(module: ir.Module, wanted: ir.FuncRef, target: Target) -> _Report:
    """Examine callees before their callers, with a stack of our own: calls may nest deeply."""
    reports = _reports(module, target)
    path = [] if wanted in reports else [wanted]
    while path:
        body, graph = module.body(path[-1].name), _instance(module, path[-1])
        inner = ((node, inspected_callee(module, node)) for node in index.by_signature(graph).values)
        node, callee = next(((n, callee) for n, callee in inner if callee and callee not in reports), (None, None))
        if node is None or callee is None:
            reports[path.pop()] = _examine(body, graph, target)
        elif any(callee.name == outer.name for outer in path):
            recursion = _recursion(node, [outer.name for outer in (*path, callee)])
            reports[path.pop()] = _Report(conflicts=(recursion,))
        else:
            path.append(callee)
    return reports[wanted]


@ir.analysis
def _reports(module: ir.Module, target: Target) -> dict[ir.FuncRef, _Report]:
    return {}


def _examine(body: ir.Body, graph: ir.Graph, target: Target) -> _Report:
    assert body.function
    params = [graph.ids[value.node] for value in body.function.params]
    results = {n: graph.ids[graph.nodes[n].inputs[0].node] for n in range(len(body.graph), len(graph))}
    layout = lay_out(body.module, graph)
    groups, found = constrain(body, attrs.evolve(layout, stands_for={**layout.stands_for, **results}), target, {})
    chains, ends = Chains(groups), [*params, *results]
    anchors: dict[int, int] = {}
    for n in ends:
        anchors.setdefault(groups.find(n), n)
    number = {root: position for position, root in enumerate(anchors)}
    numbers = tuple(number[groups.find(n)] for n in ends)
    demands = tuple(Demand(groups.limits_of(root), tuple(chains.nearest_facts(n))) for root, n in anchors.items())
    return _Report(numbers[: len(params)], numbers[len(params) :], demands, (*found, *conflicts.of_constraints(chains)))


@ir.analysis
def _instance(module: ir.Module, callee: ir.FuncRef) -> ir.Graph:
    """A function's body with the caller's attributes filled in, and a `_Retval` node for each result."""
    body = module.body(callee.name)
    assert body.function
    definition = body.function.definition
    given, ports = definition.with_defaults(callee.attrs), definition.ports(callee.attrs)
    nodes = [attrs.evolve(node, attrs=_substitute(node.attrs, given)) for node in body] if given else list(body)
    for position, (value, port) in enumerate(zip(body.function.results, ports.outputs if ports else (), strict=False)):
        values = ir.Attrs({"T": port.dtype or ir.AttrRef("T"), "index": position})
        nodes.append(ir.Node(f"^result{position}", "_Retval", (value,), attrs=values))
    return ir.Graph(tuple(nodes))


def _substitute(values: ir.Attrs, given: ir.Attrs) -> ir.Attrs:
    def filled(value: Any) -> Any:
        if isinstance(value, ir.FuncRef):
            return ir.FuncRef(value.name, _substitute(value.attrs, given))
        return given.get(value.name, value) if isinstance(value, ir.AttrRef) else value

    return ir.Attrs({name: filled(value) for name, value in values.items()})


def _recursion(node: ir.Node, names: list[str]) -> Conflict:
    function = names[-2]
    first = Step("callee", node.name, function, f"{node.name!r} returns a resource, so its callee must be inspected")
    second = Step("recursion", node.name, function, f"the calls are recursive: {' -> '.join(map(repr, names))}")
    return Conflict(node.name, function, first, (), second, "do not return a resource from a recursive function")
