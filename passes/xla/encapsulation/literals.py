"""Constants, and the `Identity` chains that repeat them. Each compiled call takes in those that it reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passman.ir import Graph, Node, Tensor, analysis, index
from passman.passes.xla.encapsulation.entries import inner_feeds

MAX_COPIED_BYTES = 65536


class Literal(NamedTuple):
    const: Node
    controls: tuple[str, ...]  # all that the chain waits for, which ties it to a branch or a loop

    @property
    def is_large(self) -> bool:
        """Whether a second copy would swell the file. A large tensor of one value is stored small."""
        data = self.const.attrs["value"].data
        return (len(data) if isinstance(data, bytes) else sum(map(len, data))) > MAX_COPIED_BYTES


@analysis
def literals(graph: Graph) -> dict[str, Literal]:
    """By name, each after its input. Whatever can be fed is no literal."""
    found: dict[str, Literal] = {}
    order, may_wait = index.order(graph), not inner_feeds(graph).any()
    for n in order[np.flatnonzero(index.is_op(graph, {"Const", "Identity"})[order])].tolist():
        node = graph.nodes[n]
        is_named = node.name in graph.feeds or node.name in graph.exported
        if is_named or "_gradient_op_type" in node.attrs or (node.controls and not may_wait):
            continue
        if node.op == "Const" and isinstance(node.attrs.get("value"), Tensor):
            found[node.name] = Literal(node, node.controls)
        elif node.op == "Identity" and (earlier := found.get(node.inputs[0].node)):
            found[node.name] = Literal(earlier.const, tuple(dict.fromkeys(earlier.controls + node.controls)))
    return found


def large_literals(graph: Graph) -> index.Mask:
    return index.mask(graph, (name for name, literal in literals(graph).items() if literal.is_large))
