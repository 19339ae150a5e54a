"""Which compiled calls will compile again when a fed tensor changes its shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from passman import Reason, Remark
from passman.ir import Body, DType, Module, Value, analysis, calls, index
from passman.ir.index import Mask
from passman.ir.inference import infer
from passman.passes.xla import masks
from passman.passes.xla.encapsulation.outlining import Call

RECOMPILES = Reason(
    "compiles-again",
    "{call} compiles again for each new size of {dimensions}",
    "feed only a few distinct shapes, by padding if need be, or fix the dimension in the model",
)


def recompilations(body: Body, made: Sequence[Call]) -> Iterator[Remark]:
    for call in made:
        loose = [value for value in call.arguments if _is_loose(body, value)]
        if loose:
            fed = [feed for feed in _loose_feeds(body.module) if _depends_on(body, loose, feed)]
            words = [_dimensions(body.module.body(), feed) for feed in fed] or [_dimensions(body, loose[0])]
            details = {"call": call.name, "cluster": call.partition.cluster, "dimensions": " or ".join(words)}
            yield Remark(RECOMPILES, call.name, body.name, details)


def _is_loose(body: Body, value: Value) -> bool:
    found = infer(body).type(value)
    return found.shape.static is None and found.dtype is not DType.RESOURCE


def _dimensions(body: Body, value: Value) -> str:
    dims = infer(body).type(value).shape.dims
    if dims is None:
        return f"any axis of {value}"
    return f"axis {' or '.join(str(axis) for axis, size in enumerate(dims) if size is None)} of {value}"


def _depends_on(body: Body, values: Sequence[Value], feed: Value) -> bool:
    nodes, functions = _reach(body.module, feed)
    return body.name in functions if body.name else any(nodes[body.graph.ids[value.node]] for value in values)


@analysis
def _loose_feeds(module: Module) -> list[Value]:
    fed = (module.graph.nodes[n].output() for n in np.flatnonzero(masks.feeds(module.graph)).tolist())
    return [value for value in fed if _is_loose(module.body(), value)]


@analysis
def _reach(module: Module, feed: Value) -> tuple[Mask, set[str]]:
    """The nodes of the top graph that follow a feed, and the functions that they run."""
    nodes, signatures = index.descendants(module.graph, [feed.node]), index.by_signature(module.graph)
    called = (name for n in np.unique(signatures.ids[nodes]) for name in calls.callees(module, signatures.values[n]))
    return nodes, calls.reachable(module, called)
