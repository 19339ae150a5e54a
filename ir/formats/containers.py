"""The three messages that hold a model, to and from a module, with nothing lost."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import attrs
from google.protobuf.message import DecodeError, EncodeError

from passman.ir import index
from passman.ir.checkpoints import Checkpoint
from passman.ir.errors import ModelError
from passman.ir.formats import graph_def, meta_graph
from passman.ir.graph import Node, Signature
from passman.ir.module import Module
from passman.ir.ops import OpDef
from passman.ir.origins import PRODUCER, Origin, producer_of
from passman.ir.tensor import Tensor
from passman.ir.wire import schema
from passman.ir.wire.schema import Message
from passman.ir.wire.weights import Chunks, Weights

MAX_MESSAGE_BYTES = 2**31 - 1
DAMAGED = "it is damaged, or its messages nest more than 100 deep"
_TOO_LARGE = "the result is larger than the 2 GB that a protocol buffer can hold; keep weights in variables"


class Container(enum.Enum):
    GRAPH_DEF = "GraphDef"
    META_GRAPH = "MetaGraphDef"
    SAVED_MODEL = "SavedModel"


@attrs.frozen
class Form:
    """How a model is stored."""

    container: Container = Container.GRAPH_DEF
    is_text: bool = False
    is_gzip: bool = False
    is_ir: bool = False  # passman's own text form, which holds the graphs and nothing around them
    is_lone: bool = False  # a SavedModel's message in a file of another name, with no folder around it

    @property
    def is_folder(self) -> bool:
        return self.container is Container.SAVED_MODEL and not self.is_lone

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is a place for one: in the folder, or beside a MetaGraph's file."""
        return self.is_folder or self.container is Container.META_GRAPH


@attrs.frozen
class ModuleOrigin(Origin):
    form: Form
    shell: bytes  # the container without the module's nodes and functions
    position: int = 0  # of the module's MetaGraph in a SavedModel
    signatures: Mapping[str, Signature] = attrs.Factory(dict)
    path: Path | None = None  # the file, or a SavedModel's folder
    is_folder: bool = False
    checkpoint: Checkpoint | None = None
    name: str = ""  # of a single file, as it was given: `path` has its links resolved


def origin_of(module: Module) -> ModuleOrigin:
    if isinstance(module.origin, ModuleOrigin):
        return module.origin
    return bare_origin(producer_of(module))


def bare_origin(producer: int = PRODUCER) -> ModuleOrigin:
    """The origin of a module that no TensorFlow file surrounds."""
    shell = schema.shallow("GraphDef")(versions={"producer": producer}).SerializeToString()
    return ModuleOrigin(Form(), shell, producer=producer)


def shell_of(origin: ModuleOrigin) -> Message:
    """A fresh copy of what surrounds the module's graphs."""
    return schema.shallow(origin.form.container.value).FromString(origin.shell)


def meta_graph_in(shell: Message, origin: ModuleOrigin) -> Message | None:
    """The part of a shell that describes the module. A GraphDef has none."""
    if origin.form.container is Container.SAVED_MODEL:
        return shell.meta_graphs[origin.position]
    return shell if origin.form.container is Container.META_GRAPH else None


def with_shell(module: Module, shell: Message) -> Module:
    return attrs.evolve(module, origin=attrs.evolve(origin_of(module), shell=shell.SerializeToString()))


def with_checkpoint(module: Module, checkpoint: Checkpoint | None) -> Module:
    return attrs.evolve(module, origin=attrs.evolve(origin_of(module), checkpoint=checkpoint))


def from_bytes(
    data: bytes,
    container: Container = Container.GRAPH_DEF,
    *,
    tags: Collection[str] | None = None,
    custom_ops: Iterable[OpDef] = (),
) -> Module:
    """The module in a serialized message. `tags` chooses among a SavedModel's MetaGraphs."""
    try:
        return from_message(*parse_shallow(data, container), Form(container), None, tags, custom_ops)
    except DecodeError as error:
        raise ModelError(f"{DAMAGED}: {error}") from error


def to_bytes(module: Module, container: Container = Container.GRAPH_DEF) -> bytes:
    """The module as a serialized message. Equal modules give equal bytes."""
    return b"".join(to_chunks(module, container))


