"""Describe a body's candidates to the contraction kernel, and run it."""

from __future__ import annotations

import attrs
import numpy as np

from passman.ir import Body, DeviceName, DType, Graph, Node, Tensor, directives, index
from passman.ir.cycles import Dag
from passman.ir.dataflow.frames import cycle_graph
from passman.ir.dataflow.liveness import liveness
from passman.ir.index import Column, Ids, Mask
from passman.passes.xla import masks, ops
from passman.passes.xla.marking import contraction, resources
from passman.passes.xla.marking.contraction import ACCELERATOR, ANY, GROUP, HOST, LIVENESS, NONE_ALLOWED, SCOPE, Groups
from passman.passes.xla.marking.policy import Policy


@attrs.frozen(eq=False)
class Grouping:
    """The candidates of one body, merged as far as is legal. A node that is no candidate is a group of size 0."""

    group: Ids  # by node: the id of one member
    groups: Groups
    dag: Dag
    effects: resources.Effects  # by node
    scopes: list[str]


def group_candidates(body: Body, candidates: Mask, devices: Column[DeviceName], policy: Policy) -> Grouping:
    graph, edges, dag = body.graph, index.edges(body.graph), cycle_graph(body.graph)
    count = len(graph)
    effects = index.by_signature(graph).map(
        lambda node: resources.effect(body.module, node, policy.tensor_lists), np.uint8
    )

    rows = np.zeros(len(dag), GROUP)
    rows["members"][:count] = candidates
    rows["degree"][:count] = np.diff(edges.in_start) + np.diff(edges.out_start)
    rows["next_member"] = np.arange(len(dag))
    rows["role"][:count] = _roles(graph)
    rows["effects"][:count] = effects

    traits = np.full((len(dag), 4), ANY, np.int32)
    traits[:count, HOST], traits[:count, ACCELERATOR] = _device_traits(body, devices)
    traits[:count, LIVENESS] = liveness(graph).ids
    scopes, traits[:count, SCOPE] = _scopes(
        graph, directives.XLA_INTERNAL_SCOPE if policy.jit_on else directives.XLA_SCOPE
    )

    digest = np.full((len(dag), 2), ANY, np.int32)
    groups = Groups(
        rows, traits, digest, effects.copy(), count if policy.max_size is None else min(policy.max_size, count)
    )
    return Grouping(contraction.contract_all(dag.state, edges, groups), groups, dag, effects, scopes)


def _device_traits(body: Body, devices: Column[DeviceName]) -> tuple[Ids, Ids]:
    """Traits that agree just when `pick_device_for_xla` finds a device, and every resource is on that device."""
    numbers = {device: number for number, device in enumerate(devices.values)}
    number = devices.map(numbers.__getitem__, np.int32)
    is_cpu, is_gpu = devices.map(lambda d: d.type == "CPU"), devices.map(lambda d: d.type == "GPU")
    has_resource = masks.touches(body, DType.RESOURCE)
    host = np.where(is_cpu, number, np.where(is_gpu, ANY, NONE_ALLOWED))
    return host, np.where(is_cpu, np.where(has_resource, NONE_ALLOWED, ANY), number)


def _scopes(graph: Graph, attribute: str) -> tuple[list[str], Ids]:
    if attribute not in index.attribute_names(graph):
        return [], np.full(len(graph), ANY, np.int32)
    numbers: dict[str, int] = {}

    def number(node: Node) -> int:
        scope = node.attrs.get(attribute)
        return numbers.setdefault(scope, len(numbers)) if isinstance(scope, str) and scope else ANY

    ids = index.by_attrs(graph).map(number, np.int32)
    return list(numbers), ids


def _roles(graph: Graph) -> Ids:
    roles = np.zeros(len(graph), np.int32)
    roles[index.is_op(graph, ops.SHAPE_CONSUMERS)] = contraction.SHAPE_CONSUMER
    roles[index.is_op(graph, {"NoOp"}) & (np.diff(index.edges(graph).out_start) == 0)] = contraction.SINK
    for n in np.flatnonzero(index.by_signature(graph).map(_steps_an_integer)).tolist():
        step = graph[graph.nodes[n].inputs[1]]
        if step.op == "Const" and isinstance(tensor := step.attrs.get("value"), Tensor) and tensor.shape == ():
            roles[n] = contraction.COUNTER
    return roles


def _steps_an_integer(node: Node) -> bool:
    dtype = node.attrs.get("dtype")
    return node.op in ("AssignAddVariableOp", "AssignSubVariableOp") and isinstance(dtype, DType) and dtype.is_integer
