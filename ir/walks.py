"""A graph's edges as arrays, and the kernels that walk them. `index` has the friendly forms."""

from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from passman.ir.jit import kernel

Ids: TypeAlias = npt.NDArray[np.int32]
Mask: TypeAlias = npt.NDArray[np.bool_]


class Edges(NamedTuple):
    """Every edge, in a form that kernels take as one argument.

    Edge `e` runs from output `port[e]` of `source[e]` to input `slot[e]` of `target[e]`. The edges into node `n` are
    `in_start[n]:in_start[n + 1]`, data first and in order. Those out of it are
    `out_edge[out_start[n]:out_start[n + 1]]`.
    """

    source: Ids
    port: Ids
    target: Ids
    slot: Ids
    in_start: Ids
    out_start: Ids
    out_edge: Ids


@kernel
def topological(edges: Edges, starts_back_edge: Mask) -> Ids:
    """Kahn's order. Nodes on or behind a cycle are left out."""
    waiting = np.zeros(len(starts_back_edge), np.int32)
    for e in range(len(edges.source)):
        if not starts_back_edge[edges.source[e]]:
            waiting[edges.target[e]] += 1
    ordered = np.empty(len(waiting), np.int32)
    count = 0
    for n in range(len(waiting)):
        if waiting[n] == 0:
            ordered[count] = n
            count += 1
    done = 0
    while done < count:
        n = ordered[done]
        done += 1
        if starts_back_edge[n]:
            continue
        for e in edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]:
            user = edges.target[e]
            waiting[user] -= 1
            if waiting[user] == 0:
                ordered[count] = user
                count += 1
    return ordered[:count]


def cycle(edges: Edges, starts_back_edge: Mask, ordered: Ids) -> list[int]:
    """A cycle among the nodes that `topological` left out: each of them has an input that was left out too."""
    stuck = np.ones(len(starts_back_edge), np.bool_)
    stuck[ordered] = False
    n, trail = int(stuck.argmax()), dict[int, int]()
    stuck &= ~starts_back_edge
    while n not in trail:
        trail[n] = len(trail)
        n = next(int(source) for source in edges.source[edges.in_start[n] : edges.in_start[n + 1]] if stuck[source])
    return list(trail)[trail[n] :][::-1]


@kernel
def upstream(edges: Edges, roots: Mask, stop: Mask) -> Mask:
    seen = roots.copy()
    stack = [n for n in range(len(roots)) if roots[n]]
    while stack:
        n = stack.pop()
        if stop[n]:
            continue
        for source in edges.source[edges.in_start[n] : edges.in_start[n + 1]]:
            if not seen[source]:
                seen[source] = True
                stack.append(source)
    return seen


@kernel
def claimed(edges: Edges, roots: Ids, barred: Mask) -> Ids:
    """For each node, the first of the roots that needs it along a path with no barred node. -1 if none does."""
    owner = np.full(len(barred), -1, np.int32)
    for root in roots:
        stack = [root]
        while stack:
            n = stack.pop()
            if owner[n] < 0 and not barred[n]:
                owner[n] = root
                for source in edges.source[edges.in_start[n] : edges.in_start[n + 1]]:
                    stack.append(source)
    return owner


@kernel
def downstream(edges: Edges, roots: Mask) -> Mask:
    seen = roots.copy()
    stack = [n for n in range(len(roots)) if roots[n]]
    while stack:
        n = stack.pop()
        for e in edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]:
            if not seen[edges.target[e]]:
                seen[edges.target[e]] = True
                stack.append(edges.target[e])
    return seen
