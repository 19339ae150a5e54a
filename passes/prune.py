"""Remove what nothing needs."""

from __future__ import annotations

import attrs
import numpy as np

from passman import Context, Pass, Reason, Remark, option
from passman.ir import Editor, Graph, Module, Node, calls, index, sequencing, steps
from passman.ir.traits import families
from passman.passes.interfaces.declarations import with_alternatives
from passman.passes.rewriting.finding import predecessors

UNUSED = Reason("unused", "it was removed: nothing needs it")
UNREACHABLE = Reason("unreachable", "the function was removed: nothing refers to it")
NO_STEP = Reason("no-step", "every sink was kept: nothing says which ones are fetched", "name them with --fetch")

_INITIALIZERS = frozenset({"Assign", "AssignVariableOp"})


@attrs.frozen
class Prune(Pass):
    """Remove the nodes and functions that nothing needs."""

    is_idempotent = True

    sinks: bool = option(False, "also remove the sinks that no signature needs, except initializers and savers")

    def run(self, module: Module, context: Context) -> Module:
        if self.sinks:
            module = _release_sinks(module, context)
        return pruned(module, context, keeps_placeholders=not self.sinks)


def pruned(module: Module, context: Context, *, keeps_placeholders: bool = False) -> Module:
    """A caller may still feed a placeholder that nothing reads any more, and a session refuses a name that it lacks."""
    module = module.rewrite(lambda edit: _prune(edit, context, keeps_placeholders))
    unreachable = sorted(module.functions.keys() - with_alternatives(module, calls.live_functions(module)))
    for name in unreachable:
        context.inside(name).remark(UNREACHABLE)
    return module.without_functions(unreachable)


def _prune(edit: Editor, context: Context, keeps_placeholders: bool) -> None:
    graph, function = edit.body.graph, edit.body.name
    kept = index.is_op(graph, families.INPUTS if keeps_placeholders and function is None else {"_Arg"})
    if function is not None:  # a call runs all the effects in a body, a session only those that it is asked for
        kept |= sequencing.effects(edit.body) & ~index.is_op(graph, {"ReadVariableOp"})
    unused = index.names(graph, ~_needed(graph, {*graph.roots, *graph.feeds, *index.names(graph, kept)}))
    for name in unused:
        edit.remove(name)
    context.remark_lazily(lambda: (Remark(UNUSED, name, function) for name in unused))


def _needed(graph: Graph, roots: set[str]) -> index.Mask:
    """All that the roots read or wait for, and the nodes that decide their devices through `_class`."""
    needed = index.ancestors(graph, roots)
    tied = index.by_attrs(graph).map(lambda node: "_class" in node.attrs)
    stack = [anchor for name in index.names(graph, needed & tied) for anchor in graph[name].colocated_with]
    while stack:
        name = stack.pop()
        if name in graph and not needed[graph.ids[name]]:
            needed[graph.ids[name]] = True
            node = graph[name]
            stack += (*predecessors(node), *node.colocated_with)
    return needed


def _release_sinks(module: Module, context: Context) -> Module:
    """Stop exporting the sinks that nothing refers to, unless they look after variables."""
    graph = module.graph
    declared = [s for name, s in graph.signatures.items() if steps.is_step(name) and name != steps.DEFAULT_STEP]
    declared += steps.public_signatures(graph).values()
    if not declared:
        context.remark(NO_STEP)
        return module
    computed = index.descendants(graph, (value.node for signature in declared for value in signature.inputs.values()))
    stateful = sequencing.downstream(graph, sequencing.effects(module.body()) | index.is_op(graph, {"VarHandleOp"}))
    plumbing = (stateful & ~computed) | sequencing.downstream(graph, index.is_op(graph, steps.CHECKPOINT_OPS))
    plumbing[np.fromiter((graph.ids[n] for n in graph.exported if _initializes(graph, graph[n])), np.intp)] = True

    kept = graph.feeds.union(index.names(graph, plumbing), *(s.roots for s in graph.signatures.values()))
    exports = {key: name for key, name in graph.exports.items() if name in kept or key not in module.presumed_fetches}
    return module if exports == graph.exports else module.with_graphs({None: graph.with_same_edges(exports=exports)})


def _initializes(graph: Graph, node: Node) -> bool:
    group = [graph[name] for name in node.controls] if node.op == "NoOp" else [node]
    return all(member.op in _INITIALIZERS for member in group)
