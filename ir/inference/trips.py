"""Trip counts of loops that compare counters with constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from passman.ir.graph import Node, Value
from passman.ir.inference.fact import Fact
from passman.ir.inference.plan import EXITS, MERGES
from passman.ir.inference.solver import Facts, Solution
from passman.ir.module import CALL
from passman.ir.traits import families
from passman.ir.types import DType

MAX_CHAIN = 16  # loops in a row, each counting to where the one before stopped

_COPIES = frozenset({"Identity", "Snapshot", "StopGradient", "Squeeze", "Enter", "NextIteration", "LoopCond"})
_LIST_GROWTH = {"TensorListPushBack": 1, "TensorListPopBack": -1}
# As `sign * (left - right) < slack`.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}


class Counter(NamedTuple):
    """An integer that is `start + step * i` in iteration `i`."""

    start: int
    step: int


def functional_trips(cond: Solution, body: Solution, initial: Facts) -> int | None:
    """How often a While runs its body, given both functions at the loop's fixed point."""
    call = cond.graph.signatures[CALL]
    starts, steps = [fact.scalar for fact in initial], _steps(body)
    counters = {
        param: Counter(start, step)
        for param, start, step in zip(call.inputs.values(), starts, steps, strict=True)
        if start is not None and step is not None
    }
    return _trips(cond, next(iter(call.outputs.values())), counters.get)


def after_trips(body: Solution, initial: Facts, settled: Facts, trips: int) -> Facts:
    """The loop's variables when it ends: counters have their last value, and lists their last length."""
    final = list(settled)
    for position, (before, step) in enumerate(zip(initial, _steps(body), strict=True)):
        if step and before.length is not None and before.length + step * trips >= 0:
            final[position] = settled[position].replace(length=before.length + step * trips)
        elif step and before.scalar is not None and before.type == settled[position].type:
            last = np.full(before.cells.shape, before.scalar + step * trips, object)
            final[position] = Fact.of_cells(before.dtype, last)
    return tuple(final)


def frame_trips(solution: Solution, loop_cond: Node, chain: int = MAX_CHAIN) -> int | None:
    """How often a Switch/Merge loop runs its body."""
    if not loop_cond.inputs or not chain:
        return None

    def counter(value: Value) -> Counter | None:
        node = solution.graph[value]
        if node.op in EXITS:
            last = _exit_value(solution, node, chain - 1)
            return None if last is None else Counter(last, 0)
        return _frame_counter(solution, value, loop_cond, chain)

    return _trips(solution, loop_cond.inputs[0], counter)


def _frame_counter(solution: Solution, merged: Value, loop_cond: Node, chain: int) -> Counter | None:
    graph = solution.graph
    merge = graph[merged]
    if merge.op not in MERGES or merged.port or len(merge.inputs) != 2:
        return None
    entry, back = sorted(merge.inputs, key=lambda value: graph[value].op in families.BACK_EDGES)
    switched, step = _trace(solution, back)
    if switched.port != 1 or graph[switched].op != "Switch" or graph[switched].inputs != (merged, loop_cond.output()):
        return None
    origin, offset = _trace(solution, entry)
    start = solution.fact(origin).scalar
    if start is None and graph[origin].op in EXITS:
        start = _exit_value(solution, graph[origin], chain - 1)
    return None if start is None else Counter(start + offset, step)


def _exit_value(solution: Solution, exit: Node, chain: int) -> int | None:
    """Where a counter stopped. A gradient loop counts from there."""
    switch = solution.graph[exit.inputs[0]] if exit.inputs else exit
    if switch.op != "Switch" or len(switch.inputs) != 2 or not chain or exit.name in solution.graph.feeds:
        return None
    key = (exit.name, chain)
    if key not in solution.exits:
        loop_cond = solution.graph[switch.inputs[1]]
        counter = _frame_counter(solution, switch.inputs[0], loop_cond, chain)
        trips = frame_trips(solution, loop_cond, chain) if counter else None
        solution.exits[key] = counter.start + counter.step * trips if counter and trips is not None else None
    return solution.exits[key]


