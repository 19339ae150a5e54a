"""Finish an edit that cut paths through a graph: sweep up what is left over, and keep the effects in order.

The rewrites in this package bypass pure nodes freely. A path that they cut may also have made one effect wait for
another, so `finish` compares the graph before and after, and puts a control edge wherever such a wait was lost.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from passman.ir import Body, Editor, Graph, Module, Node, Signature, index, sequencing
from passman.ir.module import CALL
from passman.ir.traits import families
from passman.passes.loops.effects import writes
from passman.passes.rewriting import hazards


def finish(edit: Editor) -> Module:
    """Like `edit.finish`. The edit must not have bypassed a node that is downstream of Switch/Merge control flow."""
    module = edit.finish()
    return module if module is edit.body.module else reconcile(edit.body, module)


def reconcile(before: Body, module: Module) -> Module:
    after = sweep(module.body(before.name)).body(before.name)
    return after.module.with_graphs({after.name: _Order(before, after).restore()})


def sweep(body: Body) -> Module:
    """Remove the nodes that write nothing and that nothing needs."""
    graph, edit = body.graph, body.edit()
    placed = hazards.pinned_anchors(graph)
    kept = index.names(graph, writes(body) | index.is_op(graph, {"_Arg"}))
    for name in index.names(graph, ~index.ancestors(graph, [*graph.roots, *graph.feeds, *kept, *placed])):
        edit.remove(name)
    return edit.finish()


class _Order:
    """Sets of effects are integers, with one bit for each effect that is in both graphs."""

    def __init__(self, before: Body, after: Body) -> None:
        self.before, self.after = before, after
        old, graph, written = before.graph, after.graph, writes(after)
        surviving = set(index.names(graph, sequencing.effects(after) | written))
        self.effects = [node.name for node in index.in_order(old) if node.name in surviving]
        self.bit = {name: 1 << position for position, name in enumerate(self.effects)}
        self.writes = sum(bit for name, bit in self.bit.items() if written[graph.ids[name]])
        self.earlier: dict[str, int] = {}
        for node in index.in_order(old) if self.effects else ():
            self.earlier[node.name] = self._union(self.earlier, _predecessors(old, node))

    def restore(self) -> Graph:
        graph, edit, now = self.after.graph, self.after.edit(), dict[str, int]()
        if not self.effects:
            return graph
        for node in index.in_order(graph):
            has, needs = self._union(now, _predecessors(graph, node)), self._needs(node.name)
            now[node.name] = has | needs
            if needs & ~has:
                edit.update(node, controls=(*node.controls, *self._latest(needs & ~has)))
        if self.after.name is None:
            signatures = {name: self._waiting(edit, name, now) for name in graph.signatures}
            graph = edit.graph()
            return graph if signatures == graph.signatures else graph.with_same_edges(signatures=signatures)
        graph = edit.graph()
        call = graph.signatures[CALL]
        lost = self._union(self.earlier, self.before.graph.signatures[CALL].roots) & ~self._union(now, call.roots)
        targets = (*call.targets, *self._latest(lost))
        return graph.with_same_edges(signatures={CALL: attrs.evolve(call, targets=targets)}) if lost else graph

    def _waiting(self, edit: Editor, name: str, now: dict[str, int]) -> Signature:
        """A signature of the top graph, waiting for what it did. Unless its roots are exported, they may be new."""
        old, new = self.before.graph.signatures[name], self.after.graph.signatures[name]

        def lost(before: Iterable[str], after: Iterable[str]) -> list[str]:
            return list(self._latest(self._union(self.earlier, before) & self.writes & ~self._union(now, after)))

        outputs = dict(new.outputs)
        for key, value in new.outputs.items():
            if controls := lost([old.outputs[key].node], [value.node]):
                dtype = self.before.dtype(old.outputs[key])
                copy = edit.add("Identity", value, name=f"{value.node}/ordered", controls=controls, T=dtype)
                outputs[key] = copy.output()
        return attrs.evolve(new, outputs=outputs, targets=(*new.targets, *lost(old.targets, new.targets)))

    def _needs(self, name: str) -> int:
        """The effects that must still come before a node. An Enter waits on behalf of its frame."""
        graph, earlier = self.after.graph, self.earlier.get(name, 0)
        if self.bit.get(name, 0) & self.writes or graph[name].op in ("Enter", "RefEnter"):
            return earlier
        is_fetched = self.after.name is None and name in graph.roots
        return earlier & self.writes if name in self.bit or is_fetched else 0

    def _latest(self, effects: int) -> Iterator[str]:
        """Enough of these effects to wait for, since they wait for the others."""
        while effects:
            name = self.effects[effects.bit_length() - 1]
            effects &= ~(self.bit[name] | self._needs(name))
            yield name

    def _union(self, earlier: dict[str, int], names: Iterable[str]) -> int:
        effects = 0
        for name in names:
            effects |= earlier.get(name, 0) | self.bit.get(name, 0)
        return effects


def _predecessors(graph: Graph, node: Node) -> list[str]:
    forward = (value.node for value in node.inputs if graph[value].op not in families.BACK_EDGES)
    return [*forward, *node.controls]
