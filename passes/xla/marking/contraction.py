"""Grow groups of candidates by contracting edges of the cycle graph, in TensorFlow's order.

What two groups must agree on is kept as *traits*, each a number or ANY. A device is two traits, so that a CPU and a GPU
agree. A group also keeps a digest of the device traits of its predecessors: walking those at every merge is what makes
TensorFlow's pass quadratic.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passman.ir.cycles import DagState, kernels
from passman.ir.cycles.state import Records, record, wide
from passman.ir.index import Edges, Ids
from passman.ir.jit import borrowing_kernel, kernel
from passman.passes.xla.marking.resources import READS, WRITES, Effects, extend_paths, would_reorder

HOST, ACCELERATOR, LIVENESS, SCOPE = range(4)  # the traits
ANY = -1
NONE_ALLOWED = -2  # as a device trait: the group can take in no device of this class
SEVERAL = -3  # in a digest

# Roles, which matter while a node is alone.
SHAPE_CONSUMER = 1  # merged first, so that only a shape leaves the group and not the tensor
SINK, COUNTER = 2, 3  # merged last: they would chain together unrelated work

GROUP = record(
    members=np.int32,  # 0 for what is no candidate
    degree=np.int32,  # the edges of all members
    next_member=np.int32,  # a circular list
    role=np.uint8,
    effects=np.uint8,
)


class Groups(NamedTuple):
    """One row for each vertex of the cycle graph. A group's facts are in the row of its surviving id."""

    rows: Records
    traits: Ids  # [vertex, trait]
    digest: Ids  # [vertex, HOST or ACCELERATOR]
    paths: Effects  # by node, as `resources` describes
    max_size: int


@kernel
def contract_all(dag: DagState, edges: Edges, groups: Groups) -> Ids:
    """Merge until no edge can be contracted, and return each node's group."""
    count = len(edges.in_start) - 1
    crossing, stack = np.empty(len(edges.source), np.int32), np.empty(count, np.int32)
    for e in range(len(edges.source)):
        if groups.rows[edges.source[e]].members:
            _note_predecessor(groups, wide(edges.target[e]), wide(edges.source[e]))
    phase, changed = wide(0), False
    while phase <= 2 or changed:
        changed = _sweep(dag, edges, groups, phase, crossing, stack)
        phase += 1
    group = np.empty(count, np.int32)
    for n in range(count):
        group[n] = kernels.find(dag, n)
    return group


@kernel
def _sweep(dag: DagState, edges: Edges, groups: Groups, phase: int, crossing: Ids, stack: Ids) -> bool:
    rows, changed = groups.rows, False
    for vertex in kernels.topological_order(dag)[::-1]:
        if rows[vertex].members == 0:
            continue
        for successor in kernels.successors(dag, wide(vertex)):
            first, second = kernels.find(dag, wide(vertex)), kernels.find(dag, wide(successor))
            if first != second and rows[second].members and _is_due(rows, first, second, phase):
                changed |= _try_merge(dag, edges, groups, first, second, crossing, stack)
    return changed


@borrowing_kernel
def _is_due(rows: Records, first: int, second: int, phase: int) -> bool:
    if phase == 0:
        return bool(rows[second].role == SHAPE_CONSUMER)
    return phase > 1 or bool(rows[second].role != SINK and rows[first].role != COUNTER)


@borrowing_kernel
def _try_merge(dag: DagState, edges: Edges, groups: Groups, first: int, second: int, crossing: Ids, stack: Ids) -> bool:
    rows, traits = groups.rows, groups.traits
    is_too_large = rows[first].members + rows[second].members > groups.max_size
    if is_too_large or not _are_alike(traits, groups.digest, first, second):
        return False
    count = 0
    if rows[first].effects & WRITES or rows[second].effects & READS:
        count = _find_crossing(dag, edges, rows, first, second, crossing)
        if would_reorder(edges, crossing[:count], groups.paths):
            return False
    survivor = kernels.contract(dag, first, second)
    if survivor == kernels.NONE:
        return False
    if count:
        extend_paths(dag, edges, crossing[:count], groups.paths, stack)
    _share_traits(edges, dag, groups, first, second, survivor)
    _share_traits(edges, dag, groups, second, first, survivor)
    kept, merged = rows[survivor], rows[first + second - survivor]
    kept.members += merged.members
    kept.degree += merged.degree
    kept.effects |= merged.effects
    kept.role = 0
    kept.next_member, merged.next_member = merged.next_member, kept.next_member
    return True


@borrowing_kernel
def _are_alike(traits: Ids, digest: Ids, first: int, second: int) -> bool:
    for trait in range(traits.shape[1]):
        if _clash(traits[first, trait], traits[second, trait]):
            return False
    # An input from another device would hold up the whole group.
    for trait in range(digest.shape[1]):
        if _clash(digest[second, trait], traits[first, trait]) or _clash(digest[second, trait], traits[second, trait]):
            return False
    return True


@borrowing_kernel
def _clash(one: int, other: int) -> bool:
    return one != other and one != ANY and other != ANY


@borrowing_kernel
def _join(one: int, other: int) -> int:
    return SEVERAL if _clash(one, other) else other if one == ANY else one


@borrowing_kernel
def _note_predecessor(groups: Groups, group: int, predecessor: int) -> None:
    for trait in range(groups.digest.shape[1]):
        groups.digest[group, trait] = _join(groups.digest[group, trait], groups.traits[predecessor, trait])


@borrowing_kernel
def _share_traits(edges: Edges, dag: DagState, groups: Groups, taker: int, giver: int, survivor: int) -> None:
    """Give one half of a merged group the traits of the other. A node gains a device at most twice."""
    traits, digest, gains_device = groups.traits, groups.digest, False
    for trait in range(traits.shape[1]):
        if traits[taker, trait] == ANY and traits[giver, trait] != ANY:
            traits[taker, trait] = traits[giver, trait]
            gains_device |= trait <= ACCELERATOR
    for trait in range(digest.shape[1]):
        digest[survivor, trait] = _join(digest[survivor, trait], digest[taker, trait])
    member = taker
    while gains_device:
        for i in range(edges.out_start[member], edges.out_start[member + 1]):
            _note_predecessor(groups, kernels.find(dag, wide(edges.target[edges.out_edge[i]])), taker)
        member = wide(groups.rows[member].next_member)
        if member == taker:
            break


@borrowing_kernel
def _find_crossing(dag: DagState, edges: Edges, rows: Records, first: int, second: int, crossing: Ids) -> int:
    """List the graph's edges from one group to the other, looking from the side that has fewer edges."""
    is_forward = rows[first].degree <= rows[second].degree
    near, far = (first, second) if is_forward else (second, first)
    starts, far_ends = (edges.out_start, edges.target) if is_forward else (edges.in_start, edges.source)
    member, count = near, 0
    while True:
        for i in range(starts[member], starts[member + 1]):
            e = edges.out_edge[i] if is_forward else i
            if kernels.find(dag, wide(far_ends[e])) == far:
                crossing[count] = e
                count += 1
        member = wide(rows[member].next_member)
        if member == near:
            return count
