"""A module as text."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from passman.ir.attributes import Attrs
from passman.ir.device import DeviceName
from passman.ir.graph import Node, Signature, Value
from passman.ir.module import CALL, Body, Function, Module
from passman.ir.ops import ArgDef, OpDef
from passman.ir.origins import PRODUCER, NodeOrigin, producer_of
from passman.ir.text.implied import Typing, difference, in_dependency_order, parameter_attrs
from passman.ir.text.values import spell_attrs, spell_value
from passman.ir.text.words import HEADER, LIST_KIND, VERSION, quote, spell_name
from passman.ir.types import Shape, TensorType
from passman.ir.verifier import problems

_WIDTH = 120  # past which a list in a header takes a line for each item
_MOST_TYPES = 1000  # outputs of one node that are annotated


def to_text(
    module: Module,
    *,
    elide: bool = False,
    types: bool = True,
    sort: bool = True,
    header: bool = True,
    function: str | None = None,
) -> str:
    """The module in the form that `parse` reads. A broken module prints too, without types.

    `elide` hides large constants, and the text then no longer parses. `types` annotates nodes with what inference
    finds. `sort` puts nodes in dependency order. `function` prints that function alone.
    """
    return "".join(
        f"{line}\n" for line in lines(module, elide=elide, types=types, sort=sort, header=header, function=function)
    )


def lines(
    module: Module, *, elide: bool, function: str | None, types: bool = True, sort: bool = True, header: bool = True
) -> Iterator[str]:
    """The statements of `to_text`, made as they are needed."""
    types = types and _is_sound(module)
    if function is not None:
        yield from _Printer(module.body(function), elide, types, sort).function()
        return
    top = _Printer(module.body(), elide, types, sort)
    sections = [
        _preamble(module, header),
        (f"op {_definition(op, elide)}" for op in module.custom_ops.values()),
        top.nodes(),
        _interface(module.body(), module.graph.signatures),
        *(_Printer(body, elide, types, sort).function() for body in module.bodies()[1:]),
    ]
    is_first = True
    for section in sections:
        for position, line in enumerate(section):
            if not position and not is_first:
                yield ""
            is_first = False
            yield line


class _Printer:
    def __init__(self, body: Body, elide: bool, types: bool, sort: bool) -> None:
        self.body, self.elide, self.types, self.sort = body, elide, types, sort

    def nodes(self, params: Sequence[Node] = ()) -> Iterator[str]:
        hidden = {node.name for node in params}
        rest = [node for node in self.body.graph if node.name not in hidden]
        typing, ordered = Typing(self.body.module.op), in_dependency_order([*params, *rest])
        said = {id(node): typing.said(node) for node in ordered}
        for node in ordered[len(params) :] if self.sort else rest:
            yield self._node(node, said[id(node)])

    def function(self) -> Iterator[str]:
        function = self.body.function
        assert function
        signatures, params = dict(function.graph.signatures), _plain_params(function)
        inputs = outputs = None
        if params is not None:
            del signatures[CALL]
            inputs = [
                self._shape(node.output())
                + self._decoration(node, difference(node.attrs, parameter_attrs(arg, position)))
                for position, (arg, node) in enumerate(zip(function.definition.inputs, params, strict=True))
            ]
            outputs = list(map(self._shape, function.results))
        values = f" with {spell_attrs(function.attrs, self.elide)}" if function.attrs else ""
        yield f"func {_definition(function.definition, self.elide, inputs, outputs)}{values} {{"
        yield from (f"  {line}" for line in self.nodes(params or ()))
        yield from ("  " + line.replace("\n", "\n  ") for line in _interface(self.body, signatures))
        if params is not None:
            yield f"  return {', '.join(map(_value, function.results))}".rstrip() + _controls(function.targets)
        yield "}"

    def _node(self, node: Node, said: Attrs) -> str:
        types, mark = self._types(node), ":"
        if types and said.get("_output_shapes") == tuple(found.shape for found in types):
            said, mark = said.without("_output_shapes"), "::"
        elif node.op == "Const":
            types = []  # its value says the same
        line = f"{spell_name(node.name)} = {spell_name(node.op)}({', '.join(map(_value, node.inputs))})"
        line += self._decoration(node, said) + _controls(node.controls)
        if isinstance(node.origin, NodeOrigin) and node.origin.output_names:
            line += f" outputs({', '.join(map(quote, node.origin.output_names))})"
        return f"{line} {mark} {', '.join(map(str, types))}" if types else line

    def _decoration(self, node: Node, said: Mapping[str, Any]) -> str:
        return (f" {spell_attrs(said, self.elide)}" if said else "") + _device(node.device)

    def _types(self, node: Node) -> list[TensorType]:
        ports = self.body.ports(node) if self.types else None
        if ports is None or len(ports.outputs) > _MOST_TYPES:
            return []
        return [self.body.type(node.output(port)) for port in range(len(ports.outputs))]

    def _shape(self, value: Value) -> str:
        shape = self.body.type(value).shape if self.types else Shape()
        return "" if shape.dims is None else str(shape)


def _is_sound(module: Module) -> bool:
    with contextlib.suppress(Exception):  # a faulty pass can put anything in a node, and printing is how it is found
        return not any(problem.fatal for problem in problems(module))
    return False


def _plain_params(function: Function) -> list[Node] | None:
    """The parameters' nodes, if the header and a `return` say all that there is to the function's signature."""
    definition, graph, call = function.definition, function.graph, function.graph.signatures.get(CALL)
    if call is None or call.shapes or list(call.outputs) != [arg.name for arg in definition.outputs]:
        return None
    if list(call.inputs.items()) != [(arg.name, Value(arg.name)) for arg in definition.inputs]:
        return None
    params = [graph[name] for name in call.inputs if name in graph]
    is_plain = len(params) == len(call.inputs) and all(n.op == "_Arg" and not n.inputs + n.controls for n in params)
    return params if is_plain else None


def _preamble(module: Module, header: bool) -> Iterator[str]:
    if header:
        yield f"{HEADER} {VERSION}"
    if (producer := producer_of(module)) != PRODUCER:
        yield f"producer {producer}"


def _interface(body: Body, signatures: Mapping[str, Signature]) -> Iterator[str]:
    for name, signature in signatures.items():
        inputs = [_binding(key, value, signature.shapes.get(key)) for key, value in signature.inputs.items()]
        inputs += (f"{spell_name(k)} = ?: {s}" for k, s in signature.shapes.items() if k not in signature.inputs)
        outputs = [_binding(key, value) for key, value in signature.outputs.items()]
        yield f"signature {spell_name(name)}{_list(inputs)} -> {_list(outputs)}{_controls(signature.targets)}"
    module, exports = body.module, body.graph.exports
    presumed = module.presumed_fetches if body.name is None else frozenset()
    spelt = {
        first: spell_name(first) + (f" = {spell_name(now)}" if now != first else "") for first, now in exports.items()
    }
    yield from _statements("export", (spelt[first] for first in sorted(exports) if first not in presumed))
    yield from _statements("fetch", (spelt[first] for first in sorted(exports) if first in presumed))
    if body.name is None:
        yield from _statements("export", _references(module.exported_functions))
        yield from _statements("custom_gradient", _references(module.custom_gradients))


def _references(functions: Collection[str]) -> list[str]:
    return [f"@{spell_name(name)}" for name in sorted(functions)]


def _statements(keyword: str, items: Iterable[str]) -> Iterator[str]:
    line = ""
    for item in items:
        if line and len(line) + len(item) + 2 > _WIDTH:
            yield line
            line = ""
        line = f"{line}, {item}" if line else f"{keyword} {item}"
    if line:
        yield line


def _definition(op: OpDef, elide: bool, inputs: list[str] | None = None, outputs: list[str] | None = None) -> str:
    """`inputs` and `outputs` hold what to add after each argument."""
    generics = []
    for name, spec in op.attrs.items():
        kind = spec.type if LIST_KIND.fullmatch(spec.type) else spell_name(spec.type)
        generics.append(
            f"{spell_name(name)}: {kind}"
            + (f" in {spell_value(spec.allowed, elide)}" if spec.allowed else "")
            + (f" = {spell_value(op.defaults[name], elide)}" if name in op.defaults else "")
        )
    generics += (f"{spell_name(k)} = {spell_value(v, elide)}" for k, v in op.defaults.items() if k not in op.attrs)
    takes, gives = (
        _list([_argument(arg) + tail for arg, tail in zip(args, tails or [""] * len(args), strict=True)])
        for args, tails in [(op.inputs, inputs), (op.outputs, outputs)]
    )
    flags = " stateful" * op.is_stateful + " commutative" * op.is_commutative
    return f"{spell_name(op.name)}{'<' + ', '.join(generics) + '>' if generics else ''}{takes} -> {gives}{flags}"


def _argument(arg: ArgDef) -> str:
    element = [
        str(arg.dtype or ""),
        arg.type_attr and f"${spell_name(arg.type_attr)}",
        arg.type_list_attr and f"list ${spell_name(arg.type_list_attr)}",
    ]
    count = arg.number_attr and f"${spell_name(arg.number_attr)} * "
    return f"{spell_name(arg.name)}: {'ref ' * arg.is_ref}{count}{' '.join(filter(None, element)) or '?'}"


def _list(items: Sequence[str]) -> str:
    is_long = len(items) > 1 and sum(len(item) + 2 for item in items) > _WIDTH
    return "(\n" + "".join(f"    {item},\n" for item in items) + ")" if is_long else f"({', '.join(items)})"


def _binding(key: str, value: Value, shape: Shape | None = None) -> str:
    """A key that is only the tensor's own name is left out."""
    name = "" if key == str(value) else f"{spell_name(key)} = "
    return name + _value(value) + ("" if shape is None else f": {shape}")


def _value(value: Value) -> str:
    return f"{spell_name(value.node)}:{value.port}" if value.port else spell_name(value.node)


def _controls(names: Iterable[str]) -> str:
    return "".join(f" ^{spell_name(name)}" for name in names)


def _device(device: DeviceName) -> str:
    if not device:
        return ""
    text = str(device) + (f"/device:*:{device.id}" if device.type is None and device.id is not None else "")
    return f" @{text if text.isascii() and text.isprintable() else quote(text)}"
