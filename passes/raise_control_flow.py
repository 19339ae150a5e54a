"""Turn Switch/Merge control flow into If and While, innermost first. See `loops.conds` and `loops.frames`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import attrs

from passman import Context, Pass, Reason
from passman.ir import Body, Module, Node, index
from passman.ir.traits import families
from passman.passes.loops import ordering, regions
from passman.passes.loops.conds import Cond, conds
from passman.passes.loops.frames import Frame, frames
from passman.passes.loops.regions import Declined
from passman.passes.loops.visiting import top_down

RAISED = Reason("raised", "this {op} took the place of Switch/Merge control flow")
DECLINED = Reason("not-raised", "the {what} stays: {why}")

_Region: TypeAlias = Cond | Frame


@attrs.frozen
class RaiseControlFlow(Pass):
    """Turn Switch/Merge loops and conds into While and If, which XLA can compile whole."""

    is_idempotent = True

    def run(self, module: Module, context: Context) -> Module:
        return top_down(module, context, _raise_all)


def _raise_all(body: Body, context: Context) -> Module:
    while index.is_op(body.graph, families.CONTROL_FLOW).any():
        declined = list[tuple[_Region, Declined]]()
        ready = _ready(conds(body), declined) or _ready(frames(body), declined)
        if not ready:
            for region, why in declined:
                what, node = ("cond", region.results[0]) if isinstance(region, Cond) else ("loop", region.enters[0])
                context.remark(DECLINED, node, what=what, why=str(why))
            break
        # A region ties its results together. That is safe for each of these alone, and nearly always for all at once.
        after, nodes = _raise(body, ready)
        while len(ready) > 1 and not regions.are_fusable_together(body, after, [each.results for each in ready]):
            ready = ready[: len(ready) // 2]
            after, nodes = _raise(body, ready)
        for node in nodes:
            context.remark(RAISED, node, op=node.op)
        body = after
    return body.module


def _ready(found: Iterable[_Region], declined: list[tuple[_Region, Declined]]) -> list[_Region]:
    ready = []
    for region in found:
        try:
            region.check()
            ready.append(region)
        except Declined as why:
            declined.append((region, why))
    return ready


def _raise(body: Body, ready: list[_Region]) -> tuple[Body, list[Node]]:
    gone = {name for region in ready if isinstance(region, Frame) for name in region.leftovers}
    edit = body.edit()
    nodes = [region.rewrite(edit) for region in ready]
    module = edit.finish()
    graph = module.body(body.name).graph
    exports = {key: name for key, name in graph.exports.items() if name not in gone}
    edit = module.with_graphs({body.name: graph.with_same_edges(exports=exports)}).body(body.name).edit()
    for name in gone:
        edit.remove(name)
    return ordering.sweep(edit.finish().body(body.name)).body(body.name), nodes
