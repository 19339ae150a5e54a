"""A cost oracle."""

import attrs

from passman import Cluster, Cost, ir, option
from passman.ir import calls, index

FREE = {"Const", "Placeholder", "_Arg"}


@attrs.define
class Dispatch(Cluster):
    """Hardware on which starting an op is all that takes time. Each function of the step counts once."""

    microseconds: float = option(1.0, "the time to start one op")

    def run(self, module: ir.Module) -> Cost:
        is_needed = index.ancestors(module.graph, ir.step(module).roots)
        nodes = [node for node, needed in zip(module.graph, is_needed, strict=True) if needed]
        functions = calls.reachable(module, (name for node in nodes for name in calls.callees(module, node)))
        nodes += [node for name in functions for node in module.body(name)]
        return Cost(step_seconds=sum(node.op not in FREE for node in nodes) * self.microseconds * 1e-6)
