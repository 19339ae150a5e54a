"""Take variables out of the code that initializes, restores and saves them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import attrs

from passman.ir import Attrs, Editor, Graph, Module, Node, Value, calls, index, steps
from passman.ir.formats import trimming
from passman.ir.variables.finding import Entry, Variable, entries
from passman.ir.variables.values import set_entries
from passman.passes.rewriting.finding import nodes_of
from passman.passes.rewriting.splicing import splice


def flattened(module: Module) -> Module:
    """The module with its savers in the top graph, where TensorFlow 2 has them in functions."""
    saving: set[str] = set()
    for name in calls.bottom_up(module):
        is_direct = index.is_op(module.functions[name].graph, steps.CHECKPOINT_OPS).any()
        if is_direct or not saving.isdisjoint(calls.call_graph(module)[name]):
            saving.add(name)
    while True:
        edit = module.body().edit()
        for call in calls.sites(edit.body):
            if (callee := calls.callee(module, call)) and callee.name in saving:
                splice(edit, call, module.functions[callee.name].graph)
        if (spliced := edit.finish()) is module:
            return module
        module = spliced


def other_saved_state(graph: Graph, known: Iterable[Variable]) -> Iterator[str]:
    """The nodes that give a saver something other than a variable that it restores, such as a table's contents."""
    restored = _entries_of(known)
    for node in nodes_of(graph, (op for op in steps.CHECKPOINT_OPS if op.startswith("Save"))):
        listed = entries(graph, node)
        pairs = zip(listed, node.inputs[3:], strict=True) if listed else ((None, value) for value in node.inputs)
        yield from (value.node for entry, value in pairs if entry not in restored)


def without_loading(module: Module, gone: Collection[Variable], needed: index.Mask) -> Module:
    """Stop initializing, restoring and saving these variables. Nothing waits for a read that is not `needed`."""
    edit, graph, unsaved = module.body().edit(), module.graph, _entries_of(gone)
    for node in nodes_of(graph, ["SaveV2"]):
        _drop_saved(edit, node, unsaved)
    loading = {use.node.name for v in gone for use in (v.initializer, *(use for use, _ in v.restores)) if use}
    for name in sorted(loading):
        _silence(edit, graph[name])
    for use in (use for variable in gone for use in variable.reads if use.function is None):
        if not needed[graph.ids[use.node.name]] and use.node.op != "SaveV2":
            for user in index.users(graph, use.node.name):
                edit.update(user, controls=(name for name in edit.node(user).controls if name != use.node.name))
    return edit.finish()


def restoring_only_what_is_used(module: Module) -> Module:
    """Drop the entries that are restored for nothing, and the whole saver if that leaves it none."""
    edit, graph = module.body().edit(), module.graph
    restores = nodes_of(graph, (op for op in steps.CHECKPOINT_OPS if op.startswith("Restore")))
    has_work = [_drop_unused(edit, node) for node in restores]
    if any(has_work):
        return edit.finish()
    saving = set(index.names(graph, index.descendants(graph, (n.name for n in nodes_of(graph, steps.CHECKPOINT_OPS)))))
    sinks = frozenset(key for key in module.presumed_fetches if graph.exports.get(key) not in saving)
    return trimming.without_saver(attrs.evolve(module, presumed_fetches=sinks)) if restores else module


def _entries_of(variables: Iterable[Variable]) -> set[Entry]:
    return {entry for variable in variables for _, entry in variable.restores}


def _drop_saved(edit: Editor, save: Node, unsaved: set[Entry]) -> None:
    listed = entries(edit.body.graph, save)
    if listed and not unsaved.isdisjoint(listed):
        kept = {entry: value for entry, value in zip(listed, save.inputs[3:], strict=True) if entry not in unsaved}
        # Each shard of a saver must write a file, and a file must hold something.
        kept = kept or {Entry(f"{save.name}/empty", ""): edit.constant(False, name=f"{save.name}/empty").output()}
        set_entries(edit, save, list(kept), list(kept.values()))


def _silence(edit: Editor, assign: Node) -> None:
    graph = edit.body.graph
    if assign.op == "Assign" and (assign.name in graph.roots or index.users(graph, assign.output())):
        edit.update(assign, op="Identity", inputs=assign.inputs[:1], controls=())
    else:
        edit.update(assign, op="NoOp", inputs=(), controls=(), attrs=Attrs())
        if assign.name not in graph.roots:
            edit.remove(assign)


def _drop_unused(edit: Editor, restore: Node) -> bool:
    """Says whether the node still restores something."""
    graph = edit.body.graph
    listed = entries(graph, restore)
    if listed is None:
        return True
    copies = {port: _idle_copies(graph, restore.output(port)) for port in range(len(listed))}
    used = [port for port in copies if copies[port] is None]
    if len(used) == len(listed):
        return True
    for name in (name for names in copies.values() for name in names or ()):
        edit.remove(name)
    if not used:
        edit.update(restore, op="NoOp", inputs=(), attrs=Attrs())
        return False
    for user in {user.name for port in used for user in index.users(graph, restore.output(port))}:
        inputs = edit.node(user).inputs
        edit.update(user, inputs=(restore.output(used.index(v.port)) if v.node == restore.name else v for v in inputs))
    edit.update(
        set_entries(edit, restore, [listed[p] for p in used]), dtypes=[restore.attrs["dtypes"][p] for p in used]
    )
    return True


def _idle_copies(graph: Graph, value: Value) -> list[str] | None:
    """The Identity nodes that a value goes through, or None if anything else reads it or may fetch it."""
    names, stack = [], [value]
    while stack:
        if (value := stack.pop()).node in graph.roots:
            return None
        for user in index.users(graph, value):
            if user.op != "Identity":
                return None
            names.append(user.name)
            stack.append(user.output())
    return names
