"""The nodes through which data enters a graph other than by a feed: iterators, queues, staging areas and readers."""

from __future__ import annotations

import re

from passman.ir import index
from passman.ir.graph import Graph, Node
from passman.ir.tensor import Tensor
from passman.ir.types import Shape

_TAKES = re.compile(
    r"IteratorGetNext.*|MultiDeviceIteratorGetNextFromShard|QueueDequeue.*|BarrierTakeMany|(Ordered)?(Map)?Unstage.*"
    r"|ReaderRead.*|RecordInput"
)
_TENDS = re.compile(
    r"MakeIterator|MultiDeviceIteratorInit|.*IteratorToStringHandle|SerializeIterator|.*Dataset(V[0-9])?"
    r"|Queue(Enqueue|Close|IsClosed|Size).*|BarrierInsertMany|(Ordered)?(Map)?Stage(Size|Clear)?"
)


def is_source(node: Node) -> bool:
    """Whether it takes the next batch."""
    return bool(_TAKES.fullmatch(node.op))


def sources(graph: Graph) -> index.Mask:
    return index.by_signature(graph).map(is_source)


def upkeep(graph: Graph) -> index.Mask:
    """The nodes that build, start, fill or close a pipeline. Running them is not what the model is for."""
    return index.by_signature(graph).map(lambda node: bool(_TENDS.fullmatch(node.op)))


def runs_unaided(graph: Graph, source: Node, needs_a_feed: index.Mask) -> bool:
    """Whether a source has data once the graph's initializers have run. A queue needs threads to fill it."""
    if not source.op.startswith("IteratorGetNext"):
        return source.op == "RecordInput"
    iterator = graph[source.inputs[0]]
    starters = (user for user in index.users(graph, iterator.name) if user.op == "MakeIterator")
    return iterator.op == "OneShotIterator" or any(not needs_a_feed[graph.ids[user.name]] for user in starters)


def batch_shape(graph: Graph, source: Node, port: int) -> Shape:
    """What the graph says of the shape of one of a source's outputs."""
    if source.op.startswith("ReaderRead"):
        return Shape([None] if "UpTo" in source.op else [])
    is_queue = source.op.startswith("QueueDequeue")
    shapes = graph[source.inputs[0]].attrs.get("shapes") if is_queue else source.attrs.get("output_shapes")
    shape = shapes[port] if isinstance(shapes, tuple) and port < len(shapes) else None
    if not isinstance(shape, Shape) or shape.dims is None:
        return Shape()
    if is_queue and len(source.inputs) > 1:  # it takes many elements
        count = graph[source.inputs[1]].attrs.get("value")
        return Shape((int(count.numpy()) if isinstance(count, Tensor) and not count.shape else None, *shape.dims))
    return shape
