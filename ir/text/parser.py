"""Text as a module."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import attrs

from passman.ir.attributes import Attrs
from passman.ir.caching import bulk_allocation
from passman.ir.device import DeviceName
from passman.ir.errors import ModelError, suggest
from passman.ir.graph import NO_DEVICE, Graph, Node, Signature, Value
from passman.ir.module import CALL, Function, Module
from passman.ir.ops import ArgDef, AttrDef, OpDef
from passman.ir.origins import NodeOrigin, Origin
from passman.ir.text.implied import Typing, in_dependency_order, parameter_attrs
from passman.ir.text.values import parse_attrs, parse_dtype, parse_shape, parse_value, present
from passman.ir.text.words import HEADER, LIST_KIND, VERSION, Cursor
from passman.ir.types import Shape

_DEVICE = re.compile(r"/[A-Za-z0-9_/:*]*[A-Za-z0-9_*]")
_PORT = re.compile(r":[0-9]{1,9}(?![0-9])")
_NO_ATTRS = Attrs()


@bulk_allocation()
def parse(text: str, *, custom_ops: Iterable[OpDef] = ()) -> Module:
    """The module that a text describes. A fault raises `ModelError` with its line and column.

    Names must be defined, in any order. Whether the nodes suit their ops is for `verify` to say.
    """
    return _Parser(text.removeprefix("\ufeff"), custom_ops).module()


@attrs.define
class _Draft:
    """A graph whose nodes have only the attributes that the text gave."""

    nodes: dict[str, Node] = attrs.Factory(dict)
    signatures: dict[str, Signature] = attrs.Factory(dict)
    exports: dict[str, str] = attrs.Factory(dict)
    mentions: dict[str, int] = attrs.Factory(dict)  # where each name was first used


class _Parser:
    def __init__(self, text: str, custom_ops: Iterable[OpDef]) -> None:
        self.cursor = Cursor(text)
        self.draft = _Draft()
        self.given_ops = {op.name: op for op in custom_ops}
        self.ops: dict[str, OpDef] = {}
        self.functions: dict[str, tuple[Function, _Draft]] = {}
        self.exported_functions: set[str] = set()
        self.custom_gradients: set[str] = set()
        self.presumed_fetches: set[str] = set()
        self.origin: object = None

    def module(self) -> Module:
        while self.cursor.skip_lines():
            self._statement(is_top=True)
        outline = Module(
            functions={name: function for name, (function, _) in self.functions.items()},
            exported_functions=frozenset(self.exported_functions),
            custom_ops=self.ops | self.given_ops,
            origin=self.origin,
            custom_gradients=frozenset(self.custom_gradients),
            presumed_fetches=frozenset(self.presumed_fetches),
        )
        drafts = [(None, self.draft), *((name, draft) for name, (_, draft) in self.functions.items())]
        return outline.with_graphs({name: self._finish(draft, outline) for name, draft in drafts})

    def _finish(self, draft: _Draft, outline: Module) -> Graph:
        for name, position in draft.mentions.items():
            if name not in draft.nodes:
                raise self.cursor.error(f"there is no node {name!r}{suggest(name[:200], draft.nodes)}", position)
        typing, nodes = Typing(outline.op), draft.nodes
        for node in in_dependency_order(list(nodes.values())):
            values = typing.complete(node)
            nodes[node.name] = Node(node.name, node.op, node.inputs, node.controls, values, node.device, node.origin)
        return Graph(tuple(nodes.values()), draft.signatures, draft.exports)

    # Statements

    def _statement(self, is_top: bool) -> tuple[list[Value], tuple[str, ...]] | None:
        """Read one statement. A `return` gives its results and targets."""
        cursor, returned = self.cursor, None
        start, word = cursor.position, cursor.name("a node's name or a keyword")
        if cursor.take("="):
            self._define(self.draft.nodes, word, self._node(word), start)
        elif word == "signature":
            self._define(self.draft.signatures, cursor.name(), self._signature(), start)
        elif word == "export" or (word == "fetch" and is_top):
            self._exports(is_presumed=word == "fetch")
        elif word == "return" and not is_top:
            returned = self._return()
        elif word == "func" and is_top:
            function, draft = self._function()
            self._define(self.functions, function.name, (function, draft), start)
        elif word == "op" and is_top:
            op, _ = self._definition()
            self._define(self.ops, op.name, op, start)
        elif word == "custom_gradient" and is_top:
            while cursor.take("@"):
                self.custom_gradients.add(cursor.name())
                cursor.take(",")
        elif word == "producer" and is_top:
            if not -(2**31) <= (producer := cursor.integer()) < 2**31:
                raise cursor.error("this is no GraphDef version", start)
            self.origin = Origin(producer=producer)
        elif word == HEADER and is_top:
            if (version := cursor.integer("a version")) != VERSION:
                raise cursor.error(f"this is version {version} of the text form, and passman reads {VERSION}", start)
        else:
            raise cursor.expected("'='")
        cursor.end_line()
        return returned

    def _define(self, table: dict[str, Any], name: str, item: object, position: int) -> None:
        if name in table:
            raise self.cursor.error(f"{name!r} is defined twice", position)
        table[name] = item

    def _node(self, name: str) -> Node:
        cursor = self.cursor
        op = cursor.name("an op")
        inputs = tuple([self._value() for _ in cursor.items("(", ")")])
        said, device = self._decoration()
        controls, origin = self._controls(), None
        if cursor.keyword("outputs"):
            origin = NodeOrigin(op, output_names=tuple([cursor.string() for _ in cursor.items("(", ")")]))
        if cursor.take("::"):
            said["_output_shapes"] = self._annotation()
        elif cursor.take(":"):
            self._annotation()
        return Node(name, op, inputs, controls, Attrs(said) if said else _NO_ATTRS, device, origin)

    def _signature(self) -> Signature:
        cursor = self.cursor
        inputs: dict[str, Value] = {}
        outputs: dict[str, Value] = {}
        shapes: dict[str, Shape] = {}
        for _ in cursor.items("(", ")"):
            key = self._binding(inputs)
            if cursor.take(":"):
                shapes[key] = parse_shape(cursor)
        cursor.expect("->")
        for _ in cursor.items("(", ")"):
            self._binding(outputs)
        return Signature(inputs, outputs, self._controls(), shapes)

    def _binding(self, table: dict[str, Value]) -> str:
        """`key = value`, or a value that is its own key."""
        cursor = self.cursor
        start, key = cursor.position, cursor.name()
        if not cursor.take("="):
            cursor.position = start
            key = str(value := self._value())
            self._define(table, key, value, start)
        elif not cursor.take("?"):
            self._define(table, key, self._value(), start)
        return key

    def _exports(self, is_presumed: bool) -> None:
        cursor = self.cursor
        while True:
            if cursor.take("@"):
                self.exported_functions.add(cursor.name())
            else:
                start, first = cursor.position, cursor.name()
                if not cursor.take("="):
                    cursor.position = start
                self.draft.exports[first] = self._mention()
                if is_presumed:
                    self.presumed_fetches.add(first)
            if not cursor.take(","):
                return

    def _return(self) -> tuple[list[Value], tuple[str, ...]]:
        results = [self._value()] if self.cursor.at_name() else []
        while self.cursor.take(","):
            results.append(self._value())
        return results, self._controls()

    # Functions and ops

    def _function(self) -> tuple[Function, _Draft]:
        cursor, top, start = self.cursor, self.draft, self.cursor.position
        definition, params = self._definition()
        values = present(parse_attrs(cursor)) if cursor.keyword("with") else _NO_ATTRS
        cursor.expect("{")
        draft = self.draft = _Draft()
        returned = None
        while not returned and cursor.skip_lines() and not cursor.at("}"):
            last = cursor.position
            returned = self._statement(is_top=False)
        cursor.skip_lines()
        cursor.expect("}")
        self.draft = top
        if returned:
            results, targets = returned
            if len(results) != len(definition.outputs):
                raise cursor.error(f"the header has {len(definition.outputs)} results, not {len(results)}", last)
            body, draft.nodes = draft.nodes, {}
            for node in (*params, *body.values()):
                self._define(draft.nodes, node.name, node, start)
            outputs = {arg.name: value for arg, value in zip(definition.outputs, results, strict=True)}
            call = Signature({node.name: node.output() for node in params}, outputs, targets)
            self._define(draft.signatures, CALL, call, last)
        elif CALL not in draft.signatures:
            raise cursor.error(f"the function {definition.name!r} has no return", start)
        return Function(definition, Graph(), values), draft

    def _definition(self) -> tuple[OpDef, list[Node]]:
        """A header, and the nodes that its parameters stand for in a function."""
        cursor = self.cursor
        name, (specs, defaults) = cursor.name(), self._generics()
        inputs, params = [], list[Node]()
        for _ in cursor.items("(", ")"):
            inputs.append(arg := self._argument())
            said, device = self._decoration()
            params.append(Node(arg.name, "_Arg", attrs=Attrs(parameter_attrs(arg, len(params)) | said), device=device))
        cursor.expect("->")
        outputs = [self._argument() for _ in cursor.items("(", ")")]
        flags = {"is_stateful": cursor.keyword("stateful"), "is_commutative": cursor.keyword("commutative")}
        return OpDef(name, tuple(inputs), tuple(outputs), specs, Attrs(defaults), **flags), params

    def _generics(self) -> tuple[dict[str, AttrDef], dict[str, Any]]:
        cursor = self.cursor
        specs: dict[str, AttrDef] = {}
        defaults: dict[str, Any] = {}
        for _ in cursor.items("<", ">") if cursor.at("<") else ():
            name = cursor.name()
            if cursor.take(":"):
                kind = cursor.match(LIST_KIND) or cursor.name("an attribute's type")
                allowed = [parse_value(cursor) for _ in cursor.items("(", ")")] if cursor.keyword("in") else []
                specs[name] = AttrDef(kind, tuple(allowed))
            if cursor.take("="):
                defaults[name] = parse_value(cursor)
        return specs, defaults

    def _argument(self) -> ArgDef:
        cursor = self.cursor
        name = cursor.name()
        cursor.expect(":")
        is_ref, count, dtype = cursor.keyword("ref"), "", None
        variable = self._variable()
        if variable and cursor.take("*"):
            count, variable = variable, self._variable()
        if not variable and not cursor.at("list") and not cursor.take("?"):
            dtype, variable = parse_dtype(cursor), self._variable()
        listed = self._variable() if cursor.keyword("list") else ""
        if cursor.at("["):
            parse_shape(cursor)
        return ArgDef(name, dtype, type_attr=variable, number_attr=count, type_list_attr=listed, is_ref=is_ref)

    def _variable(self) -> str:
        return self.cursor.name() if self.cursor.take("$") else ""

    # Parts of a line

    def _mention(self) -> str:
        start, name = self.cursor.position, self.cursor.name("a node's name")
        self.draft.mentions.setdefault(name, start)
        return name

    def _value(self) -> Value:
        node, port = self._mention(), self.cursor.match(_PORT)
        return Value(node, int(port[1:]) if port else 0)

    def _controls(self) -> tuple[str, ...]:
        names = []
        while self.cursor.take("^"):
            names.append(self._mention())
        return tuple(names)

    def _decoration(self) -> tuple[dict[str, Any], DeviceName]:
        cursor = self.cursor
        said = parse_attrs(cursor) if cursor.at("{") else {}
        if not cursor.take("@"):
            return said, NO_DEVICE
        start, text = cursor.position, cursor.match(_DEVICE) or cursor.string("a device such as /device:GPU:0")
        try:
            return said, DeviceName.parse(text)
        except ModelError as error:
            raise cursor.error(error.cause, start) from None

    def _annotation(self) -> tuple[Shape, ...]:
        cursor, shapes = self.cursor, list[Shape]()
        while not shapes or cursor.take(","):
            if not cursor.take("?"):
                parse_dtype(cursor)
            shapes.append(parse_shape(cursor) if cursor.at("[") else Shape())
        return tuple(shapes)
