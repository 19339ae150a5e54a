"""Point a call, or a forward call and its backward calls together, at other functions."""

from __future__ import annotations

from collections.abc import Sequence

from passman.ir import Body, DType, Editor, FuncRef, ModelError, Node, Value, calls, index
from passman.ir.ops import Ports


def retarget(edit: Editor, call: Node, function: str, inputs: Sequence[Value] | None = None) -> None:
    """Make a call in either spelling run another function."""
    ports, old = _ports(edit.body, call, function), edit.body.ports(call)
    values = call.attrs if old and _dtypes(ports) == _dtypes(old) else call.attrs.without("_read_only_resource_inputs")
    if call.op in calls.PARTITIONED_CALLS:
        takes, gives = _dtypes(ports)
        values |= {"f": FuncRef(function, call.attrs["f"].attrs), "Tin": takes, "Tout": gives}
    op = call.op if call.op in calls.PARTITIONED_CALLS else function
    edit.update(call, op=op, attrs=values, inputs=call.inputs if inputs is None else inputs)


def retarget_pair(
    edit: Editor, forward: Node, backwards: Sequence[Node], functions: tuple[str, str], public: int | None
) -> str | None:
    """Retarget a forward call and its backward calls, or change nothing and say why.

    A forward function returns `public` results and then what it saves. Its backward function takes those last.
    """
    body, graph = edit.body, edit.body.graph
    old, new = body.ports(forward), _ports(body, forward, functions[0])
    assert old
    was, gives = _dtypes(old)[1], _dtypes(new)[1]
    kept = next((n for n, (a, b) in enumerate(zip(was, gives, strict=False)) if a != b), min(len(was), len(gives)))
    saved = [forward.output(port) for port in range(kept if public is None else min(kept, public), len(was))]

    ours = {node.name for node in backwards}
    relays = [user for value in saved for user in index.users(graph, value) if user.name not in ours]
    for node in (forward, *relays):
        if _is_seen_from_outside(body, node, saved):
            return f"{node.name} shows what the forward function saves to the world outside"
    for relay in relays:
        if relay.op != "Identity" or any(user.name not in ours for user in index.users(graph, relay.name)):
            return f"{relay.name} reads what the forward function saves"

    def dtype(value: Value) -> DType | None:
        source = origin(body, value)
        return (*gives, None)[min(source.port, len(gives))] if source.node == forward.name else body.dtype(value)

    rewired = {}
    for node in backwards:
        takes, last = _dtypes(_ports(body, node, functions[1]))[0], origin(body, node.inputs[-1])
        more = (forward.output(last.port + 1 + n) for n in range(len(takes) - len(node.inputs)))
        rewired[node] = (*node.inputs, *more)[: len(takes)]
        if tuple(map(dtype, rewired[node])) != takes:
            return f"{functions[1]} does not take what {functions[0]} saves"

    retarget(edit, edit.update(forward, attrs=forward.attrs.without("_output_shapes")), functions[0])
    for node, inputs in rewired.items():
        retarget(edit, node, functions[1], inputs)
    for relay in relays:
        if (port := relay.inputs[0].port) < len(gives):
            edit.update(relay, attrs=relay.attrs.without("_output_shapes") | {"T": gives[port]})
        else:
            edit.remove(relay)
    return None


def origin(body: Body, value: Value) -> Value:
    """A value, or what it copies if it comes from an Identity."""
    node = body.graph[value]
    return node.inputs[0] if node.op == "Identity" else value


def _is_seen_from_outside(body: Body, node: Node, saved: list[Value]) -> bool:
    if node.op == "Identity":
        return node.name in body.graph.roots or node.name in body.graph.feeds
    signatures = body.graph.signatures.values()
    return any(value in saved for s in signatures for value in (*s.inputs.values(), *s.outputs.values()))


def _ports(body: Body, call: Node, function: str) -> Ports:
    callee = calls.callee(body.module, call)
    ports = callee and body.module.functions[function].definition.ports(callee.attrs)
    if not ports:
        cause = f"it does not give the attributes that {function} needs"
        raise ModelError(cause, node=call.name, function=body.name)
    return ports


def _dtypes(ports: Ports) -> tuple[tuple[DType, ...], tuple[DType, ...]]:
    return tuple(p.dtype for p in ports.inputs if p.dtype), tuple(p.dtype for p in ports.outputs if p.dtype)
