"""TensorFlow's own optimisers as a pass."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import attrs

from passman import Context, Pass, option
from passman.ir import DeviceName, Module, Node, UsageError, calls, from_bytes, index, to_bytes
from passman.ir.errors import suggest
from passman.ir.graph import NO_DEVICE

if TYPE_CHECKING:
    from passman.comparing.worker import Worker

# By the names that TensorFlow's `RewriterConfig.optimizers` takes.
OPTIMIZERS = (
    "arithmetic",
    "auto_mixed_precision_cpu",
    "auto_mixed_precision_onednn_bfloat16",
    "common_subgraph_elimination",
    "constfold",
    "debug_stripper",
    "dependency",
    "function",
    "layout",
    "loop",
    "pruning",
    "remap",
    "shape",
)
_CPU = DeviceName.parse("/job:localhost/replica:0/task:0/device:CPU:0")


@attrs.frozen
class Grappler(Pass):
    """Run TensorFlow's own optimisers, as a session on this machine's CPU would. It needs TensorFlow."""

    optimizers: tuple[str, ...] = option((), f"which, in order; by default the stock set: {', '.join(OPTIMIZERS)}")

    def __attrs_post_init__(self) -> None:
        for name in sorted(set(self.optimizers) - set(OPTIMIZERS)):  # TensorFlow would skip it in silence
            hint = suggest(name, OPTIMIZERS) or f"; there are {', '.join(OPTIMIZERS)}"
            raise UsageError(f"grappler has no optimizer {name!r}{hint}")

    def run(self, module: Module, context: Context) -> Module:
        graph = module.graph
        kept = sorted(graph.roots | graph.feeds)
        if not kept:
            return module
        # Many rewrites apply only to nodes that are known to be on a CPU.
        placed = attrs.evolve(graph, nodes=tuple(attrs.evolve(node, device=node.device or _CPU) for node in graph))
        data = _optimized(to_bytes(module.with_graphs({None: placed})), kept, sorted(graph.feeds), self.optimizers)
        result = _in_place_of(module, from_bytes(data, custom_ops=module.custom_ops.values()))
        return module if result == module else result


def _in_place_of(module: Module, optimized: Module) -> Module:
    """The optimised graphs, with the interface that they had. A function that the file names stays as it was."""
    old, new = module.graph, optimized.graph
    # It leaves dead nodes behind, some of them ill typed, for the session to prune.
    needed = set(index.names(new, index.ancestors(new, (name for name in old.roots | old.feeds if name in new))))

    def restored(node: Node) -> Node:
        was_pinned = node.name in old and old[node.name].device
        node = attrs.evolve(node, device=NO_DEVICE) if node.device == _CPU and not was_pinned else node
        ties = tuple(f"loc:@{name}" for name in node.colocated_with if name in needed)
        if len(ties) < len(node.colocated_with):  # it runs after placement, so it lets these dangle
            node = attrs.evolve(node, attrs=node.attrs | {"_class": ties} if ties else node.attrs.without("_class"))
        return node

    nodes = {node.name: restored(node) for node in new if node.name in needed}
    ordered = [*(nodes.pop(node.name) for node in old if node.name in nodes), *nodes.values()]
    named = calls.reachable(module, module.exported_functions) & module.functions.keys()
    functions = {**optimized.functions, **{name: module.functions[name] for name in sorted(named)}}
    return attrs.evolve(module, graph=attrs.evolve(old, nodes=tuple(ordered)), functions=functions)


def _optimized(data: bytes, kept: list[str], fed: list[str], optimizers: tuple[str, ...]) -> bytes:
    from passman.comparing.worker import START_SECONDS

    worker = _worker()
    try:
        return bytes(worker.call("optimize", data, kept, fed, optimizers, timeout=START_SECONDS))
    finally:
        if not worker.stop.alive:
            _worker.cache_clear()


@functools.cache
def _worker() -> Worker:
    from passman.comparing.worker import Worker

    return Worker("passman.passes.grappler_host:Host")
