"""Tensor lifetimes on a schedule."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from passman.clusters.virtual.scheduler import Floats, Schedule
from passman.ir.index import Ids, Mask


class Buffers(NamedTuple):
    """What each task allocates."""

    nbytes: Floats  # for its results, until their last reader ends
    scratch: Floats  # while it runs
    device: Ids
    alias: Ids  # the task whose buffer it passes on, or itself
    in_place: Mask  # whether it may write over an input of its own size that nobody else needs
    is_kept: Mask  # whether the step returns it


def live_bytes(buffers: Buffers, source: Ids, reader: Ids, schedule: Schedule, devices: int) -> npt.NDArray[np.float64]:
    """Bytes in use on each device after each event of the schedule."""
    owner = buffers.alias
    while (owner[owner] != owner).any():
        owner = owner[owner]
    ran, events = schedule.ended >= 0, 2 * len(owner) + 1
    freed = np.maximum(schedule.ended, 0)
    np.maximum.at(freed, owner[source], schedule.ended[reader])
    freed[owner[buffers.is_kept]] = events - 1
    held = owner[source]
    reused = (
        buffers.in_place[reader]
        & (freed[held] == schedule.ended[reader])
        & (buffers.nbytes[held] == buffers.nbytes[reader])
    )
    _, first = np.unique(reader[reused], return_index=True)
    freed[held[reused][first]] = schedule.began[reader[reused][first]]

    change = np.zeros((devices, events))
    device, nbytes, scratch = buffers.device[ran], buffers.nbytes[ran], buffers.scratch[ran]
    np.add.at(change, (device, schedule.began[ran]), nbytes + scratch)
    np.add.at(change, (device, schedule.ended[ran]), -scratch)
    np.add.at(change, (device, freed[ran]), -nbytes)
    return change.cumsum(axis=1)
