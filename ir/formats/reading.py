"""Read a model from a file or folder, whatever its container and encoding."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import attrs
from google.protobuf.message import DecodeError

from passman.ir.checkpoints import Checkpoint
from passman.ir.checkpoints.bundle import LFS_POINTER
from passman.ir.errors import ModelError, suggest
from passman.ir.formats import text_proto
from passman.ir.formats.companions import SAVED_MODEL_FILES, checkpoint_prefix
from passman.ir.formats.containers import (
    DAMAGED,
    MAX_MESSAGE_BYTES,
    Container,
    Form,
    from_message,
    origin_of,
    parse_shallow,
)
from passman.ir.formats.graph_def import sinks
from passman.ir.module import Module
from passman.ir.ops import OpDef
from passman.ir.text import parse
from passman.ir.wire import schema
from passman.ir.wire.op_defs import decode_op
from passman.ir.wire.schema import Message
from passman.ir.wire.weights import Weights

IR_SUFFIX = ".pmir"

_EXPORT = "export it as a SavedModel first, with keras.models.load_model(FILE).export(FOLDER)"
_OTHER_FILES = {  # by how they start
    LFS_POINTER: "it is a Git LFS pointer, not the model; run `git lfs pull`",
    rb"PK\x03\x04": f"it is a zip archive. If it is a .keras model, {_EXPORT}; otherwise unpack it",
    rb"\x89HDF": f"it is an HDF5 file. If it is a Keras model, {_EXPORT}",
    rb"....TFL3": "it is a TensorFlow Lite model; give passman the SavedModel that it was converted from",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": "it is an ONNX model; give passman the TensorFlow model instead",
    rb".{257}ustar(?:\x0000|  \x00)": "it is a tar archive; unpack it, and give passman the folder",
}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f]")
_FIRST_FIELD = re.compile(r"(?:\s|#[^\n]*+)*+(\w+)")


def read(
    path: str | os.PathLike[str], *, tags: Collection[str] | None = None, custom_ops: Iterable[OpDef] = ()
) -> Module:
    """Read a GraphDef, MetaGraph, SavedModel or .pmir file: binary or text, gzipped or not. Variables are not loaded.

    `tags` chooses among a SavedModel's MetaGraphs, and defaults to the only one or to `serve`.
    """
    with _blaming(Path(path)):
        file = _model_file(Path(path))
    with _blaming(file):
        if file.name.lower().removesuffix(".gz").endswith(IR_SUFFIX):
            return _read_ir(file, custom_ops)
        message, weights, form = _parse(file)
        if form.container is Container.SAVED_MODEL and file.name not in SAVED_MODEL_FILES:
            form = attrs.evolve(form, is_lone=True)
        home = file.parent.resolve() if form.is_folder else file.parent.resolve() / file.name  # it may be a link
        module = from_message(message, weights, form, home.resolve(), tags, custom_ops)
        checkpoint = Checkpoint.find(checkpoint_prefix(home, is_folder=form.is_folder)) if form.has_checkpoint else None
        origin = attrs.evolve(origin_of(module), checkpoint=checkpoint, name="" if form.is_folder else file.name)
        return attrs.evolve(module, origin=origin)


def read_ops(path: str | os.PathLike[str]) -> list[OpDef]:
    """Read the signatures of custom ops from an OpList in text form."""
    with _blaming(Path(path)):
        ops = [decode_op(op) for op in text_proto.parse(_text(Path(path).read_bytes()), "OpList").op]
        if not ops:
            raise ModelError('it lists no ops; each starts like op { name: "MyOp"')
        for op in ops:
            _check_op(op)
    return ops


def _check_op(op: OpDef) -> None:
    if not op.name:
        raise ModelError("one of its ops has no name")
    for arg in (*op.inputs, *op.outputs):
        if not (arg.dtype or arg.type_attr or arg.type_list_attr):
            raise ModelError(f"op {op.name!r}: {arg.name!r} needs a type, a type_attr or a type_list_attr")
        for name in filter(None, (arg.type_attr, arg.number_attr, arg.type_list_attr)):
            if name not in op.attrs:
                raise ModelError(f"op {op.name!r}: {arg.name!r} uses the attr {name!r}, which the op does not declare")


@contextlib.contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        error.file = error.file or file
        raise
    except FileNotFoundError as error:
        beside = (path.name for path in file.parent.glob("*"))
        raise ModelError(f"there is no such file or folder{suggest(file.name, beside)}", file=file) from error
    except OSError as error:
        raise ModelError(f"cannot read it: {error.strerror or error}", file=file) from error
    except DecodeError as error:
        raise ModelError(f"{DAMAGED}: {error}", file=file) from error


def _model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    versions = sorted((child for child in path.iterdir() if child.name.isdecimal()), key=lambda child: -int(child.name))
    for folder in (path, *versions):  # a serving folder holds numbered versions, and the highest is served
        for name in SAVED_MODEL_FILES:
            if (folder / name).is_file():
                return folder / name
    if (path / "config.json").exists() and any(path.glob("*.h5")):
        raise ModelError(f"it is an unpacked Keras model; {_EXPORT}")
    inside = sorted(
        found for pattern in ("*/saved_model.pb", "*.pb", "*.pbtxt", "*.meta") for found in path.glob(pattern)
    )
    hint = f"; did you mean {inside[0]}?" if inside else ""
    raise ModelError(f"this folder holds no saved_model.pb, and no numbered version that does{hint}")


def _read_ir(file: Path, custom_ops: Iterable[OpDef]) -> Module:
    data, is_gzip = _contents(file)
    module = parse(_text(data), custom_ops=custom_ops)
    if not module.graph.nodes and not module.functions:
        raise ModelError("the file holds no nodes")
    if not module.graph.exports and not module.graph.signatures:  # as in a GraphDef, which does not say either
        graph = module.graph.exporting(sinks(module.graph.nodes))
        module = attrs.evolve(module, graph=graph, presumed_fetches=frozenset(graph.exports))
    origin = attrs.evolve(origin_of(module), form=Form(is_gzip=is_gzip, is_ir=True), path=file.resolve())
    return attrs.evolve(module, origin=origin)


def _parse(file: Path) -> tuple[Message, Weights, Form]:
    data, is_gzip = _contents(file)
    if _CONTROL_BYTE.search(data, 0, 65536):
        message, weights = _parse_binary(data, file)
        return message, weights, Form(Container(message.DESCRIPTOR.name), is_gzip=is_gzip)
    text = _text(data)
    container = _container_of_text(text)
    serialized = text_proto.parse(text, container.value).SerializeToString(deterministic=True)
    return *parse_shallow(serialized, container), Form(container, is_text=True, is_gzip=is_gzip)


def _contents(file: Path) -> tuple[bytes, bool]:
    """What a file holds, unpacked, and whether it was packed."""
    _check_size(file.stat().st_size)
    data = file.read_bytes()
    if is_gzip := data.startswith(b"\x1f\x8b"):
        data = _unpack(data)
    if not data or data.isspace():
        raise ModelError("the file is empty")
    for magic, advice in _OTHER_FILES.items():
        if re.match(magic, data, re.DOTALL):
            raise ModelError(advice)
    return data, is_gzip


def _unpack(data: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            _check_size(stream.seek(MAX_MESSAGE_BYTES + 1))  # measures it without holding it
        return gzip.decompress(data)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ModelError(f"the gzip file is damaged or cut short: {error}") from None


def _check_size(nbytes: int) -> None:
    if nbytes > MAX_MESSAGE_BYTES:
        raise ModelError("it holds more than 2 GB, which is the most that a model file can")


def _text(data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


def _parse_binary(data: bytes, file: Path) -> tuple[Message, Weights]:
    """Binary messages do not say what they are, so try each container, starting with the one that the name suggests."""
    likely = Container.META_GRAPH if ".meta" in file.suffixes else Container.GRAPH_DEF
    for container in dict.fromkeys([Container.SAVED_MODEL if file.name in SAVED_MODEL_FILES else likely, *Container]):
        try:
            message, weights = parse_shallow(data, container)
        except DecodeError:
            continue
        if _holds_a_graph(message):
            return message, weights
    raise ModelError("it is cut short, or it is not a GraphDef, MetaGraph or SavedModel, in binary or in UTF-8 text")


def _holds_a_graph(message: Message) -> bool:
    match Container(message.DESCRIPTOR.name):
        case Container.SAVED_MODEL:
            return any(map(_holds_a_graph, message.meta_graphs))
        case Container.META_GRAPH:
            return _holds_a_graph(message.graph_def)
        case Container.GRAPH_DEF if message.node:
            return bool(message.node[0].op.isprintable() and message.node[0].op)
        case Container.GRAPH_DEF:
            return any(function.signature.name for function in message.library.function) or message.HasField("versions")


def _container_of_text(text: str) -> Container:
    first = _FIRST_FIELD.match(text)
    for container in Container:
        if first and first[1] in schema.message(container.value).DESCRIPTOR.fields_by_name:
            return container
    raise ModelError("it is text, but not a GraphDef, MetaGraph or SavedModel")
