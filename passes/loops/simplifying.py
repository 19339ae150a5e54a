"""The rewrites of `simplify-loops`, in the order in which each opens the way for the next."""

from __future__ import annotations

from passman import Context
from passman.ir import Body, Module
from passman.passes.loops import accumulators, hoisting, variables
from passman.passes.loops.functions import without_orphans

_REWRITES = (
    accumulators.release_sinks,
    accumulators.release_waits,
    variables.bypass_results,
    variables.drop_dead,
    variables.specialise,
    hoisting.hoist,
    accumulators.forward_pushed,
    accumulators.add_in_place,
    accumulators.bound,
)


def simplify(body: Body, context: Context) -> Module:
    """Rewrite the loops of one body until nothing more changes."""
    module, previous = body.module, None
    while module is not previous:
        previous = module
        for rewrite in _REWRITES:
            if (result := rewrite(body, context)) is not module:
                module = without_orphans(module, result)
                body = module.body(body.name)
    return module
