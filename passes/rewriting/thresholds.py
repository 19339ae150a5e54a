"""Where a change in the last bit of a float can become a change of a whole unit.

XLA computes `x / 41` as `x * (1 / 41)`, so that the floor of 41 / 41 is 0. That matters where a quotient can land
exactly on a threshold, as those of counts, sizes and raw features do. After a layer, it does so only by chance.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from passman.ir import Body, DType, Graph, Module, Node, analysis, calls, index, walks
from passman.ir.index import Mask
from passman.passes.xla import masks, ops
from passman.passes.xla.callers import callers_first
from passman.passes.xla.partitions import Arcs, reached_by

# Each has an exact result for some inputs, which one implementation hits and another misses.
_INEXACT = frozenset({"AvgPool", "DivNoNan", "FloorDiv", "Log", "Log1p", "Mean", "Pow", "RealDiv", "Rsqrt"})
_THRESHOLDS = frozenset(
    """Bucketize Ceil Equal Floor FloorDiv FloorMod Greater GreaterEqual Less LessEqual Mod NotEqual Rint Round
    TruncateMod""".split()  # noqa: SIM905
)
_SCRAMBLING = frozenset(
    """BatchMatMul BatchMatMulV2 Conv2D Conv2DBackpropInput Conv3D Cos DepthwiseConv2dNative Einsum Erf MatMul Sigmoid
    Sin Softmax Tanh""".split()  # noqa: SIM905
)


@analysis
def inexact_before_threshold(body: Body) -> Mask:
    """The quotients, means, logarithms and powers that are rounded or compared, and may be right on the threshold."""
    graph, near = body.graph, _near_thresholds(body.module).get(body.name)
    if near is None:
        return np.zeros(len(graph), np.bool_)
    inexact: Mask = near & index.kinds(graph).map(_is_inexact)
    return inexact & ~_scrambled(graph) if inexact.any() else inexact


@analysis
def _near_thresholds(module: Module) -> Mapping[str | None, Mask]:
    """The nodes from which a value reaches a threshold unscrambled, be that in a callee or a caller."""
    holders = {body.name for body in module.bodies() if any(map(_is_threshold, index.kinds(body.graph).values))}
    for name in calls.bottom_up(module):
        if not holders.isdisjoint(calls.call_graph(module)[name]):
            holders.add(name)
    near, watched = dict[str | None, Mask](), set[str]()
    for body in callers_first(module) if holders else ():
        graph = body.graph
        ends = index.kinds(graph).map(_is_threshold) | masks.runs_any(body, set(filter(None, holders)))
        if body.name in watched:
            ends |= index.mask(graph, graph.roots)
        near[body.name] = walks.upstream(index.edges(graph), ends, index.is_op(graph, _SCRAMBLING | ops.SHAPE_READERS))
        for kind in np.unique(index.kinds(graph).ids[near[body.name]]).tolist():
            watched.update(calls.callees(module, index.kinds(graph).values[kind]))
    return near


def _scrambled(graph: Graph) -> Mask:
    """The nodes that hold arbitrary reals. A threshold gives whole numbers again, and so does a shape."""
    edges = index.edges(graph)
    data, seeds = edges.slot != index.CONTROL, np.flatnonzero(index.is_op(graph, _SCRAMBLING)).astype(np.int32)
    whole = index.kinds(graph).map(_is_threshold) | index.is_op(graph, ops.SHAPE_READERS | {"ArgMax", "ArgMin"})
    forwards = Arcs.of(len(graph), edges.source[data], edges.target[data])
    return reached_by(forwards, index.order(graph), seeds, np.zeros_like(seeds), whole) > 0


def _is_threshold(node: Node) -> bool:
    if node.op == "Cast":
        return _is_float(node, "SrcT") and not _is_float(node, "DstT")
    return node.op in _THRESHOLDS and _is_float(node, "T")


def _is_inexact(node: Node) -> bool:
    return node.op in _INEXACT and _is_float(node, "T")


def _is_float(node: Node, attribute: str) -> bool:
    dtype = node.attrs.get(attribute)
    return isinstance(dtype, DType) and dtype.is_float
