"""Marked nodes that must stay outside a compiled call, whoever marked them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from passman import Reason
from passman.ir import AttrRef, Body, DType, Module, Node, analysis, calls, facts, index
from passman.ir.index import Mask
from passman.passes.xla import masks, ops
from passman.passes.xla.encapsulation import entries
from passman.passes.xla.encapsulation.handles import handed_on, handles

FED = Reason("fed", "stays outside {cluster}: a caller may feed it, and a compiled call would ignore that")
UNCOMPILABLE = Reason("uncompilable", "stays outside {cluster}: XLA cannot compile this {op}, or would drop its effect")
REFERENCE = Reason("forwards-reference", "stays outside {cluster}: it is an alias of a reference variable")
ACCESS = Reason("exported-access", "stays outside {cluster}: a loader or a caller looks for this very {op}")
ALIAS = Reason("unknown-variable", "stays outside {cluster}: its handle may be another name for any variable")

_NEVER = ops.CHECKS | ops.STACKS_AND_ARRAYS | ops.NEVER_CLUSTERED | {"_Arg", "_Retval"}


def refusals(body: Body, marked: Mask) -> Iterator[tuple[Reason, Mask]]:
    graph, module = body.graph, body.module
    yield FED, masks.feeds(graph) | (index.is_op(graph, {"Const"}) & index.mask(graph, graph.exported))
    yield UNCOMPILABLE, _uncompilable(body, _compilable_functions(module))
    yield ACCESS, entries.exported_accesses(body) if body.name is None else np.zeros(len(graph), np.bool_)
    yield REFERENCE, masks.forwards_reference(body)
    holders = np.flatnonzero(marked & masks.touches(body, DType.RESOURCE)).tolist()
    yield ALIAS, index.mask(graph, (graph.nodes[n].name for n in holders if _hides_a_variable(body, graph.nodes[n])))


def _hides_a_variable(body: Body, node: Node) -> bool:
    ports, known = body.ports(node), handles(body)
    assert ports
    made = (port for port, spec in enumerate(ports.outputs) if spec.dtype is DType.RESOURCE)
    taken = (value for value, spec in zip(node.inputs, ports.inputs, strict=True) if spec.dtype is DType.RESOURCE)
    return any(handed_on(node, port) is None for port in made) or any(known.variable(v) is None for v in taken)


@analysis
def _compilable_functions(module: Module) -> set[str]:
    compilable: set[str] = set()
    for name in calls.bottom_up(module):
        body = module.body(name)
        if not (_uncompilable(body, compilable) & ~index.is_op(body.graph, {"_Arg"})).any():
            compilable.add(name)
    return compilable


def _uncompilable(body: Body, compilable: set[str]) -> Mask:
    return ~index.by_attrs(body.graph).map(lambda node: _compiles(body, node, compilable))


def _compiles(body: Body, node: Node, compilable: set[str]) -> bool:
    ports = body.ports(node)
    if ports is None or node.op in _NEVER or any(type(value) is AttrRef for value in node.attrs.values()):
        return False
    if any(port.is_ref or port.dtype in (None, DType.STRING) for port in (*ports.inputs, *ports.outputs)):
        return False
    if not compilable.issuperset(calls.callees(body.module, node)):
        return False
    if node.op in calls.FUNCTIONAL or node.op in body.module.functions:
        return True
    device_type = "XLA_GPU_JIT" if node.device.type in ("GPU", "XLA_GPU") else "XLA_CPU_JIT"
    return facts.find_kernel(node.op, node.attrs, device_type) is not None
