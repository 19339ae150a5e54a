"""Ops that Grappler leaves alone where they stand, but would rewrite wrongly once they are moved into a function."""

from __future__ import annotations

import numpy as np

from passman.ir import Body, Graph, calls, directives, index, walks
from passman.ir.index import Mask
from passman.ir.traits import Trait, families
from passman.passes.rewriting.finding import has_channels_first
from passman.passes.xla import masks

_AFTER_PRODUCTS = families.ADDITIONS | families.BIAS_ADDITIONS | families.BATCH_NORMS
_LONGEST_TAIL = 3  # a bias or a norm, a residual sum, and the rectifier


def after_partly_pinned_norms(graph: Graph) -> Mask:
    """A function is fused before it is placed. A norm that cannot join its layer then joins a Relu, which loses NaN."""
    edges, pins = index.edges(graph), index.devices(graph).ids
    is_apart = index.with_trait(graph, Trait.CONTRACTS)[edges.source] & (pins[edges.source] != pins[edges.target])
    norms = masks.readers(graph, is_apart & (edges.slot != index.CONTROL))
    return masks.readers_of(graph, norms & index.is_op(graph, families.BATCH_NORMS))


def waiting_rectifiers(body: Body, is_member: Mask) -> Mask:
    """A control edge keeps a layer from being fused. One from outside a region would move to its call.

    Grappler also goes over a function more often than over a top graph, and so may drop the edge in time to fuse.
    """
    graph, edges = body.graph, index.edges(body.graph)
    is_lost = (edges.slot == index.CONTROL) & (~is_member[edges.source] | (body.name is None))
    return _rectifiers_of(graph, masks.readers(graph, is_lost))


def whole_branches_after_channels_first(graph: Graph) -> Mask:
    """Only oneDNN runs that layout on a CPU, and it never sees the inside of a branch that is not lowered."""
    by_attrs = index.by_attrs(graph)
    is_whole = by_attrs.map(lambda node: node.op in calls.BRANCHES and not node.attrs.get(directives.LOWER))
    return np.asarray(is_whole & walks.downstream(index.data_edges(graph), by_attrs.map(has_channels_first)))


def named_rankings(graph: Graph) -> Mask:
    """Grappler drops a monotonic op, such as a sigmoid that saturates, before any ranking that is not fetched."""
    is_named = index.with_trait(graph, Trait.ARG_EXTREMUM) & index.mask(graph, graph.exported)
    return np.asarray(is_named & masks.readers_of(graph, index.with_trait(graph, Trait.ELEMENTWISE)))


def _is_of_layer(graph: Graph) -> Mask:
    return np.asarray(index.with_trait(graph, Trait.CONTRACTS) | index.is_op(graph, _AFTER_PRODUCTS))


def _rectifiers_of(graph: Graph, nodes: Mask) -> Mask:
    """The rectifiers that end the layers which these nodes are in."""
    is_layer = _is_of_layer(graph)
    for _ in range(_LONGEST_TAIL):
        nodes = nodes | masks.readers_of(graph, nodes & is_layer)
    return np.asarray(nodes & index.is_op(graph, families.RECTIFIERS) & masks.readers_of(graph, is_layer))
