"""Keep TensorFlow from fusing or reordering neighbours that it would get wrong.

Its rewrites do not check which axis holds the channels, or which output of a batch norm is read. In the input, a
control edge or a second reader may have been all that stopped them.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Any

import attrs
import numpy as np

from passman import BodyPass, Context, Reason
from passman.ir import Body, Editor, Node, directives, index
from passman.ir.inference import infer
from passman.ir.traits import families
from passman.passes.rewriting.finding import has_channels_first
from passman.passes.rewriting.folding import constant

BLOCKED = Reason(
    "fusion-blocked", "an Identity keeps it from {producer!r}, since TensorFlow would fuse the two wrongly"
)

_CONVOLUTIONS = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2dNative"})
_SUMS = families.ADDITIONS | families.BIAS_ADDITIONS


@attrs.frozen
class BlockWrongFusions(BodyPass):
    """Put an Identity between neighbours that TensorFlow would fuse wrongly."""

    is_idempotent = True

    def edit(self, edit: Editor, context: Context) -> None:
        body, kept = edit.body, dict[str, Any]({directives.KEEP: True})
        for producer, reader, slot in _hazards(body):
            inputs = list(edit.node(reader.name).inputs)
            barrier = edit.add("Identity", inputs[slot], name=f"{reader.name}/input", device=reader.device, **kept)
            inputs[slot] = barrier.output()
            edit.update(reader.name, inputs=inputs)
            context.remark(BLOCKED, reader, producer=producer.name)


def _hazards(body: Body) -> Iterator[tuple[Node, Node, int]]:
    """Edges, as producer, reader and slot. Masks narrow them down first, since sums are very many."""
    graph, edges = body.graph, index.data_edges(body.graph)

    def joins(producers: Set[str], readers: Set[str]) -> index.Mask:
        return np.asarray(index.is_op(graph, producers)[edges.source] & index.is_op(graph, readers)[edges.target])

    is_first = index.by_attrs(graph).map(has_channels_first)
    changes_layout = joins(_CONVOLUTIONS | _SUMS, _SUMS | families.BATCH_NORMS)
    changes_layout &= is_first[edges.source] != is_first[edges.target]
    rectifies_statistic = joins(families.BATCH_NORMS, {"Relu"}) & (edges.port > 0)
    for e in np.flatnonzero(changes_layout | joins({"Pad"}, _CONVOLUTIONS) | rectifies_statistic):
        producer, reader = graph.nodes[edges.source[e]], graph.nodes[edges.target[e]]
        if rectifies_statistic[e] or _would_mix_up(body, producer, reader):
            yield producer, reader, int(edges.slot[e])


def _would_mix_up(body: Body, producer: Node, reader: Node) -> bool:
    if producer.op == "Pad":  # oneDNN moves its widths into a convolution, and drops those of the batch and channels
        widths = constant(body, producer.inputs[1])
        channels = 1 if has_channels_first(reader) else -1
        return widths is not None and len(widths.array) > 2 and bool(widths.array[[0, channels]].any())
    if producer.op in _CONVOLUTIONS:
        return reader.op in families.BIAS_ADDITIONS | families.BATCH_NORMS
    return _adds_vector(body, producer) and _adds_vector(body, reader)  # Grappler swaps the two vectors


def _adds_vector(body: Body, node: Node) -> bool:
    return node.op in _SUMS and any(fact.shape.rank == 1 for fact in infer(body).inputs(node))
