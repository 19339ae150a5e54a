"""In words: why a node is on its device, and why nothing fits."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from passman import Reason, Remark
from passman.clusters import Cost
from passman.partitioning import Group, Partition
from passman.placement import place
from passman.placement.steps import Words
from passman.wording import duration, memory_use, short_device, size, some

PLACED = Reason("placed-by-cost", "runs on {device}: {why}")

_PREFERENCES = ("choice", "generator", "metadata", "identity")  # of TensorFlow's placer, which no longer decide
_PRICING_WORK = 1e7  # nodes and edges, over all simulations: a report on a large model cannot try to move every node
_LEAST_PRICED, _LARGEST_SHOWN = 20, 5


class Reasons:
    def __init__(self, partition: Partition) -> None:
        self._partition, self._space, problem = partition, partition.space, partition.space.problem
        self._priced: dict[Group, list[str]] = {}
        self._most_priced = _LEAST_PRICED + _PRICING_WORK / (
            len(problem.nodes.group) + len(problem.edges.source) + 1000
        )

    def remarks(self) -> Iterator[Remark]:
        partition, flat, seen = self._partition, self._space.flat, set[tuple[str | None, str]]()
        for group in partition.groups:
            for node in group.nodes:
                copy, name = flat.origin(node)
                is_call = copy.body.graph.ids[name] in copy.callees
                if not is_call and (place := (partition.written.names.get(copy), name)) not in seen:
                    seen.add(place)
                    why = Words(functools.partial(self._why, group, node))
                    yield Remark(PLACED, name, place[0], {"device": str(partition.device_of(group)), "why": why})

    def _why(self, group: Group, node: str) -> Iterator[str]:
        if len(group.devices) < len(self._space.devices):
            steps = place(self._space.flat.module.body(), self._space.devices, lenient=True).explain(node)
            yield from (str(step) for step in steps if step.kind not in _PREFERENCES)
        if len(group.nodes) > 1:
            others = [repr(other) for other in group.nodes[:4] if other != node][:3]
            more = len(group.nodes) - 1 - len(others)
            yield f"it shares its device with {', '.join(others)}" + (f" and {more:,} more" if more else "")
        if len(group.devices) == 1:
            yield "it may use no other device"
        elif group in self._priced or len(self._priced) < self._most_priced:
            yield "this is the best placement that was found, in simulation"
            if group not in self._priced:
                self._priced[group] = list(self._moves(group))
            yield from self._priced[group]
        else:
            yield "this is the best placement that was found; `passman explain` on this node prices a move"

    def _moves(self, group: Group) -> Iterator[str]:
        now = self._partition.cost
        for device in group.devices:
            if device != self._partition.device_of(group):
                moved = self._partition.move(group, device).cost
                change = moved.step_seconds - now.step_seconds
                effect = f"make the step {duration(abs(change))} {'longer' if change > 0 else 'shorter'}"
                effects = [effect if abs(change) >= 1e-7 else "not change the step time"]
                for name in moved.out_of_memory:
                    excess = moved.peak_bytes[name] - moved.limit_bytes[name]
                    effects.append(f"overfill {short_device(name)} by {size(excess)}")
                yield f"moving it to {short_device(str(device))} would {' and '.join(effects)}"


def peaks(cost: Cost, devices: Iterable[str]) -> str:
    def has(device: str) -> str:
        return f"of {size(cost.limit_bytes[device])}" if device in cost.limit_bytes else "whose memory was not given"

    used = ((device, cost.peak_bytes[device]) for device in devices)
    return ", ".join(f"{size(nbytes)} on {short_device(device)} ({has(device)})" for device, nbytes in used if nbytes)


def refusal(partition: Partition, cost: Cost) -> str:
    """`cost` is that of the placement that came nearest to fitting."""
    space, nodes = partition.space, partition.space.problem.nodes
    lines = ["the model does not fit in memory. In simulation, the nearest placement that was found needs:"]
    for device, peak in cost.peak_bytes.items():
        lines.append(f"{short_device(device)}: {memory_use(peak, cost.limit_bytes.get(device))}")
    if nodes.stored.sum() > (room := space.problem.machine.limit.sum()):
        lines.append(f"the weights alone take {size(nodes.stored.sum())}, and the devices have {size(room)} in all")
    overfull = np.array([str(name) in cost.out_of_memory for name in space.devices])[partition.assignment[nodes.group]]
    nbytes = (nodes.stored + nodes.nbytes + nodes.scratch) * overfull
    lines.append("the largest tensors where memory is missing:")
    largest = [
        n for n in np.argsort(-nbytes, kind="stable")[:_LARGEST_SHOWN].tolist() if nbytes[n] > nbytes.max() / 100
    ]
    lines += (f"  {size(nbytes[n])} {_describe(partition, n)}" for n in largest)
    lines.append("fix: add devices or memory, feed a smaller batch, or remove pins and ties that keep these together")
    return "\n    ".join(lines)


def _describe(partition: Partition, n: int) -> str:
    space, nodes = partition.space, partition.space.problem.nodes
    node, group = space.flat.module.graph.nodes[space.ids[n]], partition.groups[nodes.group[n]]
    notes = [f"{node.name!r} ({node.op})"]
    if len(group.devices) < len(space.devices):
        notes.append(f"which may use only {some([short_device(str(name)) for name in group.devices], 3)}")
    if group.weight_bytes > nodes.stored[n]:
        notes.append(f"tied to {size(group.weight_bytes - nodes.stored[n])} of other weights")
    return ", ".join(notes)
