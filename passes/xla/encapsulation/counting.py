"""The arithmetic that counts a loop's trips stays outside compiled calls.

Inside one, the next trip could not start until this one's work was done, and no one could tell the trip count.
"""

from __future__ import annotations

from passman.ir import Body, DType, Module, analysis, calls, index
from passman.ir.index import Mask
from passman.ir.traits import families

_ARITHMETIC = families.ADDITIONS | families.COMPARISONS | {"Sub", "LogicalAnd"} | {"Identity"}
_SOURCES = families.CONTROL_FLOW | {"_Arg", "Const"}


def counters(body: Body) -> Mask:
    """The integer and boolean scalars that a loop computes from its variables and from constants alone."""
    graph, found = body.graph, set[str]()
    is_loop = body.name in _loop_functions(body.module)
    if is_loop or index.is_op(graph, {"LoopCond"}).any():
        order = index.order(graph)
        for node in (graph.nodes[n] for n in order[index.is_op(graph, _ARITHMETIC)[order]].tolist()):
            if all(value.node in found or graph[value].op in _SOURCES for value in node.inputs):
                result = body.type(node.output())
                if result.shape.rank == 0 and result.dtype and (result.dtype.is_integer or result.dtype is DType.BOOL):
                    found.add(node.name)
    return index.mask(graph, found)


@analysis
def _loop_functions(module: Module) -> frozenset[str]:
    loops = (
        node for body in module.bodies() for node in index.by_signature(body.graph).values if node.op in calls.WHILES
    )
    return frozenset(name for node in loops for name in calls.callees(module, node))
