"""Check a module against the rules of the IR and the signatures of its ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter

import attrs
import numpy as np

from passman.ir import calls, index
from passman.ir.attributes import AttrRef, FuncRef, Opaque
from passman.ir.caching import analysis
from passman.ir.errors import ModelError, suggest
from passman.ir.graph import Graph, Node
from passman.ir.module import Body, Module
from passman.ir.ops import Port
from passman.ir.tensor import Tensor
from passman.ir.types import DType, Shape

_MOST = 20  # problems of one sort to report in one body
_CHECKED = attrgetter("op", "attrs.typing", "attrs.layout")  # nodes alike in these have the same faulty attributes
_CODES: dict[DType | None, int] = {None: 0} | {dtype: code for code, dtype in enumerate(DType, 1)}
_CLASSES = {
    "string": str,
    "int": int,
    "float": float,
    "bool": bool,
    "type": DType,
    "shape": Shape,
    "tensor": Tensor,
    "func": FuncRef,
}


@attrs.frozen
class Problem:
    """A broken rule. Real files have some that are not `fatal`: passman accepts those, but no pass may add one."""

    function: str | None
    node: str | None
    cause: str
    fatal: bool = True

    def error(self) -> ModelError:
        return ModelError(self.cause, node=self.node, function=self.function)


def verify(module: Module, *, since: Module | None = None) -> None:
    """Raise `ModelError` for a fatal problem, or for any sort of problem that the module `since` did not have."""
    known = None if since is None else {problem.cause for problem in problems(since)}
    for problem in problems(module):
        if problem.fatal or (known is not None and problem.cause not in known):
            raise problem.error()


@analysis
def problems(module: Module) -> tuple[Problem, ...]:
    found = [problem for body in module.bodies() for problem in _check(body)]
    missing = sorted(module.exported_functions - module.functions.keys())
    return (*found, *(Problem(name, None, "it is referred to from outside, but does not exist") for name in missing))


def _check(body: Body) -> Iterator[Problem]:
    try:
        _check_names(body.graph)
        index.order(body.graph)
    except ModelError as error:
        yield Problem(body.name, error.node, error.cause)
        return
    fatal = chain(_attributes(body), _edges(body), _callees(body), _results(body))
    yield from (Problem(body.name, node, cause) for node, cause in fatal)
    yield from (Problem(body.name, node, cause, fatal=False) for node, cause in _references(body))


def _check_names(graph: Graph) -> None:
    if len(graph.ids) < len(graph):
        [(name, count)] = Counter(node.name for node in graph).most_common(1)
        raise ModelError(f"{count} nodes have this name", node=name)
    if "" in graph:
        raise ModelError(f"a {graph[''].op} node has no name")
    referred = graph.roots | graph.feeds
    if missing := referred - graph.ids.keys():
        raise ModelError("it is referred to from outside the graph, but does not exist", node=min(missing))


def _attributes(body: Body) -> Iterator[tuple[str, str]]:
    alike = index.by_attrs(body.graph).values[
        ::-1
    ]  # backwards, so that the dict keeps the first of those that are alike
    for node in reversed(dict(zip(map(_CHECKED, alike), alike, strict=True)).values()):
        if (definition := body.module.op(node.op)) is None:
            continue
        for name, spec in definition.attrs.items():
            value = node.attrs.get(name)
            if value is None:
                if name not in definition.defaults:
                    yield node.name, f"{node.op} needs the attribute {name!r}"
            elif not isinstance(value, AttrRef | Opaque) and not _is_of_type(value, spec.type):
                yield node.name, f"the attribute {name!r} of {node.op} must be of type {spec.type}, not {value!r}"
            elif isinstance(value, DType | str) and spec.allowed and value not in spec.allowed:
                yield node.name, f"{node.op} does not take {name}={value}"


def _is_of_type(value: object, kind: str) -> bool:
    if kind.startswith("list("):
        item_kind = kind.removeprefix("list(").removesuffix(")")
        return type(value) is tuple and all(_is_of_type(item, item_kind) for item in value)
    return type(value) is _CLASSES.get(kind, type(value))


def _edges(body: Body) -> Iterator[tuple[str, str]]:
    graph, edges, signatures = body.graph, index.edges(body.graph), index.by_signature(body.graph)
    ports = [body.ports(node) for node in signatures.values]
    takes, wanted = _table([p.inputs if p else None for p in ports], signatures.ids)
    gives, given = _table([p.outputs if p else None for p in ports], signatures.ids)
    data = np.flatnonzero(edges.slot != index.CONTROL)
    source, port, target, slot = (column[data] for column in edges[:4])

    arity = np.bincount(target, minlength=len(graph))
    wrong_arity = (takes.count >= 0) & (arity != takes.count)
    for n in np.flatnonzero(wrong_arity)[:_MOST]:
        yield graph.nodes[n].name, f"{graph.nodes[n].op} takes {takes.count[n]} inputs, but it has {arity[n]}"

    no_such_port = (gives.count[source] >= 0) & (port >= gives.count[source]) | (port < 0)
    for e in np.flatnonzero(no_such_port)[:_MOST]:
        node = graph.nodes[target[e]]
        yield node.name, f"it reads {node.inputs[slot[e]]}, but that node has {gives.count[source[e]]} outputs"

    typed = np.flatnonzero(
        (gives.count[source] >= 0) & (takes.count[target] >= 0) & ~no_such_port & ~wrong_arity[target]
    )
    found, expected = given[gives.start[source[typed]] + port[typed]], wanted[takes.start[target[typed]] + slot[typed]]
    for i in np.flatnonzero((found != expected) & (found > 0) & (expected > 0))[:_MOST]:
        node, names = graph.nodes[target[typed[i]]], list(_CODES)
        value = node.inputs[slot[typed[i]]]
        yield node.name, f"its input {value} is {names[found[i]]}, but this {node.op} takes {names[expected[i]]}"


@attrs.frozen
class _Rows:
    """For each node, where its dtypes start in a flat table and how many it has. The count is -1 for an unknown op."""

    start: index.Ids
    count: index.Ids


def _table(by_signature: Sequence[Sequence[Port] | None], signature: index.Ids) -> tuple[_Rows, index.Ids]:
    count = np.array([-1 if ports is None else len(ports) for ports in by_signature], np.int32)
    start = (np.cumsum(count.clip(0)) - count.clip(0)).astype(np.int32)
    codes = np.array([_CODES[port.dtype] for ports in by_signature for port in ports or ()], np.int32)
    return _Rows(start[signature], count[signature]), codes


def _callees(body: Body) -> Iterator[tuple[str, str]]:
    module = body.module
    for node in index.by_signature(body.graph).values:
        for name in node.attrs.callees:
            if name and module.op(name) is None and not _is_hint(node, name):
                yield node.name, f"it calls {name!r}, which does not exist{suggest(name, module.functions)}"
        target = calls.callee(module, node) if node.op in calls.PARTITIONED_CALLS else None
        callee = target and module.functions.get(target.name)
        ours, theirs = body.ports(node), target and callee and callee.definition.ports(target.attrs)
        if target and ours and theirs:
            if _differ(ours.inputs, theirs.inputs):
                yield node.name, f"it passes {_spell(ours.inputs)}, but {target.name!r} has {_spell(theirs.inputs)}"
            if _differ(ours.outputs, theirs.outputs):
                yield node.name, f"it expects {_spell(ours.outputs)}, but {target.name!r} has {_spell(theirs.outputs)}"


def _differ(ours: Sequence[Port], theirs: Sequence[Port]) -> bool:
    """A dtype that is not known agrees with any."""
    if len(ours) != len(theirs):
        return True
    return any(a.dtype and b.dtype and a.dtype != b.dtype for a, b in zip(ours, theirs, strict=True))


def _is_hint(node: Node, function: str) -> bool:
    """Whether only attributes that start with an underscore name this function. The op does not need those."""
    return function not in node.attrs.without(*(name for name in node.attrs if name.startswith("_"))).callees


def _spell(ports: Sequence[Port]) -> str:
    return f"({', '.join(str(port.dtype or '?') for port in ports)})"


def _results(body: Body) -> Iterator[tuple[str | None, str]]:
    function = body.function
    if function is None:
        return
    for word, args, values in [
        ("parameter", function.definition.inputs, function.params),
        ("result", function.definition.outputs, function.results),
    ]:
        if len(args) != len(values):
            yield None, f"it declares {len(args)} {word}s, but has {len(values)}"
        for arg, value in zip(args, values, strict=False):
            ports, dtype = body.ports(body.graph[value]), body.dtype(value)
            if ports and value.port >= len(ports.outputs):
                yield value.node, f"the {word} {arg.name!r} is {value}, but that node has {len(ports.outputs)} outputs"
            elif arg.dtype and dtype and dtype != arg.dtype:
                yield value.node, f"the {word} {arg.name!r} is declared {arg.dtype}, but {value} is {dtype}"


def _references(body: Body) -> Iterator[tuple[str, str]]:
    """What TensorFlow checks in the top graph only, and only on some ways of loading it."""
    if body.name is not None:
        return
    for node in index.by_attrs(body.graph).values:
        for name in node.colocated_with:
            if name not in body.graph:
                yield node.name, f"its _class names {name!r}, which does not exist"
        shapes, ports = node.attrs.get("_output_shapes"), body.ports(node)
        if type(shapes) is tuple and ports and len(shapes) < len(ports.outputs):
            yield node.name, f"its _output_shapes lists too few shapes for a {node.op}"
    for signature in body.graph.signatures.values():
        for value in (*signature.inputs.values(), *signature.outputs.values()):
            ports = body.ports(body.graph[value])
            if ports and value.port >= len(ports.outputs):
                yield value.node, f"a signature names {value}, which does not exist"
