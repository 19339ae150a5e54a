"""Nodes on the wire. A graph names a value `node:port`, a function `node:argument:position`; the IR, a `Value`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from google.protobuf.unknown_fields import UnknownFieldSet

from passman.ir.attributes import Attribute, Attrs
from passman.ir.device import DeviceName
from passman.ir.errors import ModelError
from passman.ir.graph import NO_DEVICE, Node, Value
from passman.ir.ops import OpDef
from passman.ir.origins import NodeOrigin
from passman.ir.wire.attributes import decode_entry, encode_entries, encode_entry
from passman.ir.wire.schema import Message
from passman.ir.wire.weights import Weights, is_large

OpLookup: TypeAlias = Callable[[str], OpDef | None]


class Memo(dict[Any, Any]):
    """A dictionary that computes what it lacks. Mapping its `__getitem__` over many keys stays in C."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __missing__(self, key: Any) -> Any:
        value = self[key] = self.compute(key)
        return value


class NodeReader:
    """Decodes the nodes of one file, sharing equal attribute sets."""

    def __init__(self, op: OpLookup, weights: Weights) -> None:
        self._op = op
        self._entries = Memo(decode_entry)
        self._entries.update({stub: (name, tensor, None) for stub, (name, tensor) in weights.by_stub.items()})
        self._forms = Memo(self._decode_form)
        self._devices = Memo(lambda text: DeviceName.parse(text) if text else NO_DEVICE)

    def attrs(self, entries: Iterable[bytes]) -> Attrs:
        values: dict[str, Attribute] = {}
        spelling: dict[str, bytes] = {}
        for name, value, written in map(self._entries.__getitem__, entries):
            values[name] = value
            if written is not None:
                spelling[name] = written
        return Attrs(dict(sorted(values.items())), spelling)

    def graph_nodes(self, messages: Iterable[Message]) -> list[Node]:
        irregular: set[str] = set()

        def parse(text: str) -> Value:
            if ":" not in text:
                return Value(text)
            value = Value.parse(text)
            if spell_in_graph(value) != text:
                irregular.add(text)
            return value

        values = Memo(parse).__getitem__
        return [self.node(message, values, irregular) for message in messages]

    def node(self, message: Message, value: Callable[[str], Value], irregular: set[str]) -> Node:
        """`value` parses an input, and adds to `irregular` a text that passman would write otherwise."""
        texts = message.input[:]
        try:
            op, values = self._forms[(message.op, *message.attr[:])]
            data, controls = _split(texts) if texts and "^" in "".join(texts) else (texts, ())
            inputs, device = tuple(map(value, data)), self._devices[message.device]
        except ModelError as error:
            error.node = message.name
            raise
        name, origin = message.name, None
        is_irregular = irregular and not irregular.isdisjoint(data)
        if is_irregular or len(UnknownFieldSet(message)):
            origin = NodeOrigin(op, _extra_fields(message), tuple(data) if is_irregular else ())
        return Node(name, op, inputs, controls, values, device, origin)

    def form(self, message: Message) -> tuple[str, Attrs]:
        form: tuple[str, Attrs] = self._forms[(message.op, *message.attr[:])]
        return form

    def _decode_form(self, key: tuple[Any, ...]) -> tuple[str, Attrs]:
        op, *entries = key
        definition, values = self._op(op), self.attrs(entries)
        return op, definition.with_defaults(values) if definition else values


class NodeWriter:
    """Encodes the nodes of one module, each distinct attribute set once."""

    def __init__(self, op: OpLookup, weights: Weights) -> None:
        self._op, self._weights = op, weights
        self._entries: dict[tuple[str, int], list[bytes]] = {}

    def write(
        self, node: Node, into: Message, spell: Callable[[Value], str], parse: Callable[[str], Value | None]
    ) -> None:
        texts = list(map(spell, node.inputs))
        origin = node.origin if isinstance(node.origin, NodeOrigin) else None
        if origin and origin.inputs and tuple(map(parse, origin.inputs)) == node.inputs:
            texts = list(origin.inputs)
        if node.controls:
            texts += (f"^{name}" for name in node.controls)
        message = into.add(name=node.name, op=node.op, input=texts, device=node.device.spelling, attr=self._attrs(node))
        if origin and origin.op == node.op:  # another op would make the recorded types wrong
            message.MergeFromString(origin.extra_fields)

    def _attrs(self, node: Node) -> list[bytes]:
        key = node.op, id(node.attrs)
        if key not in self._entries:
            defaults = definition.defaults if (definition := self._op(node.op)) else Attrs()
            try:
                self._entries[key] = encode_entries(node.attrs, defaults, self._encode)
            except ModelError as error:
                error.node = node.name
                raise
        return self._entries[key]

    def _encode(self, name: str, value: Attribute) -> bytes:
        return self._weights.stub(name, value) if is_large(value) else encode_entry(name, value)


def spell_in_graph(value: Value) -> str:
    return f"{value.node}:{value.port}" if value.port else value.node


def _split(texts: Sequence[str]) -> tuple[Sequence[str], tuple[str, ...]]:
    count = next((position for position, text in enumerate(texts) if text.startswith("^")), len(texts))
    for text in texts[count:]:
        if not text.startswith("^"):
            raise ModelError(f"its data input {text!r} comes after a control input")
    return texts[:count], tuple(text[1:] for text in texts[count:])


def _extra_fields(message: Message) -> bytes:
    """The fields that the IR does not hold. This empties the message."""
    for field in ("name", "op", "input", "device", "attr"):
        message.ClearField(field)
    return bytes(message.SerializeToString())
