"""Let the cluster choose among equivalent implementations of each op."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import attrs

from passman import Context, Pass, Reason, option, registry
from passman.implementations import Implementation
from passman.ir import Body, Editor, Module, Node, calls, directives, index
from passman.ir.dataflow import loading
from passman.ir.inference import Inference, infer
from passman.passes.by_cost import trials

REPLACED = Reason(
    "cheaper-implementation", "it became {name}: predicted {after:.3g} ms, against {before:.3g} as it was"
)
PASSED_OVER = Reason("dearer-implementation", "{name} was passed over: predicted {after:.3g} ms, against {before:.3g}")


@attrs.frozen
class SelectByCost(Pass):
    """Replace each op of the step by the registered implementation that the cluster prices lowest.

    Run it after marking: what is cheapest depends on whether XLA compiles the op, and new nodes join its XLA cluster.
    """

    only: tuple[str, ...] = option((), "offer just these implementations; by default, all that are installed")
    skip: tuple[str, ...] = option((), "do not offer these")
    margin: float = option(0.1, "the fraction of an op's time that another implementation must save")

    def run(self, module: Module, context: Context) -> Module:
        for name in self.skip:
            registry.find(name, "implementation", registry.IMPLEMENTATIONS)
        names = [name for name in self.only or registry.plugins(registry.IMPLEMENTATIONS) if name not in self.skip]
        chooser = _Chooser(_load(names, context, is_asked_for=bool(self.only)), self.margin, context)
        in_step = trials.bodies_of_step(module)

        def visit(edit: Editor) -> None:
            if edit.body.name in in_step:
                chooser.visit(edit, *in_step[edit.body.name])

        return module.rewrite(visit)


@attrs.frozen
class _Bid:
    name: str
    outputs: int
    before: float
    after: float


@attrs.define
class _Chooser:
    offered: Mapping[str, Implementation]
    margin: float
    context: Context
    bids: dict[Hashable, list[_Bid]] = attrs.Factory(dict)  # a model repeats a few layers many times

    def visit(self, edit: Editor, in_step: Inference, is_compiled: bool) -> None:
        body, graph = edit.body, edit.body.graph
        has_offers = index.by_signature(graph).map(lambda node: bool(self.offers(body.module, node)))
        for n in has_offers.nonzero()[0].tolist():
            node = graph.nodes[n]
            if node.name not in graph.feeds and "_gradient_op_type" not in node.attrs:
                compiled = is_compiled or directives.xla_cluster(node) is not None
                key = body.name, in_step.instances.ids[n], node.device, compiled, _constant_inputs(body, node)
                if key not in self.bids:
                    self.bids[key] = self.price(body, node, in_step, compiled)
                self.choose(edit, node, self.bids[key], compiled)

    def offers(self, module: Module, node: Node) -> list[str]:
        callee = calls.callee(module, node)
        function = callee and module.functions.get(callee.name)
        names = {node.op, *((function.name, directives.interface(function.attrs)) if function else ())}
        return [name for name, offer in self.offered.items() if not offer.ops.isdisjoint(names)]

    def price(self, body: Body, node: Node, in_step: Inference, compiled: bool) -> list[_Bid]:
        if not all(body.type(value).dtype for value in (*node.inputs, node.output())):
            return []
        original, bids = trials.isolated(body, node, in_step, compiled), []
        for name in self.offers(body.module, node):
            trial, outputs = trials.replaced(original, self.offered[name], compiled)
            if outputs and (before := self.context.estimate(original)) and (after := self.context.estimate(trial)):
                idle = self.context.estimate(trials.IDLE)  # any step takes this long
                floor = idle.step_seconds if idle else 0.0
                bids.append(
                    _Bid(name, outputs, 1e3 * (before.step_seconds - floor), 1e3 * (after.step_seconds - floor))
                )
        return sorted(bids, key=lambda bid: bid.after)

    def choose(self, edit: Editor, node: Node, bids: list[_Bid], compiled: bool) -> None:
        context, is_open = self.context.inside(edit.body.name), True
        for bid in (bid for bid in bids if bid.outputs >= _outputs_in_use(edit.body, node)):
            is_cheaper = is_open and bid.after < (1 - self.margin) * bid.before
            outputs = trials.apply(self.offered[bid.name], edit, node, compiled) if is_cheaper else ()
            context.remark(
                REPLACED if outputs else PASSED_OVER, node, name=bid.name, before=bid.before, after=bid.after
            )
            if outputs:
                trials.substitute(edit, node, outputs)
                is_open = False


def _load(names: list[str], context: Context, is_asked_for: bool) -> dict[str, Implementation]:
    """A broken plugin does not stop the others, unless it was asked for by name."""
    loaded = {}
    for name in names:
        try:
            loaded[name] = registry.find(name, "implementation", registry.IMPLEMENTATIONS).load()
        except registry.PluginError as error:
            if is_asked_for:
                raise
            context.remark(str(error))
    return loaded


def _constant_inputs(body: Body, node: Node) -> tuple[bool, ...]:
    return tuple(infer(body).fact(value).value is not None or loading.is_foldable(body, value) for value in node.inputs)


def _outputs_in_use(body: Body, node: Node) -> int:
    graph, ports = body.graph, body.ports(node)
    if node.name in graph.exported and ports:
        return len(ports.outputs)
    results = (value for signature in graph.signatures.values() for value in signature.outputs.values())
    read = (*results, *(value for user in index.users(graph, node.name) for value in user.inputs))
    return max((value.port + 1 for value in read if value.node == node.name), default=0)
