"""What a MetaGraph tells a loader about a model's state: its saver, its initializers, who captures each variable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from google.protobuf.message import DecodeError

from passman.ir.errors import ModelError
from passman.ir.formats import references
from passman.ir.formats.containers import meta_graph_in, origin_of, shell_of, with_shell
from passman.ir.formats.meta_graph import RESTORE, SAVE
from passman.ir.graph import Signature, Value
from passman.ir.module import Module
from passman.ir.wire import schema
from passman.ir.wire.schema import Message

OBJECTS_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"  # under which a checkpoint describes the objects that were saved


def meta_graph_of(module: Module) -> Message | None:
    """A copy of the module's MetaGraph, without its nodes and functions."""
    return meta_graph_in(shell_of(origin_of(module)), origin_of(module))


def initializers(module: Module) -> list[str]:
    """The nodes that a loader runs after it has restored the checkpoint."""
    meta, graph = meta_graph_of(module), module.graph
    present = (graph.exports.get(name, name) for name in (references.initializers(meta) if meta else ()))
    return [name for name in present if name in graph]


def captures(module: Module) -> Mapping[str | None, list[tuple[str, Value]]]:
    """The parameters to which tf.saved_model.load binds each variable, by its key in the checkpoint.

    They are under None if there is no checkpoint to say which variable is which.
    """
    meta, found = meta_graph_of(module), defaultdict[str | None, list[tuple[str, Value]]](list)
    if meta is None or not meta.HasField("object_graph_def"):
        return found
    keys, described = _checkpoint_keys(module), meta.object_graph_def
    variables = {number for number, saved in enumerate(described.nodes) if saved.HasField("variable")}
    for name in sorted(module.functions.keys() & described.concrete_functions.keys()):
        bound = described.concrete_functions[name].bound_inputs  # they are the last parameters
        for number, param in zip(reversed(bound), reversed(module.functions[name].params), strict=False):
            if number in variables:
                found[keys.get(number)].append((name, param))
    return found


def with_saver(module: Module, filename: Value, saved: Value, restore: str) -> Module:
    """The module with a saver: feed `filename`, then fetch `saved` or run `restore`."""
    shell = shell_of(origin_of(module))
    meta = meta_graph_in(shell, origin_of(module))
    assert meta is not None
    saver = meta.saver_def
    saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name = str(filename), str(saved), restore
    saver.version = saver.V2
    inputs = {str(filename): filename}
    signatures = {SAVE: Signature(inputs, {str(saved): saved}), RESTORE: Signature(inputs, targets=(restore,))}
    graph = module.graph.exporting([filename.node, saved.node, restore])
    graph = graph.with_same_edges(signatures={**graph.signatures, **signatures})
    return with_shell(module.with_graphs({None: graph}), shell)


def _checkpoint_keys(module: Module) -> dict[int, str]:
    """By the number of each object, which is the same in the checkpoint as in the MetaGraph."""
    checkpoint = origin_of(module).checkpoint
    if checkpoint is None or OBJECTS_KEY not in checkpoint.keys:
        return {}
    try:
        saved = schema.message("TrackableObjectGraph").FromString(checkpoint.read(OBJECTS_KEY).numpy().item())
    except (DecodeError, TypeError, ValueError):
        raise ModelError("its description of the saved objects is damaged", file=checkpoint.files[-1]) from None
    return {number: node.attributes[0].checkpoint_key for number, node in enumerate(saved.nodes) if node.attributes}
