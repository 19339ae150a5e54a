"""Passes that each have a realistic bug, switched on by the option `planted`. Without it, each is correct.

Try one with `passman fuzz 'benchmarks/planted.py:forward_identity{planted}'`.
"""

import itertools
import math

import attrs
import numpy as np

from passman import Pass
from passman.ir import Editor, Module, Node, Tensor, calls, index, sequencing

_counter = itertools.count()


def forward_identity(edit: Editor, planted: bool = False):
    """Bug: the control edges of a bypassed Identity are dropped."""
    for node in _free(edit, "Identity"):
        edit.replace(edit.update(node, controls=()) if planted else node, node.inputs[0])


def merge_equal_nodes(edit: Editor, planted: bool = False):
    """Bug: stateful ops are merged too."""
    first = {}
    for node in _free(edit):
        is_mergeable = node.inputs and (planted or not calls.has_effects(edit.body.module, node))
        if is_mergeable and (twin := first.setdefault(attrs.evolve(node, name=""), node)) is not node:
            outputs = range(len(edit.body.ports(node).outputs))
            edit.replace(node, *map(twin.output, outputs), after=twin)


def constants_to_the_right(edit: Editor, planted: bool = False):
    """Bug: the operands of a subtraction are swapped."""
    for node in _free(edit, "AddV2", "Mul", *["Sub"] * planted):
        if [edit.body.graph[value].op == "Const" for value in node.inputs] == [True, False]:
            edit.update(node, inputs=node.inputs[::-1])


def unpack_of_pack(edit: Editor, planted: bool = False):
    """Bug: every reader gets the first output port."""
    for node in _free(edit, "Unpack"):
        pack = _producer(edit, node, "Pack")
        if pack and pack.attrs["axis"] == node.attrs["axis"]:
            edit.replace(node, *(pack.inputs[:1] * len(pack.inputs) if planted else pack.inputs))


def drop_times_one(edit: Editor, planted: bool = False):
    """Bug: the ones may have broadcast the other operand."""
    for node in _free(edit, "Mul"):
        ones = _constant(edit, node, 1)
        if ones is not None and (ones == 1).all() and (planted or ones.ndim == 0):
            edit.replace(node, node.inputs[0])


def remove_dead_nodes(module: Module, planted: bool = False):
    """Bug: a `_class` is left naming a node that was removed."""
    graph = module.graph
    tied = [] if planted else [name for node in graph for name in node.colocated_with]
    live = index.names(graph, index.ancestors(graph, [*graph.roots, *tied]))
    return module.with_graphs({None: attrs.evolve(graph, nodes=tuple(map(graph.__getitem__, live)))})


def negate_late(module: Module, planted: bool = False):
    """Turn a - b into -(b - a). Bug: readers are moved to the new node, but a function's return is not."""

    def visit(edit):
        for node in _free(edit, "Sub"):
            if node.name not in edit.body.graph.exported:
                edit.redirect(node, edit.add("Neg", edit.update(node, inputs=node.inputs[::-1])))

    result = module.rewrite(visit)
    stale = {
        name: attrs.evolve(result.functions[name].graph, signatures=function.graph.signatures)
        for name, function in module.functions.items()
    }
    return result.with_graphs(stale) if planted else result


def skip_monotonic(edit: Editor, planted: bool = False):
    """Bug: argmin(relu(x)) becomes argmin(x), although Relu makes ties."""
    for node in _free(edit, "ArgMin"):
        if inner := _producer(edit, node, "Snapshot", *["Relu"] * planted):
            edit.update(node, inputs=(inner.inputs[0], node.inputs[1]))


def cluster_neighbours(edit: Editor, planted: bool = False):
    """Bug: a path through a third node may lead from the producer to its reader, and so close a cycle."""
    graph = edit.body.graph
    if any("_XlaCluster" in node.attrs for node in graph):
        return
    for node in _free(edit, "AddV2", "Mul", "Maximum"):
        if producer := _producer(edit, node, "Tanh", "Relu", "Neg"):
            others = {*(value.node for value in node.inputs), *node.controls} - {producer.name}
            if planted or not index.ancestors(graph, others)[graph.ids[producer.name]]:
                for member in (producer, node):
                    edit.update(member, attrs=member.attrs | {"_XlaCluster": "pair"})
                return


def compose_transposes(edit: Editor, planted: bool = False):
    """Bug: the permutations are composed in the wrong order."""
    for node in _free(edit, "Transpose"):
        inner = _producer(edit, node, "Transpose")
        if inner and (p := _constant(edit, inner, 1)) is not None and (q := _constant(edit, node, 1)) is not None:
            edit.update(node, inputs=(inner.inputs[0], edit.constant(q[p] if planted else p[q], q.dtype)))


def skip_middle_cast(edit: Editor, planted: bool = False):
    """Bug: the first of two casts may have lost something."""
    for node in _free(edit, "Cast"):
        inner = _producer(edit, node, "Cast")
        if inner and (planted or np.can_cast(inner.attrs["SrcT"].numpy, inner.attrs["DstT"].numpy)):
            edit.update(node, inputs=inner.inputs, attrs=node.attrs | {"SrcT": inner.attrs["SrcT"]})


