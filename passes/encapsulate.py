"""Make compiled calls of marked XLA clusters. The work is in `xla.encapsulation`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import attrs

from passman import Context, Pass, Reason, Remark, option
from passman.ir import Body, Graph, Module, calls, directives, index
from passman.passes.xla import must_compile, without_xla_clusters, xla_cluster
from passman.passes.xla.callers import called, callers_first
from passman.passes.xla.encapsulation import bodies, outlining, recompiling, splitting
from passman.passes.xla.encapsulation.outlining import Call

COMPILED = Reason("compiled", "is compiled in the call {call}, which runs {callee} for {cluster}")


@attrs.frozen
class Encapsulate(Pass):
    """Turn each marked XLA cluster into calls that stock TensorFlow compiles."""

    is_idempotent = True

    min_size: int = option(4, "the fewest ops that make a partition of a split XLA cluster worth a call")

    def run(self, module: Module, context: Context) -> Module:
        if not any(map(_has_marks, module.bodies())):
            return module
        library, graphs = bodies.Bodies(module), dict[str | None, Graph]()
        interpreted = _roots(module)
        for body in callers_first(module):
            if body.name in interpreted and _has_marks(body):
                partitioner = splitting.Partitioner(body, max(self.min_size, 1))
                graphs[body.name], made = outlining.outline(body, partitioner.partitions, library)
                context.remark_lazily(functools.partial(_destinations, body, made))
                context.remark_lazily(functools.partial(recompiling.recompilations, body, made))
                context.remark_lazily(partitioner.remarks)
            else:
                graphs[body.name] = without_xla_clusters(body.graph)
            if body.name in interpreted:
                sites = (node for node in index.by_signature(graphs[body.name]).values if not must_compile(node))
                interpreted.update(name for node in sites for name in calls.callees(module, node))
        result = module.with_graphs(graphs).with_functions(library.functions())
        return result.without_functions(module.functions.keys() - calls.reachable(result, _roots(module)))


def _has_marks(body: Body) -> bool:
    return any(map(xla_cluster, index.by_attrs(body.graph).values))


def _roots(module: Module) -> set[str | None]:
    """The bodies that may run without being compiled, whatever becomes of their callers."""
    swappable = {name for name, function in module.functions.items() if directives.interface(function.attrs)}
    uncalled_or_recursive = module.functions.keys() - called(module).intersection(calls.bottom_up(module))
    return {None, *module.exported_functions, *swappable, *uncalled_or_recursive}


def _destinations(body: Body, made: Sequence[Call]) -> Iterator[Remark]:
    for call in made:
        details = {"call": call.name, "callee": call.function, "cluster": call.partition.cluster}
        yield from (Remark(COMPILED, node.name, body.name, details) for node in call.partition.members)
