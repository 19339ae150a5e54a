"""The editor: how a pass describes changes to one body."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import numpy.typing as npt

from passman.ir import index
from passman.ir.attributes import Attrs
from passman.ir.builder import complete_attrs, convert_attr, intended_op
from passman.ir.device import DeviceName
from passman.ir.errors import ModelError
from passman.ir.graph import NO_DEVICE, Graph, Node, Value
from passman.ir.module import Body, Function, Module
from passman.ir.ops import OpDef, Ports
from passman.ir.repair import Edits, apply
from passman.ir.tensor import Tensor
from passman.ir.traits import families
from passman.ir.types import DType

Operand: TypeAlias = Value | Node  # a node stands for its first output


class Editor:
    """Collects changes to a body, then applies them all at once and repairs every reference.

    `body` stays as it was, so a loop over it sees each original node once and no new ones. `node` and `resolve` give
    the edited view.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        self._edits = Edits()
        self._functions: dict[str, Function] = {}
        self._suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    # Reading

    def node(self, key: str | Operand) -> Node:
        """The latest version of a node, whether original or new."""
        name = _name(key)
        return self._edits.nodes.get(name) or self.body.graph[name]

    def resolve(self, value: Operand) -> Value:
        """What a reader of `value` will read instead."""
        return self._edits.resolve(_value(value))

    def is_removed(self, node: str | Operand) -> bool:
        return _name(node) in self._edits.removed

    def dtype(self, value: Operand) -> DType | None:
        port, ports = _value(value).port, self._ports(self.node(value))
        return ports.outputs[port].dtype if ports and port < len(ports.outputs) else None

    @property
    def new_functions(self) -> list[Function]:
        return list(self._functions.values())

    # Adding

    def add(
        self,
        op: str,
        /,
        *inputs: Operand,
        name: str | None = None,
        controls: Iterable[str | Operand] = (),
        device: DeviceName | str = NO_DEVICE,
        **attributes: Any,
    ) -> Node:
        """Add a node. Dtypes and counts are inferred from the inputs, and a name in use gets a suffix."""
        definition = self._new_op(op)
        values = complete_attrs(definition, list(map(self.dtype, inputs)), attributes) if definition else None
        return self.insert(
            Node(
                self.fresh_name(name or op.lstrip("_")),
                op,
                tuple(map(_value, inputs)),
                tuple(map(_name, controls)),
                Attrs(attributes) if values is None else values,
                DeviceName.parse(device) if isinstance(device, str) else device,
            )
        )

    def constant(self, values: Tensor | npt.ArrayLike, dtype: DType | npt.DTypeLike | None = None, **more: Any) -> Node:
        """Add a `Const`. Inside a Switch/Merge loop it needs `controls` that tie it to the loop's frame."""
        tensor = values if isinstance(values, Tensor) else Tensor.of(values, dtype)
        return self.add("Const", value=tensor, dtype=tensor.dtype, **more)

    def insert(self, node: Node) -> Node:
        """Add a ready-made node."""
        if self._is_taken(node.name):
            raise self._error(node, "this name is already in use")
        self._edits.nodes[node.name] = node
        self._edits.added.append(node.name)
        return node

    def define(self, function: Function) -> Function:
        """Add a function to the module."""
        self._functions[function.name] = function
        return function

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while self._is_taken(name):
            name = f"{wanted}_{next(self._suffixes[wanted])}"
        return name

    # Changing

    def update(self, node: str | Node, **changes: Any) -> Node:
        """Change a node's `op`, `inputs`, `controls`, `attrs` or `device`. It keeps its name and its users.

        Any other keyword sets that one attribute. A new op drops the attributes that it does not take.
        """
        old = self.node(node)
        if "name" in changes:
            raise self._error(old, "use `rename` to change a name")
        fields = {key: _CONVERTERS[key](changes.pop(key)) for key in _CONVERTERS if key in changes}
        new = attrs.evolve(old, **fields)
        if changes:
            known = self._op(new.op)
            given = {key: convert_attr(known, key, value) if known else value for key, value in changes.items()}
            new = attrs.evolve(new, attrs=new.attrs | given)
        if new.op != old.op and (definition := self._new_op(new.op)):
            foreign = [name for name in new.attrs if not name.startswith("_") and name not in definition.attrs]
            new = attrs.evolve(new, attrs=definition.with_defaults(new.attrs.without(*foreign)))
        if new == old:
            return old
        self._edits.nodes[new.name] = new
        return new

    def rename(self, node: str | Node, name: str) -> None:
        """Rename a node when the edit finishes, in signatures, collections and the object graph too."""
        if self._is_taken(name):
            raise self._error(self.node(node), f"the name {name!r} is already in use")
        self._edits.renamed[self.node(node).name] = name
        self._edits.reserved.add(name)

    def redirect(self, old: Operand, new: Operand) -> None:
        """Make readers of `old` read `new`, except for the new nodes that `new` is computed from."""
        self._edits.redirect(_value(old), _value(new))

    def replace(self, node: str | Node, *outputs: Operand, after: str | Node | None = None) -> None:
        """Put other values, one for each output, in a node's place.

        Where its name or its control edges still matter, an `Identity` stays behind to carry them. Give `after` if
        another node already waits for all that this one waited for: then the control edges move there.
        """
        old, values = self.node(node), tuple(map(_value, outputs))
        ports = self._ports(old)
        if ports and len(ports.outputs) != len(values):
            raise self._error(old, f"it has {len(ports.outputs)} outputs, but {len(values)} replacements were given")
        must_wait = bool(old.controls) and after is None
        if not must_wait and old.name not in self.body.graph.feeds:
            for port, value in enumerate(values):
                self.redirect(old.output(port), value)
        if must_wait or self._is_named(old) or (after is None and self._is_awaited(old)):
            self._forward(old, values, old.controls if after is None else (_name(after),))
        else:
            self.remove(old, after=after)

    def remove(self, node: str | Node, *, after: str | Node | None = None) -> None:
        """Remove a node that nobody will read. Its control users wait for `after`, or else for what it waited for."""
        old = self.node(node)
        if self._is_named(old):
            raise self._error(old, "it is referred to from outside the graph, so it can be replaced but not removed")
        inherited = (*(value.node for value in old.inputs), *old.controls)
        self._edits.removed[old.name] = inherited if after is None else (_name(after),)

    def remove_unused(self, nodes: Iterable[str | Node]) -> None:
        """Remove those of these nodes that nothing reads, waits for or names any more. Give users before producers."""
        edits, graph = self._edits, self.body.graph
        edited = (node for node in edits.nodes.values() if node.name not in edits.removed)
        needed = {name for node in edited for name in (*map(_name, node.inputs), *node.controls)}
        needed.update(map(_name, edits.redirected.values()), graph.roots, graph.feeds)
        for name in map(_name, nodes):
            users = index.users(graph, name) if name in graph else ()
            if name not in needed and all(user.name in edits.nodes or user.name in edits.removed for user in users):
                edits.removed.setdefault(name, (*map(_name, self.node(name).inputs), *self.node(name).controls))

    # Finishing

    def graph(self) -> Graph:
        """The edited graph. If nothing was changed, it is the original itself."""
        try:
            return apply(self._edits, self.body.graph)
        except ModelError as error:
            error.function = self.body.name
            raise

    def finish(self) -> Module:
        """The module with this body edited."""
        return self.body.module.with_graphs({self.body.name: self.graph()}).with_functions(self.new_functions)

    def _forward(self, old: Node, values: tuple[Value, ...], controls: tuple[str, ...]) -> None:
        op = families.FORWARDERS[min(len(values), 2)]
        dtypes = [self.dtype(old.output(port)) or self.dtype(value) for port, value in enumerate(values)]
        definition = self._op(op)
        assert definition
        kept = {name: old.attrs[name] for name in ("_class", "_output_shapes") if name in old.attrs}
        typed = complete_attrs(definition, dtypes, kept)
        self.update(old, op=op, inputs=values, controls=controls, attrs=typed)

    def _is_named(self, node: Node) -> bool:
        return node.name in self.body.graph.exported or node.name in self.body.graph.feeds

    def _is_awaited(self, node: Node) -> bool:
        graph = self.body.graph
        if node.name not in graph or any(node.name in signature.targets for signature in graph.signatures.values()):
            return True
        return any(node.name in user.controls for user in index.users(graph, node.name))

    def _is_taken(self, name: str) -> bool:
        return name in self._edits.nodes or name in self.body.graph or name in self._edits.reserved

    def _op(self, name: str) -> OpDef | None:
        return self._functions[name].definition if name in self._functions else self.body.module.op(name)

    def _new_op(self, name: str) -> OpDef | None:
        """Unknown ops are allowed, so a slip of the pen would otherwise show only when TensorFlow loads the model."""
        definition = self._op(name)
        if definition is None and (meant := intended_op(name)) and not index.is_op(self.body.graph, {name}).any():
            raise ModelError(f"there is no op {name!r}; did you mean {meant!r}? If not, declare it as a custom op")
        return definition

    def _ports(self, node: Node) -> Ports | None:
        definition = self._op(node.op)
        return definition.ports(node.attrs) if definition else None

    def _error(self, node: Node, cause: str) -> ModelError:
        return ModelError(cause, node=node.name, function=self.body.name)


def _value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Node):
        return operand.output()
    raise ModelError(f"an operand must be a Value or a Node, not {operand!r}; `constant` makes a node of numbers")


def _name(key: str | Operand) -> str:
    return key if isinstance(key, str) else _value(key).node


_CONVERTERS: Mapping[str, Any] = {
    "op": str,
    "origin": lambda origin: origin,
    "inputs": lambda inputs: tuple(map(_value, inputs)),
    "controls": lambda controls: tuple(map(_name, controls)),
    "attrs": lambda values: values if isinstance(values, Attrs) else Attrs(values),
    "device": lambda device: DeviceName.parse(device) if isinstance(device, str) else device,
}
