"""Make one large matrix product of many thin ones, such as an unrolled recurrent layer and its gradient are full of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import attrs

from passman import Context, Pass, Reason, option
from passman.ir import Body, DType, Editor, Module, Node, Value, analysis, directives, index, sequencing
from passman.ir.dataflow import copies
from passman.ir.rounding import before_amplifiers
from passman.ir.traits import families
from passman.passes.rewriting import hazards
from passman.passes.rewriting.finding import nodes_of, predecessors, sole_reader

STACKED = Reason("products-stacked", "it does the work of {count} MatMuls that share their right operand")
SUMMED = Reason("products-summed", "this {op} does the work of {count} that were added up")


@attrs.frozen
class BatchMatmuls(Pass):
    """Merge thin MatMuls that share their weights, or whose results are added up, into one."""

    min_count: int = option(4, "the fewest MatMuls to merge")
    max_rows: int = option(128, "leave alone a MatMul that is known to have more rows than this")

    def run(self, module: Module, context: Context) -> Module:
        summed = module.rewrite(lambda edit: _Sums(self, edit, context).run())
        return summed.rewrite(lambda edit: _Stacks(self, edit, context).run())


@attrs.frozen
class _Rewrite:
    options: BatchMatmuls
    edit: Editor
    context: Context

    def is_free(self, node: Node) -> bool:
        return bool(_free(self.edit.body)[self.edit.body.graph.ids[node.name]])

    def is_private(self, node: Node) -> bool:
        """Whether a node may vanish into its one reader."""
        graph = self.edit.body.graph
        reader = sole_reader(graph, node)
        return bool(reader and reader.device == node.device and self.is_free(node) and self.is_free(reader))

    def rows(self, value: Value, axis: int = 0) -> int | None:
        dims = self.edit.body.type(value).shape.dims
        return dims[axis] if dims and len(dims) == 2 else None

    def is_thin(self, value: Value, axis: int = 0) -> bool:
        return (self.rows(value, axis) or 0) <= self.options.max_rows

    def add(self, like: Node, op: str, *inputs: Value | Node, **attributes: Any) -> Node:
        return self.edit.add(op, *inputs, name=f"{like.name}/batched/{op}", device=like.device, **attributes)

    def constant(self, like: Node, values: int | list[int]) -> Node:
        return self.edit.constant(values, DType.INT32, name=f"{like.name}/batched/Const", device=like.device)

    def joined(self, nodes: list[Node], slot: int, axis: int) -> Node:
        return self.add(nodes[0], "ConcatV2", *(node.inputs[slot] for node in nodes), self.constant(nodes[0], axis))

    def remark(self, reason: Reason, node: Node, count: int) -> None:
        self.context.inside(self.edit.body.name).remark(reason, node, op=node.op, count=count)


class _Sums(_Rewrite):
    """`a1 @ b1 + a2 @ b2` is `[a1 a2] @ [b1; b2]`. That is how a weight's gradient adds up over time steps."""

    def run(self) -> None:
        graph = self.edit.body.graph
        for root in nodes_of(graph, {"AddN"}):
            reader = sole_reader(graph, root)
            if self.is_free(root) and not (reader and reader.op == "AddN" and self.is_private(root)):
                terms, partial_sums = self.terms(root)
                if len(merged := self.merge(root, self.unpacked(root, terms))) < len(terms):
                    self.edit.update(root, inputs=merged, attrs=root.attrs | {"N": len(merged)})
                    for node in partial_sums:
                        self.edit.remove(node)

    def terms(self, root: Node) -> tuple[list[Value], list[Node]]:
        terms, partial_sums, stack = list[Value](), list[Node](), list(root.inputs)
        while stack:
            node = self.edit.body.graph[value := stack.pop()]
            if node.op == "AddN" and self.is_private(node):
                partial_sums.append(node)
                stack += node.inputs
            else:
                terms.append(value)
        return terms, partial_sums

    def unpacked(self, root: Node, terms: list[Value]) -> list[Value]:
        """A sum of Packs is a Pack of sums."""
        rest, groups = self.grouped(terms, {"Pack"})
        for packs in groups:
            columns = (self.merge(root, list(column)) for column in zip(*(pack.inputs for pack in packs), strict=True))
            sums = [self.add(root, "AddN", *column) for column in columns]
            rest.append(self.take_over(packs, *sums))
        return rest

    def merge(self, root: Node, terms: list[Value]) -> list[Value]:
        rest, groups = self.grouped(terms, {"MatMul", "BiasAddGrad"})
        for nodes in groups:
            operands = [self.joined(nodes, slot, axis) for slot, axis in enumerate(_summed(nodes[0]))]
            rest.append(self.take_over(nodes, *operands))
        return rest

    def take_over(self, nodes: list[Node], *inputs: Node) -> Value:
        first = self.edit.update(nodes[0], inputs=inputs)
        hazards.retire_name(self.edit, first)
        for node in nodes[1:]:
            self.edit.remove(node)
        self.remark(SUMMED, first, len(nodes))
        return first.output()

    def grouped(self, terms: list[Value], ops: set[str]) -> tuple[list[Value], list[list[Node]]]:
        """The terms that stay, and the groups of like nodes that are worth merging."""
        graph, alike = self.edit.body.graph, defaultdict[Hashable, list[Node]](list)
        for node in (graph[value] for value in terms if value.node in graph):
            if node.op in ops and self.is_private(node) and self.is_mergeable(node):
                alike[node.op, node.attrs.without("_class", *directives.NOTES)].append(node)
        groups = [nodes for nodes in alike.values() if len(nodes) >= self.options.min_count]
        taken = {node.name for nodes in groups for node in nodes}
        return [value for value in terms if value.node not in taken], groups

    def is_mergeable(self, node: Node) -> bool:
        is_matrix = node.op == "MatMul" or self.edit.body.type(node.inputs[0]).shape.rank == 2
        return node.op == "Pack" or (is_matrix and self.is_thin(node.inputs[0], _summed(node)[0]))


