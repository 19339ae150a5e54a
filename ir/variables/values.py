"""Read a variable's value, replace it, or add a variable. Writing the module then writes the checkpoint."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy.typing as npt

from passman.ir import calls, index
from passman.ir.checkpoints import Checkpoint, slices
from passman.ir.dataflow.copies import source
from passman.ir.editor import Editor
from passman.ir.errors import ModelError, suggest
from passman.ir.formats import objects, trimming
from passman.ir.formats.containers import origin_of, with_checkpoint
from passman.ir.formats.meta_graph import RESTORE, SAVE
from passman.ir.graph import Node, Value
from passman.ir.module import Module
from passman.ir.tensor import Tensor
from passman.ir.types import DType, Shape
from passman.ir.variables.finding import Entry, Variable, entries, find


def value(module: Module, name: str) -> Tensor | None:
    """What a variable holds once the model is loaded, or None if the model's files do not say.

    That is its value in the checkpoint. One that no saver restores has its initial value, if that is a constant.
    """
    variable, checkpoint = _variable(module, name), origin_of(module).checkpoint
    if not is_known(module, variable):
        return None
    if checkpoint is None or variable.entry is None:
        return _initial_value(module, variable)
    tensor = slices.part_of(checkpoint.read(variable.entry.key), _extents(variable, variable.entry))
    _check_fits(variable, tensor, "its checkpoint holds")
    return tensor


def is_known(module: Module, variable: Variable) -> bool:
    """Whether `value` has an answer. This reads no weights."""
    if variable.restores:
        is_plain = variable.type.dtype not in (DType.RESOURCE, DType.VARIANT)
        return is_plain and variable.entry is not None and origin_of(module).checkpoint is not None
    return _initial_value(module, variable) is not None


def with_value(module: Module, name: str, values: Tensor | npt.ArrayLike) -> Module:
    """The module with another value in its checkpoint. It must fit the variable's dtype and shape."""
    variable, checkpoint = _variable(module, name), origin_of(module).checkpoint
    if checkpoint is None or variable.entry is None:
        raise ModelError("no checkpoint holds this variable, so it cannot be given a value", node=name)
    tensor = values if isinstance(values, Tensor) else Tensor.of(values, variable.type.dtype)
    _check_fits(variable, tensor, "the new value is")
    if where := _extents(variable, variable.entry):
        tensor = slices.with_part(checkpoint.read(variable.entry.key), where, tensor)
    return with_checkpoint(module, checkpoint.with_tensors({variable.entry.key: tensor}))


def with_new_variable(module: Module, name: str, values: Tensor | npt.ArrayLike) -> Module:
    """The module with a `VarHandleOp` of this name in its top graph, which the model's saver restores and saves."""
    origin, tensor = origin_of(module), values if isinstance(values, Tensor) else Tensor.of(values)
    if not origin.form.has_checkpoint or (origin.checkpoint is None and RESTORE in module.graph.signatures):
        raise ModelError("the model has no checkpoint in which to keep a new variable", node=name)
    if trimming.has_object_graph(module):
        raise ModelError("tf.saved_model.load would not know a new variable; run `freeze` or `cut` first", node=name)
    if name in module.graph:
        raise ModelError("this name is already in use", node=name)
    checkpoint = origin.checkpoint or Checkpoint()
    taken = checkpoint.keys | {module.graph[other].attrs.get("shared_name") for other in find(module)}
    key = next(key for key in itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1))) if key not in taken)

    edit = module.body().edit()
    handle = edit.add("VarHandleOp", name=name, dtype=tensor.dtype, shape=Shape(tensor.shape), shared_name=key)
    module = edit.finish()
    module = _with_restore(_with_save(module, handle, key), handle, key)
    return with_checkpoint(module, checkpoint.with_tensors({key: tensor}))


