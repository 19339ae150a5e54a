"""The functions that compiled calls run: free of marks and devices, and each written once."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Hashable
from typing import Any

import attrs

from passman.ir import Attrs, Body, FuncRef, Function, Graph, Module, Node, calls, directives, index
from passman.ir.graph import NO_DEVICE
from passman.passes.rewriting import layer_norm
from passman.passes.rewriting.naming import named_by_content
from passman.passes.xla.encapsulation.invariants import bypass_loops, read_invariants

_LOWER = "_lower_using_switch_merge"  # Grappler would obey it even here, and XLA has no kernel for Enter
_PLACING = (directives.XLA_CLUSTER, directives.XLA_ALREADY_CLUSTERED, "_class", _LOWER)


class Bodies:
    """The functions to add to a module."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.added: dict[str, Function] = {}
        self._all = ChainMap(self.added, dict(module.functions))
        self.by_structure: dict[Hashable, str] = {}
        self._stripped: dict[tuple[str, int], tuple[str, Attrs]] = {}
        self._interned: dict[Attrs, Attrs] = {}
        self._twins = {name: self._fresh(f"{name}_xla") for name in self._unfit_for_xla()}

    def add(self, function: Function) -> str:
        """Gives the name that it gets."""
        function = named_by_content(function, "xla_cluster_", self._all)
        self.added[function.name] = function
        return function.name

    def stripped(self, node: Node) -> tuple[str, Attrs]:
        """A node's op and attributes inside a compiled body. Equal attributes are one object."""
        key = node.op, id(node.attrs)
        if key not in self._stripped:
            values = node.attrs.without(*_PLACING)
            if not self._twins.keys().isdisjoint(values.callees):
                values |= {name: self._redirected(value) for name, value in values.items()}
            self._stripped[key] = self._twins.get(node.op, node.op), self._interned.setdefault(values, values)
        return self._stripped[key]

    def functions(self) -> list[Function]:
        """What was added, and the bare twins of the functions that it calls."""
        originals = {twin: name for name, twin in self._twins.items()}
        functions = list(self.added.values())
        for function in functions:
            for node in index.by_signature(function.graph).values:
                for twin in (node.op, *node.attrs.callees):
                    if twin in originals:
                        functions.append(self._bare(self.module.functions[originals.pop(twin)], twin))
        whole = self.module.with_functions(functions)
        functions = [attrs.evolve(function, graph=bypass_loops(whole.body(function.name))) for function in functions]
        whole = whole.with_functions(functions)
        return [attrs.evolve(function, graph=_unfusable(whole.body(function.name))) for function in functions]

    def _bare(self, function: Function, name: str) -> Function:
        nodes = []
        for node in function.graph:
            op, values = self.stripped(node)
            nodes.append(attrs.evolve(node, op=op, attrs=values, device=NO_DEVICE))
        graph = function.graph.with_same_edges(nodes=tuple(nodes), exports={})
        definition = attrs.evolve(function.definition, name=name)
        return Function(definition, graph, function.attrs.without(*directives.SWAPPING), function.origin)

    def _unfit_for_xla(self) -> list[str]:
        """The functions that need a twin. On a named device, Grappler fuses ops into some that XLA rejects."""
        found: dict[str, None] = {}
        for name in calls.bottom_up(self.module):
            graph = self.module.functions[name].graph
            is_marked = any(
                directives.XLA_CLUSTER in node.attrs or _LOWER in node.attrs for node in index.by_attrs(graph).values
            )
            is_placed = is_marked or any(index.devices(graph).values)
            calls_one = not found.keys().isdisjoint(calls.call_graph(self.module)[name])
            if is_placed or calls_one or read_invariants(self.module.body(name)) or any(layer_norm.shifts(graph)):
                found[name] = None
        return list(found)

    def _redirected(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._redirected, value))
        return FuncRef(self._twins.get(value.name, value.name), value.attrs) if type(value) is FuncRef else value

    def _fresh(self, wanted: str) -> str:
        names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(1)))
        return next(name for name in names if name not in self._all)


def _unfusable(body: Body) -> Graph:
    """Grappler fuses a layer normalization even on no device."""
    edit = body.edit()
    layer_norm.respell(edit)
    return edit.graph()