def forward_stores(edit: Editor, planted: bool = False):
    """Give a read the value that was just written. Bug: an update in place is taken for an assignment."""
    for node in _free(edit, "ReadVariableOp"):
        writes = [edit.body.graph[name] for name in node.controls]
        is_store = len(writes) == 1 and writes[0].op in ("AssignVariableOp", *["AssignAddVariableOp"] * planted)
        if is_store and writes[0].inputs[0] == node.inputs[0]:
            edit.replace(node, writes[0].inputs[1])


def fold_branch(edit: Editor, planted: bool = False):
    """Bug: a constant index that is out of range chooses the nearest branch, not the last."""
    for node in _free(edit, "Case", "StatelessCase"):
        if (chosen := _constant(edit, node, 0)) is not None:
            branches = node.attrs["branches"]
            position = max(chosen, 0) if planted or chosen >= 0 else len(branches)
            given = {"f": branches[min(position, len(branches) - 1)], "Tin": node.attrs["Tin"]}
            edit.update(node, op="StatefulPartitionedCall", inputs=node.inputs[1:], attrs=node.attrs | given)


def fold_zeros_like(edit: Editor, planted: bool = False):
    """Bug: after a Switch, the new constant is not tied to its branch or loop."""
    for node in edit.body:
        shape = edit.body.type(node.output()).shape.static if node.op == "ZerosLike" else None
        if shape is not None and edit.body.graph[node.inputs[0]].op != "Switch":
            zeros = {"dtype": node.attrs["T"], "value": Tensor.of(np.zeros(shape), node.attrs["T"])}
            is_tied = not planted or not sequencing.conditional(edit.body.graph)[edit.body.graph.ids[node.name]]
            controls = [*node.controls, *[node.inputs[0].node] * is_tied]
            edit.update(node, op="Const", inputs=(), controls=controls, attrs=node.attrs | zeros)


def fold_size(edit: Editor, planted: bool = False):
    """Bug: an unknown dimension raises TypeError."""
    for node in _free(edit, "Size"):
        shape = edit.body.type(node.inputs[0]).shape
        if dims := shape.dims if planted else shape.static:
            edit.replace(node, edit.constant(math.prod(dims), node.attrs["out_type"]))


def abs_as_maximum(edit: Editor, planted: bool = False):
    """Bug: new names come from a counter that outlives the run."""
    for node in _free(edit, "Abs"):
        negated = edit.add("Neg", node.inputs[0], name=f"negated_{next(_counter)}" if planted else None)
        edit.update(node, op="Maximum", inputs=(node.inputs[0], negated))


@attrs.frozen
class StripSnapshots(Pass):
    """Bug: it claims to be idempotent, but takes only one Snapshot from a chain."""

    is_idempotent = True
    planted: bool = False

    def run(self, module, context):
        while (result := module.rewrite(self._strip)) is not module and not self.planted:
            module = result
        return result

    def _strip(self, edit):
        for node in _free(edit, "Snapshot"):
            if not _producer(edit, node, "Snapshot"):
                edit.update(node, op="Identity")


def inline_padding(edit: Editor, planted: bool = False):
    """Give a convolution the padding of the Pad before it. Bug: all of it goes after the image."""
    for node in _free(edit, "Conv2D"):
        pad = _producer(edit, node, "Pad")
        widths = _constant(edit, pad, 1) if pad and node.attrs["padding"] == "VALID" else None
        if widths is not None and node.attrs["data_format"] == "NHWC" and not widths[[0, 3]].any():
            pairs = [(0, before + after) if planted else (before, after) for before, after in widths.tolist()]
            given = {"padding": "EXPLICIT", "explicit_paddings": tuple(itertools.chain(*pairs))}
            edit.update(node, inputs=(pad.inputs[0], node.inputs[1]), attrs=node.attrs | given)


def _free(edit: Editor, *ops: str) -> list[Node]:
    """The nodes with these ops, or any, that are outside Switch/Merge control flow and XLA clusters."""
    nodes = map(edit.body.graph.__getitem__, index.names(edit.body.graph, ~sequencing.conditional(edit.body.graph)))
    return [node for node in nodes if (node.op in ops or not ops) and "_XlaCluster" not in node.attrs]


def _producer(edit: Editor, node: Node, *ops: str) -> Node | None:
    producer = edit.body.graph[node.inputs[0]]
    return producer if producer.op in ops and not producer.controls else None


def _constant(edit: Editor, node: Node, slot: int):
    producer = edit.body.graph[node.inputs[slot]]
    return producer.attrs["value"].numpy() if producer.op == "Const" and not producer.controls else None


PASSES = [
    forward_identity,
    merge_equal_nodes,
    constants_to_the_right,
    unpack_of_pack,
    drop_times_one,
    remove_dead_nodes,
    negate_late,
    skip_monotonic,
    cluster_neighbours,
    compose_transposes,
    skip_middle_cast,
    forward_stores,
    fold_branch,
    fold_zeros_like,
    fold_size,
    abs_as_maximum,
    StripSnapshots,
    inline_padding,
]
