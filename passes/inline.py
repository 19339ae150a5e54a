"""Decide which calls to replace by the bodies of their functions. `rewriting.splicing` does the replacing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import attrs

from passman import Context, Pass, Reason, option
from passman.ir import (
    Body,
    DeviceName,
    Editor,
    Graph,
    Module,
    Node,
    Tensor,
    analysis,
    calls,
    directives,
    index,
    steps,
    versions,
)
from passman.ir.traits import families
from passman.passes.interfaces.declarations import implementations, with_alternatives
from passman.passes.loops import effects
from passman.passes.rewriting import hazards
from passman.passes.rewriting.splicing import splice

INLINED = Reason("inlined", "the body of {callee} took this call's place")
DECLINED = Reason("not-inlined", "the call of {callee} stays: {why}")
TOO_LARGE = Reason("inline-limit", "the call of {callee} stays: a copy would exceed {option}", "raise {option}")

_KEEP_WHOLE = (directives.NO_INLINE, directives.XLA_MUST_COMPILE, directives.XLA_COMPILE, directives.COMPOSITE)
_EVERYWHERE = DeviceName("localhost", 0, 0, "CPU", 0)


@attrs.frozen
class Inline(Pass):
    """Replace plain calls by the bodies of their functions."""

    max_nodes: int = option(500_000, "the most nodes to copy, in all")
    max_bytes: int = option(64 << 20, "the most bytes of constants to duplicate, in all")

    def run(self, module: Module, context: Context) -> Module:
        live = with_alternatives(module, calls.live_functions(module))
        open_to_change = live - versions.parts(module)
        inliner = _Inliner(module, context, self.max_nodes, self.max_bytes)
        for name in calls.bottom_up(module):  # so that what is copied is flat already
            if name in open_to_change and not hazards.is_generic(module.body(name)):
                inliner.graphs[name] = inliner.flatten(module.body(name))
        result = module.with_graphs(inliner.graphs)
        # The top graph takes some calls that a function cannot, so a copy may bring more work.
        while (graph := inliner.flatten(result.body())) is not result.graph:
            result = result.with_graphs({None: graph})
        return result.without_functions(live - with_alternatives(result, calls.live_functions(result)))


@attrs.define
class _Inliner:
    module: Module
    context: Context
    nodes_left: int
    bytes_left: int
    graphs: dict[str | None, Graph] = attrs.Factory(dict)  # the functions that are flat by now
    declined: set[tuple[str | None, str]] = attrs.Factory(set)

    def flatten(self, body: Body) -> Graph:
        edit = body.edit()
        for call, callee in _calls_in(body):
            if (body.name, call.name) not in self.declined and not self.try_to_inline(edit, call, callee):
                self.declined.add((body.name, call.name))
        return edit.graph()

    def try_to_inline(self, edit: Editor, call: Node, callee: str) -> bool:
        context = self.context.inside(edit.body.name)
        graph = self.graphs.get(callee, self.module.functions[callee].graph)
        why = _call_objects(call) or _function_objects(self.module.body(callee))
        if why := why or _site_objects(edit.body, call, graph):
            context.remark(DECLINED, call, callee=callee, why=why)
            return False
        nbytes = 0 if callee in _used_once(self.module) else _constant_bytes(graph)
        if len(graph) > self.nodes_left or nbytes > self.bytes_left:
            context.remark(
                TOO_LARGE, call, callee=callee, option="max_bytes" if nbytes > self.bytes_left else "max_nodes"
            )
            return False
        self.nodes_left -= len(graph)
        self.bytes_left -= nbytes
        splice(edit, call, graph)
        context.remark(INLINED, call, callee=callee)
        return True


def _calls_in(body: Body) -> Iterator[tuple[Node, str]]:
    is_call = index.by_signature(body.graph).map(lambda node: calls.callee(body.module, node) is not None)
    for node in index.in_order(body.graph, is_call):
        if (callee := calls.callee(body.module, node)) and callee.name in body.module.functions:
            yield node, callee.name


def _call_objects(call: Node) -> str | None:
    # TensorFlow gives calls a gradient name of its own making, which stands for the ordinary gradient.
    is_ordinary = str(call.attrs.get("_gradient_op_type")).startswith("PartitionedCall")
    harmless = ["_disable_call_shape_inference", *(["_gradient_op_type"] if is_ordinary else [])]
    found = [name for name in (*directives.of(call, harmless), "executor_type") if call.attrs.get(name)]
    return f"it carries {found[0]}" if found else None


@analysis
def _function_objects(body: Body) -> str | None:
    module, function = body.module, body.function
    assert function
    ops = {node.op for node in index.by_signature(body.graph).values}
    if found := [name for name in _KEEP_WHOLE if function.attrs.get(name)]:
        return f"the function carries {found[0]}"
    if function.name in versions.parts(module):
        return "the function is one of the versions of a step"
    if function.name in implementations(module):
        return "select-implementation has yet to choose among the function's implementations"
    if function.name in module.exported_functions:
        return "tf.saved_model.load calls the function by name, and would miss whatever is done to a copy"
    if function.name in module.custom_gradients:
        return "the function has a custom gradient"
    if function.name not in _finite(module):
        return "the function leads to recursion"
    if hazards.is_generic(body):
        return "the function is generic"
    if unknown := sorted(op for op in ops if module.op(op) is None):
        return f"the function holds the unknown op {unknown[0]}"
    if ops & families.CONTROL_FLOW:
        return "the function holds Switch/Merge control flow, whose dead nodes a call hides"
    if ops & steps.CHECKPOINT_OPS:
        return "the function saves or restores a checkpoint, so there is nothing to gain"
    if any(node.attrs.get("shared_name") == "" for node in index.by_attrs(body.graph).values):
        return "the function holds a resource that is known by its node's name"
    if node := next(iter(effects.strays(body).values()), None):
        return f"nothing in the function waits for the {node.op} {node.name!r}, so TensorFlow may or may not run it"
    return None


def _site_objects(caller: Body, call: Node, graph: Graph) -> str | None:
    if caller.function:
        if call.name in effects.strays(caller):
            return "nothing waits for it, so TensorFlow may or may not run its effects"
        return "a custom gradient captures tensors inside the function" if graph.exports else None
    # A function is placed softly, but a session refuses a top graph that names a device it lacks.
    known = (_EVERYWHERE, *index.devices(caller.graph).values)
    pins = [pin for pin in index.devices(graph).values if not any(device.satisfies(pin) for device in known)]
    return f"the top graph would come to need {pins[0]}" if pins else None


@analysis
def _finite(module: Module) -> frozenset[str]:
    return frozenset(calls.bottom_up(module))


@analysis
def _used_once(module: Module) -> frozenset[str]:
    """The functions that inlining moves rather than duplicates."""
    uses = Counter(module.exported_functions)
    for body in module.bodies():
        uses.update(name for node in calls.sites(body) for name in calls.callees(module, node))
    return frozenset(name for name, count in uses.items() if count == 1)


@analysis
def _constant_bytes(graph: Graph) -> int:
    values = (node.attrs.get("value") for node in graph if node.op == "Const")
    return sum(len(value.data) for value in values if isinstance(value, Tensor))
