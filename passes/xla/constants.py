"""Values that XLA must know when it compiles, such as the shape given to a `Reshape`."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from passman.ir import Body, FuncRef, Graph, Module, Node, analysis, calls, directives, index
from passman.ir.dataflow.copies import is_loop_invariant
from passman.ir.index import Edges, Ids, Mask
from passman.ir.jit import kernel
from passman.passes.xla.ops import CONSTANT_ARGUMENTS, PORT_TO_PORT, SHAPE_READERS

Slots: TypeAlias = tuple[int, ...]


def constant_inputs(module: Module, node: Node) -> Slots:
    """The input slots that XLA needs as constants. Calls and control flow inherit them from their bodies."""
    return _constant_inputs(module, node, constant_parameters(module) if calls.callees(module, node) else {})


@analysis
def constant_parameters(module: Module) -> Mapping[str, Slots]:
    """The positions of the parameters that each function needs as constants. Recursive functions are left out."""
    known: dict[str, Slots] = {}
    for name in calls.bottom_up(module):
        function = module.functions[name]
        graph = function.graph
        if not any(_may_need_constants(module, node) for node in index.by_attrs(graph).values):
            known[name] = ()
            continue
        needed = upstream(graph, _constant_edges(module, graph, known))
        known[name] = tuple(i for i, param in enumerate(function.params) if needed[graph.ids[param.node]])
    return known


@analysis
def constant_edges(body: Body) -> Mask:
    """The edges, as `index.edges` numbers them, that end in an input which XLA needs as a constant."""
    known = constant_parameters(body.module) if calls.call_graph(body.module)[body.name] else {}
    return _constant_edges(body.module, body.graph, known)


def constant_nodes(body: Body, within: Mask | None = None) -> Mask:
    """The nodes whose values XLA must work out when it compiles. The need spreads only along the edges `within`."""
    return upstream(body.graph, constant_edges(body), within)


def upstream(graph: Graph, wanted: Mask, within: Mask | None = None) -> Mask:
    """The nodes whose values decide those on the `wanted` edges. A `Shape` is among them, but not its input."""
    if not wanted.any():
        return np.zeros(len(graph), np.bool_)
    edges = index.edges(graph)
    followed = edges.slot != index.CONTROL if within is None else within & (edges.slot != index.CONTROL)
    stops, by_port = index.is_op(graph, SHAPE_READERS), index.is_op(graph, PORT_TO_PORT)
    return _spread(edges, index.order(graph), wanted.copy(), followed, stops, by_port)


@kernel
def _spread(edges: Edges, order: Ids, wanted: Mask, followed: Mask, stops: Mask, by_port: Mask) -> Mask:
    needed = np.zeros(len(order), np.bool_)
    for n in order[::-1]:
        if stops[n]:
            continue
        for e in range(edges.in_start[n], edges.in_start[n + 1]):
            if followed[e] and (wanted[e] or needed[n]):
                source = edges.source[e]
                twin = edges.in_start[source] + edges.port[e]
                if by_port[source] and twin < edges.in_start[source + 1]:
                    wanted[twin] = True
                else:
                    needed[source] = True
    return needed


def _may_need_constants(module: Module, node: Node) -> bool:
    return (
        node.op in CONSTANT_ARGUMENTS
        or directives.XLA_CONSTANT_INPUTS in node.attrs
        or bool(calls.callees(module, node))
    )


def _constant_edges(module: Module, graph: Graph, known: Mapping[str, Slots]) -> Mask:
    # Signatures are far fewer than attribute sets, but do not tell apart the nodes that list their own constant inputs.
    alike = (
        index.by_attrs(graph)
        if directives.XLA_CONSTANT_INPUTS in index.attribute_names(graph)
        else index.by_signature(graph)
    )
    edges = index.edges(graph)
    keys = [n << 32 | slot for n, node in enumerate(alike.values) for slot in _constant_inputs(module, node, known)]
    if not keys:
        return np.zeros(len(edges.slot), np.bool_)
    return np.isin(alike.ids[edges.target].astype(np.int64) << 32 | edges.slot, keys)


def _constant_inputs(module: Module, node: Node, known: Mapping[str, Slots]) -> Slots:
    names = node.attrs.get(directives.XLA_CONSTANT_INPUTS)
    return _slots_named(module, node, names) if type(names) is tuple else _usual_constant_inputs(module, node, known)


def _slots_named(module: Module, node: Node, names: Container[str]) -> Slots:
    ports = module.body().ports(node)
    return tuple(slot for slot, port in enumerate(ports.inputs if ports else ()) if port.arg in names)


def _usual_constant_inputs(module: Module, node: Node, known: Mapping[str, Slots]) -> Slots:
    if node.op in CONSTANT_ARGUMENTS:
        return _slots_named(module, node, CONSTANT_ARGUMENTS[node.op])
    if callee := calls.callee(module, node):
        return known.get(callee.name, ())
    if node.op in calls.IFS or node.op in calls.CASES:
        return tuple(position + 1 for position in _union(node.attrs.callees, known))
    if node.op in calls.WHILES and isinstance(body := node.attrs.get("body"), FuncRef) and body.name in known:
        return tuple(i for i in _union(node.attrs.callees, known) if is_loop_invariant(module.functions[body.name], i))
    return ()


def _union(functions: Iterable[str], known: Mapping[str, Slots]) -> list[int]:
    return sorted({position for name in functions for position in known.get(name, ())})
