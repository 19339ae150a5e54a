"""The call graph from the top down: what holds for a function's parameters depends on its callers."""

from __future__ import annotations

from passman.ir import Body, Module, analysis, calls


def callers_first(module: Module) -> list[Body]:
    """Every body, each before those that it calls. Those that lead to recursion come in no useful order."""
    ordered = dict.fromkeys([*calls.bottom_up(module), *module.functions, None])
    return [module.body(name) for name in reversed(ordered)]


@analysis
def called(module: Module) -> frozenset[str]:
    """The functions that some node refers to."""
    return frozenset(name for names in calls.call_graph(module).values() for name in names)
