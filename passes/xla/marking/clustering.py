"""Choose the XLA clusters of one body."""

from __future__ import annotations

import attrs
import numpy as np

from passman.ir import Body, DeviceName, Graph, Node, Tensor, calls, index
from passman.ir.cycles import CycleError
from passman.ir.dataflow.frames import frames, spell_path
from passman.ir.index import Column, Ids, Mask
from passman.passes.xla.marking import reasons
from passman.passes.xla.marking.candidates import Exclusions, is_requested
from passman.passes.xla.marking.grouping import Grouping, group_candidates
from passman.passes.xla.marking.list_rules import exclude_split_lists, exclude_unsized_lists
from passman.passes.xla.marking.policy import Policy

UNCLUSTERED = -1
LARGE_CONSTANT = 16_384  # elements


@attrs.frozen(eq=False)
class Clustering:
    """The XLA clusters of a body, and enough of the work to explain them."""

    body: Body
    devices: Column[DeviceName]
    policy: Policy
    exclusions: Exclusions
    cluster: Ids  # by node: its group, or UNCLUSTERED
    grouping: Grouping | None = None


def choose_clusters(body: Body, devices: Column[DeviceName], policy: Policy, out: Exclusions) -> Clustering:
    """Cluster the nodes that remain in `out`, and add to it those that are dropped on the way."""
    graph = body.graph
    if (mismatched := frames(graph).mismatched) is not None:
        out.add(out.remaining, reasons.FRAME_MISMATCH, node=graph.nodes[mismatched].name)
    if policy.tensor_lists:
        exclude_unsized_lists(body, out)
    while out.remaining.any():
        try:
            grouping = group_candidates(body, out.remaining, devices, policy)
        except CycleError as error:
            out.add(out.remaining, reasons.FRAME_CYCLE, path=spell_path(graph, [*error.cycle, error.cycle[0]]))
            break
        if policy.tensor_lists and exclude_split_lists(body, grouping.group, out):
            continue
        is_kept = _is_worthwhile(body, grouping.group, policy) & out.remaining
        _drop_bulky_outputs(graph, grouping.group, is_kept, out)
        cluster = np.where(is_kept & out.remaining, grouping.group, UNCLUSTERED)
        return Clustering(body, devices, policy, out, cluster, grouping)
    return Clustering(body, devices, policy, out, np.full(len(graph), UNCLUSTERED, np.int32))


def effective_sizes(graph: Graph, group: Ids) -> Ids:
    """By group, the members that do any work."""
    return np.bincount(group[~index.is_op(graph, {"Identity", "Const"})], minlength=len(graph)).astype(np.int32)


def is_fetched(graph: Graph) -> Mask:
    return index.mask(graph, {value.node for each in graph.signatures.values() for value in each.outputs.values()})


def _is_worthwhile(body: Body, group: Ids, policy: Policy) -> Mask:
    def suffices(node: Node) -> bool:
        return node.op in calls.IFS or node.op in calls.WHILES or is_requested(body.module, node, policy)

    is_kept = effective_sizes(body.graph, group) >= policy.min_size
    is_kept[group[index.by_signature(body.graph).map(suffices)]] = True
    return is_kept[group]


def _drop_bulky_outputs(graph: Graph, group: Ids, is_kept: Mask, out: Exclusions) -> None:
    """XLA would copy these out on every run, where TensorFlow has them for next to nothing."""
    edges = index.edges(graph)
    is_inner = group[edges.source] == group[edges.target]
    used_inside, has_inner_input = np.zeros((2, len(graph)), np.bool_)
    used_inside[edges.source[is_inner]] = has_inner_input[edges.target[is_inner]] = True
    used_outside = is_fetched(graph)
    used_outside[edges.source[~is_inner]] = True
    out.add(is_kept & index.is_op(graph, {"Fill"}) & ~used_inside, reasons.FILL_USED_OUTSIDE)
    would_close_cycle = used_inside & has_inner_input
    out.add(is_kept & index.by_attrs(graph).map(_is_large) & used_outside & ~would_close_cycle, reasons.LARGE_CONSTANT)


def _is_large(node: Node) -> bool:
    return node.op == "Const" and isinstance(value := node.attrs.get("value"), Tensor) and value.size > LARGE_CONSTANT
