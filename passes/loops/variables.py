"""Rewrites of a loop's variables: drop the dead ones, and bypass those whose values are known."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from passman import Context, Reason
from passman.ir import Body, DType, Editor, Graph, Module, Value, analysis, index
from passman.ir.dataflow import demand
from passman.ir.inference import Inference, infer
from passman.ir.inference.fact import is_small
from passman.ir.module import CALL
from passman.passes.loops import ordering
from passman.passes.loops.loop import Loop, LoopEditor, loops
from passman.passes.rewriting import hazards

DROPPED = Reason("loop-variables-dropped", "nothing needs {count} of its variables")
SPECIALISED = Reason("loop-specialised", "what is known of its constants and shapes was written into its functions")


def bypass_results(body: Body, context: Context) -> Module:
    """Let the readers of a variable that never changes, or that ends on a known value, do without the loop."""
    edit, read = body.edit(), _read(body.graph)
    for loop in loops(body):
        for port, param in enumerate(loop.params):
            result = loop.node.output(port)
            if result not in read or loop.node.name in body.graph.exported or loop.writes:
                continue
            if not _fold(edit, infer(body), result) and param in loop.invariants:
                edit.redirect(result, loop.invariants[param])
    return ordering.finish(edit)


def specialise(body: Body, context: Context) -> Module:
    """Write the constants and shapes that hold in every iteration into the loop's functions."""
    edit = body.edit()
    for loop in loops(body):
        editor = LoopEditor(edit, loop)
        if sum(_specialise(inner, loop) for inner in (editor.cond, editor.body)):
            editor.apply()
            context.remark(SPECIALISED, loop.node)
    return edit.finish()


def drop_dead(body: Body, context: Context) -> Module:
    """Drop the variables that no reader, no effect and no other variable needs."""
    edit, ports = body.edit(), dict[Value, Value]()
    for loop in loops(body):
        kept = _live(loop)
        if 0 < len(kept) < len(loop.params):
            LoopEditor(edit, loop).apply(kept)
            ports |= {loop.node.output(old): loop.node.output(new) for new, old in enumerate(kept)}
            context.remark(DROPPED, loop.node, count=len(loop.params) - len(kept))
    if not ports:
        return body.module
    module = edit.finish()
    return ordering.reconcile(body, module.with_graphs({body.name: _renumbered(module.body(body.name).graph, ports)}))


def _specialise(edit: Editor, loop: Loop) -> int:
    graph, known = edit.body.graph, infer(loop.outer).callee(loop.node, edit.body.name or "")
    assert known
    changes = 0
    for value in dict.fromkeys(value for node in graph for value in node.inputs):
        changes += graph[value].op != "Const" and _fold(edit, known, value)
    for param in graph.signatures[CALL].inputs.values():
        node, found = graph[param], known.type(param)
        is_tensor = found.dtype not in (DType.RESOURCE, DType.VARIANT)
        if is_tensor and found.shape.dims and node.attrs.get("_output_shapes") != (found.shape,):
            edit.update(node, attrs=node.attrs | {"_output_shapes": (found.shape,)})
            changes += 1
    return changes


def _fold(edit: Editor, known: Inference, value: Value) -> bool:
    tensor = known.fact(value).value
    if tensor is None or not is_small(tensor.dtype, tensor.shape):
        return False
    edit.redirect(value, edit.constant(tensor, name=f"{value.node}/known"))
    return True


def _live(loop: Loop) -> list[int]:
    everything = range(len(loop.params))
    if loop.node.name in loop.outer.graph.exported:
        return list(everything)
    live = {k for k in everything if loop.node.output(k) in _read(loop.outer.graph)}
    if loop.node.attrs["T"][:2] == (DType.INT32, DType.INT32):
        live |= {0, 1}  # TensorFlow's gradient of a While takes these to be its counter and its limit
    for inner in (loop.cond, loop.body):
        live |= demand.params_among(inner, index.ancestors(inner.graph, hazards.pinned_anchors(inner.graph)))
    return sorted(demand.live_loop_variables(loop.cond, loop.body, frozenset(live)))


@analysis
def _read(graph: Graph) -> frozenset[Value]:
    returned = (value for signature in graph.signatures.values() for value in signature.outputs.values())
    return frozenset(value for node in graph for value in node.inputs).union(returned)


def _renumbered(graph: Graph, ports: Mapping[Value, Value]) -> Graph:
    nodes = (
        node
        if ports.keys().isdisjoint(node.inputs)
        else attrs.evolve(node, inputs=tuple(ports.get(v, v) for v in node.inputs))
        for node in graph
    )
    signatures = {
        name: attrs.evolve(signature, outputs={key: ports.get(v, v) for key, v in signature.outputs.items()})
        for name, signature in graph.signatures.items()
    }
    return Graph(tuple(nodes), signatures, graph.exports)
