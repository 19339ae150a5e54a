"""Keep TensorFlow from fusing a layer normalization wrongly once its weights are constants.

With oneDNN on, TensorFlow 2.21 turns `x * s + (beta - mean * s)`, where `s = rsqrt(variance + epsilon) * gamma`, into
one kernel if gamma and beta are constants. That kernel always takes epsilon to be 0.001, and XLA rejects it. Adding
`-mean * s` gives the same bits as subtracting `mean * s`, and is not recognised.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from passman.ir import Editor, Graph, Node, index
from passman.ir.dataflow.copies import source
from passman.passes.rewriting.finding import nodes_of


def respell(edit: Editor) -> list[Node]:
    """Rewrite each such subtraction, and give the sums that they became."""
    sums, products = [], []
    for difference, product, slot in shifts(edit.body.graph):
        place: dict[str, Any] = {"controls": product.controls, "device": product.device}
        negated = edit.add("Neg", product.inputs[slot], name=f"{product.name}/negated_mean", **place)
        shift = edit.add("Mul", negated, product.inputs[1 - slot], name=f"{product.name}/negated", **place)
        sums.append(edit.update(difference, op="AddV2", inputs=(difference.inputs[0], shift)))
        products.append(product)
    edit.remove_unused(products)
    return sums


def shifts(graph: Graph) -> Iterator[tuple[Node, Node, int]]:
    """Each `beta - mean * s`, its product, and the slot in which that reads the mean."""
    for difference in nodes_of(graph, ["Sub"]) if index.is_op(graph, {"Rsqrt"}).any() else ():
        product = _operands(graph, difference)[1]
        factors = _operands(graph, product) if product.op == "Mul" else []
        if {factor.op for factor in factors} != {"Mean", "Mul"}:
            continue
        slot = [factor.op for factor in factors].index("Mean")
        if any(operand.op == "Rsqrt" for operand in _operands(graph, factors[1 - slot])):
            yield difference, product, slot


def _operands(graph: Graph, node: Node) -> list[Node]:
    """As TensorFlow will see them, once it has dropped the copies."""
    return [graph[source(graph, value)] for value in node.inputs]
