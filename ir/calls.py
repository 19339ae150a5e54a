"""Who calls whom, and which nodes have effects."""

from __future__ import annotations

import contextlib
import graphlib
from collections.abc import Iterable, Mapping

from passman.ir import index, traits
from passman.ir.attributes import FuncRef
from passman.ir.caching import analysis
from passman.ir.errors import ModelError, suggest
from passman.ir.graph import Graph, Node
from passman.ir.module import Body, Module
from passman.ir.traits import Trait

__all__ = ["callee", "callees", "has_effects", "reachable"]

MAX_NESTING = 100
PARTITIONED_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
WHILES = frozenset({"While", "StatelessWhile"})
BRANCHES = IFS | CASES
BRANCHES_AND_LOOPS = BRANCHES | WHILES
FUNCTIONAL = BRANCHES_AND_LOOPS | PARTITIONED_CALLS


def callee(module: Module, node: Node) -> FuncRef | None:
    """The function that a plain call runs, in either of the two spellings. None for any other node."""
    if node.op in module.functions:
        return FuncRef(node.op, node.attrs)
    target = node.attrs.get("f") if node.op in PARTITIONED_CALLS else None
    return target if isinstance(target, FuncRef) else None


def callees(module: Module, node: Node) -> tuple[str, ...]:
    """Every function that a node refers to: as its op, as a branch, as a loop body, or in any other attribute."""
    return (node.op, *node.attrs.callees) if node.op in module.functions else node.attrs.callees


def sites(body: Body) -> list[Node]:
    """The nodes that refer to a function."""
    is_site = index.by_signature(body.graph).map(lambda node: bool(callees(body.module, node)))
    return [body.graph.nodes[n] for n in is_site.nonzero()[0].tolist()]


@analysis
def call_graph(module: Module) -> Mapping[str | None, tuple[str, ...]]:
    """The functions of the module that each body refers to."""
    return {body.name: called_from(body) for body in module.bodies()}


@analysis
def called_from(body: Body) -> tuple[str, ...]:
    """One row of `call_graph`. A pass that edits many bodies, one at a time, must not pay for all rows each time."""
    return tuple(filter(body.module.functions.__contains__, _referents(body.graph)))


def reachable(module: Module, roots: Iterable[str | None]) -> set[str]:
    """The functions among these bodies, and all that they refer to at any depth."""
    stack, seen = list(roots), set[str | None]()
    while stack:
        name = stack.pop()
        if name not in seen and (name is None or name in module.functions):
            seen.add(name)
            stack += called_from(Body(module, name))
    return {name for name in seen if name is not None}


def live_functions(module: Module) -> set[str]:
    """The functions that the top graph or anything outside it can reach."""
    return reachable(module, [None, *module.exported_functions])


@analysis
def bottom_up(module: Module) -> tuple[str, ...]:
    """Function names, each after those that it calls. Functions that lead to recursion are left out."""
    sorter = graphlib.TopologicalSorter({name: called for name, called in call_graph(module).items() if name})
    with contextlib.suppress(graphlib.CycleError):
        sorter.prepare()
    ordered: list[str] = []
    while ready := sorter.get_ready():
        ordered += ready
        sorter.done(*ready)
    return tuple(ordered)


def check_calls(module: Module) -> None:
    """Raise `ModelError` if the model can reach recursion, too deep a call, or a call by name to a missing function."""
    live = live_functions(module)
    called = {name: names for name, names in call_graph(module).items() if name is None or name in live}
    for name in called:
        for node in index.by_signature(module.body(name).graph).values:
            if module.op(node.op) is None and (node.op[:1].islower() or node.op.startswith("__")):  # no op is so named
                cause = f"it calls {node.op!r}, which does not exist{suggest(node.op, module.functions)}"
                raise ModelError(cause, node=node.name, function=name)
    try:
        order = list(graphlib.TopologicalSorter(called).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        node = next(node for node in module.body(cycle[0]) if cycle[1] in callees(module, node))
        shown = " -> ".join(map(repr, cycle[:8])) + " -> ..." * (len(cycle) > 8)
        raise ModelError(f"the calls are recursive: {shown}", node=node.name, function=cycle[0]) from None
    depths: dict[str | None, int] = {}
    for name in order:
        depths[name] = max((depths[inner] + 1 for inner in called[name]), default=0)
        if depths[name] > MAX_NESTING:
            raise ModelError(f"its calls nest more than {MAX_NESTING} deep, which is passman's limit", function=name)


def has_effects(module: Module, node: Node) -> bool:
    """Whether a node may read or change state, or fail on purpose. An op that passman does not know may."""
    return _has_effects(module, node, pure_functions(module) if callees(module, node) else frozenset())


@analysis
def pure_functions(module: Module) -> frozenset[str]:
    pure: set[str] = set()
    for name in bottom_up(module):
        nodes = index.by_signature(module.functions[name].graph).values
        if not any(_has_effects(module, node, pure) for node in nodes if node.op != "_Arg"):
            pure.add(name)
    return frozenset(pure)


def _has_effects(module: Module, node: Node, pure: set[str] | frozenset[str]) -> bool:
    if not pure.issuperset(callees(module, node)):
        return True
    if node.op in module.functions or node.op in FUNCTIONAL:  # these are marked stateful only in case their callees are
        return False
    definition = module.op(node.op)
    if definition is None or definition.is_stateful or traits.has(node.op, Trait.CHECKS):
        return True
    return any(arg.is_ref for arg in (*definition.inputs, *definition.outputs))


@analysis
def _referents(graph: Graph) -> tuple[str, ...]:
    """Every name that could be a function's."""
    return tuple(
        dict.fromkeys(name for node in index.by_signature(graph).values for name in (node.op, *node.attrs.callees))
    )
