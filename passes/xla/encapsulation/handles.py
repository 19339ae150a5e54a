"""Which variable a resource handle stands for. XLA refuses a call that is given one variable twice."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

import attrs

from passman.ir import Body, DType, Module, Node, Value, analysis, calls
from passman.ir.traits import families
from passman.passes.xla import ops
from passman.passes.xla.callers import callers_first

_FIRST_INPUT = families.ENTERS | families.SWITCHES | {"Identity", "StopGradient"}


def handed_on(node: Node, port: int) -> Value | None:
    """The input that this resource output repeats, if the op only hands one on."""
    if node.op in _FIRST_INPUT:
        return node.inputs[0]
    return node.inputs[port] if node.op in ops.PORT_TO_PORT else None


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
    return _all_handles(body.module)[body.name]


@analysis
def _all_handles(module: Module) -> Mapping[str | None, Handles]:
    """Every parameter of a function that leads to recursion is in doubt, since not all its callers come before it."""
    ordered, doubtful = {None, *calls.bottom_up(module)}, defaultdict[str | None, set[str]](set)
    found = {}
    for body in callers_first(module):
        found[body.name] = Handles(body, frozenset(doubtful[body.name] if body.name in ordered else body.graph.ids))
        for call in calls.sites(body):
            _note_aliases(found[body.name], call, doubtful)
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