def _steps(body: Solution) -> list[int | None]:
    """What one iteration adds to each loop variable, or to its length."""
    call = body.graph.signatures[CALL]
    traced = (_trace(body, result) for result in call.outputs.values())
    return [
        step if origin == param else None for param, (origin, step) in zip(call.inputs.values(), traced, strict=True)
    ]


def _trace(solution: Solution, value: Value) -> tuple[Value, int]:
    """Follow a value back through copies and added constants: it is the value returned plus the offset."""
    offset, graph = 0, solution.graph
    for _ in range(len(graph)):
        node = graph[value]
        if value.port or not node.inputs or node.name in graph.feeds:
            break
        constants = [solution.fact(operand).scalar for operand in node.inputs]
        if node.op in _COPIES or node.op in _LIST_GROWTH:
            value, offset = node.inputs[0], offset + _LIST_GROWTH.get(node.op, 0)
        elif node.op not in ("Add", "AddV2", "Sub") or len(constants) != 2:
            break
        elif constants[1] is not None:
            value, offset = node.inputs[0], offset + (-constants[1] if node.op == "Sub" else constants[1])
        elif constants[0] is not None and node.op != "Sub":
            value, offset = node.inputs[1], offset + constants[0]
        else:
            break
    return value, offset


def _trips(solution: Solution, predicate: Value, counter: Callable[[Value], Counter | None]) -> int | None:
    """The first iteration in which any term of a conjunction is false. All terms must be understood."""

    def operand(value: Value) -> Counter | None:
        if (constant := solution.fact(value).scalar) is not None:
            return Counter(constant, 0)
        origin, offset = _trace(solution, value)
        found = counter(origin)
        return found and Counter(found.start + offset, found.step)

    bound, pending, seen = math.inf, [predicate], set[Value]()
    sides: list[tuple[Counter, DType | None]] = []
    while pending:
        value, _ = _trace(solution, pending.pop())
        node, constant = solution.graph[value], solution.fact(value).value
        if value in seen:
            continue
        seen.add(value)
        if constant is not None and constant.dtype is DType.BOOL and constant.size == 1:
            bound = bound if constant.numpy().item() else 0
        elif node.name in solution.graph.feeds or len(node.inputs) != 2:
            return None
        elif node.op == "LogicalAnd":
            pending += node.inputs
        elif node.op in (*_COMPARISONS, "NotEqual") and all(pair := [operand(side) for side in node.inputs]):
            left, right = filter(None, pair)
            bound = min(bound, _first_false(node.op, left.start - right.start, left.step - right.step))
            sides += [(side, solution.fact(node.inputs[0]).dtype) for side in (left, right)]
        else:
            return None
    return int(bound) if bound < math.inf and not _overflows(sides, int(bound)) else None


def _first_false(comparison: str, gap: int, closing: int) -> float:
    """The first trip on which `gap + trip * closing` no longer compares so with zero."""
    if comparison == "NotEqual":
        if gap == 0:
            return 0
        lands_on_zero = gap * closing < 0 and gap % closing == 0
        return -gap // closing if lands_on_zero else math.inf
    sign, slack = _COMPARISONS[comparison]
    room, speed = slack - sign * gap, sign * closing
    if room <= 0:
        return 0
    return (room + speed - 1) // speed if speed > 0 else math.inf


def _overflows(counters: Sequence[tuple[Counter, DType | None]], trips: int) -> bool:
    for (start, step), dtype in counters:
        if dtype is None or not dtype.is_integer or dtype.numpy is None:
            return True
        limits = np.iinfo(dtype.numpy)
        if not all(limits.min <= n <= limits.max for n in (start, start + step * trips)):
            return True
    return False
