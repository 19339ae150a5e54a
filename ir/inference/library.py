"""Inference through functions: calls, branches and functional loops."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import attrs

from passman.ir import calls
from passman.ir.attributes import FuncRef
from passman.ir.caching import analysis
from passman.ir.graph import Graph
from passman.ir.inference import table, trips
from passman.ir.inference.fact import Fact, join_all, refine_type
from passman.ir.inference.plan import Plan, plan, shapes_in
from passman.ir.inference.solver import Facts, Override, Solution, solve
from passman.ir.inference.table import Op
from passman.ir.module import Function, Module
from passman.ir.origins import FunctionOrigin
from passman.ir.types import DType, Shape, TensorType

MAX_CALL_DEPTH = 50  # a function with more levels of calls below it is not entered
MAX_CONTEXTS = 256  # for one function of one module. Later calls lose their constants, and at twice this all facts.

_MAX_KEPT = 4 * MAX_CONTEXTS  # on one graph, over all the modules that share it


class _Loop(NamedTuple):
    settled: Facts  # what holds of the variables before every iteration
    final: Facts
    trips: int | None


@attrs.define(eq=False)
class _Scope:
    """The solutions of one graph. It is kept on the graph, and holds for as long as its `basis` is the same."""

    basis: tuple[Any, ...]
    plan: Plan
    solutions: dict[Hashable, Solution] = attrs.Factory(dict)
    parameters: Facts | None = None
    loops: dict[Hashable, _Loop] = attrs.Factory(dict)  # those that have this graph as their body


@analysis
def library(module: Module) -> Library:
    return Library(module)


class Library:
    """Solves the bodies of one module, each once for each distinct set of arguments."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.height: dict[str, int] = {}  # of the functions that may be entered
        self.contexts = collections.Counter[str]()
        self.scopes: dict[str | None, _Scope] = {}
        for name in calls.bottom_up(module) if module.functions else ():
            below = (self.height.get(callee, MAX_CALL_DEPTH) for callee in calls.call_graph(module)[name])
            height = 1 + max(below, default=0)
            if height <= MAX_CALL_DEPTH and _has_plain_signature(module.functions[name]):
                self.height[name] = height

    def solve(self, name: str | None, key: Hashable, overrides: Mapping[str, Override]) -> Solution:
        """Solve a body. `key` stands for the overrides."""
        scope = self._scope(name)
        if key not in scope.solutions:
            if len(scope.solutions) > _MAX_KEPT:
                scope.solutions.clear()
            scope.solutions[key] = solve(self.module.body(name).graph, scope.plan, overrides, self.outputs)
        return scope.solutions[key]

    def enter(self, name: str, arguments: Facts | None = None) -> Solution:
        """Solve a function for these arguments, or for any that its annotations allow."""
        declared, known = self.parameters(name), self._scope(name).solutions
        given = declared if arguments is None else tuple(map(_annotated, arguments, declared))
        if given not in known:
            self.contexts[name] += 1
            if self.contexts[name] > MAX_CONTEXTS:
                given = declared if self.contexts[name] > 2 * MAX_CONTEXTS else tuple(f.without_values() for f in given)
        if given in known:
            return known[given]
        params = zip(self.module.functions[name].params, given, strict=True)
        return self.solve(name, given, {value.node: functools.partial(_argument, fact) for value, fact in params})

    def parameters(self, name: str) -> Facts:
        """What a function says of its own parameters."""
        scope = self._scope(name)
        if scope.parameters is None:
            scope.parameters = declared_parameters(self.module.functions[name])
        return scope.parameters

    def arguments(self, op: Op, inputs: Facts) -> Mapping[str, Facts]:
        """The functions that a node is understood to run, and what each gets."""
        names = self._callees(op, inputs)
        if names and op.name in calls.WHILES:
            inputs = self._loop(names, inputs).settled
        return dict.fromkeys(names, inputs[1:] if op.name in calls.BRANCHES else inputs)

    def outputs(self, op: Op, inputs: Facts) -> Facts | None:
        """The outputs of a node that runs functions. None for any other node."""
        if op.name not in calls.FUNCTIONAL and op.name not in self.module.functions:
            return None
        names, shapes = self._callees(op, inputs), shapes_in(op.attrs, "output_shapes")
        if not names:
            outputs = tuple(map(Fact, op.declared))
        elif op.name in calls.WHILES:
            outputs = self._loop(names, inputs).final
        elif op.name in calls.BRANCHES:
            outputs = functools.reduce(join_all, (self._results(n, inputs[1:]) for n in _taken(op, names, inputs[0])))
        else:
            outputs = self._results(names[0], inputs)
        if len(shapes) == len(outputs):
            outputs = tuple(fact.refine(TensorType(None, shape)) for fact, shape in zip(outputs, shapes, strict=True))
        return tuple(map(Fact.refine, outputs, op.declared))

    def trip_count(self, op: Op, inputs: Facts) -> int | None:
        names = self._callees(op, inputs) if op.name in calls.WHILES else None
        return self._loop(names, inputs).trips if names else None

    def _callees(self, op: Op, inputs: Facts) -> list[str]:
        """The functions that a node runs, or none unless all may be entered and fit the node."""
        taken, given = len(inputs), [op.outputs]
        if op.name in self.module.functions:
            references = [FuncRef(op.name)]
        elif op.name in calls.PARTITIONED_CALLS:
            references = [op.attrs.get("f")]
        elif op.name in calls.IFS:
            references, taken, given = [op.attrs.get("then_branch"), op.attrs.get("else_branch")], taken - 1, given * 2
        elif op.name in calls.CASES and type(op.attrs.get("branches")) is tuple:
            references, taken, given = list(op["branches"]), taken - 1, given * len(op["branches"])
        elif op.name in calls.WHILES and taken == op.outputs:
            references, given = [op.attrs.get("cond"), op.attrs.get("body")], [1, taken]
        else:
            return []
        for reference, results in zip(references, given, strict=True):
            if not isinstance(reference, FuncRef) or reference.name not in self.height:
                return []
            definition = self.module.functions[reference.name].definition
            if (len(definition.inputs), len(definition.outputs)) != (taken, results):
                return []
        return [reference.name for reference in references]

    def _results(self, name: str, arguments: Facts) -> Facts:
        return tuple(map(self.enter(name, arguments).fact, self.module.functions[name].results))

    def _loop(self, names: list[str], initial: Facts) -> _Loop:
        cond, body = names
        known, key = self._scope(body).loops, (self._scope(cond), initial)
        if key not in known:
            settled = self._settle(body, initial)
            iteration = self.enter(body, settled)
            count = trips.functional_trips(self.enter(cond, settled), iteration, initial)
            final = settled if count is None else trips.after_trips(iteration, initial, settled, count)
            if len(known) > _MAX_KEPT:
                known.clear()
            known[key] = _Loop(settled, final, count)
        return known[key]

    def _settle(self, body: str, state: Facts) -> Facts:
        while (wider := join_all(state, self._results(body, state))) != state:
            state = wider
        return state

    def _scope(self, name: str | None) -> _Scope:
        if name not in self.scopes:
            body = self.module.body(name)
            callees = calls.call_graph(self.module)[name] if self.module.functions else ()
            below = [self._scope(n) if n in self.height else self.module.functions[n].definition for n in callees]
            basis = (table.revision[0], self.module.custom_ops, body.function, *below)
            self.scopes[name] = _scope_on(self.module, body.graph, basis)
        return self.scopes[name]


