"""Bundle the groups that exchange most data, level by level.

Moving one op seldom pays, since its inputs and results must then cross. Moving a layer with its weights and its
gradient, or a whole branch, may.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passman.clusters.virtual.scheduler import Floats
from passman.ir.index import Ids, Mask
from passman.ir.jit import kernel
from passman.partitioning.problem import NO_TENSOR, Problem

_SLACK = 1.05  # a bundle may always grow this much, so that even the largest op takes in its small neighbours


class Level(NamedTuple):
    """Two-dimensional arrays are by bundle and device."""

    bundle: Ids  # by group
    allowed: Mask
    work: Floats  # the seconds for which it would keep the whole device busy
    need: Floats  # bytes of weights, and its share of the tensors that are alive at the peak

    @property
    def load(self) -> Floats:
        """By bundle, its shares of all the work and of all the memory."""
        least = np.where(self.allowed, self.work, np.inf).min(axis=1)
        return np.stack([part / (part.sum() or 1.0) for part in (least, self.need)], axis=1)


def levels(problem: Problem) -> list[Level]:
    """The first has a bundle for each group. In each next one, a bundle's load may be twice as large."""
    nodes, edges, count = problem.nodes, problem.edges, len(problem.allowed)
    work = nodes.seconds * nodes.lanes / problem.machine.capacity[: nodes.seconds.shape[1]]
    totals = _sums(nodes.group, work), _sums(nodes.group, nodes.stored + nodes.held)
    found = [Level(np.arange(count, dtype=np.int32), problem.allowed, *totals)]
    ends, weight = np.stack([nodes.group[edges.source], nodes.group[edges.target]]), _affinities(problem)
    for cap in 0.5 ** np.arange(max(count, 2).bit_length(), 0, -1):
        level, allowed = found[-1], found[-1].allowed.copy()
        ends, weight = _distinct(ends, weight, len(allowed))
        roots, inverse = np.unique(_merge(*_proposals(ends, weight), level.load, allowed, cap), return_inverse=True)
        if len(roots) < len(allowed):
            bundle = inverse.astype(np.int32)
            found.append(
                Level(bundle[level.bundle], allowed[roots], _sums(bundle, level.work), _sums(bundle, level.need))
            )
            ends = bundle[ends]
    return found


def _sums(owner: Ids, rows: Floats) -> Floats:
    totals = np.zeros((owner.max() + 1, *rows.shape[1:]))
    np.add.at(totals, owner, rows)
    return totals


def _affinities(problem: Problem) -> Floats:
    """By edge. A tensor crosses once for all its readers, so each of them has only a share in it."""
    tensor, tensors = problem.edges.tensor, problem.tensors
    weight, is_data = np.full(len(tensor), 1e-3), tensor != NO_TENSOR
    readers = np.bincount(tensor[is_data], minlength=len(tensors.node))
    weight[is_data] = ((tensors.nbytes + 1) * tensors.repeats / readers)[tensor[is_data]]
    return weight


def _distinct(ends: Ids, weight: Floats, count: int) -> tuple[Ids, Floats]:
    """One edge for each pair of neighbours, with the sum of their weights."""
    apart = ends[0] != ends[1]
    pairs, inverse = np.unique(
        (ends.min(axis=0).astype(np.int64) * count + ends.max(axis=0))[apart], return_inverse=True
    )
    return np.stack(np.divmod(pairs, count)).astype(np.int32), np.bincount(inverse, weight[apart]).astype(np.float64)


def _proposals(ends: Ids, weight: Floats) -> tuple[Ids, Ids]:
    """The heaviest edges of each bundle, the heaviest first. A lighter one would tie it to the wrong neighbour."""
    heaviest = np.zeros(int(ends.max(initial=0)) + 1)
    for side in ends:
        np.maximum.at(heaviest, side, weight)
    chosen = np.flatnonzero(weight >= heaviest[ends].min(axis=0))
    chosen = chosen[np.argsort(-weight[chosen], kind="stable")]
    return ends[0, chosen], ends[1, chosen]


@kernel
def _merge(ones: Ids, others: Ids, load: Floats, allowed: Mask, cap: float) -> Ids:
    """Each bundle's root after merging. A root's `load` and `allowed` become those of all its members."""
    parent = np.arange(len(load), dtype=np.int32)
    for e in range(len(ones)):
        a, b = _find(parent, ones[e]), _find(parent, others[e])
        larger = max(load[a, 0], load[a, 1], load[b, 0], load[b, 1])
        is_small = max(load[a, 0] + load[b, 0], load[a, 1] + load[b, 1]) <= max(cap, _SLACK * larger)
        if a != b and is_small and _narrow(allowed, a, b):
            parent[b] = a
            load[a, 0] += load[b, 0]
            load[a, 1] += load[b, 1]
    for n in range(len(parent)):
        parent[n] = _find(parent, n)
    return parent


@kernel
def _find(parent: Ids, n: int) -> int:
    while parent[n] != n:
        parent[n] = parent[parent[n]]
        n = parent[n]
    return n


@kernel
def _narrow(allowed: Mask, a: int, b: int) -> bool:
    """Leave `a` the devices that both may use, unless that would tie down one that has a choice."""
    common = ours = theirs = 0
    for device in range(allowed.shape[1]):
        common += allowed[a, device] and allowed[b, device]
        ours += allowed[a, device]
        theirs += allowed[b, device]
    if common < min(2, max(ours, theirs)):
        return False
    for device in range(allowed.shape[1]):
        allowed[a, device] &= allowed[b, device]
    return True
