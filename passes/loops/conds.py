"""Find Switch/Merge conds that hold no other control flow, and make an If of each."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator

import attrs

from passman.ir import Body, Editor, Node, Value, index
from passman.ir.dataflow.guards import Side, guards
from passman.ir.traits import families
from passman.passes.loops import effects, regions
from passman.passes.loops.regions import Declined
from passman.passes.rewriting.finding import nodes_of


@attrs.frozen(slots=False)
class Cond:
    """Merges that join the two sides of one predicate, and that share work."""

    body: Body
    predicate: Value
    results: list[Node]

    def check(self) -> None:
        graph, members = self.body.graph, self._members
        if inner := [node for node in members.values() if node.op in families.CONTROL_FLOW]:
            raise Declined(f"it holds {inner[0].name}, which is not raised")
        switches = self._switches
        regions.check_movable(self.body, [*members.values(), *switches, *self.results])
        named = {value for signature in graph.signatures.values() for value in signature.outputs.values()}
        for merge in self.results:
            if merge.controls or index.users(graph, merge.output(1)) or merge.output(1) in named:
                raise Declined(f"{merge.name} has control inputs, or something reads which input it took")
        if any(switch.op != "Switch" for switch in switches):
            raise Declined("it branches on an index")
        if shared := [name for name in self._still_needed(members) if effects.writes(self.body)[graph.ids[name]]]:
            raise Declined(f"the effect of {shared[0]} is needed outside it")
        if len(self.results) > 1:
            back_edges = (node.name for node in nodes_of(graph, families.BACK_EDGES))
            before = index.ancestors(graph, [*members, *(switch.name for switch in switches)], stop=back_edges)
            if any(before[graph.ids[merge.name]] for merge in self.results):
                raise Declined("one of its results feeds another")
            regions.check_fusable(self.body, [merge.name for merge in self.results])

    def rewrite(self, edit: Editor) -> Node:
        body, members, switches = self.body, self._members, self._switches
        passed = {switch.output(port): switch.inputs[0] for switch in switches for port in (0, 1)}
        read = (value for node in (*members.values(), *self.results) for value in node.inputs)
        outside = {value: passed.get(value, value) for value in read if value.node not in members}
        inputs = {value: position for position, value in enumerate(dict.fromkeys(outside.values()))}
        params = [(regions.dtype_of(body, value), body.type(value).shape) for value in inputs]
        bound = {value: inputs[source] for value, source in outside.items()}
        scope = self.results[0].name.rpartition("/")[0] or self.results[0].name
        otherwise, then = (
            regions.outline(edit, f"{scope}_{word}", self._branch(port), params, bound, self._returned(port))
            for port, word in enumerate(["false", "true"])
        )
        test = switches[0].inputs[1]
        awaited = [name for node in (*members.values(), *switches) for name in node.controls if name not in members]
        awaited += (switch.inputs[1].node for switch in switches if switch.inputs[1] not in (test, self.predicate))
        node = edit.add(
            "If" if then.definition.is_stateful or otherwise.definition.is_stateful else "StatelessIf",
            test,
            *inputs,
            name=f"{scope}/If",
            controls=dict.fromkeys(awaited),
            device=self.results[0].device,
            then_branch=then.name,
            else_branch=otherwise.name,
            Tin=[dtype for dtype, _ in params],
            Tout=[merge.attrs["T"] for merge in self.results],
            output_shapes=[body.type(merge.output()).shape for merge in self.results],
            _lower_using_switch_merge=True,
        )
        for port, merge in enumerate(self.results):  # an If runs its targets only if something waits for it
            regions.become_identity(edit, merge, node.output(port), [node] if node.op == "If" else [])
        for name in members.keys() - self._still_needed(members).keys():
            edit.remove(name, after=node)
        return node

    def _returned(self, port: int) -> list[Value]:
        side, known = Side(self.predicate, port), guards(self.body)
        return [value for merge in self.results for value in merge.inputs if side in known.of_value(value)]

    def _branch(self, port: int) -> dict[str, Node]:
        side, known = Side(self.predicate, port), guards(self.body)
        roots = (value.node for value in self._returned(port))
        return regions.upstream(self.body.graph, roots, lambda name: side in known.of_node(name))

    @functools.cached_property
    def _members(self) -> dict[str, Node]:
        return self._branch(0) | self._branch(1)

    @functools.cached_property
    def _switches(self) -> list[Node]:
        """The Switches through which values come in."""
        graph, known, members = self.body.graph, guards(self.body), self._members
        sides = {Side(self.predicate, 0), Side(self.predicate, 1)}
        read = (value for node in (*members.values(), *self.results) for value in node.inputs)
        names = (value.node for value in read if value.node not in members and sides & known.of_value(value))
        return [graph[name] for name in dict.fromkeys(names)]

    def _still_needed(self, members: dict[str, Node]) -> dict[str, Node]:
        """The members that must also stay where they are, because something else names or reads them."""
        graph, inside = self.body.graph, members.keys() | {merge.name for merge in self.results}
        wanted = (n for n in members if n in graph.roots or any(u.name not in inside for u in index.users(graph, n)))
        return regions.upstream(graph, wanted, members.__contains__)


def conds(body: Body) -> Iterator[Cond]:
    """Merges stay apart unless they share work, so that each still runs only if it is asked for."""
    from networkx.utils import UnionFind  # it is slow to import

    joins, groups = guards(body).joins, defaultdict[Hashable, list[Node]](list)
    sharing: UnionFind[Hashable] = UnionFind()
    for name, predicate in joins.items():
        members = Cond(body, predicate, [body.graph[name]])._members.values()
        sharing.union(name, *((predicate, node.name) for node in members if not _is_trivial(body, node)))
    for name in joins:
        groups[sharing[name]].append(body.graph[name])
    return (Cond(body, joins[merges[0].name], merges) for merges in groups.values())


def _is_trivial(body: Body, node: Node) -> bool:
    return node.op in ("Identity", "Const") and not effects.writes(body)[body.graph.ids[node.name]]
