"""Turn Switch/Merge control flow into If and While, innermost first. See `loops.conds` and `loops.frames`."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from passman import Context, Pass, Reason
from passman.ir import Body, Module, index
from passman.passes import hazards
from passman.passes.loops import ordering
from passman.passes.loops.conds import Cond, conds
from passman.passes.loops.frames import Frame, frames
from passman.passes.loops.regions import Declined
from passman.passes.loops.visiting import top_down

RAISED = Reason("raised", "this {op} took the place of Switch/Merge control flow")
DECLINED = Reason("not-raised", "the {what} stays: {why}")


@attrs.frozen
class RaiseControlFlow(Pass):
    """Turn Switch/Merge loops and conds into While and If, which XLA can compile whole."""

    is_idempotent = True

    def run(self, module: Module, context: Context) -> Module:
        return top_down(module, context, _raise_all)


def _raise_all(body: Body, context: Context) -> Module:
    while index.is_op(body.graph, hazards.CONTROL_FLOW).any():
        ready, declined = list[Cond | Frame](), list[tuple[Cond | Frame, Declined]]()
        for region in (*conds(body), *frames(body)):
            try:
                region.check()
                ready.append(region)
            except Declined as why:
                declined.append((region, why))
        if not ready:
            for region, reason in declined:
                what, node = ("cond", region.results[0]) if isinstance(region, Cond) else ("loop", region.enters[0])
                context.remark(DECLINED, node, what=what, why=str(reason))
            break
        body = _raise(body, list(_independent(body, ready)), context).body(body.name)
    return body.module


def _independent(body: Body, ready: list[Cond | Frame]) -> Iterator[Cond | Frame]:
    """Regions that can be raised at once. One with several results ties them, which its neighbours must see."""
    candidates: list[Cond | Frame] = [region for region in ready if isinstance(region, Cond)]
    related = np.zeros(len(body.graph), np.bool_)
    for region in candidates or ready:
        names = [node.name for node in region.results]
        if isinstance(region, Cond) and len(names) == 1:
            yield region
        elif not any(related[body.graph.ids[name]] for name in names):
            related |= index.ancestors(body.graph, names) | index.descendants(body.graph, names)
            yield region


def _raise(body: Body, regions: list[Cond | Frame], context: Context) -> Module:
    gone = {name for region in regions if isinstance(region, Frame) for name in region.leftovers}
    edit = body.edit()
    for region in regions:
        node = region.rewrite(edit)
        context.remark(RAISED, node, op=node.op)
    module = edit.finish()
    graph = module.body(body.name).graph
    exports = {key: name for key, name in graph.exports.items() if name not in gone}
    edit = module.with_graphs({body.name: graph.with_same_edges(exports=exports)}).body(body.name).edit()
    for name in gone:
        edit.remove(name)
    return ordering.sweep(edit.finish().body(body.name))
