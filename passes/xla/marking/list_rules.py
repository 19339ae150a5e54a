"""Keep out of XLA the users of a tensor list that has no fixed size, or that would cross a cluster's border."""

from __future__ import annotations

import numpy as np

from passman.ir import Body, DType, Graph, Module, Node, Tensor, Value, analysis, calls, index
from passman.ir.index import Ids, Mask
from passman.ir.traits import families
from passman.passes.xla import masks, ops
from passman.passes.xla.lists import given_to_caller, sharing_groups
from passman.passes.xla.marking import reasons
from passman.passes.xla.marking.candidates import Exclusions

_UPDATES = families.LIST_UPDATES | {"Identity"}


def exclude_unsized_lists(body: Body, out: Exclusions) -> None:
    """Leave out all the users of a list whose size depends on data, or that has none."""
    graph = body.graph
    unsized = _unsized(body, _with_unsized_lists(body.module))
    for users in sharing_groups(body):
        if (culprits := users[unsized[users]]).size:
            out.add(users, reasons.LIST_SIZE, node=graph.nodes[int(culprits[0])].name)
    for n in np.flatnonzero(unsized & out.remaining).tolist():  # these keep their lists to themselves
        out.add(n, reasons.LIST_SIZE, node=graph.nodes[n].name)
    exclude_split_lists(body, np.zeros(len(graph), np.int32), out)


def exclude_split_lists(body: Body, group: Ids, out: Exclusions) -> bool:
    """Leave out all the users of a list unless they share a group. True if that changed anything."""
    graph, remaining, changed = body.graph, out.remaining, False
    escapes = index.mask(graph, given_to_caller(body))
    for users in sharing_groups(body):
        if (inside := users[remaining[users]]).size:
            apart = users[~remaining[users] | (group[users] != group[inside[0]]) | escapes[users]]
            if apart.size:
                out.add(users, reasons.LIST_ESCAPES, node=graph.nodes[int(apart[0])].name)
                changed = True
    return changed


@analysis
def _with_unsized_lists(module: Module) -> set[str]:
    found: set[str] = set()
    for name in calls.bottom_up(module):
        if _unsized(module.body(name), found).any():
            found.add(name)
    return found


def _unsized(body: Body, functions: set[str]) -> Mask:
    """The nodes that need a list to have no fixed size, or that run such `functions`."""
    graph = body.graph
    found = index.is_op(graph, {*families.LIST_MAKERS, "TensorListStack", "TensorListLength"})
    for n in np.flatnonzero(found).tolist():
        node = graph.nodes[n]
        found[n] = (
            not _has_size(graph, node) if node.op in families.LIST_MAKERS else _began_empty(graph, node.inputs[0])
        )
    growers: Mask = index.by_signature(graph).map(lambda node: bool(node.attrs.get("resize_if_index_out_of_bounds")))
    return found | growers | masks.runs_any(body, functions)


def _began_empty(graph: Graph, items: Value) -> bool:
    """XLA would stack or count the whole buffer of such a list, however few items were pushed."""
    while (node := graph[items]).op in _UPDATES or node.op in calls.WHILES:
        items = node.inputs[items.port]
    return node.op == "EmptyTensorList"


def _has_size(graph: Graph, maker: Node) -> bool:
    """Whether the list is bounded, and described by constants and shapes alone."""
    if maker.op != "TensorListFromTensor":
        size = graph[maker.inputs[1]].attrs.get("value")
        if isinstance(size, Tensor) and size.dtype is DType.INT32 and (size.numpy() < 0).any():
            return False
    stack = [maker.inputs[slot].node for slot in families.LIST_MAKERS[maker.op]]
    seen = set(stack)
    while stack:
        node = graph[stack.pop()]
        if node.name in graph.feeds or (not node.inputs and node.op != "Const") or node.attrs.callees:
            return False
        if node.op not in ops.SHAPE_READERS:
            fresh = {value.node for value in node.inputs} - seen
            seen |= fresh
            stack += fresh
    return True
