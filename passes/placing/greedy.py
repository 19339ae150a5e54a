"""First placements, each made in one sweep. They count memory by each bundle's `need`, which is only an estimate."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from passman.clusters.virtual.scheduler import Floats
from passman.ir.index import Ids
from passman.ir.jit import kernel
from passman.partitioning.pricing import price, transfer_seconds
from passman.partitioning.problem import Problem
from passman.passes.placing.coarsening import Level

_OPEN = -1
_ATTEMPTS = 4


def first_placements(problem: Problem, level: Level) -> Iterator[Ids]:
    """By each method, and again with less room on a device that the simulator finds overfull."""
    turns = _by_urgency(problem)
    least = np.where(level.allowed, level.work, np.inf).min(axis=1)
    gain = np.where(level.allowed, level.work, 0).max(axis=1) - least
    by_size, by_gain = _descending(level.need), _descending(gain / (level.need + 1))
    methods: list[Callable[[Floats], Ids]] = [
        lambda room: _list_schedule(problem, level, turns, room, True),
        lambda room: _list_schedule(problem, level, turns, room, False),
        lambda room: _pack(level, by_size, room),
        lambda room: _pack(level, by_gain, room),
    ]
    for method in methods:
        room = problem.machine.limit.copy()
        for _ in range(_ATTEMPTS):
            device = method(room.copy())
            yield device[level.bundle]
            excess = price(problem, device[level.bundle]).peak_bytes - problem.machine.limit
            if (excess <= 0).all():
                break
            used = np.bincount(device, level.need, len(room))
            room = np.where(excess > 0, np.minimum(room, used - excess), room)


def _descending(key: Floats) -> Ids:
    return np.argsort(-key, kind="stable").astype(np.int32)


def _by_urgency(problem: Problem) -> Ids:
    """The positions in `edges.order`, the start of the longest remaining path first. Weights wait for their readers."""
    nodes, edges = problem.nodes, problem.edges
    least = np.where(problem.allowed[nodes.group], nodes.seconds, np.inf).min(axis=1)
    turns = _descending(_remaining(problem, least)[edges.order])
    chosen: Ids = turns[~nodes.is_weight[edges.order[turns]]]
    return chosen


@kernel
def _remaining(problem: Problem, seconds: Floats) -> Floats:
    edges, remaining = problem.edges, seconds.copy()
    for e in range(len(edges.source) - 1, -1, -1):
        source = edges.source[e]
        remaining[source] = max(remaining[source], seconds[source] + remaining[edges.target[e]])
    return remaining


@kernel
def _list_schedule(problem: Problem, level: Level, turns: Ids, room: Floats, books_ahead: bool) -> Ids:
    """When its first node's turn comes, a bundle goes where it would be done soonest, among the devices with room.

    With `books_ahead`, a device is busy for all the work of its bundles. That spreads branches, but it also scatters
    the layers of a training step, whose gradients run much later.
    """
    nodes, edges, count = problem.nodes, problem.edges, len(room)
    device = _place_fixed(level, room)
    finish, free_at, booked, done_at = np.zeros(len(nodes.group)), np.zeros(count), np.zeros(count), np.zeros(count)
    for turn in turns:
        n = edges.order[turn]
        bundle = level.bundle[nodes.group[n]]
        if device[bundle] == _OPEN:
            for there in range(count):
                start = max(_arrival(problem, level, device, finish, turn, there), free_at[there], booked[there])
                done_at[there] = start + level.work[bundle, there] + nodes.host_seconds[n, there]
            device[bundle] = _take_room(level, bundle, done_at, room)
            booked[device[bundle]] += level.work[bundle, device[bundle]] * books_ahead
        here = device[bundle]
        finish[n] = _arrival(problem, level, device, finish, turn, here)
        if nodes.lanes[n, here]:
            start = max(finish[n], free_at[here])
            finish[n] = start + nodes.seconds[n, here]
            free_at[here] = start + nodes.seconds[n, here] * nodes.lanes[n, here] / problem.machine.capacity[here]
    _follow_readers(problem, level, device, room)
    return device


@kernel
def _arrival(problem: Problem, level: Level, device: Ids, finish: Floats, turn: int, there: int) -> float:
    edges, latest = problem.edges, 0.0
    for e in range(edges.start[turn], edges.start[turn + 1]):
        here = device[level.bundle[problem.nodes.group[edges.source[e]]]]
        delay = (
            0.0 if here == _OPEN else transfer_seconds(problem.tensors, problem.machine, edges.tensor[e], here, there)
        )
        latest = max(latest, finish[edges.source[e]] + delay)
    return latest


@kernel
def _follow_readers(problem: Problem, level: Level, device: Ids, room: Floats) -> None:
    """Place the bundles that hold nothing but weights."""
    edges, group, delay = problem.edges, problem.nodes.group, np.zeros(len(room))
    for e in range(len(edges.source) - 1, -1, -1):
        bundle, there = level.bundle[group[edges.source[e]]], device[level.bundle[group[edges.target[e]]]]
        if device[bundle] == _OPEN and there != _OPEN:
            for here in range(len(room)):
                delay[here] = transfer_seconds(problem.tensors, problem.machine, edges.tensor[e], here, there)
            device[bundle] = _take_room(level, bundle, delay, room)
    for bundle in range(len(device)):
        if device[bundle] == _OPEN:
            device[bundle] = _take_room(level, bundle, level.work[bundle], room)


@kernel
def _pack(level: Level, turns: Ids, room: Floats) -> Ids:
    """Each bundle in turn takes the fastest device that has room, whatever its neighbours do."""
    device = _place_fixed(level, room)
    for bundle in turns:
        if device[bundle] == _OPEN:
            device[bundle] = _take_room(level, bundle, level.work[bundle], room)
    return device


@kernel
def _place_fixed(level: Level, room: Floats) -> Ids:
    device = np.full(len(level.need), _OPEN, np.int32)
    for bundle in range(len(device)):
        if np.count_nonzero(level.allowed[bundle]) == 1:
            device[bundle] = _take_room(level, bundle, level.work[bundle], room)
    return device


@kernel
def _take_room(level: Level, bundle: int, seconds: Floats, room: Floats) -> int:
    """The quickest device among those that the bundle overfills least."""
    best, best_key = _OPEN, (np.inf, np.inf)
    for device in range(len(room)):
        key = (max(level.need[bundle] - room[device], 0.0), seconds[device])
        if level.allowed[bundle, device] and (best == _OPEN or key < best_key):
            best, best_key = device, key
    room[best] -= level.need[bundle]
    return best
