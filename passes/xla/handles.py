"""Which variable a resource handle stands for. XLA refuses a call that is given one variable twice."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

import attrs
import numpy as np

from passman.ir import Body, DType, Module, Node, Value, analysis, calls, index
from passman.passes.xla import ops

_FIRST_INPUT = ops.ENTERS | ops.SWITCHES | {"Identity", "StopGradient"}
_PORT_TO_PORT = calls.WHILES | {"IdentityN"}


def handed_on(node: Node, port: int) -> Value | None:
    """The input that this resource output repeats, if the op only hands one on."""
    if node.op in _FIRST_INPUT:
        return node.inputs[0]
    return node.inputs[port] if node.op in _PORT_TO_PORT else None


@attrs.frozen
class Handles:
    """The variables behind the handles of one body."""

    body: Body
    doubtful: frozenset[str]  # the parameters that a caller may bind to one variable
    _sources: dict[Value, Value] = attrs.Factory(dict)

    def source(self, handle: Value) -> Node:
        """The node that a handle comes from, however often it was handed on."""
        trail = []
        while handle not in self._sources and (earlier := handed_on(self.body.graph[handle], handle.port)):
            trail.append(handle)
            handle = earlier
        handle = self._sources.get(handle, handle)
        self._sources.update(dict.fromkeys(trail, handle))
        return self.body.graph[handle]

    def variable(self, handle: Value) -> Hashable | None:
        """A key that is equal for handles of the same variable and for no others, or None if there is no telling."""
        node = self.source(handle)
        if node.op == "VarHandleOp":
            name = node.attrs.get("shared_name")
            is_anonymous = name == "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's word for a fresh name
            return node.attrs.get("container", ""), node.name if is_anonymous or not name else name
        return node.name if node.op == "_Arg" and node.name not in self.doubtful else None


def handles(body: Body) -> Handles:
    return _all_handles(body.module).get(body.name) or Handles(body, frozenset(node.name for node in body))


@analysis
def _all_handles(module: Module) -> Mapping[str | None, Handles]:
    """Callers before callees. Functions that lead to recursion have no such order, and are left out."""
    ordered, doubtful = calls.bottom_up(module), defaultdict[str | None, set[str]](set)
    found: dict[str | None, Handles] = {}
    for name in (None, *(module.functions.keys() - set(ordered)), *reversed(ordered)):
        body = module.body(name)
        if name is None or name in ordered:
            known = found[name] = Handles(body, frozenset(doubtful[name]))
        else:
            known = Handles(body, frozenset(node.name for node in body))
        sites = index.kinds(body.graph).map(lambda node: bool(calls.callees(module, node)))
        for n in np.flatnonzero(sites).tolist():
            _note_aliases(known, body.graph.nodes[n], doubtful)
    return found


def _note_aliases(known: Handles, call: Node, doubtful: defaultdict[str | None, set[str]]) -> None:
    """Every op passes its last inputs as the last parameters."""
    body = known.body
    passed = [(i, value) for i, value in enumerate(reversed(call.inputs)) if body.dtype(value) is DType.RESOURCE]
    variables = {i: known.variable(value) for i, value in passed}
    counts = Counter(variables.values())
    suspects = [i for i, variable in variables.items() if variable is None or counts[variable] > 1]
    for name in calls.callees(body.module, call):
        if name in body.module.functions and len(passed) > 1:
            params = body.module.functions[name].params[::-1]
            doubtful[name].update(params[i].node for i in suspects if i < len(params))
