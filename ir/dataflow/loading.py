"""The values that TensorFlow computes once, when it loads the model."""

from __future__ import annotations

from passman.ir import index, sequencing
from passman.ir.caching import analysis
from passman.ir.graph import Value
from passman.ir.module import Body

# Grappler folds an op only if its result is no larger than its inputs.
_NEVER_GROW = frozenset({"Const", "ConcatV2", "Identity", "Reshape", "Slice", "Transpose"})


def is_foldable(body: Body, value: Value) -> bool:
    """Whether a value is a constant, or only rearranges constants."""
    return bool(_known(body)[body.graph.ids[value.node]])


@analysis
def _known(body: Body) -> index.Mask:
    graph, edges = body.graph, index.edges(body.graph)
    is_steady = index.is_op(graph, _NEVER_GROW) & ~index.mask(graph, graph.feeds)
    is_steady[edges.target[edges.slot == index.CONTROL]] = False
    return ~sequencing.downstream(graph, ~is_steady)
