"""A graph laid out for inference: its nodes in order, each with an interned `Op` and the slots of its inputs' facts."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import attrs
import numpy as np

from passman.ir import index
from passman.ir.attributes import Attrs
from passman.ir.graph import Graph, Node
from passman.ir.inference.fact import is_small
from passman.ir.inference.table import Op
from passman.ir.module import Module
from passman.ir.ops import OpDef, Ports
from passman.ir.tensor import Tensor
from passman.ir.traits import families
from passman.ir.types import Shape, TensorType

MERGES = frozenset({"Merge", "RefMerge"})
EXITS = frozenset({"Exit", "RefExit"})
CONSTS = frozenset({"Const", "HostConst"})
_ANNOTATIONS = frozenset({"_output_shapes", "_handle_shapes"})
_REMARKS = frozenset({"_class", "_output_shapes", "_user_specified_name"})
_KINDS = {"bool": bool, "int": int, "shape": Shape, "string": str}
_NAMES = frozenset({"shared_name", "container", "frame_name", "tensor_array_name", "stack_name"})

_ops: weakref.WeakValueDictionary[Hashable, Op] = weakref.WeakValueDictionary()
_digests: dict[int, _Digest] = {}  # by the id of a live `Attrs`: hashing that would hash the weights


class _Digest(NamedTuple):
    """What inference takes from one set of attributes."""

    marks: Hashable
    ops: dict[str, Op]
    reference: object  # a weak one, which drops this digest with the attributes


@attrs.frozen(eq=False)
class Plan:
    """Lists by node id. Output `p` of node `n` has slot `first[n] + p`. One more slot, the last, stays unknown."""

    ops: list[Op]
    first: list[int]
    sources: list[int]  # the slots of node `n`'s inputs are `sources[start[n]:start[n + 1]]`
    start: list[int]
    # Nodes in an order that has each after its inputs, cut wherever loops should settle before the next nodes run.
    stages: list[list[int]]
    has_loops: bool


def plan(module: Module, graph: Graph) -> Plan:
    alike, edges = index.by_attrs(graph), index.edges(graph)
    definition = functools.cache(module.op)
    ops = [_op_of(definition(node.op), node) for node in alike.values]
    counts = np.array([len(op.declared) for op in ops], np.int64)[alike.ids]
    first = np.concatenate([[0], np.cumsum(counts)])

    data = edges.port != index.CONTROL
    source, port, target = edges.source[data], edges.port[data], edges.target[data]
    closes_loop = index.is_op(graph, families.BACK_EDGES)
    is_sound = (port < counts[source]) & (~closes_loop[source] | index.is_op(graph, MERGES)[target])
    sources = np.where(is_sound, first[source] + port, first[-1])
    start = np.concatenate([[0], np.cumsum(np.bincount(target, minlength=len(graph)))])

    has_loops = bool(closes_loop.any())
    stages = _stages(graph) if has_loops else [index.order(graph).tolist()]
    by_node = list(map(ops.__getitem__, alike.ids.tolist()))
    return Plan(by_node, first.tolist(), sources.tolist(), start.tolist(), stages, has_loops)


def _stages(graph: Graph) -> list[list[int]]:
    """Group nodes by how many loops they follow, so that none sees what a loop held before it settled."""
    edges, is_exit = index.edges(graph), index.is_op(graph, EXITS).tolist()
    source, start = edges.source.tolist(), edges.in_start.tolist()
    level, stages = [0] * len(graph), list[list[int]]()
    for n in index.order(graph).tolist():
        level[n] = max(map(level.__getitem__, source[start[n] : start[n + 1]]), default=0) + is_exit[n]
        while level[n] >= len(stages):
            stages.append([])
        stages[level[n]].append(n)
    return stages


def marks(values: Attrs) -> Hashable:
    """The attributes that no rule sees but that may change how a node runs, such as `_XlaMustCompile`."""
    return _digest(values).marks


def _op_of(definition: OpDef | None, node: Node) -> Op:
    known = _digest(node.attrs).ops
    op = known.get(node.op)
    if op is None or op.definition is not definition:
        op = known[node.op] = _intern(node.op, definition, _essentials(node.attrs))
    return op


def _digest(values: Attrs) -> _Digest:
    key = id(values)
    if key not in _digests:
        marked = frozenset((name, values[name]) for name in values if name.startswith("_") and name not in _REMARKS)
        _digests[key] = _Digest(marked or None, {}, weakref.ref(values, functools.partial(_digests.pop, key)))
    return _digests[key]


def _essentials(values: Attrs) -> Attrs:
    """The attributes that a rule may read. A large tensor leaves only its type."""
    kept: dict[str, Any] = {}
    for name in values:
        if name in _ANNOTATIONS or not (name.startswith("_") or name in _NAMES):
            value = values[name]
            is_large = type(value) is Tensor and not is_small(value.dtype, value.shape)
            kept[name] = value.type if is_large else value
    return Attrs(kept)


def _intern(name: str, definition: OpDef | None, values: Attrs) -> Op:
    key = (name, id(definition), values)
    op = _ops.get(key)
    if op is None:
        is_regular = not definition or all(_is_a(values[n], a.type) for n, a in definition.attrs.items() if n in values)
        complete = definition.with_defaults(values) if definition else values
        ports = definition.ports(values) if definition else None
        op = _ops[key] = Op(
            name, complete, _declared(ports, values), definition, is_regular, len(ports.inputs) if ports else None
        )
    return op


def _is_a(value: Any, kind: str) -> bool:
    """Whether a rule may trust an attribute. In a generic function it can be a reference to the caller's."""
    expected = _KINDS.get(kind.removeprefix("list(").removesuffix(")"))
    if expected is None:
        return True
    items = value if kind.startswith("list(") else (value,)
    return type(items) is tuple and all(type(item) is expected for item in items)


def _declared(ports: Ports | None, values: Attrs) -> tuple[TensorType, ...]:
    shapes = shapes_in(values, "_output_shapes")
    if not ports:
        return tuple(TensorType(None, shape) for shape in shapes)
    if len(shapes) != len(ports.outputs):
        shapes = (Shape(),) * len(ports.outputs)
    return tuple(TensorType(port.dtype, shape) for port, shape in zip(ports.outputs, shapes, strict=True))


def shapes_in(values: Attrs, name: str) -> tuple[Shape, ...]:
    """A list of shapes, or none if the attribute is absent or is something else."""
    shapes = values.get(name)
    return shapes if type(shapes) is tuple and all(type(shape) is Shape for shape in shapes) else ()