def _scope_on(module: Module, graph: Graph, basis: tuple[Any, ...]) -> _Scope:
    scope: _Scope | None = graph.analyses.get(_Scope)
    if scope is None or list(map(id, scope.basis)) != list(map(id, basis)):
        scope = graph.analyses[_Scope] = _Scope(basis, plan(module, graph))
    return scope


def _has_plain_signature(function: Function) -> bool:
    args = (*function.definition.inputs, *function.definition.outputs)
    is_whole = len(args) == len(function.params) + len(function.results)
    return is_whole and not any(arg.number_attr or arg.type_list_attr for arg in args)


def _taken(op: Op, branches: list[str], selector: Fact) -> list[str]:
    """The branches that may run."""
    if selector.value is None or selector.value.shape:
        return branches
    if op.name in calls.IFS:
        return [branches[0 if selector.array.item() else 1]]
    position = selector.scalar
    return [branches[position if position is not None and 0 <= position < len(branches) else -1]]


def _argument(fact: Fact, inputs: Facts, outputs: Facts) -> Facts:
    return (fact,) * len(outputs)


def _annotated(argument: Fact, declared: Fact) -> Fact:
    argument = argument.refine(declared.type)
    if declared.holds is None or declared.holds == argument.holds:
        return argument
    return argument.replace(holds=refine_type(argument.holds or TensorType(), declared.holds))


def declared_parameters(function: Function) -> Facts:
    listed = shapes_in(function.attrs, "_input_shapes")
    handles = function.origin.held if isinstance(function.origin, FunctionOrigin) else {}
    facts = []
    for position, value in enumerate(function.params):
        values = function.graph[value].attrs
        dtype = values.get("T") if isinstance(values.get("T"), DType) else None
        if dtype is DType.RESOURCE:  # old files give the variable's shape as that of its handle
            held = [TensorType(None, shape) for shape in shapes_in(values, "_handle_shapes")] or handles.get(value.node)
            facts.append(Fact(TensorType(dtype), holds=held[0] if held and len(held) == 1 else None))
            continue
        own = next(iter(shapes_in(values, "_output_shapes")), Shape())
        shape = own.refine(listed[position]) if len(listed) == len(function.params) else own
        facts.append(Fact(TensorType(dtype, shape)))
    return tuple(facts)
