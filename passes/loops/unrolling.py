"""Put a copy of a loop's body in its place for each iteration."""

from __future__ import annotations

from passman.ir import Body, Editor, Module, Node, Value, index, sequencing
from passman.passes.loops import effects, ordering
from passman.passes.loops.loop import Loop
from passman.passes.rewriting.finding import predecessors
from passman.passes.rewriting.splicing import retied


def obstacle(loop: Loop) -> str | None:
    if loop.trips is None:
        return "its trip count is unknown"
    if effects.writes(loop.cond).any():
        return "its condition has effects"
    for node in loop.body.graph:
        if node.op != "_Arg" and (op := effects.immovable(loop.body.module, node)):
            return f"copies of {op} may not act as one does"
        if not loop.can_host(node):
            return f"the top graph would come to need {node.device}"
    return None


def size(loop: Loop) -> int:
    """About how many nodes unrolling makes. An iteration counts for one even if it is empty."""
    return (loop.trips or 0) * max(sum(1 for node in loop.body.graph if node.inputs), 1)


def may_join(loop: Loop, chosen: list[Loop]) -> bool:
    """A loop without effects is bypassed, and `ordering` restores a wait through it only for effects that stay."""
    return not chosen or bool(sequencing.effects(loop.body).any() == sequencing.effects(chosen[0].body).any())


def unroll(body: Body, loops: list[Loop]) -> Module:
    edit = body.edit()
    for number, loop in enumerate(loops):
        _unroll(edit, loop, f"u{number}")
    return ordering.finish(edit)


def _unroll(edit: Editor, loop: Loop, scope: str) -> None:
    """The copies get short names, which would otherwise be most of the file."""
    node = loop.node
    ordered = set(index.names(loop.body.graph, sequencing.effects(loop.body)))
    # Without effects nothing needs to wait, so that the iterations of one loop can overlap those of the next.
    last = (_start(edit, node),) if ordered else ()
    nodes = [part for part in index.in_order(loop.body.graph) if part.op != "_Arg"]
    values, names = node.inputs, dict[str, str]()
    for trip in range(loop.trips or 0):
        arguments = dict(zip(loop.params, values, strict=True))
        for position, part in enumerate(nodes):
            if part.op != "Const" or part.controls or not trip:
                name = edit.fresh_name(f"{scope}/{trip}/{position}")
                inputs = tuple(arguments.get(v) or Value(names[v.node], v.port) for v in part.inputs)
                controls = (*map(names.__getitem__, part.controls), *(last if part.name in ordered else ()))
                device = part.device or node.device
                copy = Node(name, part.op, inputs, controls, retied(part, names), device, lineage=part.lineage)
                names[part.name] = edit.insert(copy).name
        values = tuple(arguments.get(v) or Value(names[v.node], v.port) for v in loop.results)
        if ordered:
            done = sorted(names[name] for name in ordered)
            last = (edit.add("NoOp", name=f"{scope}/{trip}/done", controls=done, device=node.device).name,)
    _replace(edit, node, values, last)


def _start(edit: Editor, node: Node) -> str:
    graph, sequenced = edit.body.graph, sequencing.sequenced(edit.body)
    before = dict.fromkeys(predecessors(node))
    awaited = (name for name in before if sequenced[graph.ids[name]])
    return edit.add("NoOp", name=f"{node.name}/start", controls=awaited, device=node.device).name


def _replace(edit: Editor, node: Node, values: tuple[Value, ...], last: tuple[str, ...]) -> None:
    if node.name in edit.body.graph.exported:
        edit.replace(edit.update(node, controls=last), *values)
        return
    for port, value in enumerate(values):
        if last:
            value = edit.add("Identity", value, name=f"{node.name}/result", controls=last, device=node.device).output()
        edit.redirect(node.output(port), value)
    edit.remove(edit.update(node, inputs=(), controls=last))
