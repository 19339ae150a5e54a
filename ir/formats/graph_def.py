"""A GraphDef to and from a module."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter, itemgetter

from passman.ir import facts
from passman.ir.caching import bulk_allocation
from passman.ir.errors import ModelError
from passman.ir.formats.functions import read_function, write_function
from passman.ir.formats.nodes import NodeReader, NodeWriter, spell_in_graph
from passman.ir.graph import Graph, Node, Value
from passman.ir.module import Module
from passman.ir.ops import OpDef
from passman.ir.wire.op_defs import decode_op
from passman.ir.wire.schema import Message
from passman.ir.wire.weights import Weights


@bulk_allocation()
def take_module(message: Message, custom_ops: Mapping[str, OpDef], weights: Weights) -> Module:
    """Move the nodes and functions of a shallow GraphDef into a module. The message keeps all else."""
    library = message.library
    definitions: dict[str, OpDef] = {}
    for function in library.function:
        if function.signature.name in definitions:
            raise ModelError("the library defines it twice", function=function.signature.name)
        definitions[function.signature.name] = decode_op(function.signature)

    def op(name: str) -> OpDef | None:
        return definitions.get(name) or facts.op(name) or custom_ops.get(name)

    reader, functions = NodeReader(op, weights), {}
    for function, definition in zip(library.function, definitions.values(), strict=True):
        with _inside(definition.name):
            functions[definition.name] = read_function(function, definition, reader, op)
    nodes = reader.graph_nodes(message.node)

    gradients = {name for pair in library.gradient for name in (pair.function_name, pair.gradient_func)}
    gradients.update(registered.gradient_func for registered in library.registered_gradients)
    message.ClearField("node")
    if functions:
        library.ClearField("function")
    graph = Graph(tuple(nodes), exports={name: name for name in sinks(nodes)})
    return Module(
        graph,
        functions,
        exported_functions=frozenset(gradients & functions.keys()),
        custom_ops=custom_ops,
        custom_gradients=frozenset(pair.function_name for pair in library.gradient),
        presumed_fetches=frozenset(graph.exports),
    )


@bulk_allocation()
def put_module(module: Module, message: Message, weights: Weights) -> None:
    """Add a module's nodes and functions to a shallow GraphDef."""
    writer = NodeWriter(module.op, weights)
    for node in module.graph:
        writer.write(node, message.node, spell_in_graph, Value.parse)
    for function in module.functions.values():
        with _inside(function.name):
            write_function(function, message.library.function.add(), writer, module.op)


def sinks(nodes: Sequence[Node]) -> list[str]:
    """Nothing in a graph says which nodes will be fetched, but a sink is there for no other reason."""
    used = set(map(itemgetter(0), chain.from_iterable(map(attrgetter("inputs"), nodes))))
    used.update(chain.from_iterable(map(attrgetter("controls"), nodes)))
    return [node.name for node in nodes if node.name not in used]


@contextlib.contextmanager
def _inside(function: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        error.function = function
        raise
