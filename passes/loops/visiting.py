"""Rewrite the bodies of a module one at a time, callers first, so that a callee is seen as it was specialised."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from passman import Context
from passman.ir import Body, Module, calls
from passman.passes.interfaces.declarations import with_alternatives
from passman.passes.loops.functions import without_orphans
from passman.passes.rewriting import hazards


def top_down(module: Module, context: Context, rewrite: Callable[[Body, Context], Module]) -> Module:
    original, seen = module, set[str | None]()
    pending = deque[str | None]([None, *sorted(module.exported_functions)])
    while pending:
        name = pending.popleft()
        if name in seen or (name is not None and name not in module.functions):
            continue
        seen.add(name)
        if not hazards.is_generic(module.body(name)):
            module = without_orphans(module, rewrite(module.body(name), context.inside(name)))
        pending += sorted(with_alternatives(module, calls.called_from(module.body(name))))
    return without_orphans(original, module)