def set_entries(edit: Editor, node: Node, listed: list[Entry], saved: list[Value] | None = None) -> Node:
    """Make a RestoreV2 or SaveV2 node list other entries. The caller sees to its `dtypes` if it restores."""
    texts = ([text.encode(errors="surrogateescape") for text in column] for column in zip(*listed, strict=True))
    names, specs = (
        edit.constant(column, DType.STRING, name=f"{node.name}/list", device=node.device) for column in texts
    )
    dtypes = {"dtypes": tuple(map(edit.dtype, saved))} if saved else {}
    values = node.attrs.without("_output_shapes")
    return edit.update(node, inputs=(node.inputs[0], names, specs, *(saved or ())), attrs=values, **dtypes)


def _with_save(module: Module, handle: Node, key: str) -> Module:
    found = next(_save_nodes(module), None)
    if found is None:
        return _with_new_saver(module, handle, key)
    function, save, listed = found
    edit = module.body(function).edit()
    opened = handle if function is None else edit.add("VarHandleOp", **handle.attrs)  # the shared name finds it
    read = edit.add("ReadVariableOp", opened, dtype=handle.attrs["dtype"])
    set_entries(edit, save, [*listed, Entry(key, "")], [*save.inputs[3:], read.output()])
    return edit.finish()


def _save_nodes(module: Module) -> Iterator[tuple[str | None, Node, list[Entry]]]:
    graph = module.graph
    roots = graph.signatures[SAVE].roots if SAVE in graph.signatures else ()
    top = [graph[name] for name in index.names(graph, index.ancestors(graph, roots))]
    functions = sorted(calls.reachable(module, (name for node in top for name in calls.callees(module, node))))
    for function in (None, *functions):
        for node in (node for node in (module.body(function) if function else top) if node.op == "SaveV2"):
            if listed := entries(module.body(function).graph, node):
                yield function, node, listed


def _with_new_saver(module: Module, handle: Node, key: str) -> Module:
    if RESTORE in module.graph.signatures:
        raise ModelError("the model's saver is of a kind that passman cannot add to", node=handle.name)
    edit = module.body().edit()
    filename = edit.add("PlaceholderWithDefault", edit.constant("model"), name="save/filename", shape=Shape(()))
    read = edit.add("ReadVariableOp", handle, dtype=handle.attrs["dtype"])
    save = edit.add("SaveV2", filename, edit.constant([key]), edit.constant([""]), read, name="save/SaveV2")
    saved = edit.add("Identity", filename, name="save/saved", controls=[save])
    restore = edit.add("NoOp", name="save/restore_all")
    return objects.with_saver(edit.finish(), filename.output(), saved.output(), restore.name)


def _with_restore(module: Module, handle: Node, key: str) -> Module:
    edit, signature = module.body().edit(), module.graph.signatures[RESTORE]
    [filename], [restore] = signature.inputs.values(), signature.targets
    lists = (edit.constant([text], name=f"{handle.name}/list") for text in (key, ""))
    stored = edit.add("RestoreV2", filename, *lists, name=f"{handle.name}/RestoreV2", dtypes=[handle.attrs["dtype"]])
    assign = edit.add("AssignVariableOp", handle, stored, name=f"{handle.name}/restore")
    edit.update(restore, controls=(*edit.node(restore).controls, assign))
    return edit.finish()


def _variable(module: Module, name: str) -> Variable:
    if name not in find(module):
        raise ModelError(f"there is no variable {name!r}{suggest(name, find(module))}")
    return find(module)[name]


def _initial_value(module: Module, variable: Variable) -> Tensor | None:
    if variable.initializer is None:
        return None
    node = module.graph[source(module.graph, variable.initializer.node.inputs[1])]
    tensor = node.attrs.get("value") if node.op == "Const" and node.name not in module.graph.feeds else None
    return tensor if isinstance(tensor, Tensor) else None


def _extents(variable: Variable, entry: Entry) -> slices.Extents:
    try:
        return slices.parse(entry.slice)
    except ValueError:
        raise ModelError(f"it is restored from the malformed slice {entry.slice!r}", node=variable.name) from None


def _check_fits(variable: Variable, tensor: Tensor, subject: str) -> None:
    if tensor.dtype is not variable.type.dtype or not variable.type.shape.is_compatible(tensor.type.shape):
        raise ModelError(f"it is a {variable.type}, but {subject} a {tensor.type}", node=variable.name)
