"""Compute before a loop what is the same in all its iterations."""

from __future__ import annotations

from passman import Context, Reason
from passman.ir import Body, DType, Editor, Module, Node, Value, calls, directives, index, traits
from passman.ir.inference import infer
from passman.ir.traits import Trait
from passman.passes.loops import effects
from passman.passes.loops.loop import Loop, LoopEditor, loops
from passman.passes.rewriting.finding import predecessors
from passman.passes.rewriting.splicing import retied

HOISTED = Reason("hoisted", "{count} values that are the same in every iteration are now computed before it")


def hoist(body: Body, context: Context) -> Module:
    edit = body.edit()
    for loop in loops(body):
        # A loop that may not run at all may be guarding an op that would fail.
        if loop.trips and (count := _hoist(edit, loop)):
            context.remark(HOISTED, loop.node, count=count)
    return edit.finish()


def _hoist(edit: Editor, loop: Loop) -> int:
    graph, (fixed, constant) = loop.body.graph, _invariant_nodes(loop)
    wanted = (*(value for node in graph if node.name not in fixed for value in node.inputs), *loop.results)
    values = [value for value in dict.fromkeys(wanted) if value.node in fixed and value.node not in constant]
    if not values:
        return 0
    needed = index.ancestors(graph, (value.node for value in values)) & ~index.is_op(graph, {"_Arg"})
    names = _copy_out(edit, loop, index.in_order(graph, needed))
    editor, known = LoopEditor(edit, loop), infer(loop.outer).callee(loop.node, loop.body.name or "")
    for value in values:
        dtype = loop.body.dtype(value)
        assert dtype and known
        editor.body.redirect(
            value, editor.pass_in(Value(names[value.node], value.port), dtype, known.type(value).shape)
        )
    for name in fixed - constant:
        editor.body.remove(name)
    editor.apply()
    return len(values)


def _invariant_nodes(loop: Loop) -> tuple[set[str], set[str]]:
    """The nodes that may be hoisted, and those among them that depend on constants alone and so need not be."""
    fixed, constant, may_read = set[str](), set[str](), not loop.writes
    for node in index.in_order(loop.body.graph):
        is_fixed = all(value.node in fixed or value in loop.invariants for value in node.inputs)
        is_repeatable = (may_read and traits.has(node.op, Trait.READS_VARIABLE)) or not calls.has_effects(
            loop.body.module, node
        )
        if is_fixed and is_repeatable and _may_move(loop, node):
            fixed.add(node.name)
            if all(value.node in constant for value in node.inputs):
                constant.add(node.name)
    return fixed, constant


def _may_move(loop: Loop, node: Node) -> bool:
    ports = loop.body.ports(node)
    if not ports or node.op == "_Arg" or node.controls or directives.of(node, ["_class"]):
        return False
    return loop.can_host(node) and all(p.dtype not in (None, DType.VARIANT, DType.RESOURCE) for p in ports.outputs)


def _copy_out(edit: Editor, loop: Loop, nodes: list[Node]) -> dict[str, str]:
    outer, names = loop.outer.graph, dict[str, str]()
    before = dict.fromkeys(predecessors(loop.node))
    written = tuple(name for name in before if effects.after_writes(loop.outer)[outer.ids[name]])
    for node in nodes:
        inputs = tuple(loop.invariants.get(value) or Value(names[value.node], value.port) for value in node.inputs)
        controls = written if traits.has(node.op, Trait.READS_VARIABLE) else ()
        name, device = edit.fresh_name(f"{loop.node.name}/{node.name}"), node.device or loop.node.device
        copy = Node(name, node.op, inputs, controls, retied(node, names), device, lineage=node.lineage)
        names[node.name] = edit.insert(copy).name
    return names
