"""Every place outside the graphs where a MetaGraph names a node."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, MutableSequence
from typing import Any, TypeAlias

from google.protobuf import empty_pb2
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from passman.ir.graph import Value
from passman.ir.wire import schema
from passman.ir.wire.schema import Message

# Takes the function, or None for the top graph, and a node's name. Gives the name to write.
Rename: TypeAlias = Callable[[str | None, str], str]

_NAME_FIELDS = {
    "TensorInfo": ("name",),
    "CooSparse": ("values_tensor_name", "indices_tensor_name", "dense_shape_tensor_name"),
    "NodeList": ("value",),
    "SaverDef": ("filename_tensor_name", "save_tensor_name", "restore_op_name"),
    "VariableDef": ("variable_name", "initial_value_name", "initializer_name", "snapshot_name"),
    "QueueRunnerDef": ("queue_name", "enqueue_op_name", "close_op_name", "cancel_op_name"),
    "CondContextDef": ("pred_name", "pivot_name"),
    "WhileContextDef": (
        *("pivot_name", "pivot_for_pred_name", "pivot_for_body_name"),
        *("loop_exit_names", "loop_enter_names", "maximum_iterations_name"),
    ),
    "SavedConstant": ("operation",),
    "CapturedTensor": ("name",),
}
_COLLECTIONS = {
    "savers": "SaverDef",
    "queue_runners": "QueueRunnerDef",
    "cond_context": "CondContextDef",
    "while_context": "WhileContextDef",
    "global_step": "VariableDef",
}
INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_MAX_DEPTH = 8  # of messages inside a collection of unknown type


def rename_all(meta: Message, rename: Rename, alive: Container[str] | None = None) -> None:
    """Pass every reference through `rename`. Control-flow contexts also forget the members that are not `alive`."""
    for part in (meta.saver_def, *meta.signature_def.values(), *meta.asset_file_def):
        _rename(part, rename, alive)
    for saved in meta.object_graph_def.nodes:
        if saved.WhichOneof("kind") in ("constant", "captured_tensor"):
            _rename(getattr(saved, saved.WhichOneof("kind")), rename, alive)
    for key, collection in meta.collection_def.items():
        _rename(collection.node_list, rename, alive)
        if kind := _type_of(key):
            for position, data in enumerate(collection.bytes_list.value):
                collection.bytes_list.value[position] = _rename_packed(kind, data, rename, alive)
        for packed in collection.any_list.value:
            if packed.type_url.endswith("/tensorflow.AssetFileDef"):
                packed.value = _rename_packed("AssetFileDef", packed.value, rename, alive)


def possible_names(meta: Message) -> Iterator[str]:
    """The strings inside collections of unknown type. Any of them may name a node."""
    for key, collection in meta.collection_def.items():
        unknown = [packed.value for packed in collection.any_list.value if "AssetFileDef" not in packed.type_url]
        for data in (*unknown, *(() if _type_of(key) else collection.bytes_list.value)):
            yield from (Value.parse(text.decode(errors="replace")).node for text in _strings(data, _MAX_DEPTH))


def asset_tensors(meta: Message) -> list[str]:
    """The tensors that a loader feeds with the paths of assets."""
    assets = list(meta.asset_file_def)
    for collection in meta.collection_def.values():
        packed = (
            item.value for item in collection.any_list.value if item.type_url.endswith("/tensorflow.AssetFileDef")
        )
        assets += map(schema.message("AssetFileDef").FromString, packed)
    return sorted({asset.tensor_info.name for asset in assets})


def initializers(meta: Message) -> list[str]:
    """The nodes that set up tables and the like once the checkpoint is restored."""
    listed = (meta.collection_def[key].node_list for key in INIT_COLLECTIONS if key in meta.collection_def)
    texts = [text for nodes in listed for text in nodes.value]
    if INIT_SIGNATURE in meta.signature_def:
        texts += (info.name for info in meta.signature_def[INIT_SIGNATURE].outputs.values())
    return sorted({Value.parse(text).node for text in texts})


def named_nodes(meta: Message) -> set[str]:
    """The nodes of the top graph that the MetaGraph names, or may."""
    named = set(possible_names(meta))

    def note(function: str | None, node: str) -> str:
        named.update([node] if function is None else [])
        return node

    rename_all(meta, note)
    return named


def items_of(meta: Message, key: str) -> tuple[MutableSequence[Any], list[list[str]]]:
    """The items of a collection of known type, and the nodes that each names. A variable's own node is first."""
    collection, kind = meta.collection_def[key], _type_of(key)
    if collection.HasField("node_list"):
        return collection.node_list.value, [[Value.parse(text).node] for text in collection.node_list.value]
    if kind is None:
        return [], []
    return collection.bytes_list.value, [_names_in(kind, data) for data in collection.bytes_list.value]


def lists_variables(collection: str) -> bool:
    return _type_of(collection) == "VariableDef"


def _names_in(kind: str, data: bytes) -> list[str]:
    names: list[str] = []

    def note(function: str | None, node: str) -> str:
        names.append(node)
        return node

    _rename_packed(kind, data, note, None)
    return names


def _type_of(collection: str) -> str | None:
    return "VariableDef" if collection.endswith("variables") else _COLLECTIONS.get(collection)


def _rename_packed(kind: str, data: bytes, rename: Rename, alive: Container[str] | None) -> bytes:
    try:
        message, before = (schema.message(kind).FromString(data) for _ in range(2))
    except DecodeError:
        return data  # the collection has a usual name, but not the usual content
    _rename(message, rename, alive)
    return data if message == before else bytes(message.SerializeToString(deterministic=True))


def _rename(message: Message, rename: Rename, alive: Container[str] | None) -> None:
    kind = message.DESCRIPTOR.name
    function = message.concrete_function if kind == "CapturedTensor" else None

    def renamed(text: str) -> str:
        node = Value.parse(text).node
        return rename(function, node) + text[len(node) :]

    if kind == "ValuesDef" and alive is not None:
        _forget_the_dead(message, alive)
    for field, value in message.ListFields():
        if field.name in _NAME_FIELDS.get(kind, ()):
            if isinstance(value, str):
                setattr(message, field.name, renamed(value))
            else:
                value[:] = [renamed(text) for text in value]
        elif field.message_type and kind != "ValuesDef":
            is_map = field.message_type.GetOptions().map_entry
            for child in value.values() if is_map else [value] if hasattr(value, "DESCRIPTOR") else value:
                if hasattr(child, "DESCRIPTOR"):
                    _rename(child, rename, alive)


def _forget_the_dead(members: Message, alive: Container[str]) -> None:
    members.values[:] = [text for text in members.values if Value.parse(text).node in alive]
    for outer, inner in list(members.external_values.items()):
        if Value.parse(outer).node not in alive or Value.parse(inner).node not in alive:
            del members.external_values[outer]


def _strings(data: bytes, depth: int) -> Iterator[bytes]:
    yield data
    with contextlib.suppress(DecodeError):
        message = empty_pb2.Empty.FromString(data if depth else b"")
        for field in UnknownFieldSet(message):  # type: ignore[attr-defined]
            if isinstance(field.data, bytes):
                yield from _strings(field.data, depth - 1)
