"""Steps that simplify calls, branches and loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

import attrs

from passman.ir import Attrs, Body, Function, Node, Value, calls, index
from passman.ir.graph import COLOCATION_PREFIX
from passman.testing.reduction.specimen import Specimen, rebuilt, signature_of, sources_of, values_read

T = TypeVar("T")


def splices(specimen: Specimen) -> Iterator[Specimen]:
    """Put a function's nodes in the place of the node that runs it, as if it ran once."""
    for body in specimen.module.bodies():
        for node in body:
            for function, arguments in _callees(body, node):
                yield _spliced(specimen, body, node, function, arguments)


def plain_calls(specimen: Specimen) -> Iterator[Specimen]:
    """Call one branch, or a loop's body once."""
    for body in specimen.module.bodies():
        for node in body:
            for function, arguments in _callees(body, node):
                call = Node(node.name, function.name, arguments, node.controls, Attrs(), node.device)
                yield specimen.with_node(body, call)


def fewer_branches(specimen: Specimen) -> Iterator[Specimen]:
    for body in specimen.module.bodies():
        for node in body:
            branches = node.attrs["branches"] if node.op in calls.CASES else ()
            for position in range(len(branches)) if len(branches) > 1 else ():
                fewer = attrs.evolve(node, attrs=node.attrs | {"branches": _dropped(branches, position)})
                yield specimen.with_node(body, fewer)


def narrower(specimen: Specimen) -> Iterator[Specimen]:
    """Drop a parameter that is not read, or a result that no caller reads, from all functions that one node runs."""
    module = specimen.module
    sites = [(body, node) for body in module.bodies() for node in body if any(_callees(body, node))]
    for names in dict.fromkeys(calls.callees(module, node) for _, node in sites):
        group = [module.functions[name] for name in names if name in module.functions]
        callers = [(body, node) for body, node in sites if calls.callees(module, node) == names]
        read = {value.port for body, node in callers for value in values_read(body.graph) if value.node == node.name}
        unread_params = [n for n in range(len(group[0].params)) if not any(_reads(f, n) for f in group)]
        unread_results = [n for n in range(max(len(f.results) for f in group)) if n not in read]
        if callers[0][1].op in calls.WHILES:
            idle = (n for n in unread_params if n in unread_results and not _returns(group, n, except_as=n))
            yield from (_narrowed(specimen, names, n, n) for n in idle)
        else:
            yield from (_narrowed(specimen, names, n, None) for n in unread_params if not _returns(group, n))
            yield from (_narrowed(specimen, names, None, n) for n in unread_results)


def _callees(body: Body, node: Node) -> Iterator[tuple[Function, tuple[Value, ...]]]:
    """The functions that could stand for this node, each with its arguments."""
    names, arguments = calls.callees(body.module, node), node.inputs
    if node.op in calls.BRANCHES:
        arguments = arguments[1:]
    elif node.op in calls.WHILES:
        names = (node.attrs["body"].name,)
    else:
        names = (target.name,) if (target := calls.callee(body.module, node)) else ()
    for function in filter(None, map(body.module.functions.get, names)):
        if len(function.params) == len(arguments) and function.name != body.name:
            yield function, arguments


