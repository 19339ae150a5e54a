"""Turn a priced graph into tasks for the scheduler: one for each node, each XLA cluster and each transfer."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import numpy as np

from passman.clusters.virtual.scheduler import Floats, Tasks
from passman.ir.index import Ids, Mask


@attrs.define
class TaskGraph:
    """Tasks start as the graph's nodes, with their ids. `extend` appends more."""

    seconds: Floats
    resource: Ids
    lanes: Ids
    priority: Floats
    source: Ids
    target: Ids

    def extend(self, seconds: Floats, resource: Ids, lanes: Ids) -> Ids:
        first = len(self.seconds)
        self.seconds = np.concatenate([self.seconds, seconds])
        self.resource = np.concatenate([self.resource, resource]).astype(np.int32)
        self.lanes = np.concatenate([self.lanes, lanes]).astype(np.int32)
        self.priority = np.concatenate([self.priority, np.zeros(len(seconds))])
        return np.arange(first, len(self.seconds), dtype=np.int32)

    def route(self, edges: Mask, through: Ids) -> None:
        """Put a task in the middle of each of these edges."""
        source = self.source.copy()
        self.source[edges] = through
        self.connect(source[edges], through)

    def connect(self, source: Ids, target: Ids) -> None:
        self.source, self.target = np.concatenate([self.source, source]), np.concatenate([self.target, target])

    def outline(self, region: Ids, overhead: Callable[[Ids, Ids], Floats]) -> Ids:
        """Make each region one task that waits for all its inputs and holds back all its outputs, as XLA does.

        `overhead` takes each region's device and its number of inputs and outputs.
        """
        members = np.flatnonzero(region >= 0).astype(np.int32)
        of_member, count = region[members], int(region.max(initial=-1)) + 1
        region = np.concatenate([region, np.full(len(self.seconds) - len(region), -1, np.int32)])
        crosses = region[self.source] != region[self.target]
        enters, leaves = crosses & (region[self.target] >= 0), crosses & (region[self.source] >= 0)
        ends = np.concatenate([region[self.target[enters]], region[self.source[leaves]]])

        device = np.zeros(count, np.int32)
        np.maximum.at(device, of_member, self.resource[members])
        seconds = np.bincount(of_member, self.seconds[members], count)
        busy = np.bincount(of_member, self.seconds[members] * self.lanes[members], count)
        lanes = np.rint(busy / np.maximum(seconds, 1e-30)).clip(1)
        whole = self.extend(
            seconds + overhead(device, np.bincount(ends, minlength=count).astype(np.int32)), device, lanes
        )

        self.seconds[members], self.lanes[members] = 0, 0
        self.connect(self.source[enters], whole[region[self.target[enters]]])
        self.connect(whole[of_member], members)
        return whole

    def finish(self, capacity: Ids) -> Tasks:
        starts = np.zeros(len(self.seconds) + 1, np.int32)
        np.cumsum(np.bincount(self.source, minlength=len(self.seconds)), out=starts[1:])
        successors = self.target[np.argsort(self.source, kind="stable")].astype(np.int32)
        lanes = np.where(self.seconds > 0, np.minimum(self.lanes, capacity[self.resource]), 0).astype(np.int32)
        return Tasks(self.seconds, self.resource, lanes, self.priority, starts, successors)
