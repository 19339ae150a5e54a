"""Recognise the versions that the pass `version` builds, say which one a step runs, and take them out again.

    caller -> entry -> portable         what converters, gradients and GPUs see
              dispatcher -> portable    TensorFlow's implementation selector puts this in the entry's place, on a CPU
                         -> variants    one for each declared shape

The entry and the dispatcher implement one interface. All these functions have names that begin with it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from passman.ir import calls, directives, steps
from passman.ir.attributes import Attrs, FuncRef
from passman.ir.caching import analysis
from passman.ir.editor import Editor
from passman.ir.graph import Node
from passman.ir.inference import Inference, infer_step
from passman.ir.module import Function, Module
from passman.ir.types import Shape

PREFIX = "passman_"
INTERFACE, PREFERRED_DEVICE = directives.INTERFACE[0], directives.PREFERRED_DEVICE[0]
# A variant is described on its call, since tf.saved_model.load refuses a function attribute that it does not know.
_STEP, _SHAPES, _NEEDS_XLA = "_passman_step", "_passman_shapes", "_passman_needs_xla"
SMALL_INPUT = "_passman_small_input"  # on a node of a variant: a check holds its input below `rounding.LIMIT`
VALID = "passman_valid"  # among the outputs of a speculative module's step: whether the others may be used


@attrs.frozen
class Variant:
    """A function for one set of shapes. It returns the entry's results, and then whether they may be used."""

    function: str
    step: str  # what it was made for, in words
    shapes: tuple[Shape, ...]  # of its first parameters. One is left open if no caller can change it
    needs_xla: bool

    @staticmethod
    def of(call: Node) -> Variant:
        given = call.attrs
        return Variant(given["f"].name, given[_STEP], given.get(_SHAPES, ()), given.get(_NEEDS_XLA, False))

    @property
    def description(self) -> dict[str, Any]:
        """The attributes of its call."""
        return {_STEP: self.step, _SHAPES: self.shapes, _NEEDS_XLA: self.needs_xla}


@attrs.frozen
class Versions:
    entry: str
    portable: str
    dispatcher: str | None  # saving a loaded model again leaves it out
    variants: tuple[Variant, ...]


@analysis
def versions(module: Module) -> Mapping[str, Versions]:
    """By the name of the entry."""
    ours = [function for function in module.functions.values() if _interface(function)]
    dispatchers = {_interface(function): function.name for function in ours if PREFERRED_DEVICE in function.attrs}
    found = {}
    for entry in (function for function in ours if PREFERRED_DEVICE not in function.attrs):
        called, dispatcher = calls.call_graph(module)[entry.name], dispatchers.get(_interface(entry))
        if len(called) == 1:
            nodes = module.functions[dispatcher].graph if dispatcher else ()
            variants = tuple(Variant.of(node) for node in nodes if _STEP in node.attrs)
            found[entry.name] = Versions(entry.name, called[0], dispatcher, variants)
    return found


@analysis
def parts(module: Module) -> frozenset[str]:
    """The functions that make up versions. Other passes leave them and their calls as they are."""
    every = versions(module).values()
    shared = calls.reachable(module, (each.portable for each in every)) - {each.portable for each in every}
    return frozenset(
        calls.reachable(module, (name for v in every for name in (v.entry, v.dispatcher) if name)) - shared
    )


def is_speculative(module: Module) -> bool:
    """Whether this module is to become a variant. Then its values are checked at run time, and no loader sees it."""
    return steps.STEP in module.graph.signatures and VALID in module.graph.signatures[steps.STEP].outputs


def without_versions(module: Module) -> Module:
    """The module that calls each portable version directly."""
    if not (found := versions(module)):
        return module

    def retarget(edit: Editor) -> None:
        for call in calls.sites(edit.body):
            if (callee := calls.callee(module, call)) and callee.name in found and "f" in call.attrs:
                portable = module.functions[found[callee.name].portable]
                edit.update(call, attrs=_aimed_at(portable, call.attrs.without("_output_shapes")))
                for source in (edit.node(value) for value in call.inputs if value.node.startswith(f"{call.name}/")):
                    edit.update(source, attrs=source.attrs.without(directives.KEEP))  # see `versions.weights`

    plain = module.rewrite(retarget)
    return plain.without_functions(parts(module) - calls.live_functions(plain))


@analysis
def as_run(module: Module) -> Module:
    """The module with the variants that its step runs in the place of their entries, for a simulator to price."""
    if not versions(module):
        return module
    entries = {}
    for call, name, facts in _entry_calls(infer_step(module, unknown_dim=1)):
        entry, shapes = module.functions[name], [fact.shape for fact in facts.inputs(call)]
        fitting = (v for v in versions(module)[entry.name].variants if all(map(Shape.is_compatible, v.shapes, shapes)))
        if variant := next(fitting, None):
            entries[entry.name] = _calling(entry, module.functions[variant.function])
    return module.with_functions(entries.values())


def _entry_calls(facts: Inference) -> Iterator[tuple[Node, str, Inference]]:
    module = facts.body.module
    for call in calls.sites(facts.body):
        if (callee := calls.callee(module, call)) and callee.name in versions(module):
            yield call, callee.name, facts
        elif callee and (inner := facts.callee(call, callee.name)):
            yield from _entry_calls(inner)


def _calling(entry: Function, variant: Function) -> Function:
    def aimed(call: Node) -> Node:
        given = {"Tin": tuple(arg.dtype for arg in entry.definition.inputs if arg.dtype)}
        return attrs.evolve(call, op="StatefulPartitionedCall", attrs=_aimed_at(variant, Attrs(given)))

    nodes = tuple(node if node.op == "_Arg" else aimed(node) for node in entry.graph)
    return attrs.evolve(entry, graph=entry.graph.with_same_edges(nodes=nodes))


def _aimed_at(function: Function, call: Attrs) -> Attrs:
    dtypes = tuple(arg.dtype for arg in function.definition.outputs if arg.dtype)
    return call | {"f": FuncRef(function.name), "Tout": dtypes}


def _interface(function: Function) -> str:
    name = function.attrs.get(INTERFACE)
    return name if isinstance(name, str) and name.startswith(PREFIX) else ""
