"""The memory that a body needs: its weights, and the lifetimes of its tensors on a schedule."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from passman.clusters.virtual.node_costs import FREE, FUSED, NodeCosts
from passman.clusters.virtual.scheduler import Floats, Schedule
from passman.clusters.virtual.tasks import Plan
from passman.clusters.virtual.work import Op, total_bytes
from passman.clusters.virtual.work_rules import CONTROL, VIEWS
from passman.ir import index
from passman.ir.index import Ids, Mask
from passman.ir.traits.families import VARIABLES

_ALIASES = frozenset(f"{VIEWS} {CONTROL}".split())
_STORED = VARIABLES | {"Const"}
_MAX_FOLDED_BYTES = 10 << 20  # TensorFlow folds no larger tensor, so one that comes from constants is still allocated


class Buffers(NamedTuple):
    """What each task allocates."""

    nbytes: Floats  # for its results, until their last reader ends
    scratch: Floats  # while it runs
    device: Ids
    alias: Ids  # the task whose buffer it passes on, or itself
    in_place: Mask  # whether it may write over an input of its own size that nobody else needs
    is_kept: Mask  # whether the step returns it


def stored_bytes(nodes: NodeCosts) -> Floats:
    """Constants and variables, by node."""

    def stored(op: Op) -> int:
        outputs = nodes.facts.outputs(op.node) if op.node.op in _STORED else ()
        return total_bytes(fact.content or fact.type for fact in outputs)

    nbytes: Floats = nodes.ops.map(stored, np.float64) * nodes.needed
    return nbytes


def live_bytes(nodes: NodeCosts, plan: Plan, schedule: Schedule) -> Floats:
    """Bytes of tensors in use on each device after each event of the schedule."""
    buffers, freed = lifetimes(nodes, plan, schedule)
    change, ran = np.zeros((len(nodes.profiles), 2 * len(freed) + 1)), schedule.ended >= 0
    device, nbytes, scratch = buffers.device[ran], buffers.nbytes[ran], buffers.scratch[ran]
    np.add.at(change, (device, schedule.began[ran]), nbytes + scratch)
    np.add.at(change, (device, schedule.ended[ran]), -scratch)
    np.add.at(change, (device, freed[ran]), -nbytes)
    return change.cumsum(axis=1)


def lifetimes(nodes: NodeCosts, plan: Plan, schedule: Schedule) -> tuple[Buffers, Ids]:
    """What each task allocates, and the event at which that is freed. A transfer reads its tensor as a node does."""
    buffers, edges = _buffers(nodes, plan), index.edges(nodes.graph)
    is_read, is_sent = nodes.forward_edges & (edges.slot >= 0), plan.sender != edges.source
    source = np.concatenate([plan.sender[is_read], edges.source[is_sent]])
    reader = np.concatenate([edges.target[is_read], plan.sender[is_sent]])
    return buffers, _freed(buffers, source, reader, schedule, last_event=2 * len(plan.tasks.seconds))


def aliases(nodes: NodeCosts) -> Mask:
    """The nodes that pass on the buffer of their first input."""
    found: Mask = index.is_op(nodes.graph, _ALIASES) | (nodes.mode == FUSED) | nodes.absorbed
    return found


def _buffers(nodes: NodeCosts, plan: Plan) -> Buffers:
    graph, edges, count = nodes.graph, index.edges(nodes.graph), len(plan.tasks.seconds)
    is_alias = aliases(nodes)
    nbytes = nodes.ops.map(lambda op: total_bytes(op.outputs), np.float64)
    is_computed = nodes.needed & ~nodes.is_fed & ~index.is_op(graph, _STORED)
    nbytes *= ~is_alias & ((nodes.mode != FREE) | (is_computed & (nbytes > _MAX_FOLDED_BYTES)))
    alias = np.arange(count, dtype=np.int32)
    first_inputs = (edges.slot == 0) & nodes.forward_edges & is_alias[edges.target]
    alias[edges.target[first_inputs]] = plan.sender[first_inputs]

    def by_task(by_node: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return np.concatenate([by_node, np.zeros(count - len(graph), by_node.dtype)])

    buffers = Buffers(
        nbytes=by_task(nbytes),
        scratch=by_task(nodes.scratch),
        device=by_task(nodes.device),
        alias=alias,
        in_place=by_task(nodes.work.map(lambda work: "elementwise" in work.families)),
        is_kept=by_task(index.mask(graph, graph.roots) & nodes.needed),
    )
    for transfer in plan.transfers:
        buffers.nbytes[transfer.task], buffers.device[transfer.task] = transfer.nbytes, transfer.target
    return buffers


def _freed(buffers: Buffers, source: Ids, reader: Ids, schedule: Schedule, last_event: int) -> Ids:
    """The event at which each task's buffer is freed, or taken over by a reader that works in place."""
    owner = buffers.alias
    while (owner[owner] != owner).any():
        owner = owner[owner]
    held = owner[source]
    freed: Ids = np.maximum(schedule.ended, 0)
    np.maximum.at(freed, held, schedule.ended[reader])
    freed[owner[buffers.is_kept]] = last_event
    is_last_reader = freed[held] == schedule.ended[reader]
    reused = buffers.in_place[reader] & is_last_reader & (buffers.nbytes[held] == buffers.nbytes[reader])
    _, first = np.unique(reader[reused], return_index=True)
    freed[held[reused][first]] = schedule.began[reader[reused][first]]
    return freed
