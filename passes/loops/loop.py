"""A functional While that is safe to rewrite, and the means to give it other functions and variables."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from passman.ir import (
    ArgDef,
    Body,
    DType,
    Editor,
    FuncRef,
    Function,
    Graph,
    Node,
    Shape,
    Signature,
    Value,
    analysis,
    calls,
    directives,
    index,
    sequencing,
)
from passman.ir.dataflow import copies
from passman.ir.inference import infer
from passman.ir.module import CALL
from passman.ir.traits import families
from passman.passes.loops import effects, functions, ordering
from passman.passes.rewriting import hazards
from passman.passes.rewriting.finding import nodes_of

_NEVER_INSIDE = families.CONTROL_FLOW | families.IN_PLACE
_UNDERSTOOD = (directives.LOWER, "_num_original_outputs", "_stateful_parallelism", "_class")


@attrs.frozen(slots=False, eq=False)
class Loop:
    """A While in `outer`. `cond` and `body` are tidied views of its functions."""

    outer: Body
    node: Node
    cond: Body
    body: Body

    @functools.cached_property
    def params(self) -> tuple[Value, ...]:
        return tuple(self.body.graph.signatures[CALL].inputs.values())

    @functools.cached_property
    def results(self) -> tuple[Value, ...]:
        return tuple(self.body.graph.signatures[CALL].outputs.values())

    @functools.cached_property
    def invariants(self) -> dict[Value, Value]:
        """The parameters that the body hands on unchanged, each with its value outside."""
        rows = zip(self.params, self.results, self.node.inputs, strict=True)
        return {param: initial for param, result, initial in rows if param == result}

    @property
    def trips(self) -> int | None:
        return infer(self.outer).trip_count(self.node)

    @property
    def writes(self) -> bool:
        return bool(effects.writes(self.cond).any() or effects.writes(self.body).any())

    def can_host(self, node: Node) -> bool:
        """Whether a node of the body may move out. A session refuses a top graph that names a device it lacks."""
        return not node.device or self.outer.name is not None or node.device in index.devices(self.outer.graph).values


@analysis
def loops(body: Body) -> list[Loop]:
    """The loops that may be rewritten, each after those that it reads."""
    found = (node for node in nodes_of(body.graph, calls.WHILES) if not obstacle(body, node))
    return [Loop(body, node, *map(functions.tidied, _functions(body, node))) for node in found]


def obstacle(body: Body, node: Node) -> str | None:
    """Why a While must stay as it is."""
    graph, module = body.graph, body.module
    if found := directives.of(node, _UNDERSTOOD):
        return f"it carries {found[0]}"
    if node.name in graph.feeds or any(effects.after_writes(body)[graph.ids[name]] for name in graph.feeds):
        return "a feed may cut off the loop, or an effect"
    if sequencing.conditional(graph)[graph.ids[node.name]]:
        return "it follows Switch/Merge control flow"
    if effects.after_loose_writes(body)[graph.ids[node.name]]:
        return "it follows a call or a branch whose effects only its results wait for"
    if any(copies.may_be_reference(body, graph[value]) for value in node.inputs):
        return "an input may be a reference variable"
    if any(infer(body).callee(node, name) is None for name in node.attrs.callees) or len(node.attrs.callees) != 2:
        return "its functions are recursive, or do not fit it"
    for inner in _functions(body, node):
        ops = {part.op for part in index.by_signature(inner.graph).values}
        if hazards.is_generic(inner) or inner.graph.exports or inner.name in module.custom_gradients:
            return f"{inner.name} is generic, or takes part in a custom gradient"
        if effects.writes_around_calls(inner):
            return f"{inner.name} has both effects and calls"
        if odd := sorted(op for op in ops if op in _NEVER_INSIDE or module.op(op) is None):
            return f"{inner.name} holds {odd[0]}"
    return None


def _functions(body: Body, node: Node) -> list[Body]:
    return [body.module.body(node.attrs[role].name) for role in ("cond", "body")]


class LoopEditor:
    """Changes to one loop. Its functions may have other users, so `apply` gives it copies of its own."""

    def __init__(self, edit: Editor, loop: Loop) -> None:
        self.edit, self.loop = edit, loop
        self.cond, self.body = loop.cond.edit(), loop.body.edit()
        self._added: dict[Value, Node] = {}
        self._names = functions.unused_names("invariant", loop.cond.graph.ids, loop.body.graph.ids)

    def pass_in(self, value: Value, dtype: DType, shape: Shape) -> Value:
        """The parameter by which the body can read a value from outside."""
        if known := [param for param, initial in self.loop.invariants.items() if initial == value]:
            return known[0]
        if value not in self._added:
            param = functions.parameter(next(self._names), dtype, len(self.loop.params) + len(self._added), shape)
            self._added[value] = self.body.insert(self.cond.insert(param))
        return self._added[value].output()

    def apply(self, kept: Sequence[int] | None = None) -> None:
        """Update the While. With `kept`, it has only those variables, and the caller must renumber its readers."""
        loop, node, added = self.loop, self.edit.node(self.loop.node), list(self._added.values())
        kept = range(len(loop.params)) if kept is None else kept
        cond, body = self._function(self.cond, kept, added), self._function(self.body, kept, added)
        shapes = node.attrs.get("output_shapes") or [Shape()] * len(loop.params)
        new_shapes = (param.attrs.get("_output_shapes", [Shape()])[0] for param in added)
        changes: dict[str, Any] = {
            "cond": FuncRef(cond.name),
            "body": FuncRef(body.name),
            "T": tuple(arg.dtype for arg in body.definition.inputs if arg.dtype),
            "output_shapes": (*(shapes[k] for k in kept), *new_shapes),
        }
        if (read_only := node.attrs.get("_read_only_resource_inputs")) is not None:
            changes["_read_only_resource_inputs"] = tuple(new for new, old in enumerate(kept) if old in read_only)
        self.edit.update(
            node,
            inputs=(*(node.inputs[k] for k in kept), *self._added),
            attrs=node.attrs.without("_output_shapes", "_num_original_outputs") | changes,
            origin=None,  # it records a type for each output
        )

    def _function(self, edit: Editor, kept: Sequence[int], added: list[Node]) -> Function:
        old, graph = edit.body.function, edit.graph()
        assert old
        params = [*(graph[old.params[k]] for k in kept), *added]
        inputs = (*(old.definition.inputs[k] for k in kept), *(ArgDef(p.name, p.attrs["T"]) for p in added))
        outputs, results = old.definition.outputs, list(graph.signatures[CALL].outputs.values())
        if edit is self.body:
            outputs = (*(outputs[k] for k in kept), *(ArgDef(f"{p.name}_out", p.attrs["T"]) for p in added))
            results = [old.params[k] if old.params[k] in self.loop.invariants else results[k] for k in kept]
            results += (param.output() for param in added)
        call = Signature(
            {arg.name: param.output() for arg, param in zip(inputs, params, strict=True)},
            {arg.name: value for arg, value in zip(outputs, results, strict=True)},
            graph.signatures[CALL].targets,
        )
        module = edit.body.module.with_graphs({old.name: graph.with_same_edges(signatures={CALL: call})})
        graph = _with_parameters(ordering.reconcile(edit.body, module).body(old.name).graph, params)
        definition = attrs.evolve(old.definition, inputs=inputs, outputs=outputs)
        return functions.define(self.edit, Function(definition, graph, old.attrs.without("_input_shapes"), old.origin))


def _with_parameters(graph: Graph, params: Iterable[Node]) -> Graph:
    numbered = (attrs.evolve(node, attrs=node.attrs | {"index": position}) for position, node in enumerate(params))
    return Graph((*numbered, *(node for node in graph if node.op != "_Arg")), graph.signatures)
