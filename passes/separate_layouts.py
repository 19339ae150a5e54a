"""Keep TensorFlow from fusing or reordering neighbours that disagree about which axis holds the channels.

Its rewrites do not look. In the input, a control edge or a second reader may have been all that stopped them.
"""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from passman import BodyPass, Context, Reason
from passman.ir import Body, Editor, Node, directives, index
from passman.ir.inference import infer
from passman.ir.traits import families
from passman.passes.rewriting.folding import constant

SEPARATED = Reason("layouts-differ", "an Identity keeps it from {producer!r}, or TensorFlow would mix up their axes")

_CONVOLUTIONS = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2dNative"})
_SUMS = families.ADDITIONS | families.BIAS_ADDITIONS
_PRODUCERS = _CONVOLUTIONS | _SUMS | {"Pad"}
_READERS = _CONVOLUTIONS | _SUMS | families.BATCH_NORMS


@attrs.frozen
class SeparateLayouts(BodyPass):
    """Put an Identity between neighbours whose layouts TensorFlow would mix up."""

    is_idempotent = True

    def edit(self, edit: Editor, context: Context) -> None:
        body, kept = edit.body, dict[str, Any]({directives.KEEP: True})
        for producer, reader, slot in _neighbours(body):
            if _would_mix_up(body, producer, reader):
                inputs = list(edit.node(reader.name).inputs)
                barrier = edit.add("Identity", inputs[slot], name=f"{reader.name}/input", device=reader.device, **kept)
                inputs[slot] = barrier.output()
                edit.update(reader.name, inputs=inputs)
                context.remark(SEPARATED, reader, producer=producer.name)


def _neighbours(body: Body) -> list[tuple[Node, Node, int]]:
    """The edges to examine. Sums are very many, so two of them count only if their layouts differ."""
    graph, edges = body.graph, index.data_edges(body.graph)
    is_first = index.by_attrs(graph).map(_has_channels_first)
    is_suspect = (is_first[edges.source] != is_first[edges.target]) | index.is_op(graph, {"Pad"})[edges.source]
    is_suspect &= index.is_op(graph, _PRODUCERS)[edges.source] & index.is_op(graph, _READERS)[edges.target]
    ends = ((edges.source[e], edges.target[e], int(edges.slot[e])) for e in np.flatnonzero(is_suspect))
    return [(graph.nodes[source], graph.nodes[target], slot) for source, target, slot in ends]


def _would_mix_up(body: Body, producer: Node, reader: Node) -> bool:
    if producer.op == "Pad":  # oneDNN moves its widths into a convolution, and drops those of the batch and channels
        widths = constant(body, producer.inputs[1]) if reader.op in _CONVOLUTIONS else None
        channels = 1 if _has_channels_first(reader) else -1
        return widths is not None and len(widths.array) > 2 and bool(widths.array[[0, channels]].any())
    if producer.op in _CONVOLUTIONS:
        return reader.op in families.BIAS_ADDITIONS | families.BATCH_NORMS
    return _adds_vector(body, producer) and _adds_vector(body, reader)  # Grappler swaps the two vectors


def _has_channels_first(node: Node) -> bool:
    return node.attrs.get("data_format") in ("NCHW", "NCDHW")


def _adds_vector(body: Body, node: Node) -> bool:
    return node.op in _SUMS and any(fact.shape.rank == 1 for fact in infer(body).inputs(node))
