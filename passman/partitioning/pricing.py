"""The simulator's answer for one placement of a `Problem`, with no Python in the way."""

from typing import NamedTuple

import numpy as np

from passman.clusters.virtual.scheduler import Floats, Schedule, Tasks, schedule
from passman.ir.index import Ids
from passman.ir.jit import borrowing_kernel, kernel
from passman.partitioning.problem import NO_TENSOR, Machine, Problem, Tensors


class Price(NamedTuple):
    seconds: float
    transfer_seconds: float  # in all, whether or not anything waits for them
    peak_bytes: Floats  # by device


class _Routes(NamedTuple):
    """Tasks are the nodes, and then one transfer for each tensor and destination."""

    device: Ids  # by task: where its result is
    tensor: Ids  # by transfer
    source: Ids  # the problem's edges, with a transfer as the source of those that cross, then one into each transfer
    target: Ids


@kernel
def price(problem: Problem, assignment: Ids) -> Price:
    """`assignment` has each group's device."""
    nodes, machine, count = problem.nodes, problem.machine, len(problem.nodes.group)
    routes = _route(problem, assignment)
    tasks = _tasks(problem, routes)
    done = schedule(tasks, machine.capacity, machine.time_weight, machine.queue_weight)
    end = host = moving = 0.0
    for task in range(len(routes.device)):
        end = max(end, done.start[task] + tasks.seconds[task])
        if task < count:
            host += nodes.host_seconds[task, routes.device[task]]
        else:
            moving += tasks.seconds[task]
    return Price(end + host + machine.step_seconds, moving, _peaks(problem, routes, done))


@borrowing_kernel
def transfer_seconds(tensors: Tensors, machine: Machine, tensor: int, source: int, target: int) -> float:
    if tensor == NO_TENSOR or source == target:
        return 0.0
    once = machine.latency[source, target] + tensors.nbytes[tensor] / machine.bandwidth[source, target]
    return float(once * tensors.repeats[tensor])


@kernel
def _route(problem: Problem, assignment: Ids) -> _Routes:
    edges, group, maker = problem.edges, problem.nodes.group, problem.tensors.node
    count, edge_count = len(group), len(edges.source)
    carrier, transfers = np.zeros((len(maker), len(problem.machine.limit)), np.int32), 0
    for e in range(edge_count):
        there = assignment[group[edges.target[e]]]
        if edges.tensor[e] != NO_TENSOR and there != assignment[group[edges.source[e]]]:
            transfers += 1 - carrier[edges.tensor[e], there]
            carrier[edges.tensor[e], there] = 1

    device, tensor = np.empty(count + transfers, np.int32), np.empty(transfers, np.int32)
    source, target = np.empty(edge_count + transfers, np.int32), np.empty(edge_count + transfers, np.int32)
    for n in range(count):
        device[n] = assignment[group[n]]
    made = 0
    for t in range(len(maker)):
        for there in range(carrier.shape[1]):
            if carrier[t, there]:
                carrier[t, there], device[count + made], tensor[made] = count + made, there, t
                source[edge_count + made], target[edge_count + made] = maker[t], count + made
                made += 1
    for e in range(edge_count):
        source[e], target[e] = edges.source[e], edges.target[e]
        if edges.tensor[e] != NO_TENSOR and device[source[e]] != device[target[e]]:
            source[e] = carrier[edges.tensor[e], device[target[e]]]
    return _Routes(device, tensor, source, target)


@kernel
def _tasks(problem: Problem, routes: _Routes) -> Tasks:
    nodes, count, total = problem.nodes, len(problem.nodes.group), len(routes.device)
    seconds, priority = np.zeros(total), np.zeros(total)
    resource, lanes = np.empty(total, np.int32), np.empty(total, np.int32)
    for n in range(count):
        here = resource[n] = routes.device[n]
        seconds[n], lanes[n], priority[n] = nodes.seconds[n, here], nodes.lanes[n, here], nodes.priority[n]
    for task in range(count, total):
        tensor, there = routes.tensor[task - count], routes.device[task]
        here = routes.device[problem.tensors.node[tensor]]
        seconds[task] = transfer_seconds(problem.tensors, problem.machine, tensor, here, there)
        resource[task], lanes[task] = len(problem.machine.limit) * (1 + here) + there, seconds[task] > 0

    # A counting sort by source, which fills each task's range from its end.
    next_start, next_task = np.zeros(total + 1, np.int32), np.empty(len(routes.source), np.int32)
    for source in routes.source:
        next_start[source] += 1
    for task in range(total):
        next_start[task + 1] += next_start[task]
    for e in range(len(routes.source) - 1, -1, -1):
        next_start[routes.source[e]] -= 1
        next_task[next_start[routes.source[e]]] = routes.target[e]
    return Tasks(seconds, resource, lanes, priority, next_start, next_task)


@kernel
def _peaks(problem: Problem, routes: _Routes, done: Schedule) -> Floats:
    nodes, count, total = problem.nodes, len(problem.nodes.group), len(routes.device)
    nbytes, live = np.empty(total), np.zeros(len(problem.machine.limit))
    for task in range(total):
        nbytes[task] = nodes.nbytes[task] if task < count else problem.tensors.nbytes[routes.tensor[task - count]]
    freed, change = _freed(problem, routes, done, nbytes), np.zeros((2 * total + 1, len(live)))
    for task in range(total):
        here, scratch = routes.device[task], nodes.scratch[task] if task < count else 0.0
        change[done.began[task], here] += nbytes[task] + scratch
        change[done.ended[task], here] -= scratch
        change[freed[task], here] -= nbytes[task]
    peaks = np.zeros(len(live))
    for event in range(len(change)):
        for here in range(len(live)):
            live[here] += change[event, here]
            peaks[here] = max(peaks[here], live[here])
    for n in range(count):
        peaks[routes.device[n]] += nodes.stored[n]
    return peaks


@kernel
def _freed(problem: Problem, routes: _Routes, done: Schedule, nbytes: Floats) -> Ids:
    """The event at which each task's buffer is freed, by the rules of the simulator's `memory.lifetimes`."""
    nodes, edges, total = problem.nodes, problem.edges, len(nbytes)
    owner, last_use, freed = np.empty(total, np.int32), np.empty(total, np.int32), np.empty(total, np.int32)
    for task in range(total):
        owner[task], last_use[task] = task, done.ended[task]
    for e in range(len(routes.source)):
        held, reader = owner[routes.source[e]], routes.target[e]
        if e < len(edges.source) and edges.is_alias[e]:
            owner[reader] = held
        if e >= len(edges.source) or edges.tensor[e] != NO_TENSOR:
            last_use[held] = max(last_use[held], done.ended[reader])
    for n in range(len(nodes.group)):
        if nodes.is_kept[n]:
            last_use[owner[n]] = 2 * total
    for task in range(total):
        freed[task] = last_use[task]
    has_reused = -1  # the last reader to take over an input; a reader's edges are consecutive
    for e in range(len(edges.source)):
        held, reader = owner[routes.source[e]], routes.target[e]
        may_reuse = edges.tensor[e] != NO_TENSOR and nodes.in_place[reader] and reader != has_reused
        if may_reuse and last_use[held] == done.ended[reader] and nbytes[held] == nbytes[reader]:
            freed[held], has_reused = done.began[reader], reader
    return freed
