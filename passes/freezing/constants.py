"""Turn a variable into a constant: its value flows wherever its handle did, and the reads become ordinary ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from passman.ir import (
    ArgDef,
    Attrs,
    Editor,
    Function,
    Module,
    Node,
    Shape,
    Tensor,
    TensorType,
    Value,
    index,
    sequencing,
    variables,
)
from passman.ir.variables.handles import is_handle


def with_constants(module: Module, values: Mapping[str, Tensor]) -> Module:
    """Every variable that shares a place with one of these must be among them, and all their uses in `READS`."""
    types = defaultdict[str | None, dict[Value, TensorType]](dict)
    for name, tensor in values.items():
        for function, value in variables.find(module)[name].places:
            earlier = types[function].get(value, tensor.type)
            types[function][value] = TensorType(tensor.dtype, earlier.shape.join(tensor.type.shape))

    def visit(edit: Editor) -> None:
        graph, held = edit.body.graph, types[edit.body.name]
        touched = {name for value in held for name in (value.node, *(user.name for user in index.users(graph, value)))}
        for node in map(graph.__getitem__, sorted(touched)):
            if edit.body.name is None and node.name in values:
                kept = {name: node.attrs[name] for name in ("_class",) if name in node.attrs}
                tensor = values[node.name]
                edit.update(node, op="Const", attrs=kept | {"dtype": tensor.dtype, "value": tensor})
            elif node.op in READS and node.inputs[0] in held:
                READS[node.op](edit, node, held[node.inputs[0]])
            else:
                _retype(edit, node, held)

    module = module.rewrite(visit)
    return module.with_functions(
        _retyped(module.functions[name], held) for name, held in types.items() if name and held
    )


def _read(edit: Editor, node: Node, held: TensorType) -> None:
    edit.update(node, op="Identity", T=held.dtype)


def _gather(edit: Editor, node: Node, held: TensorType) -> None:
    axis = edit.constant(node.attrs["batch_dims"], name=f"{node.name}/axis", controls=_in_frame(edit, node))
    edit.update(node, op="GatherV2", inputs=(*node.inputs, axis), Tparams=held.dtype, Taxis=edit.dtype(axis))


def _gather_nd(edit: Editor, node: Node, held: TensorType) -> None:
    edit.update(node, op="GatherNd", Tparams=held.dtype)


def _shape(edit: Editor, node: Node, held: TensorType) -> None:
    edit.update(node, op="Shape", T=held.dtype)


def _is_initialized(edit: Editor, node: Node, held: TensorType) -> None:
    anchor = edit.add("Identity", node.inputs[0], name=f"{node.name}/anchor", T=held.dtype)  # it may be in a branch
    true = Tensor.of(True)
    edit.update(node, op="Const", inputs=(), controls=(*node.controls, anchor), dtype=true.dtype, value=true)


def _nothing(edit: Editor, node: Node, held: TensorType) -> None:
    edit.update(node, op="NoOp", inputs=(), attrs=Attrs())


READS: Mapping[str, Callable[[Editor, Node, TensorType], None]] = {
    "ReadVariableOp": _read,
    "ResourceGather": _gather,
    "ResourceGatherNd": _gather_nd,
    "VariableShape": _shape,
    "VarIsInitializedOp": _is_initialized,
    "IsVariableInitialized": _is_initialized,
    "DisableCopyOnRead": _nothing,
}


def _in_frame(edit: Editor, node: Node) -> list[str]:
    """What a constant must wait for to be in the same Switch/Merge loop as a read."""
    graph = edit.body.graph
    return [node.inputs[0].node] if sequencing.conditional(graph)[graph.ids[node.name]] else []


def _retype(edit: Editor, node: Node, held: Mapping[Value, TensorType]) -> None:
    """Change the dtypes of a node that hands handles on."""
    definition, ports = edit.body.module.op(node.op), edit.body.ports(node)
    assert definition
    assert ports
    outputs = [node.output(port) for port in range(len(ports.outputs))]
    changes: dict[str, Any] = {}
    for args, side, values in [
        (definition.inputs, ports.inputs, node.inputs),
        (definition.outputs, ports.outputs, outputs),
    ]:
        by_name = {arg.name: arg for arg in args}
        for port, value in zip(side, values, strict=True):
            arg = by_name[port.arg]
            if value in held and is_handle(port) and arg.type_list_attr:
                dtypes = list(changes.get(arg.type_list_attr) or node.attrs[arg.type_list_attr])
                dtypes[port.position] = held[value].dtype
                changes[arg.type_list_attr] = tuple(dtypes)
            elif value in held and is_handle(port) and arg.type_attr:
                changes[arg.type_attr] = held[value].dtype
    if changes or node.op in edit.body.module.functions:
        op = node.op.removeprefix("Ref") if any(port.is_ref for port in ports.inputs) else node.op
        edit.update(node, op=op, attrs=_with_true_hints(node, outputs, held) | changes)


def _with_true_hints(node: Node, outputs: list[Value], held: Mapping[Value, TensorType]) -> Attrs:
    """A handle is a scalar, so the shapes that were recorded for it are wrong for the value."""
    values = node.attrs.without("_handle_dtypes", "_handle_shapes")
    for name in ("_output_shapes", "output_shapes"):
        if len(values.get(name, ())) == len(outputs) > 0:
            values |= {name: _shapes(outputs, values[name], held)}
    if slots := values.get("_read_only_resource_inputs"):
        kept = tuple(slot for slot in slots if slot < len(node.inputs) and node.inputs[slot] not in held)
        values |= {"_read_only_resource_inputs": kept}
    return values


def _retyped(function: Function, held: Mapping[Value, TensorType]) -> Function:
    def retyped(args: tuple[ArgDef, ...], values: tuple[Value, ...]) -> tuple[ArgDef, ...]:
        return tuple(
            attrs.evolve(a, dtype=held[v].dtype) if v in held else a for a, v in zip(args, values, strict=True)
        )

    old, values = function.definition, function.attrs
    new = attrs.evolve(old, inputs=retyped(old.inputs, function.params), outputs=retyped(old.outputs, function.results))
    if len(values.get("_input_shapes", ())) == len(function.params):
        values |= {"_input_shapes": _shapes(function.params, values["_input_shapes"], held)}
    return attrs.evolve(function, definition=new, attrs=values)


def _shapes(values: Sequence[Value], old: Sequence[Shape], held: Mapping[Value, TensorType]) -> tuple[Shape, ...]:
    return tuple(held[value].shape if value in held else shape for value, shape in zip(values, old, strict=True))
