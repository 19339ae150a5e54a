"""Kernels that divide a graph's nodes into classes: by who needs them, and so that no class lies on a cycle."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from passman.ir.index import Ids, Mask
from passman.ir.jit import kernel

NONE = -1


class Arcs(NamedTuple):
    """Vertex `n` points to `heads[start[n]:start[n + 1]]`."""

    start: Ids
    heads: Ids

    @staticmethod
    def of(count: int, tails: npt.NDArray[Any], heads: npt.NDArray[Any]) -> Arcs:
        start = np.zeros(count + 1, np.int32)
        np.cumsum(np.bincount(tails, minlength=count), out=start[1:])
        return Arcs(start, heads[np.argsort(tails, kind="stable")].astype(np.int32))


def combined(*columns: npt.NDArray[Any]) -> Ids:
    """Dense numbers that are equal where all the columns are. No column may go below `NONE`."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        numbers = np.unique(numbers << 32 | (column.astype(np.int64) + 1), return_inverse=True)[1]
    return numbers.astype(np.int32)


def runs(ids: npt.NDArray[Any], key: Ids) -> list[Ids]:
    """These ids, in one array for each key."""
    ids = ids[np.argsort(key[ids], kind="stable")]
    return np.split(ids, np.flatnonzero(np.diff(key[ids])) + 1) if len(ids) else []


def reached_by(arcs: Arcs, order: Ids, seeds: Ids, teams: Ids, barrier: Mask) -> Ids:
    """Numbers that are equal for vertices which the same teams of seeds reach, and 0 for those that none reaches.

    Arcs follow `order`, but for those that close a loop. Nothing enters a `barrier`.
    """
    teams = combined(teams)
    by_team = np.argsort(teams, kind="stable")
    return _reached_by(arcs, np.ascontiguousarray(order), seeds[by_team].astype(np.int32), teams[by_team], barrier)


@kernel
def _reached_by(arcs: Arcs, order: Ids, seeds: Ids, teams: Ids, barrier: Mask) -> Ids:
    """Each sweep carries 64 teams, one to a bit, and splits the classes by the words that it leaves."""
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order), dtype=np.int32)
    classes, words = np.zeros(len(order), np.int64), np.zeros(len(order), np.int64)  # both by rank
    count, done = 1, 0
    while done < len(seeds):
        batch, first = teams[done] >> 6, len(order)
        while done < len(seeds) and teams[done] >> 6 == batch:
            words[rank[seeds[done]]] |= np.int64(1) << (teams[done] & 63)
            first, done = min(first, rank[seeds[done]]), done + 1
        first = _sweep(arcs, order, rank, barrier, words, first)
        count = _split(classes[first:], words[first:], count)
    return classes[rank].astype(np.int32)


@kernel
def _sweep(arcs: Arcs, order: Ids, rank: Ids, barrier: Mask, words: npt.NDArray[np.int64], first: int) -> int:
    """Spread the bits until nothing changes. Returns the lowest rank that has any."""
    resume = first
    while resume < len(order):
        begin, resume = resume, len(order)
        for here in range(begin, len(order)):
            if words[here]:
                for arc in range(arcs.start[order[here]], arcs.start[order[here] + 1]):
                    there = rank[arcs.heads[arc]]
                    if words[here] & ~words[there] and not barrier[arcs.heads[arc]]:
                        words[there] |= words[here]
                        if there < here:
                            resume, first = min(resume, there), min(first, there)
    return first


@kernel
def _split(classes: npt.NDArray[np.int64], words: npt.NDArray[np.int64], count: int) -> int:
    """Give each pair of a class and a word a new number, and clear the words."""
    numbers = {(np.int64(0), np.int64(0)): 0}
    for n in range(len(words)):
        if words[n]:
            key = (classes[n], words[n])
            if key not in numbers:
                numbers[key] = count
                count += 1
            classes[n], words[n] = numbers[key], 0
    return count


@kernel
def strong_components(arcs: Arcs) -> Ids:
    """Tarjan's numbering: an arc between two components runs from the higher number to the lower."""
    size = len(arcs.start) - 1
    component, low, found = np.full(size, NONE, np.int32), np.zeros(size, np.int32), np.zeros(size, np.int32)
    cursor, path, open_ = arcs.start.copy(), np.empty(size, np.int32), np.empty(size, np.int32)
    clock = count = opened = 0
    for root in range(size):
        depth, path[0] = (0 if found[root] else 1), root
        while depth:
            n = path[depth - 1]
            if not found[n]:
                clock += 1
                found[n] = low[n] = clock
                open_[opened], opened = n, opened + 1
            if cursor[n] < arcs.start[n + 1]:
                head = arcs.heads[cursor[n]]
                if not found[head]:
                    path[depth], depth = head, depth + 1
                    continue
                if component[head] == NONE:
                    low[n] = min(low[n], low[head])
                cursor[n] += 1
                continue
            depth -= 1
            if low[n] == found[n]:
                while component[n] == NONE:
                    opened -= 1
                    component[open_[opened]] = count
                count += 1
    return component


def stages(arcs: Arcs, order: Ids, group: Ids) -> Ids:
    """Numbers by which to split the groups of a DAG so that contracting each leaves a DAG.

    A group that lies on no cycle stays whole. A vertex whose group is `NONE` stands alone.
    """
    size = len(group)
    vertex = np.where(group == NONE, np.arange(size), size + group)
    tails = vertex.repeat(np.diff(arcs.start))
    heads = vertex[arcs.heads]
    crossing = tails != heads
    quotient = Arcs.of(size + int(group.max(initial=0)) + 1, tails[crossing], heads[crossing])
    return _stages(arcs, np.ascontiguousarray(order), group, strong_components(quotient)[vertex])


@kernel
def _stages(arcs: Arcs, order: Ids, group: Ids, component: Ids) -> Ids:
    """How often a path to each vertex has left a group, within one component. No cycle can keep that constant."""
    stage = np.zeros(len(group), np.int32)
    for n in order:
        for head in arcs.heads[arcs.start[n] : arcs.start[n + 1]]:
            if component[head] == component[n]:
                stage[head] = max(stage[head], stage[n] + (group[n] != NONE and group[n] != group[head]))
    return stage