def _summed(node: Node) -> tuple[int, ...]:
    """The axis of each operand along which a MatMul or a BiasAddGrad adds up."""
    return (1 - node.attrs["transpose_a"], int(node.attrs["transpose_b"])) if node.op == "MatMul" else (0,)


class _Layer(NamedTuple):
    product: Node
    last: Node  # its BiasAdd, or the MatMul itself


class _Stacks(_Rewrite):
    """`x1 @ w` and `x2 @ w` are the parts of `[x1; x2] @ w`, unless one is needed to compute the other."""

    def run(self) -> None:
        graph, alike = self.edit.body.graph, defaultdict[Hashable, list[_Layer]](list)
        for node in nodes_of(graph, {"MatMul"}):
            if self.is_free(node) and not node.attrs["transpose_a"]:
                layer = _Layer(node, self.bias_after(node) or node)
                operands = (node.inputs[1], layer.last.inputs[1], node.attrs["transpose_b"])
                alike[layer.last.op, node.device, operands].append(layer)
        groups = [layers for layers in alike.values() if len(layers) >= self.options.min_count]
        groups = [layers for layers in groups if all(self.is_thin(layer.product.inputs[0]) for layer in layers)]
        for layers in _independent(self.edit.body, groups) if groups else ():
            self.stack(layers)

    def bias_after(self, product: Node) -> Node | None:
        """It comes along, since TensorFlow fuses the two."""
        reader = sole_reader(self.edit.body.graph, product)
        return reader if reader and reader.op == "BiasAdd" and self.is_private(product) else None

    def stack(self, layers: list[_Layer]) -> None:
        (first, bias), products = layers[0], [layer.product for layer in layers]
        rows = self.joined(products, 0, 0)
        whole = self.add(first, "MatMul", rows, first.inputs[1], transpose_b=first.attrs["transpose_b"])
        self.remark(STACKED, whole, len(layers))
        if bias is not first:
            whole = self.add(first, "BiasAdd", whole, bias.inputs[1])
        sizes = self.sizes(first, [product.inputs[0] for product in products])
        parts = self.add(first, "SplitV", whole, sizes, self.constant(first, 0), num_split=len(layers))
        for port, layer in enumerate(layers):
            self.edit.replace(layer.last, parts.output(port))
            if layer.last is not layer.product:
                self.edit.remove(layer.product)

    def sizes(self, like: Node, operands: list[Value]) -> Node:
        known = [rows for value in operands if (rows := self.rows(value)) is not None]
        if len(known) == len(operands):
            return self.constant(like, known)
        shapes = self.add(like, "ShapeN", *operands)
        rows_and_columns = self.add(like, "Pack", *map(shapes.output, range(len(operands))), axis=1)
        return self.add(like, "Unpack", rows_and_columns, num=2)  # its first output is the rows


def _independent(body: Body, groups: list[list[_Layer]]) -> Iterator[list[_Layer]]:
    """The groups that can all be merged without closing a cycle, and without making a fetch need more than it did.

    Sets are integers. The low bits stand for the groups, and the others for the top graph's feeds and effects.
    """
    graph, group_bits = body.graph, (1 << len(groups)) - 1
    own = {layer.last.name: 1 << n for n, layers in enumerate(groups) for layer in layers}
    if body.name is None:
        demands = sequencing.effects(body) | index.is_op(graph, families.INPUTS) | index.mask(graph, graph.feeds)
        own |= {name: 1 << n for n, name in enumerate(index.names(graph, demands), len(groups))}
    before = dict[str, int]()  # what a node needs
    through = dict[str, int]()  # what its readers come to need; a feed hides the feeds and effects behind it
    for node in index.in_order(graph, index.ancestors(graph, (layer.last.name for g in groups for layer in g))):
        found = 0
        for name in predecessors(node):
            found |= through[name]
        before[node.name] = found
        through[node.name] = (found & group_bits if node.name in graph.feeds else found) | own.get(node.name, 0)

    needs = [[before[layer.last.name] for layer in layers] for layers in groups]
    viable = sum(1 << n for n, sets in enumerate(needs) if not any(each >> n & 1 for each in sets))
    for n, sets in enumerate(needs):
        follows_only_earlier_groups = not any((each & viable) >> n for each in sets)
        if viable >> n & 1 and follows_only_earlier_groups and len({each >> len(groups) for each in sets}) == 1:
            yield groups[n]


@analysis
def _free(body: Body) -> index.Mask:
    """The nodes that do plain arithmetic in full precision, with nothing to tie them to their place."""
    graph, edges = body.graph, index.edges(body.graph)
    free = index.by_attrs(graph).map(
        lambda node: node.attrs.get("T") in (DType.FLOAT32, DType.FLOAT64) and not directives.of(node)
    )
    held = graph.feeds | (hazards.anchors(graph) & graph.ids.keys())
    free &= ~sequencing.conditional(graph) & ~index.mask(graph, held) & ~before_amplifiers(body)
    is_reference = index.by_signature(graph).map(lambda node: copies.may_be_reference(body, node))
    free[edges.target[is_reference[edges.source] | (edges.slot == index.CONTROL)]] = False
    return free
