"""Let the cluster decide which XLA clusters to keep, and where to cut them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import attrs

from passman import Context, Cost, Pass, Reason, Remark, option
from passman.ir import Body, DType, Editor, Graph, Module, analysis, directives, index
from passman.passes.rewriting.finding import predecessors
from passman.passes.xla import marks

Place = tuple[str | None, str]  # a body, and the name of a node or of an XLA cluster in it

SLOWER_OP = Reason(
    "slower-compiled", "XLA is predicted to take {after:.3g} ms for it, and TensorFlow's kernel {before:.3g}"
)
SLOWER_CLUSTER = Reason(
    "unprofitable",
    "its XLA cluster of {size} nodes is predicted to take {after:.3g} ms compiled, against {before:.3g} as it is",
    "measure instead of predicting, with --cluster local",
)
SLOWER_STEP = Reason(
    "unprofitable",
    "the step is predicted to take {after:.3g} ms with its XLA cluster of {size} nodes, and {before:.3g} without",
    "measure instead of predicting, with --cluster local",
)
SLOW_TO_REPAY = Reason(
    "slow-to-repay",
    "its XLA cluster of {size} nodes would take {after:.3g} ms instead of {before:.3g}: too little to repay compiling",
    "raise payback_steps",
)
NOT_IN_STEP = Reason("no-gain", "its XLA cluster saves nothing in the step", "name what you run with --fetch")


@attrs.frozen
class DeclusterByCost(Pass):
    """Take out of XLA the ops that it slows down, then drop the XLA clusters that do not pay for themselves."""

    margin: float = option(0.05, "the fraction of its time that an XLA cluster must save")
    cut: bool = option(True, "whether to cut XLA clusters at slow ops, rather than only keep or drop them whole")
    cut_seconds: float = option(100e-6, "what a cut is reckoned to cost, in calls, copies and lost fusion")
    payback_steps: int | None = option(5000, "the steps within which an XLA cluster must repay its compile time")
    trials: int = option(4, "how many of the largest XLA clusters to judge by the whole step as well")

    def run(self, module: Module, context: Context) -> Module:
        given = module
        bare = module.with_graphs({body.name: marks.without_xla_clusters(body.graph) for body in module.bodies()})
        plain = None if bare is module else context.estimate(bare)
        if plain and plain.timeline:
            before = _seconds_by_node(plain)
            module = self._cut_at_slow_ops(module, before, context) if self.cut else module
            module = self._drop_unprofitable(module, before, context)
        result = self._try_without_the_largest(module, context)
        return result if result is given else result.rewrite(lambda edit: _lift_barriers(edit, given))

    def _cut_at_slow_ops(self, module: Module, before: Mapping[Place, float], context: Context) -> Module:
        whole = context.estimate(module)
        after, cuts = _seconds_by_node(whole), defaultdict[str | None, list[str]](list)
        for (function, name), seconds in after.items():
            # Fusion moves time between neighbours, so only a gross slowdown can be blamed on one op.
            is_slow = seconds > 2 * before.get((function, name), seconds) + self.cut_seconds
            if is_slow and directives.xla_cluster(module.body(function).graph[name]) in _cuttable(
                module.body(function)
            ):
                cuts[function].append(name)
        result = module.with_graphs({f: _cut(module.body(f).graph, names) for f, names in cuts.items()})
        if not (whole and (cut := context.estimate(result)) and cut.beats(whole, self.margin)):
            return module
        for function, name in ((function, name) for function, names in cuts.items() for name in names):
            figures = {"before": 1e3 * before[function, name], "after": 1e3 * after[function, name]}
            context.inside(function).remark(SLOWER_OP, name, **figures)
        return result

    def _drop_unprofitable(self, module: Module, before: Mapping[Place, float], context: Context) -> Module:
        """Judge each XLA cluster by the time of its members. The cost of the call is among the compiled times."""
        compiled, clusters, dropped = context.estimate(module), dict(_xla_clusters(module)), []
        if not (compiled and clusters):
            return module
        after = _seconds_by_node(compiled, with_entries=True)
        compile_seconds = compiled.warm_up_seconds / sum(map(len, clusters.values()))  # for each member
        for place, members in clusters.items():
            plain, fused = (sum(times.get((place[0], name), 0.0) for name in members) for times in (before, after))
            to_repay = compile_seconds * len(members)
            if fused >= (1 - self.margin) * plain:
                reason = SLOWER_CLUSTER if plain else NOT_IN_STEP
            elif self.payback_steps is not None and to_repay > self.payback_steps * (plain - fused):
                reason = SLOW_TO_REPAY
            else:
                continue
            dropped.append(place)
            _explain(context, reason, place, members, plain, fused)
        return _without(module, dropped)

    def _try_without_the_largest(self, module: Module, context: Context) -> Module:
        """A sum over members misses what compiling does to the schedule: ops and transfers that no longer overlap."""
        for place, members in sorted(_xla_clusters(module), key=lambda item: -len(item[1]))[: self.trials]:
            trial = _without(module, [place])
            kept, dropped = context.estimate(module), context.estimate(trial)
            if kept and dropped and not kept.beats(dropped):
                _explain(context, SLOWER_STEP, place, members, dropped.step_seconds, kept.step_seconds)
                module = trial
        return module


def _seconds_by_node(cost: Cost | None, with_entries: bool = False) -> dict[Place, float]:
    seconds = defaultdict[Place, float](float)
    for span in cost.timeline if cost else ():
        if with_entries or span.op != "call":
            seconds[span.function, span.node] += span.seconds
    return dict(seconds)


def _xla_clusters(module: Module) -> Iterator[tuple[Place, list[str]]]:
    for body in module.bodies():
        for name, members in marks.xla_clusters(body.graph).items():
            yield (body.name, name), [node.name for node in members]


def _without(module: Module, places: Collection[Place]) -> Module:
    by_body = defaultdict[str | None, list[str]](list)
    for function, name in places:
        by_body[function].append(name)
    return module.with_graphs(
        {f: marks.without_xla_clusters(module.body(f).graph, names) for f, names in by_body.items()}
    )


@analysis
def _cuttable(body: Body) -> frozenset[str]:
    """The XLA clusters that hold no TensorList, which could not pass in or out of compiled code."""
    alike = index.by_attrs(body.graph).values
    with_lists = {directives.xla_cluster(node) for node in alike if marks.has_port(body.module, node, DType.VARIANT)}
    return frozenset(filter(None, set(map(directives.xla_cluster, alike)) - with_lists))


def _cut(graph: Graph, cuts: Collection[str]) -> Graph:
    """Unmark some nodes. Members stay together only if as many cuts lie above each, so no cycle can form."""
    removed, depth, values = set(cuts), dict[str, int](), {}
    for node in index.in_order(graph):
        depth[node.name] = max((depth.get(name, 0) + (name in removed) for name in predecessors(node)), default=0)
    for node in reversed(index.in_order(graph)):
        if node.op == "Const":  # it belongs with its first reader, not at the top
            depth[node.name] = min((depth[user.name] for user in index.users(graph, node.name)), default=0)
    pieces = []
    for node in graph:
        cluster = None if node.name in removed else directives.xla_cluster(node)
        key = id(node.attrs), cluster and f"{cluster}_part{depth[node.name]}"
        if key not in values:
            values[key] = marks.marked(node.attrs, key[1])
        pieces.append(attrs.evolve(node, attrs=values[key]))
    return graph.with_same_edges(nodes=tuple(pieces))


def _lift_barriers(edit: Editor, given: Module) -> None:
    """Outside its XLA cluster a barrier has no purpose, and TensorFlow would compile it on its own."""
    graph = edit.body.graph
    for node in (graph.nodes[n] for n in index.is_op(graph, {"XlaOptimizationBarrier"}).nonzero()[0].tolist()):
        if directives.xla_cluster(given.body(edit.body.name).graph[node.name]) and not directives.xla_cluster(node):
            edit.update(node, op="IdentityN", attrs=node.attrs.without("_gradient_op_type"))


def _explain(context: Context, reason: Reason, place: Place, members: list[str], before: float, after: float) -> None:
    details = {"size": len(members), "before": 1e3 * before, "after": 1e3 * after}
    context.remark_lazily(lambda: (Remark(reason, name, place[0], details) for name in members))
