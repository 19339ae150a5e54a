"""Modules and functions, and `Body`: the view of one graph of a module that passes work on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs
from attrs import field

from passman.ir import facts
from passman.ir.attributes import Attrs
from passman.ir.errors import ModelError, suggest
from passman.ir.graph import Graph, Node, Signature, Value
from passman.ir.ops import ArgDef, OpDef, Ports
from passman.ir.types import DType, TensorType

if TYPE_CHECKING:
    from passman.ir.editor import Editor

CALL = "call"  # the name of a function body's one signature


@attrs.frozen
class Function:
    """A callable graph. Its parameters are `_Arg` nodes, and its graph's one signature lists them and its results."""

    definition: OpDef
    graph: Graph
    attrs: Attrs = Attrs()
    # What else the file said about this function. Only the formats look inside.
    origin: object = field(default=None, eq=False, repr=False)

    @staticmethod
    def build(
        name: str,
        nodes: Iterable[Node],
        results: Iterable[tuple[Value, DType]],
        *,
        targets: Iterable[str] = (),
        attrs: Attrs = Attrs(),
        is_stateful: bool = False,
    ) -> Function:
        """A function whose parameters are the `_Arg` nodes among `nodes`, in their order. See `parameter`."""
        nodes, results = tuple(nodes), tuple(results)
        params = [node for node in nodes if node.op == "_Arg"]
        inputs = tuple(ArgDef(node.name, node.attrs["T"]) for node in params)
        outputs = tuple(ArgDef(f"result_{position}", dtype) for position, (_, dtype) in enumerate(results))
        call = Signature(
            {node.name: node.output() for node in params},
            {arg.name: value for arg, (value, _) in zip(outputs, results, strict=True)},
            tuple(targets),
        )
        return Function(OpDef(name, inputs, outputs, is_stateful=is_stateful), Graph(nodes, {CALL: call}), attrs)

    @staticmethod
    def parameter(name: str, dtype: DType, index: int) -> Node:
        """An `_Arg` node. TensorFlow wants a name of lower-case letters, digits and underscores."""
        return Node(name, "_Arg", attrs=Attrs({"T": dtype, "index": index}))

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def params(self) -> tuple[Value, ...]:
        return tuple(self.graph.signatures[CALL].inputs.values())

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(self.graph.signatures[CALL].outputs.values())

    @property
    def targets(self) -> tuple[str, ...]:
        """The nodes that every call runs, although no result may need them."""
        return self.graph.signatures[CALL].targets


@attrs.frozen
class Module:
    """A whole model: a top graph and a library of functions."""

    graph: Graph = Graph()
    functions: Mapping[str, Function] = field(factory=dict, repr=lambda functions: f"<{len(functions)} functions>")
    # Functions that something other than a node refers to, such as the object graph or the gradient table.
    exported_functions: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False)
    custom_ops: Mapping[str, OpDef] = field(factory=dict, kw_only=True, repr=False)
    # The file that this came from, and all that it held besides the graphs. Only the formats look inside.
    origin: object = field(default=None, kw_only=True, eq=False, repr=False)
    # Functions for which the library's gradient table names a gradient.
    custom_gradients: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False)
    # The keys of `graph.exports` that nothing refers to: sinks, which the reader presumes that someone fetches.
    presumed_fetches: frozenset[str] = field(default=frozenset(), kw_only=True, eq=False, repr=False)
    analyses: dict[Hashable, Any] = field(factory=dict, init=False, eq=False, repr=False)

    def __str__(self) -> str:
        from passman.ir.text import to_text  # it is built on this module

        return to_text(self, elide=True, header=False)

    def _repr_html_(self) -> str:
        from passman.ir.text.notebook import module_html

        return module_html(self)

    def op(self, name: str) -> OpDef | None:
        """The signature of a function or op, or None for an op that passman does not know."""
        if name in self.functions:
            return self.functions[name].definition
        return facts.op(name) or self.custom_ops.get(name)

    def body(self, function: str | None = None) -> Body:
        """The body of this function, or the top graph."""
        if function is not None and function not in self.functions:
            raise ModelError(f"there is no function {function!r}{suggest(function, self.functions)}")
        return Body(self, function)

    def bodies(self) -> list[Body]:
        """The top graph, then every function."""
        return [Body(self, function) for function in (None, *self.functions)]

    def rewrite(self, visit: Callable[[Editor], object]) -> Module:
        """Call `visit` with an editor on each body. Every editor starts from this module, not from another's edits."""
        editors = [body.edit() for body in self.bodies()]
        for editor in editors:
            visit(editor)
        added: dict[str, Function] = {}
        for function in (function for editor in editors for function in editor.new_functions):
            if added.setdefault(function.name, function) != function:
                raise ModelError("the editors of two bodies define it differently", function=function.name)
        graphs = {editor.body.name: editor.graph() for editor in editors}
        return self.with_graphs(graphs).with_functions(added.values())

    def with_graphs(self, graphs: Mapping[str | None, Graph]) -> Module:
        """This module with other graphs, by function name or None. If none differs, it is this very module."""
        changed = {name: graph for name, graph in graphs.items() if graph is not self.body(name).graph}
        module = attrs.evolve(self, graph=changed[None]) if None in changed else self
        bodies = ((name, graph) for name, graph in changed.items() if name is not None)
        return module.with_functions(attrs.evolve(self.functions[name], graph=graph) for name, graph in bodies)

    def with_functions(self, functions: Iterable[Function]) -> Module:
        """This module with functions added, or put in place of those with the same names."""
        new = {function.name: function for function in functions if function is not self.functions.get(function.name)}
        return attrs.evolve(self, functions={**self.functions, **new}) if new else self

    def without_functions(self, names: Iterable[str]) -> Module:
        dropped = self.functions.keys() & set(names)
        kept = {name: function for name, function in self.functions.items() if name not in dropped}
        return attrs.evolve(self, functions=kept) if dropped else self

    def with_custom_ops(self, definitions: Iterable[OpDef]) -> Module:
        return attrs.evolve(self, custom_ops={**self.custom_ops, **{op.name: op for op in definitions}})


@attrs.frozen(eq=False)
class Body:
    """One graph of a module: a function's, or the top graph when `name` is None."""

    module: Module = field(repr=False)
    name: str | None

    def __iter__(self) -> Iterator[Node]:
        return iter(self.graph.nodes)

    @property
    def function(self) -> Function | None:
        return None if self.name is None else self.module.functions[self.name]

    @functools.cached_property
    def graph(self) -> Graph:
        return self.module.graph if self.name is None else self.module.functions[self.name].graph

    @property
    def analyses(self) -> dict[Hashable, Any]:
        cache: dict[Hashable, Any] = self.module.analyses.setdefault((Body, self.name), {})
        return cache

    def ports(self, node: Node) -> Ports | None:
        """The node's inputs and outputs with their dtypes, or None if its op is unknown."""
        definition = self.module.op(node.op)
        return definition.ports(node.attrs) if definition else None

    def dtype(self, value: Value) -> DType | None:
        ports = self.ports(self.graph[value])
        return ports.outputs[value.port].dtype if ports and value.port < len(ports.outputs) else None

    def type(self, value: Value) -> TensorType:
        """The dtype and shape that `value` has in every valid run."""
        from passman.ir.inference import infer  # it is built on this module

        return infer(self).type(value)

    def edit(self) -> Editor:
        from passman.ir.editor import Editor  # it is built on this module

        return Editor(self)
