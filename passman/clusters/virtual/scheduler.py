"""A discrete-event scheduler for tasks that each hold some lanes of one resource: cores of a device, or a link."""

import heapq
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from passman.ir.index import Ids
from passman.ir.jit import kernel

Floats = npt.NDArray[np.float64]
NOBODY = -1


class Tasks(NamedTuple):
    seconds: Floats
    resource: Ids
    lanes: Ids  # a task of no lanes never queues
    priority: Floats
    next_start: Ids  # the tasks that wait for task t are next_task[next_start[t]:next_start[t + 1]]
    next_task: Ids


class Schedule(NamedTuple):
    start: Floats
    cause: Ids  # the task whose end let this one start
    # Starts and ends, numbered together in the order that they happen. -1 for a task that never ran.
    began: Ids
    ended: Ids


@kernel
def schedule(tasks: Tasks, capacity: Ids, time_weight: float, queue_weight: float) -> Schedule:
    count = len(tasks.seconds)
    start, released, cause = np.zeros(count), np.zeros(count), np.full(count, NOBODY, np.int32)
    began, ended = np.full(count, -1, np.int32), np.full(count, -1, np.int32)
    waiting = np.zeros(count, np.int32)
    for task in tasks.next_task:
        waiting[task] += 1
    free = capacity.copy()
    # Numba infers a list's type from its items, so an empty one is written as a comprehension over nothing.
    queues = [[(0.0, 0.0, 0) for _ in range(0)] for _ in capacity]
    running = [(0.0, 0) for _ in range(0)]
    ready = [task for task in range(count) if waiting[task] == 0]
    now, last, events, arrivals = 0.0, NOBODY, 0, 0
    while True:
        starting = [task for task in ready if tasks.lanes[task] == 0]
        for task in ready:
            if tasks.lanes[task]:
                arrivals += 1
                key = (tasks.priority[task], time_weight * now + queue_weight * arrivals, task)
                heapq.heappush(queues[tasks.resource[task]], key)
        # Let everything that ends at this instant release its successors before a device chooses among them.
        if not starting and not (running and running[0][0] <= now):
            for resource, queue in enumerate(queues):
                while queue and tasks.lanes[queue[0][2]] <= free[resource]:
                    starting.append(heapq.heappop(queue)[2])
                    free[resource] -= tasks.lanes[starting[-1]]
        for task in starting:
            start[task], began[task] = now, events
            if now > released[task]:
                cause[task] = last  # it queued
            events += 1
            heapq.heappush(running, (now + tasks.seconds[task], task))
        if not running:
            return Schedule(start, cause, began, ended)
        now, last = heapq.heappop(running)
        ended[last] = events
        events += 1
        free[tasks.resource[last]] += tasks.lanes[last]
        ready.clear()
        for task in tasks.next_task[tasks.next_start[last] : tasks.next_start[last + 1]]:
            waiting[task] -= 1
            if waiting[task] == 0:
                cause[task], released[task] = last, now
                ready.append(np.int64(task))  # type: ignore[arg-type]
