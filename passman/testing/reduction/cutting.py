"""Steps that take nodes out. What still reads one gets a stand-in with the value that it had."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import attrs

from passman.evaluation import Array
from passman.ir import Attrs, Body, DType, Graph, Node, Shape, Signature, Tensor, Value, index
from passman.ir.dataflow.frames import frames
from passman.testing.reduction.specimen import Specimen, is_source, signature_of, sources_of, values_read

_FEW = 80  # nodes in a body, up to which it pays to try something for each


def outside_step(specimen: Specimen) -> Iterator[Specimen]:
    """Keep only what the step needs."""
    module = attrs.evolve(specimen.module, exported_functions=frozenset())
    graph, step = module.graph, signature_of(module.graph)
    needed = index.names(graph, index.ancestors(graph, step.roots))
    yield specimen.with_module(module).with_body(module.body(), map(graph.__getitem__, needed))


def stretches(specimen: Specimen) -> Iterator[Specimen]:
    """Halves, then quarters and so on, of each body in dependency order."""
    for body in specimen.module.bodies():
        names = [node.name for node in index.in_order(body.graph) if not is_source(node) and node.op != "_Arg"]
        length = len(names)
        while length:
            for start in reversed(range(0, len(names), length)):
                yield from _without(specimen, body, names[start : start + length])
            length = 0 if length == 1 or len(names) > _FEW * length else (length + 1) // 2


def regions(specimen: Specimen) -> Iterator[Specimen]:
    """Whole loops, and all before or after one node. These take out control flow, which cannot go piece by piece."""
    for body in specimen.module.bodies():
        graph = body.graph
        nests = _nests(graph)
        for loop in sorted(set(nests.values()) - {()}):
            yield from _without(specimen, body, (name for name, its in nests.items() if its[: len(loop)] == loop))
        for node in graph if len(graph) <= _FEW else ():
            before, after = index.ancestors(graph, [node.name]), index.descendants(graph, [node.name])
            for chosen in () if is_source(node) else (~before, before, after):
                yield from _without(specimen, body, index.names(graph, chosen))


def first_trips(specimen: Specimen) -> Iterator[Specimen]:
    """Straight code in place of a Switch/Merge loop: its body, run once."""
    for body in specimen.module.bodies():
        nests = _nests(body.graph)
        for loop in sorted(set(nests.values()) - {()}):
            inside = {name for name, its in nests.items() if its == loop}
            yield specimen.with_body(body, _straightened(body.graph, inside))


def _nests(graph: Graph) -> dict[str, tuple[str, ...]]:
    return {node.name: frames(graph).nest(frame) for node, frame in zip(graph, frames(graph).of_node, strict=True)}


def _straightened(graph: Graph, inside: set[str]) -> Iterator[Node]:
    merges = (graph[name] for name in inside if graph[name].op == "Merge")
    backs = {node.name: node.inputs[-1] for node in merges if graph[node.inputs[-1]].op == "NextIteration"}
    switches = {name for name in inside if graph[name].op == "Switch" and graph[name].inputs[0].node in backs}
    for node in graph:
        inputs = tuple(Value(value.node) if value.node in switches else value for value in node.inputs)
        if node.name in inside and node.op == "Exit" and inputs[0].node in switches:
            inputs = (backs[graph[inputs[0]].inputs[0].node],)
        is_plumbing = node.op in ("Enter", "Exit", "NextIteration") or node.name in backs or node.name in switches
        if node.name in inside and is_plumbing:
            yield Node(node.name, "Identity", inputs[:1], node.controls, Attrs({"T": node.attrs["T"]}))
        else:
            yield attrs.evolve(node, inputs=inputs)


def _without(specimen: Specimen, body: Body, names: Iterable[str]) -> Iterator[Specimen]:
    graph, old = body.graph, signature_of(body.graph)
    gone = {name for name in names if not is_source(graph[name]) and graph[name].op != "_Arg"}
    arrays = _stand_in_values(specimen, body, gone)
    stand_ins = {value: _stand_in(body, value, array) for value, array in arrays.items()}
    moved = {value: node.output() for value, node in stand_ins.items()}

    def rewired(node: Node) -> Node:
        if gone.isdisjoint(sources_of(node)):
            return node
        inputs = tuple(moved.get(value, value) for value in node.inputs)
        return attrs.evolve(node, inputs=inputs, controls=_survivors(body, node.controls, gone))

    nodes = [*stand_ins.values(), *(rewired(node) for node in graph if node.name not in gone)]
    signature, feeds = attrs.evolve(old, targets=_survivors(body, old.targets, gone)), {}
    if body.name:
        signature = attrs.evolve(signature, outputs={key: moved.get(v, v) for key, v in old.outputs.items()})
    else:
        signature = _top_signature(body, signature, nodes, gone, moved)
        feeds = {moved[value].node: array for value, array in arrays.items()}
    if gone and (body.name or signature.roots):
        yield specimen.with_body(body, nodes, signature, feeds)


def _stand_in_values(specimen: Specimen, body: Body, gone: set[str]) -> dict[Value, Array]:
    """The values that cross the cut. A node whose value is no array, such as a tensor list, is taken out of `gone`."""
    pending = [value for node in body if node.name not in gone for value in node.inputs]
    pending += body.function.results if body.function else ()
    arrays = {}
    while pending:
        value = pending.pop()
        if value.node in gone and value not in arrays:
            if (array := specimen.value(body, value)) is None:
                gone.remove(value.node)
                pending += body.graph[value].inputs
            else:
                arrays[value] = array
    return {value: array for value, array in arrays.items() if value.node in gone}


def _stand_in(body: Body, value: Value, array: Array) -> Node:
    name, dtype = f"{value.node}_at_{value.port}" if value.port else value.node, DType.of(array.dtype)
    if body.name:
        return Node(name, "Const", attrs=Attrs({"dtype": dtype, "value": Tensor.of(array)}))
    known = body.type(value).shape  # the pass should see no more of it than it did
    shape = known if known.rank == array.ndim else Shape(array.shape)
    return Node(name, "Placeholder", attrs=Attrs({"dtype": dtype, "shape": shape}))


def _survivors(body: Body, awaited: Iterable[str], gone: set[str]) -> tuple[str, ...]:
    """Who waited for a node that is gone waits for what it waited for, so that effects stay in order."""
    seen, pending = dict[str, None](), list(awaited)[::-1]
    while pending:
        if (name := pending.pop()) not in seen:
            seen[name] = None
            pending += body.graph[name].controls if name in gone else ()
    return tuple(name for name in seen if name not in gone)


def _top_signature(
    body: Body, old: Signature, nodes: list[Node], gone: set[str], moved: Mapping[Value, Value]
) -> Signature:
    """Feed the stand-ins, and fetch what only the nodes that are gone had read."""
    graph, still_read = body.graph, {name for node in nodes for name in sources_of(node)}
    needed = gone.intersection(index.names(graph, index.ancestors(graph, signature_of(graph).roots)))
    orphans = {name for name in graph.ids.keys() - gone - still_read if not is_source(graph[name])} - set(old.roots)
    readers = [node for node in graph if node.name in needed]
    outputs = {key: value for key, value in old.outputs.items() if value.node not in gone}
    outputs |= {str(value): value for node in readers for value in node.inputs if value.node in orphans}
    targets = (*old.targets, *(name for node in readers for name in node.controls if name in orphans))
    inputs = {key: value for key, value in old.inputs.items() if value.node not in gone}
    inputs |= {value.node: value for value in moved.values()}
    return Signature(inputs, outputs, tuple(dict.fromkeys(targets)), old.shapes)


def bypasses(specimen: Specimen) -> Iterator[Specimen]:
    """Let the readers of a value read another of its type: one of its node's inputs, or for a source any other."""
    for body in specimen.module.bodies():
        read = [*(body.function.params if body.function else ()), *values_read(body.graph)]
        values = list(dict.fromkeys(read)) if len(body.graph) <= _FEW else []
        types = {value: _type(specimen, body, value) for value in values}
        for old in reversed(values):
            node = body.graph[old]
            others = node.inputs or [value for value in values if not body.graph[value].inputs]
            for new in others:
                if new != old and types[new] == types[old]:
                    yield _redirected(specimen, body, old, new)


def _type(specimen: Specimen, body: Body, value: Value) -> object:
    array = specimen.value(body, value)
    return body.dtype(value), None if array is None else array.shape


def _redirected(specimen: Specimen, body: Body, old: Value, new: Value) -> Specimen:
    signature = signature_of(body.graph)
    outputs = {key: new if value == old else value for key, value in signature.outputs.items()}
    nodes = [attrs.evolve(node, inputs=tuple(new if v == old else v for v in node.inputs)) for node in body]
    read = {value.node for node in nodes for value in node.inputs} | {value.node for value in outputs.values()}
    gone = set() if old.node in read or body.graph[old].op == "_Arg" else {old.node}
    nodes = [attrs.evolve(n, controls=_survivors(body, n.controls, gone)) for n in nodes if n.name not in gone]
    targets = _survivors(body, signature.targets, gone)
    return specimen.with_body(body, nodes, attrs.evolve(signature, outputs=outputs, targets=targets))
