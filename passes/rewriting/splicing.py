"""Put a copy of a function's body in the place of a call."""

from __future__ import annotations

import itertools

from passman.ir import Attrs, DeviceName, Editor, Graph, Node, Value, calls, facts, sequencing
from passman.ir.graph import COLOCATION_PREFIX
from passman.ir.module import CALL


def splice(edit: Editor, call: Node, graph: Graph) -> None:
    """Replace `call` by the nodes of `graph`.

    A call starts when all its inputs are ready, is dead if any of them is, and ends when all its effects are done. Two
    NoOps, `start` and `done`, keep that true of the copy. They are left out where nobody could tell.
    """
    body, signature = edit.body, graph.signatures[CALL]
    values, start = _enter(edit, call, list(signature.inputs.values()))
    nodes = [node for node in graph if node.output() not in values]
    names = _fresh_names(edit, call, nodes)
    effects = dict.fromkeys(node.name for node in nodes if calls.has_effects(body.module, node))
    is_conditional = sequencing.conditional(body.graph)[body.graph.ids[call.name]]

    def copied(value: Value) -> Value:
        return values.get(value) or Value(names[value.node], value.port)

    for node in nodes:
        controls = tuple(names[name] for name in node.controls if name in names)
        is_first = not controls and all(value in values for value in node.inputs)
        if (is_first and is_conditional) or node.name in effects:
            controls += start
        inputs, attrs, device = tuple(map(copied, node.inputs)), retied(node, names), _device(call, node)
        edit.insert(Node(names[node.name], node.op, inputs, controls, attrs, device, node.origin, node.lineage))

    last = (*(names[name] for name in dict.fromkeys([*signature.targets, *effects]) if name in names), *start)
    done = [edit.add("NoOp", name=f"{call.name}/done", controls=last, device=call.device)] if last else []
    edit.replace(edit.update(call, controls=done), *map(copied, signature.outputs.values()))


def _enter(edit: Editor, call: Node, params: list[Value]) -> tuple[dict[Value, Value], tuple[str, ...]]:
    """What stands for each parameter, and the `start` node if one is needed."""
    graph, sequenced = edit.body.graph, sequencing.sequenced(edit.body)
    values, awaited = dict(zip(params, call.inputs, strict=True)), list(call.controls)
    ports = edit.body.ports(call)
    assert ports
    for param, value, port in zip(params, call.inputs, ports.inputs, strict=True):
        if sequenced[graph.ids[value.node]]:
            # A control edge cannot name one output of a Switch, nor read a reference variable at the right time.
            name = f"{call.name}/{param.node}"
            argument = edit.add("Identity", value, name=name, controls=call.controls, device=call.device, T=port.dtype)
            values[param] = argument.output()
            awaited.append(argument.name)
    if not awaited:
        return values, ()
    return values, (edit.add("NoOp", name=f"{call.name}/start", controls=awaited, device=call.device).name,)


def _fresh_names(edit: Editor, call: Node, nodes: list[Node]) -> dict[str, str]:
    """Names under the call's own, or under the first variant of it that clashes with nothing."""
    scopes = itertools.chain([call.name], (f"{call.name}_inlined_{number}" for number in itertools.count(1)))
    choices = ({node.name: f"{scope}/{node.name}" for node in nodes} for scope in scopes)
    return next(names for names in choices if all(edit.fresh_name(name) == name for name in names.values()))


def retied(node: Node, names: dict[str, str]) -> Attrs:
    """The attributes of a copy, which is colocated only with other copies."""
    ties = tuple(COLOCATION_PREFIX + names[name] for name in node.colocated_with if name in names)
    return node.attrs | {"_class": ties} if ties else node.attrs.without("_class")


def _device(call: Node, node: Node) -> DeviceName:
    """A call by name runs wholly on its own device. A partitioned call only fills in what a node leaves open."""
    if call.op not in calls.PARTITIONED_CALLS:
        return call.device
    if not call.device:
        return node.device
    kind = call.device.type
    lacks_kernel = kind and facts.kernels(node.op) and not facts.find_kernel(node.op, node.attrs, kind)
    fits = node.device.type in (None, kind) and not lacks_kernel
    return node.device.filled_from(call.device if fits else call.device.address_space)
