"""Which nodes cost less than a kernel of their own: those that TensorFlow removes or fuses, or that XLA fuses."""

from __future__ import annotations

import numpy as np

from passman.clusters.virtual.work import Fusion
from passman.ir import Body, calls, index, traits, walks
from passman.ir.index import Edges, Ids, Mask
from passman.ir.jit import kernel
from passman.ir.traits import Trait, families

_REMOVED = traits.ops_with(Trait.NO_WORK) - {"VarHandleOp"}
# What Grappler's remapper fuses, in this order.
_CONTRACTIONS = frozenset({"Conv2D", "MatMul"})
_EPILOGUES = families.BATCH_NORMS | {"BiasAdd"}
_ACTIVATIONS = frozenset({"Relu", "Relu6", "Elu", "LeakyRelu"})
_SOURCES = families.INPUTS | families.CONTROL_FLOW


def folded(body: Body, has_known_value: Mask) -> Mask:
    """The nodes that run once, if at all, because they depend on constants alone."""
    graph = body.graph
    varies = index.by_signature(graph).map(lambda node: node.op in _SOURCES or calls.has_effects(body.module, node))
    varies |= index.mask(graph, graph.feeds)
    return has_known_value | ~walks.downstream(index.edges(graph), varies)


def absorbed_by_tensorflow(body: Body, plain: Mask, needed: Mask, device: Ids) -> Mask:
    """The nodes among `plain` that Grappler removes, or joins to the convolution or product before them."""
    graph, edges = body.graph, index.edges(body.graph)
    readers = np.bincount(edges.source[(edges.slot >= 0) & needed[edges.target]], minlength=len(graph))
    follows = (edges.slot == 0) & (readers[edges.source] == 1) & plain[edges.source] & plain[edges.target]
    follows &= device[edges.source] == device[edges.target]
    is_inference = index.by_signature(graph).map(lambda node: not node.attrs.get("is_training"))

    def after(producers: Mask, ops: frozenset[str]) -> Mask:
        found = np.zeros(len(graph), np.bool_)
        found[edges.target[follows & producers[edges.source]]] = True
        found &= index.is_op(graph, ops) & is_inference
        return found

    epilogues = after(index.is_op(graph, _CONTRACTIONS), _EPILOGUES)
    return epilogues | after(epilogues, _ACTIVATIONS) | (plain & index.is_op(graph, _REMOVED))


def fused_by_xla(body: Body, region: Ids, fusion: Ids, is_view: Mask, needed: Mask) -> Mask:
    """The compiled nodes whose result never reaches memory. `region` numbers the XLA clusters, or is -1."""
    graph, edges = body.graph, index.edges(body.graph)
    data = (edges.slot >= 0) & needed[edges.target]
    source, target = edges.source[data], edges.target[data]
    must_write = index.mask(graph, graph.roots)
    must_write[source[(region[source] != region[target]) | (fusion[target] == Fusion.NONE)]] = True
    for _ in range(3):  # a view has no loop of its own, so its producer writes in its place
        must_write[source[must_write[target] & is_view[target]]] = True
    can_fuse = (fusion >= Fusion.LOOP) & ~must_write
    is_fused = _join_loops(index.order(graph), edges, data, can_fuse | is_view, (fusion == Fusion.CHEAP) | is_view)
    return (region >= 0) & (is_view | is_fused)


@kernel
def _join_loops(order: Ids, edges: Edges, is_read: Mask, can_fuse: Mask, is_cheap: Mask) -> Mask:
    """A node joins its readers' loop if they all share one. A cheap node is computed again for a second loop."""
    loop, is_fused = np.arange(len(order)), np.zeros(len(order), np.bool_)
    for n in order[::-1]:
        first = second = -1
        fits = can_fuse[n]
        for edge in edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]:
            reader = loop[edges.target[edge]]
            if not is_read[edge] or reader in (first, second):
                continue
            fits &= first < 0 or (second < 0 and is_cheap[n])
            first, second = reader, first
        if fits and first >= 0:
            loop[n], is_fused[n] = first, True
    return is_fused
