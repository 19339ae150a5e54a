"""What a model loses on its way into a smaller container. Weights and assets must not be lost; the rest is reported."""

from __future__ import annotations

from collections.abc import Iterator

from passman.ir import index, steps
from passman.ir.errors import UsageError
from passman.ir.formats import objects
from passman.ir.formats.companions import companions
from passman.ir.formats.containers import Container, Form, meta_graph_in, origin_of, shell_of
from passman.ir.formats.meta_graph import ASSETS, RESTORE
from passman.ir.graph import Node
from passman.ir.module import Module
from passman.ir.traits.families import VARIABLES
from passman.ir.types import DType
from passman.ir.wire.schema import Message

_MOST_LISTED = 8


def check_nothing_is_lost(module: Module, form: Form, output: str) -> None:
    """Raise `UsageError` if a model in this form would lack weights or assets that it needs and has now."""
    origin = origin_of(module)
    if origin.is_folder and not form.is_folder and ASSETS in module.graph.signatures:
        raise UsageError(f"{output}: one file has no place for the model's assets; write a folder")
    if origin.checkpoint is None or not _has_state(module):
        return
    if not form.has_checkpoint:
        advice = "write a folder or a .meta file, or make them constants with `--pipeline inference`"
        raise UsageError(f"{output}: this file has no place for the weights in the model's checkpoint; {advice}")
    if origin.checkpoint.is_v1 and form.is_folder and not origin.is_folder:
        raise UsageError(f"{output}: a SavedModel cannot hold the model's checkpoint, which is in the V1 format")


def _has_state(module: Module) -> bool:
    return any(_holds_saved_state(node) for body in module.bodies() for node in index.by_signature(body.graph).values)


def left_behind(module: Module, form: Form) -> Iterator[str]:
    """Sentences on what a model in this form lacks, and what its user must do instead."""
    origin = origin_of(module)
    shell = shell_of(origin)
    meta = meta_graph_in(shell, origin)
    if form.is_folder and origin.checkpoint is None and RESTORE in module.graph.signatures and _has_state(module):
        yield "The model has variables, but no checkpoint came with the input, so this SavedModel has none."
    if form.is_folder and not origin.is_folder and ASSETS in module.graph.signatures:
        yield "The model has assets, but the input is a single file, so this SavedModel has none."
    if origin.path and origin.is_folder and not form.is_folder:
        files = (path.relative_to(origin.path) for path in companions(origin.path) if path.is_file())
        if others := [file.as_posix() for file in files if file.parts[0] != "variables"]:
            yield f"These files stay in the SavedModel: {_listed(others)}."
    if origin.form.container is Container.SAVED_MODEL is not form.container and len(shell.meta_graphs) > 1:
        yield "The SavedModel's other MetaGraphs stay behind."
    if meta is not None and form.container is Container.GRAPH_DEF:
        yield from _without_meta_graph(module, meta, form)


def _without_meta_graph(module: Module, meta: Message, form: Form) -> Iterator[str]:
    kind = "The text" if form.is_ir else "A GraphDef"
    if meta.collection_def:
        yield f"{kind} holds no collections, so these stay behind: {_listed(sorted(meta.collection_def))}."
    if meta.HasField("object_graph_def"):
        yield f"{kind} holds no object graph, which is what tf.saved_model.load rebuilds a model from."
    unnamed = {} if form.is_ir else steps.public_signatures(module.graph)
    for name, signature in unnamed.items():
        feeds, fetches = (_listed(list(map(str, side.values()))) for side in (signature.inputs, signature.outputs))
        yield f"{kind} holds no signatures. For {name}, feed {feeds or 'nothing'} and fetch {fetches or 'nothing'}."
    if busy := [name for name in objects.initializers(module) if index.ancestors(module.graph, [name]).sum() > 1]:
        yield f"No loader will set up the model's tables: run {_listed(busy)} once, before the first request."


def _holds_saved_state(node: Node) -> bool:
    """TensorFlow 2 restores one string, which describes the objects, even where there is no state."""
    is_restore = node.op in steps.CHECKPOINT_OPS and node.op.startswith("Restore")
    return node.op in VARIABLES or (is_restore and node.attrs.get("dtypes") != (DType.STRING,))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
