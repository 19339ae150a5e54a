"""Partial declustering: take out of XLA clusters the small computations that cost more inside than outside."""

from __future__ import annotations

import attrs
import numpy as np

from passman.ir import Body, DType, Graph, Node, Value, directives, facts, index
from passman.ir.index import Mask
from passman.passes.xla import marks, ops
from passman.passes.xla.constants import constant_nodes
from passman.passes.xla.marking import reasons
from passman.passes.xla.marking.clustering import UNCLUSTERED, Clustering
from passman.remarks import Reason

_ALWAYS_ON_HOST = frozenset({DType.STRING, DType.RESOURCE})


def decluster(clustering: Clustering) -> tuple[Clustering, Mask]:
    """The smaller XLA clusters, and the members that `add_clones` should copy for their users outside."""
    clustering = attrs.evolve(clustering, cluster=clustering.cluster.copy())
    body, graph, cluster = clustering.body, clustering.body.graph, clustering.cluster
    cloned = _split_host_values(clustering)
    edges = index.edges(graph)
    is_inner = (cluster[edges.source] == cluster[edges.target]) & (cluster[edges.source] != UNCLUSTERED)
    for n in _in_order(graph, constant_nodes(body, is_inner)):
        if _is_root(clustering, n) and _may_leave(clustering, n) and _gains_by_leaving(clustering, n):
            _take_out(clustering, n, reasons.RECOMPILES)
    for n in _in_order(graph, index.is_op(graph, ops.SHAPE_CONSUMERS) & (cluster != UNCLUSTERED)):
        if _is_root(clustering, n) and _may_leave(clustering, n):
            _take_out(clustering, n, reasons.ROOT_SHAPE)
    return clustering, cloned & (cluster != UNCLUSTERED)


def add_clones(body: Body, cloned: Mask) -> Graph:
    """Give the users outside its XLA cluster an unmarked copy of each of these nodes."""
    graph, edit = body.graph, body.edit()
    originals = [graph.nodes[n] for n in np.flatnonzero(cloned).tolist()]
    copies = {node.name: edit.fresh_name(f"{node.name}/declustered") for node in originals}

    def inputs_of(node: Node, home: str | None) -> tuple[Value, ...]:
        is_far = (value.node in copies and directives.xla_cluster(graph[value]) != home for value in node.inputs)
        return tuple(Value(copies[v.node], v.port) if far else v for v, far in zip(node.inputs, is_far, strict=True))

    for node in originals:
        edit.insert(
            attrs.evolve(marks.remove_from_xla_cluster(node), name=copies[node.name], inputs=inputs_of(node, None))
        )
    for user in {user.name: user for node in originals for user in index.users(graph, node.name)}.values():
        edit.update(user, inputs=inputs_of(user, directives.xla_cluster(user)))
    return edit.graph()


def _split_host_values(clustering: Clustering) -> Mask:
    """XLA leaves its results on the device. A value that is made and used on the host is better made again outside."""
    graph, cluster, edges = clustering.body.graph, clustering.cluster, index.edges(clustering.body.graph)
    cloned = np.zeros(len(graph), np.bool_)
    for n in reversed(_in_order(graph, (cluster != UNCLUSTERED) & index.by_signature(graph).map(_may_be_on_host))):
        node = graph.nodes[n]
        if marks.has_resource_input_or_output(clustering.body.module, node) or not _may_leave(clustering, n):
            continue
        out = edges.out_edge[edges.out_start[n] : edges.out_start[n + 1]]
        stays = cluster[edges.target[out]] == cluster[n]
        leaving = out[(~stays | cloned[edges.target[out]]) & (edges.slot[out] != index.CONTROL)]
        if any(_is_host_edge(clustering, e) for e in leaving.tolist()):
            if stays.any():
                cloned[n] = True
            else:
                _take_out(clustering, n, reasons.HOST_COPY)
    return cloned


def _may_be_on_host(node: Node) -> bool:
    """Whether a kernel of this op gives its result in host memory, and running it twice would be harmless."""
    definition = facts.op(node.op)
    if definition is None or definition.is_stateful or node.op in ops.SHAPE_CONSUMERS or node.attrs.callees:
        return False
    return any(arg.name in kernel.host_memory for kernel in facts.kernels(node.op) for arg in definition.outputs)


def _is_host_edge(clustering: Clustering, e: int) -> bool:
    body, edges = clustering.body, index.edges(clustering.body.graph)
    source, target = int(edges.source[e]), int(edges.target[e])
    given, taken = body.ports(body.graph.nodes[source]), body.ports(body.graph.nodes[target])
    if given is None or taken is None:
        return False
    for n, port in [(source, given.outputs[edges.port[e]]), (target, taken.inputs[edges.slot[e]])]:
        kernel = _kernel(clustering, n)
        is_on_host = port.arg in kernel.host_memory if kernel else port.dtype is DType.INT32
        if not is_on_host and port.dtype not in _ALWAYS_ON_HOST:
            return False
    return True


def _kernel(clustering: Clustering, n: int) -> facts.Kernel | None:
    node, devices = clustering.body.graph.nodes[n], clustering.devices
    return facts.find_kernel(node.op, node.attrs, devices.values[devices.ids[n]].type or "")


def _may_leave(clustering: Clustering, n: int) -> bool:
    """Whether TensorFlow can run the node by itself, with no tensor list crossing the border."""
    body, devices = clustering.body, clustering.devices
    if marks.has_port(body.module, body.graph.nodes[n], DType.VARIANT):
        return False
    return devices.values[devices.ids[n]].type in ("CPU", "GPU") and _kernel(clustering, n) is not None


def _gains_by_leaving(clustering: Clustering, n: int) -> bool:
    """A `Const` causes no recompilation, but one that waits for another device may be what keeps a loop in step."""
    device = clustering.devices.ids
    return clustering.body.graph.nodes[n].op != "Const" or bool((device[_sources(clustering, n)] != device[n]).any())


def _is_root(clustering: Clustering, n: int) -> bool:
    return bool((clustering.cluster[_sources(clustering, n)] != clustering.cluster[n]).all())


def _sources(clustering: Clustering, n: int) -> index.Ids:
    edges = index.edges(clustering.body.graph)
    return edges.source[edges.in_start[n] : edges.in_start[n + 1]]


def _take_out(clustering: Clustering, n: int, reason: Reason) -> None:
    clustering.cluster[n] = UNCLUSTERED
    clustering.exclusions.add(n, reason)


def _in_order(graph: Graph, chosen: Mask) -> list[int]:
    order = index.order(graph)
    ordered: list[int] = order[chosen[order]].tolist()
    return ordered
