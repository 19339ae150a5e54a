"""Functions on the wire."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

import attrs

from passman.ir.attributes import AttrRef, Attrs, Opaque
from passman.ir.errors import ModelError, suggest
from passman.ir.formats.nodes import Memo, NodeReader, NodeWriter, OpLookup
from passman.ir.graph import Graph, Node, Signature, Value
from passman.ir.module import CALL, Function
from passman.ir.ops import ArgDef, OpDef, Port
from passman.ir.origins import FunctionOrigin, NodeOrigin
from passman.ir.types import TensorType
from passman.ir.wire import schema
from passman.ir.wire.attributes import DTYPES, decode_shape, encode_entries
from passman.ir.wire.op_defs import encode_op
from passman.ir.wire.schema import Message


class _Names:
    """Translates between values and the way that a function body spells them."""

    def __init__(self, params: Mapping[str, Value], outputs: Mapping[str, tuple[Port, ...] | None]) -> None:
        self.params, self.outputs = params, outputs
        self.param_names = {value: name for name, value in params.items()}
        # An unknown op's ports cannot be worked out, so they are numbered as they are met.
        self.unknown: defaultdict[str, list[str]] = defaultdict(list)

    def parse(self, text: str) -> Value | None:
        name, _, output = text.partition(":")
        if name in self.params:
            return self.params[name] if output in ("", "0") else None
        if name not in self.outputs or not output:
            return None
        ports = self.outputs[name]
        if ports is None:
            if output not in self.unknown[name]:
                self.unknown[name].append(output)
            return Value(name, self.unknown[name].index(output))
        arg, _, position = output.partition(":")
        first = next((port for port, spec in enumerate(ports) if spec.arg == arg), None)
        if first is None or not (position or "0").isdecimal():
            return None
        port = first + int(position or "0")
        is_one_tensor = position or first + 1 == len(ports) or ports[first + 1].arg != arg
        return Value(name, port) if is_one_tensor and port < len(ports) and ports[port].arg == arg else None

    def spell(self, value: Value) -> str:
        if value in self.param_names:
            return self.param_names[value]
        ports = self.outputs[value.node]
        if ports is not None:
            return f"{value.node}:{ports[value.port].arg}:{ports[value.port].position}"
        if value.port >= len(self.unknown[value.node]):
            raise ModelError("its op is unknown, so its outputs cannot be named in a function", node=value.node)
        return f"{value.node}:{self.unknown[value.node][value.port]}"


def read_function(message: Message, definition: OpDef, reader: NodeReader, op: OpLookup) -> Function:
    params = [_parameter(message, position, arg, reader) for position, arg in enumerate(definition.inputs)]
    outputs = {node.name: _outputs(op, *reader.form(node)) for node in message.node_def}
    names, irregular = _Names({node.name: node.output() for node in params}, outputs), set[str]()

    def parse(text: str) -> Value:
        value = names.parse(text)
        if value is None:
            raise ModelError(f"{text!r} names no value{suggest(text.partition(':')[0], outputs.keys() - {text})}")
        if names.spell(value) != text:
            irregular.add(text)
        return value

    values = Memo(parse).__getitem__
    nodes = [reader.node(node, values, irregular) for node in message.node_def]
    if missing := [arg.name for arg in definition.outputs if arg.name not in message.ret]:
        raise ModelError(f"nothing is returned for its result {missing[0]!r}")
    results = {arg.name: values(message.ret[arg.name]) for arg in definition.outputs}
    nodes = [
        _with_output_names(node, names.unknown[node.name]) if node.name in names.unknown else node for node in nodes
    ]

    message.ClearField("node_def")
    graph = Graph((*params, *nodes), {CALL: Signature(names.params, results, _targets(message))})
    return Function(definition, graph, reader.attrs(message.attr), _origin(message))


def write_function(function: Function, message: Message, writer: NodeWriter, op: OpLookup) -> None:
    if isinstance(function.origin, FunctionOrigin):
        message.MergeFromString(function.origin.header)
    graph, call = function.graph, function.graph.signatures[CALL]
    params = {arg.name: value for arg, value in zip(function.definition.inputs, function.params, strict=True)}
    names = _Names(params, {node.name: _outputs(op, node.op, node.attrs) for node in graph})
    names.unknown.update({n.name: list(n.origin.output_names) for n in graph if isinstance(n.origin, NodeOrigin)})

    _write_header(function, message)
    for node in graph:
        if node.output() not in names.param_names:
            writer.write(node, message.node_def, names.spell, names.parse)
    results = zip(function.definition.outputs, function.results, strict=True)
    earlier = dict(message.ret)
    message.ClearField("ret")
    for arg, value in results:
        is_same = arg.name in earlier and names.parse(earlier[arg.name]) == value
        message.ret[arg.name] = earlier[arg.name] if is_same else names.spell(value)
    if _targets(message) != call.targets:
        message.ClearField("control_ret")
        message.control_ret.update({name: name for name in call.targets})
        message.signature.control_output[:] = call.targets


def _origin(header: Message) -> FunctionOrigin:
    handles = (arg for arg in header.signature.input_arg if arg.handle_data)
    held = {a.name: [TensorType(DTYPES.get(h.dtype), decode_shape(h.shape)) for h in a.handle_data] for a in handles}
    return FunctionOrigin(header.SerializeToString(), held)


def without_handle_shapes(function: Function, params: Collection[str]) -> Function:
    """The function whose file no longer says what shapes these parameters hold."""
    if not isinstance(function.origin, FunctionOrigin):
        return function
    header = schema.shallow("FunctionDef").FromString(function.origin.header)
    for arg in (arg for arg in header.signature.input_arg if arg.name in params):
        arg.ClearField("handle_data")
    return attrs.evolve(function, origin=_origin(header))


def _write_header(function: Function, message: Message) -> None:
    if [arg.name for arg in message.signature.input_arg] != [arg.name for arg in function.definition.inputs]:
        message.ClearField("arg_attr")  # both are keyed by position
        message.ClearField("resource_arg_unique_id")
    signature = schema.shallow("OpDef").FromString(message.signature.SerializeToString())
    message.signature.CopyFrom(encode_op(function.definition, signature))
    message.attr[:] = encode_entries(function.attrs)
    for position, value in enumerate(function.params):
        entries = encode_entries(function.graph[value].attrs.without("T", "index"))
        if entries or position in message.arg_attr:
            message.arg_attr[position].attr[:] = entries


def _parameter(message: Message, position: int, arg: ArgDef, reader: NodeReader) -> Node:
    values = reader.attrs(message.arg_attr[position].attr) if position in message.arg_attr else Attrs()
    is_list = arg.number_attr or arg.type_list_attr
    dtype = Opaque(b"") if is_list else arg.dtype or AttrRef(arg.type_attr)
    return Node(arg.name, "_Arg", attrs=values | {"T": dtype, "index": position})


def _outputs(op: OpLookup, name: str, values: Attrs) -> tuple[Port, ...] | None:
    definition = op(name)
    ports = definition and definition.ports(values)
    return ports.outputs if ports else None


def _targets(message: Message) -> tuple[str, ...]:
    keys = dict.fromkeys([*message.signature.control_output, *sorted(message.control_ret)])
    return tuple(message.control_ret[key] for key in keys if key in message.control_ret)


def _with_output_names(node: Node, output_names: list[str]) -> Node:
    origin = node.origin if isinstance(node.origin, NodeOrigin) else NodeOrigin(node.op)
    return attrs.evolve(node, origin=attrs.evolve(origin, output_names=tuple(output_names)))