def to_chunks(module: Module, container: Container) -> Chunks:
    """`to_bytes` in parts, which share the module's weights."""
    if sum(index.by_attrs(body.graph).map(_weight_bytes, int).sum() for body in module.bodies()) > MAX_MESSAGE_BYTES:
        raise ModelError(_TOO_LARGE)  # before gigabytes are copied
    origin, weights = origin_of(module), Weights()
    message, position = _shell(origin, container)
    if container is Container.GRAPH_DEF:
        graph_def.put_module(module, message, weights)
    else:
        meta = message if container is Container.META_GRAPH else message.meta_graphs[position]
        meta_graph.put_module(module, meta, origin.signatures, weights)
    try:
        chunks = weights.put_into(message.SerializeToString(deterministic=True), container.value)
    except (EncodeError, ValueError):
        chunks = None
    if chunks is None or sum(map(len, chunks)) > MAX_MESSAGE_BYTES:
        raise ModelError(_TOO_LARGE)
    return chunks


def parse_shallow(data: bytes, container: Container) -> tuple[Message, Weights]:
    weights = Weights()
    return schema.shallow(container.value).FromString(weights.taken_from(data, container.value)), weights


def from_message(
    message: Message,
    weights: Weights,
    form: Form,
    path: Path | None,
    tags: Collection[str] | None,
    custom_ops: Iterable[OpDef],
) -> Module:
    ops, position = {op.name: op for op in custom_ops}, 0
    if form.container is Container.GRAPH_DEF:
        module = graph_def.take_module(message, ops, weights)
    elif form.container is Container.META_GRAPH:
        module = meta_graph.take_module(message, ops, weights)
    else:
        position = _choose(message.meta_graphs, tags)
        module = meta_graph.take_module(message.meta_graphs[position], ops, weights)
    meta = message.meta_graphs[position] if form.container is Container.SAVED_MODEL else message
    producer = (meta if form.container is Container.GRAPH_DEF else meta.graph_def).versions.producer
    shell = b"".join(weights.put_into(message.SerializeToString(), form.container.value))  # it may hold other graphs
    is_folder = path is not None and path.is_dir()
    origin = ModuleOrigin(form, shell, position, module.graph.signatures, path, is_folder, producer=producer)
    return attrs.evolve(module, origin=origin)


def tags_of(module: Module) -> list[str]:
    """The tags under which a loader finds this module in its SavedModel."""
    message, position = _shell(origin_of(module), Container.SAVED_MODEL)
    return list(message.meta_graphs[position].meta_info_def.tags)


def _weight_bytes(node: Node) -> int:
    value = node.attrs.get("value")
    if not isinstance(value, Tensor):
        return 0
    return sum(map(len, value.data)) if isinstance(value.data, tuple) else len(value.data)


def _choose(metas: Message, tags: Collection[str] | None) -> int:
    available = [set(meta.meta_info_def.tags) for meta in metas]
    wanted = {"serve"} if tags is None else set(tags)
    if wanted in available:
        return available.index(wanted)
    if tags is None and len(available) == 1:
        return 0
    choices = "; ".join(",".join(sorted(found)) for found in available) or "none"
    raise ModelError(f"it has no MetaGraph tagged {','.join(sorted(wanted))}. Choose --tags from: {choices}")


def _shell(origin: ModuleOrigin, container: Container) -> tuple[Message, int]:
    """What surrounds the graphs, wrapped or unwrapped to be this container, and the MetaGraph's position in it."""
    message, source = shell_of(origin), origin.form.container
    if source is container:
        return message, origin.position
    if source is Container.GRAPH_DEF:
        meta = schema.shallow("MetaGraphDef")(graph_def=message)
    else:
        meta = message if source is Container.META_GRAPH else message.meta_graphs[origin.position]
    if container is not Container.SAVED_MODEL:
        return meta if container is Container.META_GRAPH else meta.graph_def, 0
    meta.meta_info_def.tags[:] = list(meta.meta_info_def.tags) or ["serve"]
    return schema.shallow("SavedModel")(saved_model_schema_version=1, meta_graphs=[meta]), 0
