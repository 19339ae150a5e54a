"""Compute now what every run would compute alike."""

from __future__ import annotations

import attrs

from passman import Context, Reason, option
from passman.evaluation import Array, can_evaluate, evaluate
from passman.ir import Body, DType, Editor, Node, Tensor, calls, directives, index, sequencing, traits, versions
from passman.ir.inference import Inference, infer
from passman.ir.rounding import before_amplifiers
from passman.ir.traits import Trait, families
from passman.passes.rewriting import hazards
from passman.passes.rewriting.finding import sole_reader
from passman.passes.rewriting.folding import FoldingPass, is_huge_and_compact, tensor_of

FOLDED = Reason("folded", "this {op} became a constant")
TAKEN = Reason("branch-taken", "this {op} always runs {branch}, so it became a call")
TOO_LARGE = Reason("fold-limit", "this {op} stays: its value would add {growth} bytes", "raise max_growth")
THRESHOLD = Reason("rounding-shows", "this {op} stays: a later op may amplify a change in its last bit")

_NEVER = families.CONTROL_FLOW | families.INPUTS | {"Const"}


@attrs.frozen
class FoldConstants(FoldingPass):
    """Replace by a constant each node whose value follows from constants and static shapes."""

    max_growth: int = option(1024, "the most bytes by which folding one node may grow the model")

    def edit(self, edit: Editor, context: Context) -> None:
        body = edit.body
        if hazards.is_generic(body):
            return
        inference = infer(body)
        foldable = index.by_attrs(body.graph).map(lambda form: _may_fold(body, form))
        is_settled = ~_after_named_constants(body, inference)
        for node in index.in_order(body.graph, foldable & is_settled):
            values = self._values(edit, inference, node, context) if node.name not in body.graph.feeds else None
            if values and (controls := _controls(edit, node)) is not None:
                _replace(edit, node, values, controls)
                context.remark(FOLDED, node, op=node.op)
        for node in index.in_order(body.graph, index.is_op(body.graph, calls.BRANCHES) & is_settled):
            if branch := _take_branch(edit, node):
                context.remark(TAKEN, node, op=node.op, branch=branch)

    def _values(self, edit: Editor, inference: Inference, node: Node, context: Context) -> list[Array] | None:
        graph, facts = edit.body.graph, inference.outputs(node)
        tensors = [None if v.node in graph.feeds else tensor_of(edit.node(edit.resolve(v))) for v in node.inputs]
        inputs = [tensor for tensor in tensors if tensor is not None]
        is_inferred = all(fact.value is not None and fact.value.dtype.numpy is not None for fact in facts)
        is_computable = len(inputs) == len(tensors) and can_evaluate(node.op)
        if not (is_inferred or is_computable) or any(fact.type.nbytes is None for fact in facts):
            return None
        freed = [t for t, v in zip(tensors, node.inputs, strict=True) if t and sole_reader(graph, graph[v])]
        growth = sum(fact.type.nbytes or 0 for fact in facts) - sum(len(tensor.data) for tensor in freed)
        if growth > self.max_growth:
            context.remark(TOO_LARGE, node, op=node.op, growth=growth)
            return None
        if _rounding_shows(edit.body, node):
            context.remark(THRESHOLD, node, op=node.op)
            return None
        if is_inferred:
            return [fact.array for fact in facts]
        return None if any(map(is_huge_and_compact, inputs)) else evaluate(node, [tensor.numpy() for tensor in inputs])


def _take_branch(edit: Editor, node: Node) -> str | None:
    """Call the branch that a constant selects, if it has no effects: a call would order those otherwise."""
    selector = edit.node(edit.resolve(node.inputs[0]))
    tensor = None if selector.name in edit.body.graph.feeds else tensor_of(selector)
    if tensor is None or tensor.shape or tensor.dtype not in (DType.BOOL, DType.INT32):
        return None
    choice, given = int(tensor.numpy()), node.attrs
    if node.op in calls.IFS:
        branch = given["then_branch" if choice else "else_branch"]
    else:
        branch = given["branches"][choice if 0 <= choice < len(given["branches"]) else -1]
    if branch.name not in calls.pure_functions(edit.body.module) or directives.of(node, [directives.LOWER]):
        return None
    controls, call = dict.fromkeys([*node.controls, *selector.controls]), {key: given[key] for key in ("Tin", "Tout")}
    call |= {"f": branch, "config": "", "config_proto": "", "executor_type": ""}
    edit.update(node, op="PartitionedCall", inputs=node.inputs[1:], controls=controls, attrs=call, origin=None)
    return str(branch.name)


def _may_fold(body: Body, node: Node) -> bool:
    if node.op in _NEVER or directives.of(node, besides=["_class"]):
        return False
    return not calls.has_effects(body.module, node) and not calls.callees(body.module, node)


def _rounding_shows(body: Body, node: Node) -> bool:
    dtype = body.dtype(node.output())
    rounds = traits.has(node.op, Trait.ROUNDS) and not traits.has(node.op, Trait.IEEE) and dtype and dtype.is_float
    return bool(rounds and before_amplifiers(body)[body.graph.ids[node.name]])


def _after_named_constants(body: Body, inference: Inference) -> index.Mask:
    """The nodes that depend on a constant with an exported name. A caller may feed it, but not in a variant."""
    graph, can_be_fed = body.graph, body.name is None and not versions.is_speculative(body.module)
    named = (graph[name] for name in (graph.exported if can_be_fed else ()))
    known = (node for node in named if any(fact.value is not None for fact in inference.outputs(node)))
    return index.descendants(graph, (user.name for node in known for user in index.users(graph, node.name)))


def _controls(edit: Editor, node: Node) -> tuple[str, ...] | None:
    """What a constant must wait for to run when, and only when, the node would. None if no edge can say that."""
    graph, awaited = edit.body.graph, list(node.controls)
    for value in node.inputs:
        if sequencing.sequenced(edit.body)[graph.ids[value.node]]:
            source = edit.node(edit.resolve(value))
            is_switch = source.op in families.SWITCHES
            if is_switch or source.name in hazards.opaque(edit.body) or source.name in graph.feeds:
                return None
            awaited += source.controls if source.op == "Const" and len(source.controls) <= 1 else [source.name]
    return tuple(dict.fromkeys(awaited))


def _replace(edit: Editor, node: Node, values: list[Array], controls: tuple[str, ...]) -> None:
    tensors, ties = list(map(Tensor.of, values)), {key: node.attrs[key] for key in ["_class"] if key in node.attrs}
    if len(tensors) == 1:
        constant = {"value": tensors[0], "dtype": tensors[0].dtype, **ties}
        edit.update(node, op="Const", inputs=(), controls=controls, attrs=constant)
    else:
        name = f"{node.name}/folded"
        parts = [edit.constant(tensor, name=name, controls=controls, device=node.device, **ties) for tensor in tensors]
        edit.replace(edit.update(node, controls=()), *parts)
