"""The placeholders that a run can leave unfed although its fetch seems to depend on them.

A branch may take images and labels, and give predictions and a loss. TensorFlow prunes it result by result, so
predicting needs no labels.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from passman.ir import Body, Graph, Module, Node, Value, calls, index, steps
from passman.ir.index import Mask
from passman.ir.traits import families

# Sets of placeholders, or of parameters, are the bits of an int. A summary has one for each result of a function.
_Summaries = Mapping[str, Sequence[int]]


def optional_placeholders(module: Module) -> Mask:
    """A signature says what it needs. In a bare graph, any sink may be fetched with just what it is computed from."""
    graph = module.graph
    required, optional = index.is_op(graph, families.PLACEHOLDERS), np.zeros(len(graph), np.bool_)
    if signatures := steps.public_signatures(graph).values():
        for signature in signatures:
            declared = index.mask(graph, (value.node for value in signature.inputs.values()))
            optional |= required & steps.needed_by(graph, signature) & ~declared
    elif required.sum() > 1 and calls.call_graph(module)[None]:
        names = [graph.nodes[n].name for n in np.flatnonzero(required).tolist()]
        sources, fetchable = _Sources(module.body(), names, _summaries(module)), _fetchable(graph)
        for bit, name in enumerate(names):
            fetches = (graph.nodes[n] for n in np.flatnonzero(fetchable & index.descendants(graph, [name])).tolist())
            optional[graph.ids[name]] = not all(sources.of_node(fetch.name) >> bit & 1 for fetch in fetches)
    return optional


def _fetchable(graph: Graph) -> Mask:
    is_sink: Mask = np.diff(index.edges(graph).out_start) == 0
    return (index.mask(graph, graph.roots) | is_sink) & ~steps.side_views(graph)


def _summaries(module: Module) -> _Summaries:
    found: dict[str, list[int]] = {}
    for name in calls.bottom_up(module):
        function = module.functions[name]
        sources = _Sources(module.body(name), [param.node for param in function.params], found)
        found[name] = list(map(sources.of_value, function.results))
    return found


class _Sources:
    """Which of a body's inputs each value is computed from."""

    def __init__(self, body: Body, inputs: Sequence[str], summaries: _Summaries) -> None:
        self._module, self._summaries = body.module, summaries
        self._by_node = {name: 1 << bit for bit, name in enumerate(inputs)}
        self._by_value: dict[Value, int] = {}
        for n in index.order(body.graph).tolist():
            self._visit(body.graph.nodes[n])

    def of_node(self, name: str) -> int:
        return self._by_node.get(name, 0)

    def of_value(self, value: Value) -> int:
        return self._by_value.get(value, self.of_node(value.node))

    def _visit(self, node: Node) -> None:
        inputs, awaited = list(map(self.of_value, node.inputs)), _union(map(self.of_node, node.controls))
        self._by_node[node.name] = self.of_node(node.name) | awaited | _union(inputs)
        for port, found in enumerate(self._results(node, inputs)):
            self._by_value[node.output(port)] = found | awaited

    def _results(self, node: Node, inputs: list[int]) -> Sequence[int]:
        """Nothing for a node whose outputs all need all its inputs."""
        names = calls.callees(self._module, node)
        if not names or not self._summaries.keys() >= set(names):
            return ()
        if node.op in calls.WHILES:
            return self._after_loop(node, inputs)
        if node.op in calls.BRANCHES:
            branches = (self._call(name, inputs[1:]) for name in names)
            return [inputs[0] | _union(results) for results in zip(*branches, strict=False)]
        return self._call(names[0], inputs) if calls.callee(self._module, node) else ()

    def _after_loop(self, node: Node, variables: list[int]) -> list[int]:
        while True:
            trips = _union(self._call(node.attrs["cond"].name, variables))
            updates = self._call(node.attrs["body"].name, variables)
            grown = [old | new | trips for old, new in zip(variables, updates, strict=True)]
            if grown == variables:
                return variables
            variables = grown

    def _call(self, name: str, arguments: Sequence[int]) -> list[int]:
        return [
            _union(found for bit, found in enumerate(arguments) if params >> bit & 1)
            for params in self._summaries[name]
        ]


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)
