"""The XLA clusters of a run: what is in them, what is not, and why each ends where it does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from passman.explaining.compiling import Outcome, cluster_size, mark_of
from passman.explaining.facts import Location, Tally, XlaCluster
from passman.explaining.nodes import Explainer
from passman.explaining.stages import Event, Place
from passman.explaining.trails import Fate
from passman.ir import Graph, Node, index
from passman.ir.steps import nodes_of_step
from passman.remarks import Reason, Remark

NEXT_CLUSTER = Reason("next-cluster", "it is in {cluster}, which a pass has parted from this XLA cluster")


class Case(NamedTuple):
    place: Place
    op: str
    event: Event
    lineage: object = None


class Survey:
    """The outcome for every node of the module in which the XLA clusters were chosen."""

    def __init__(self, explainer: Explainer) -> None:
        self._explainer, self._timings, judge = explainer, explainer.timings, explainer.judges[0]
        self._whole, marking = judge.trail, judge.trail.marking
        self._trail = judge.trail.since(marking) if marking else judge.trail
        self._module = self._trail.start
        places = ((body.name, node.name) for body in self._module.bodies() for node in body)
        self._fates: Mapping[Place, list[Fate]] = {place: self._trail.follow(place) for place in places}
        self._outcomes: Mapping[Place, Outcome] = {p: judge.outcome(fates[0]) for p, fates in self._fates.items()}
        self._outside = self._left_out_of_versions()
        cases = (self._uncompiled(function, node) for function, node in nodes_of_step(self._module))
        self.uncompiled = [*filter(None, cases), *self._outside]

    def xla_clusters(self) -> Iterator[XlaCluster]:
        members = defaultdict(list)
        for place, outcome in self._outcomes.items():
            if outcome.cluster and outcome.verdict.code != "compiled-body":  # its time is part of its caller's
                members[place[0], outcome.cluster].append(place)
        plain, outside = self._timings.of(self._module), self._outside_neighbours()
        inputs = Counter(map(self._explainer.cluster_of, self._explainer.places))
        for (function, name), places in members.items():
            fates = [fate for place in places for fate in self._fates[place] if not fate.is_removed]
            is_timed = self._timings.last_seen(fates[0], self._trail)
            yield XlaCluster(
                name,
                function,
                cluster_size(self._trail.last_module(fates[0]), function, name) or len(fates),
                _commonest(fate.node.op for fate in fates),
                sum(self._timings.seconds(fate, self._trail) for fate in fates) if is_timed else None,
                sum(plain.seconds.get(place, 0.0) for place in places) if plain else None,
                inputs[function, name],
                self.tallies([*self._ends(name, places), *outside[function, name]], lambda case: case.event.code),
            )

    def is_cut(self, case: Case) -> bool:
        """Whether a node that is itself the obstacle takes a value from one that XLA could compile, or gives it one."""
        if case.event.code == "slower-compiled":
            return True
        if case.event.leaves_out or case.event.code in ("input", "output") or self._is_candidate(case.place):
            return False
        function, name = case.place
        graph = self._module.body(function).graph
        return bool(graph[name].inputs) and any(self._is_candidate((function, n.name)) for n in _around(graph, name))

    def tallies(self, cases: Iterable[Case], key: Callable[[Case], Hashable]) -> tuple[Tally, ...]:
        groups = defaultdict(list)
        for case in cases:
            groups[key(case)].append(case)
        return tuple(map(self._tally, sorted(groups.values(), key=len, reverse=True)))

    def _tally(self, cases: list[Case]) -> Tally:
        """The example goes by the name that the user knows."""
        ops, sources = _commonest(case.op for case in cases), self._explainer.sources
        case = min((case for case in cases if case.op == ops[0]), key=lambda case: case.lineage not in sources)
        function, name = sources.get(case.lineage, case.place)
        return Tally(len(cases), ops, Location(name, function), case.event.finding())

    def _uncompiled(self, function: str | None, node: Node) -> Case | None:
        """Parameters do not count, be they a function's or a draft's."""
        outcome = self._outcomes[function, node.name]
        is_made_up = self._whole.fork and not node.inputs and node.lineage not in self._explainer.sources
        if (function and node.op == "_Arg") or is_made_up or outcome.is_compiled or outcome.verdict.code == "removed":
            return None
        return Case((function, node.name), node.op, outcome.verdict, node.lineage)

    def _ends(self, cluster: str, members: list[Place]) -> Iterable[Case]:
        found, function = dict[str, Case | None](), members[0][0]
        graph = self._module.body(function).graph
        for place in members:
            for node in _around(graph, place[1]):
                if (other := self._outcomes[function, node.name].cluster) is None:
                    found[node.name] = self._uncompiled(function, node)
                elif other != cluster:
                    found[node.name] = self._border(function, node, other)
        return (case for case in found.values() if case and case.event.code != "input")

    def _border(self, function: str | None, node: Node, cluster: str) -> Case:
        said = (event for event in self._marked((function, node.name)) if event.remark.details.get("border"))
        event = next(said, None) or Event(None, Remark(NEXT_CLUSTER, details={"cluster": cluster}))
        return Case((function, node.name), node.op, event, node.lineage)

    def _left_out_of_versions(self) -> list[Case]:
        if not (fork := self._whole.fork):
            return []
        said = ((f, node, fork.events.get((f, node.name), ())) for f, node in nodes_of_step(fork.before))
        return [Case((f, n.name), n.op, e, n.lineage) for f, n, events in said for e in events[:1] if e.leaves_out]

    def _outside_neighbours(self) -> Mapping[tuple[str | None, str | None], list[Case]]:
        """By XLA cluster, the nodes beside it that are in no version."""
        found = defaultdict[tuple[str | None, str | None], list[Case]](list)
        if fork := self._whole.fork:
            trail = self._whole.since(fork)
            for case in self._outside:
                function, name = case.place
                beside = ((function, node.name) for node in _around(fork.before.body(function).graph, name))
                fates = (fate for place in beside if place in fork.copies for fate in trail.follow(place))
                for cluster in {(fate.place[0], mark_of(fate.node)) for fate in fates}:
                    found[cluster].append(case)
        return found

    def _is_candidate(self, place: Place) -> bool:
        """Whether marking put a node in an XLA cluster, or would have if it had more company."""
        return any(event.code == "clustered" or "min_size" in event.remark.details for event in self._marked(place))

    def _marked(self, place: Place) -> tuple[Event, ...]:
        return self._trail.marking.events.get(place, ()) if self._trail.marking else ()


def _around(graph: Graph, name: str) -> Iterator[Node]:
    sources = (graph[value] for value in graph[name].inputs)
    return (node for node in (*sources, *index.users(graph, name)) if node.op != "Const")


def _commonest(ops: Iterable[str]) -> tuple[str, ...]:
    return tuple(op for op, _ in Counter(ops).most_common())
