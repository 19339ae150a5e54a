"""A remark for every node. Nothing here runs until the remarks are read, and no search until their words are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np

from passman.ir import index
from passman.ir.dataflow.frames import spell_path
from passman.ir.dataflow.liveness import liveness
from passman.passes.xla.marking import reasons, resources
from passman.passes.xla.marking.clustering import UNCLUSTERED, Clustering, effective_sizes
from passman.passes.xla.marking.contraction import ACCELERATOR, ANY, HOST, LIVENESS, SCOPE
from passman.passes.xla.marking.grouping import Grouping
from passman.remarks import Reason, Remark


@attrs.frozen(eq=False)
class Words:
    """Text that is made when it is first needed."""

    make: Callable[[], str]

    @functools.cached_property
    def _text(self) -> str:
        return self.make()

    def __str__(self) -> str:
        return self._text

    def __format__(self, spec: str) -> str:
        return format(self._text, spec)


def explain(clustering: Clustering, names: Mapping[int, str]) -> Iterator[Remark]:
    """Why each node is where it is. `names` has the name of each group that became an XLA cluster."""
    body, grouping = clustering.body, clustering.grouping
    borders = _Borders(clustering, grouping) if grouping else None
    sizes = np.bincount(clustering.cluster[clustering.cluster != UNCLUSTERED])
    for n, (node, cluster) in enumerate(zip(body.graph, clustering.cluster.tolist(), strict=True)):
        cause = clustering.exclusions.cause(n)
        if cause is None and borders:
            cause = (
                borders.too_small(n) if cluster == UNCLUSTERED else borders.member(n, names[cluster], sizes[cluster])
            )
        assert cause
        yield Remark(cause.reason, node.name, body.name, {"op": node.op, **cause.details})


class _Borders:
    """The edges between groups. Contraction has stopped, so something forbids each of them."""

    def __init__(self, clustering: Clustering, grouping: Grouping) -> None:
        self._clustering, self._grouping, self._graph = clustering, grouping, clustering.body.graph
        self._edges = edges = index.edges(self._graph)
        group, groups = grouping.group, grouping.groups
        self._sizes = effective_sizes(self._graph, group)
        is_candidate = groups.rows["members"][group] > 0
        between = is_candidate[edges.source] & is_candidate[edges.target] & (group[edges.source] != group[edges.target])
        border = np.flatnonzero(between)
        source, target = edges.source[border], edges.target[border]
        self._of_node, self._of_group = np.full((2, len(group)), -1)
        self._of_node[source] = self._of_node[target] = border
        self._of_group[group[source]] = self._of_group[group[target]] = border
        unsafe = border[(groups.paths[source] & resources.WRITES > 0) & (groups.paths[target] & resources.READS > 0)]
        self._unsafe = {self._groups_of(e): e for e in unsafe.tolist()}
        self._refusals: dict[int, tuple[Reason, Words]] = {}

    def member(self, n: int, cluster: str, size: int) -> Remark:
        e = int(self._of_node[n])
        border = "" if e < 0 else Words(lambda: f"; it cannot join {self._across(e, n)!r}: {self._refusal(e)[1]}")
        return Remark(reasons.CLUSTERED, details={"cluster": cluster, "size": int(size), "border": border})

    def too_small(self, n: int) -> Remark:
        group = self._grouping.group[n]
        details: dict[str, object] = {"size": int(self._sizes[group]), "min_size": self._clustering.policy.min_size}
        e = int(self._of_node[n] if self._of_node[n] >= 0 else self._of_group[group])
        if e < 0:
            return Remark(reasons.TOO_SMALL, details=details)
        reason, why = self._refusal(e)
        return Remark(reason, details=details | {"neighbour": self._across(e, n), "why": why})

    def _refusal(self, e: int) -> tuple[Reason, Words]:
        if e not in self._refusals:
            reason, describe = self._judge(e)
            self._refusals[e] = reason, Words(functools.partial(describe, e))
        return self._refusals[e]

    def _judge(self, e: int) -> tuple[Reason, Callable[[int], str]]:
        groups, (first, second) = self._grouping.groups, self._groups_of(e)
        ours, theirs, inputs = groups.traits[first].tolist(), groups.traits[second].tolist(), groups.digest[second]
        if ours[LIVENESS] != theirs[LIVENESS]:
            return reasons.DEADNESS, self._deadness
        if any(_clash(ours[trait], theirs[trait]) for trait in (HOST, ACCELERATOR)):
            return reasons.DEVICES, self._devices
        if _clash(ours[SCOPE], theirs[SCOPE]):
            return reasons.SCOPE, self._scopes
        if (first, second) in self._unsafe:
            return reasons.RESOURCE_ORDER, self._resource_pair
        if any(_clash(inputs[trait], each[trait]) for trait in (HOST, ACCELERATOR) for each in (ours, theirs)):
            return reasons.REMOTE_INPUT, lambda _: "both would then wait for an input from another device"
        if groups.rows["members"][first] + groups.rows["members"][second] > groups.max_size:
            return reasons.MAX_SIZE, lambda _: f"together they would exceed the maximum of {groups.max_size} nodes"
        return reasons.CYCLE, self._cycle

    def _deadness(self, e: int) -> str:
        live = liveness(self._graph)
        return ", but ".join(f"{self._name(n)!r} runs {live.values[live.ids[n]]}" for n in self._ends(e))

    def _devices(self, e: int) -> str:
        def where(group: int) -> str:
            host, accelerator = self._grouping.groups.traits[group, [HOST, ACCELERATOR]].tolist()
            devices = (str(self._clustering.devices.values[d]) for d in (host, accelerator) if d >= 0)
            return " and ".join(devices) + (", where it uses a resource" if accelerator < ANY else "")

        first, second = self._groups_of(e)
        return f"one group is on {where(first)}, and the other on {where(second)}"

    def _scopes(self, e: int) -> str:
        first, second = (self._grouping.scopes[self._grouping.groups.traits[g, SCOPE]] for g in self._groups_of(e))
        return f"one group is in the jit scope {first!r}, and the other in {second!r}"

    def _resource_pair(self, e: int) -> str:
        source, target = self._ends(self._unsafe[self._groups_of(e)])
        write, read = (
            resources.nearest(self._graph, self._grouping.group, self._grouping.effects, start, bit)
            for start, bit in [(source, resources.WRITES), (target, resources.READS)]
        )
        return (
            f"{write.name!r} ({write.op}) may write a resource before {read.name!r} ({read.op}) may read one, "
            "and an XLA cluster does all its reads first"
        )

    def _cycle(self, e: int) -> str:
        source, target = self._ends(e)
        between = (self._grouping.dag.detour(source, target) or [])[1:-1]
        path = spell_path(self._graph, [source, *between, target])
        return f"a path leaves one group and comes back to the other, so together they would form a cycle: {path}"

    def _ends(self, e: int) -> tuple[int, int]:
        return int(self._edges.source[e]), int(self._edges.target[e])

    def _groups_of(self, e: int) -> tuple[int, int]:
        source, target = self._ends(e)
        return int(self._grouping.group[source]), int(self._grouping.group[target])

    def _across(self, e: int, n: int) -> str:
        source, target = self._ends(e)
        return self._name(target if self._grouping.group[source] == self._grouping.group[n] else source)

    def _name(self, n: int) -> str:
        return self._graph.nodes[n].name


def _clash(one: int, other: int) -> bool:
    return one != other and ANY not in (one, other)
