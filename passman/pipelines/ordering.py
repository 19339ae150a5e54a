"""Catch a pass that comes before what it needs, before anything runs."""

from __future__ import annotations

from passman.base import Pass
from passman.ir import Module, UsageError
from passman.pipelines.combinators import BestOf, Group
from passman.properties import Property


def check_order(pass_: Pass, module: Module, provided: frozenset[Property] = frozenset()) -> frozenset[Property]:
    """The properties that are sure to hold after the pass. One that `module` has already counts as provided."""
    for needed in pass_.requires:
        if needed not in provided and not needed.holds(module):
            raise UsageError(
                f"the pass {pass_.name!r} needs a model that is {needed.name}; run {needed.provider!r} first"
            )
    if not isinstance(pass_, Group):
        return provided.union(pass_.provides)
    after = provided
    for child in pass_.passes:
        after = check_order(child, module, provided if isinstance(pass_, BestOf) else after)
    if pass_.may_undo:
        return provided.union(*(leaf.provides for leaf in pass_.leaves() if leaf.is_required))
    return after
