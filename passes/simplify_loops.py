"""Strip functional loops of what they do not need. `loops` holds the rewrites."""

from __future__ import annotations

import attrs

from passman import Context, Pass, Reason
from passman.ir import Body, Module, calls
from passman.passes.loops import loop
from passman.passes.loops.simplifying import simplify
from passman.passes.loops.visiting import top_down
from passman.passes.rewriting.finding import nodes_of

DECLINED = Reason("loop-not-simplified", "the loop stays as it is: {why}")


@attrs.frozen
class SimplifyLoops(Pass):
    """Drop dead loop variables, hoist invariants and bound lists, so that a While is lean and can be compiled."""

    def run(self, module: Module, context: Context) -> Module:
        return top_down(module, context, _simplify)


def _simplify(body: Body, context: Context) -> Module:
    for node in nodes_of(body.graph, calls.WHILES):
        if why := loop.obstacle(body, node):
            context.remark(DECLINED, node, why=why)
    return simplify(body, context)
