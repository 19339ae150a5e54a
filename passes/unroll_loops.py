"""Decide which loops to unroll. `loops.unrolling` copies their bodies, and `loops.lists` dissolves their lists."""

from __future__ import annotations

import attrs

from passman import Context, Pass, Reason, option
from passman.ir import Body, Module, calls
from passman.passes.loops import lists, loop, unrolling
from passman.passes.loops.simplifying import simplify
from passman.passes.loops.visiting import top_down
from passman.passes.rewriting.finding import nodes_of

UNROLLED = Reason("unrolled", "{trips} copies of its body took the loop's place")
DECLINED = Reason("not-unrolled", "the loop stays: {why}")
TOO_LARGE = Reason(
    "unroll-limit", "the loop stays: it would become {size} nodes, with room for {room}", "raise max_nodes"
)


@attrs.frozen
class UnrollLoops(Pass):
    """Unroll each While whose trip count is known, and turn its lists into plain tensors."""

    max_nodes: int = option(20_000, "the most nodes to copy into any one graph")

    def run(self, module: Module, context: Context) -> Module:
        return top_down(module, context, self._unroll)

    def _unroll(self, body: Body, context: Context) -> Module:
        room = self.max_nodes
        while any(not unrolling.obstacle(each) for each in loop.loops(body)):  # a copy may bring inner loops
            body = simplify(body, context).body(body.name)  # so that nothing dead or invariant is copied
            chosen = list[loop.Loop]()
            for each in loop.loops(body):
                if not unrolling.obstacle(each) and unrolling.size(each) <= room and unrolling.may_join(each, chosen):
                    context.remark(UNROLLED, each.node, trips=each.trips)
                    room -= unrolling.size(each)
                    chosen.append(each)
            if not chosen:
                break
            body = lists.dissolve(unrolling.unroll(body, chosen).body(body.name)).body(body.name)
        _explain(body, room, context)
        return body.module


def _explain(body: Body, room: int, context: Context) -> None:
    understood = {each.node.name: each for each in loop.loops(body)}
    for node in nodes_of(body.graph, calls.WHILES):
        if why := loop.obstacle(body, node) or unrolling.obstacle(understood[node.name]):
            context.remark(DECLINED, node, why=why)
        else:
            context.remark(TOO_LARGE, node, size=unrolling.size(understood[node.name]), room=room)