def _spliced(specimen: Specimen, body: Body, call: Node, function: Function, arguments: Sequence[Value]) -> Specimen:
    given = dict(zip(function.params, arguments, strict=True))
    names = {node.name: f"{call.name}/{node.name}" if node.name in body.graph else node.name for node in function.graph}
    names |= {param.node: argument.node for param, argument in given.items()}

    def inside(value: Value) -> Value:
        return given.get(value) or Value(names[value.node], value.port)

    def outside(value: Value) -> Value:
        return inside(function.results[value.port]) if value.node == call.name else value

    def waits(awaited: Sequence[str]) -> tuple[str, ...]:
        effects = [*(names[name] for name in function.targets), *call.controls]
        return tuple(dict.fromkeys(each for name in awaited for each in (effects if name == call.name else [name])))

    def copy(node: Node) -> Node:
        is_first = all(function.graph[name].op == "_Arg" for name in sources_of(node))
        controls = (*(names[name] for name in node.controls), *(call.controls if is_first else ()))
        ties = tuple(COLOCATION_PREFIX + names.get(name, name) for name in node.colocated_with)
        values = node.attrs | {"_class": ties} if ties else node.attrs
        return Node(names[node.name], node.op, tuple(map(inside, node.inputs)), controls, values, node.device)

    nodes = list[Node]()
    for node in body:
        if node is call:
            nodes += (copy(inner) for inner in function.graph if inner.op != "_Arg")
        else:
            nodes.append(attrs.evolve(node, inputs=tuple(map(outside, node.inputs)), controls=waits(node.controls)))
    old = signature_of(body.graph)
    outputs = {key: outside(value) for key, value in old.outputs.items()}
    targets = waits([*old.targets, *(name for name in old.roots if name == call.name)])
    return specimen.with_body(body, nodes, attrs.evolve(old, outputs=outputs, targets=targets))


def _reads(function: Function, position: int) -> bool:
    return bool(index.users(function.graph, function.params[position].node))


def _returns(group: Sequence[Function], position: int, except_as: int | None = None) -> bool:
    return any(function.params[position] in _dropped(function.results, except_as) for function in group)


def _narrowed(specimen: Specimen, names: tuple[str, ...], param: int | None, result: int | None) -> Specimen:
    module, graphs = specimen.module, {}
    tests = {node.attrs["cond"].name for body in module.bodies() for node in body if node.op in calls.WHILES}
    group = (module.body(name) for name in names if name in module.functions)
    module = module.with_functions(_without(body, param, None if body.name in tests else result) for body in group)
    for body in module.bodies():
        callers = {node.name for node in body if calls.callees(module, node) == names}
        later = (v for v in values_read(body.graph) if v.node in callers and result is not None and v.port > result)
        moved = {value: Value(value.node, value.port - 1) for value in later}
        nodes = (attrs.evolve(node, inputs=tuple(moved.get(value, value) for value in node.inputs)) for node in body)
        nodes = (_caller_without(node, param, result) if node.name in callers else node for node in nodes)
        old = signature_of(body.graph)
        outputs = {key: moved.get(value, value) for key, value in old.outputs.items()}
        graphs[body.name] = rebuilt(body, nodes, attrs.evolve(old, outputs=outputs))
    return specimen.with_module(module.with_graphs(graphs))


def _without(body: Body, param: int | None, result: int | None) -> Function:
    function, old = body.function, signature_of(body.graph)
    assert function
    params = (body.graph[value] for value in _dropped(function.params, param))
    nodes = [attrs.evolve(node, attrs=node.attrs | {"index": position}) for position, node in enumerate(params)]
    nodes += (node for node in body if node.op != "_Arg")
    graph = rebuilt(body, nodes, attrs.evolve(old, outputs=dict(_dropped(list(old.outputs.items()), result))))
    inputs, outputs = _dropped(function.definition.inputs, param), _dropped(function.definition.outputs, result)
    return attrs.evolve(
        function, definition=attrs.evolve(function.definition, inputs=inputs, outputs=outputs), graph=graph
    )


def _caller_without(node: Node, param: int | None, result: int | None) -> Node:
    values = node.attrs.without("_output_shapes", "_read_only_resource_inputs")
    for name, position in [("Tin", param), ("T", param), ("Tout", result), ("output_shapes", result)]:
        if isinstance(values.get(name), tuple):
            values |= {name: _dropped(values[name], position)}
    slot = param if param is None or node.op not in calls.BRANCHES else param + 1
    return attrs.evolve(node, inputs=_dropped(node.inputs, slot), attrs=values)


def _dropped(items: Sequence[T], position: int | None) -> tuple[T, ...]:
    return tuple(item for n, item in enumerate(items) if n != position)
