"""Which nodes it matters to wait for: those with effects, and those that Switch/Merge control flow may leave dead."""

from __future__ import annotations

from passman.ir import calls, index
from passman.ir.caching import analysis
from passman.ir.graph import Graph
from passman.ir.module import Body
from passman.ir.traits import families

# TensorFlow marks these stateful, but they give the same value whenever they run.
_HANDLES = frozenset({"_Arg", "VarHandleOp"})


def downstream(graph: Graph, chosen: index.Mask) -> index.Mask:
    """The chosen nodes, and all that need them."""
    return index.descendants(graph, index.names(graph, chosen)) if chosen.any() else chosen


@analysis
def effects(body: Body) -> index.Mask:
    """The nodes for which it matters whether and when they run."""
    return index.by_signature(body.graph).map(
        lambda node: node.op not in _HANDLES and calls.has_effects(body.module, node)
    )


@analysis
def conditional(graph: Graph) -> index.Mask:
    """The nodes that may be dead, or inside the frame of a Switch/Merge loop."""
    return downstream(graph, index.is_op(graph, families.CONTROL_FLOW))


@analysis
def sequenced(body: Body) -> index.Mask:
    """The nodes that are worth waiting for: they are conditional, or have or follow an effect."""
    return conditional(body.graph) | downstream(body.graph, effects(body))
