"""The two steps of placement that visit every node."""

import heapq

import numpy as np
import numpy.typing as npt

from passman.ir.index import Edges, Ids, Mask
from passman.ir.jit import kernel

UNPLACED = -1


@kernel
def import_order(edges: Edges, starts_back_edge: Mask) -> Ids:
    """Topological order, always taking the ready node that comes first in the file."""
    count = len(starts_back_edge)
    waiting = np.zeros(count, np.int32)
    for e in range(len(edges.source)):
        if not starts_back_edge[edges.source[e]]:
            waiting[edges.target[e]] += 1
    ordered = np.empty(count, np.int32)
    done = 0
    passed_over = [0 for _ in range(0)]  # nodes that became ready after the scan had passed them
    for scan in range(count):
        if waiting[scan] == 0:
            passed_over.append(scan)
        while passed_over:
            n = heapq.heappop(passed_over)
            ordered[done] = n
            done += 1
            if starts_back_edge[n]:
                continue
            for i in range(edges.out_start[n], edges.out_start[n + 1]):
                user = edges.target[edges.out_edge[i]]
                waiting[user] -= 1
                if waiting[user] == 0 and user <= scan:
                    heapq.heappush(passed_over, np.int64(user))  # type: ignore[misc]
    ordered[done:] = np.flatnonzero(waiting)  # only a graph that fails verification has any
    return ordered


@kernel
def assign(
    edges: Edges,
    turns: Ids,
    group: Ids,
    is_generator: Mask,
    leader: Ids,
    choice: Ids,
    best: Ids,
    allowed: npt.NDArray[np.bool_],
) -> tuple[Ids, Ids, Ids]:
    """Each node's device and, by group, the node that settled it and the neighbour that this one followed, if any.

    Node `n` may use the devices in `allowed[choice[n]]`, and takes `best[choice[n]]` unless it can follow a neighbour.
    """
    device = np.full(len(group), UNPLACED, np.int32)
    settler = np.full(len(group), UNPLACED, np.int32)
    followed = np.full(len(group), UNPLACED, np.int32)
    for n in turns:
        if settler[group[n]] != UNPLACED:
            device[n] = device[settler[group[n]]]
            continue
        settler[group[n]] = n
        neighbour = _common_user(edges, device, n) if is_generator[n] else leader[n]
        if neighbour != UNPLACED and device[neighbour] != UNPLACED and allowed[choice[n], device[neighbour]]:
            device[n] = device[neighbour]
            followed[group[n]] = neighbour
        else:
            device[n] = best[choice[n]]
    return device, settler, followed


@kernel
def _common_user(edges: Edges, device: Ids, n: int) -> int:
    """A user of `n`, if all are on one device."""
    first = UNPLACED
    for i in range(edges.out_start[n], edges.out_start[n + 1]):
        user = edges.target[edges.out_edge[i]]
        if first == UNPLACED:
            first = user
        elif device[user] != device[first]:
            return UNPLACED
    return first
