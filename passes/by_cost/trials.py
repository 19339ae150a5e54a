"""Price one node's implementations in a module of their own, with the shapes that the step gives it."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from passman import ir
from passman.implementations import Implementation, Site
from passman.ir import Body, DType, Editor, Module, Node, Value, analysis, calls, directives, index
from passman.ir.dataflow import loading
from passman.ir.inference import Inference, infer, infer_step
from passman.passes.xla import marks

IDLE = Module()


@analysis
def bodies_of_step(module: Module) -> dict[str | None, tuple[Inference, bool]]:
    """Each body that the step may run: its shapes where it is first called, and whether every call is compiled."""
    found: dict[str | None, tuple[Inference, bool]] = {}
    pending = [(infer_step(module, unknown_dim=1), False)]
    while pending:
        facts, is_compiled = pending.pop()
        body = facts.body
        if body.name in found and (is_compiled or not found[body.name][1]):
            continue
        found[body.name] = found.get(body.name, (facts,))[0], is_compiled
        for node in calls.sites(body):
            inside = is_compiled or directives.must_compile(node) or directives.xla_cluster(node) is not None
            pending += ((inner, inside) for name in calls.callees(module, node) if (inner := facts.callee(node, name)))
    return found


def apply(implementation: Implementation, edit: Editor, node: Node, is_compiled: bool) -> Sequence[Value]:
    """Build an implementation beside a node. Returns its outputs, or none if it does not apply."""
    inherited = {
        name: node.attrs[name]
        for name in (directives.XLA_CLUSTER, directives.XLA_ALREADY_CLUSTERED)
        if name in node.attrs
    }
    frame = (node.inputs[0].node,) if node.inputs and _has_frames(edit.body.graph) else ()
    outputs = implementation.build(Site(edit, node, is_compiled, inherited, frame))
    return [outputs] if isinstance(outputs, Value) else outputs or ()


def substitute(edit: Editor, node: Node, outputs: Sequence[Value]) -> None:
    """Put an implementation's outputs in a node's place. Nothing reads the outputs that it leaves out."""
    ports = edit.body.ports(node)
    if ports and len(ports.outputs) > len(outputs):
        for port, value in enumerate(outputs):
            edit.redirect(node.output(port), value)
        edit.remove(node, after=outputs[0].node)
    else:
        edit.replace(node, *outputs, after=outputs[0].node)


def isolated(body: Body, node: Node, in_step: Inference, is_compiled: bool) -> Module:
    """A module that computes this one node, named `trial`, from placeholders and from the constants that it reads."""
    always, edit, feeds, inputs = infer(body), attrs.evolve(body.module, graph=ir.Graph()).body().edit(), {}, []
    for value in node.inputs:
        fact = always.fact(value)
        if (
            fact.value is None
            and fact.dtype is DType.FLOAT32
            and fact.shape.static
            and loading.is_foldable(body, value)
        ):
            inputs.append(edit.constant(np.ones(fact.shape.static, np.float32)))  # only their shape is priced
        elif fact.value is None:
            inputs.append(edit.add("Placeholder", dtype=fact.dtype, shape=fact.shape))
            feeds[inputs[-1].name] = in_step.type(value).shape
        else:
            inputs.append(edit.constant(fact.value))
    given = marks.marked(node.attrs.without("_class"), "trial" if is_compiled else None)
    edit.insert(Node("trial", node.op, tuple(source.output() for source in inputs), (), given, node.device))
    edit.add("Identity", Value("trial"), name="result", T=always.type(node.output()).dtype)
    return ir.with_step(edit.finish(), feeds, ["result"])


def replaced(trial: Module, implementation: Implementation, is_compiled: bool) -> tuple[Module, int]:
    """The trial with this implementation in the node's place, and how many outputs that gives: none if it declines."""
    edit = trial.body().edit()
    outputs = apply(implementation, edit, trial.graph["trial"], is_compiled)
    for value in outputs[:1]:
        edit.redirect(Value("trial"), value)
    return edit.finish(), len(outputs)


@analysis
def _has_frames(graph: ir.Graph) -> bool:
    return bool(index.is_op(graph, {"Enter", "RefEnter"}).any())
