"""Read a model from a file or folder, whatever its container and encoding."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

import attrs
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from passman.ir.errors import ModelError
from passman.ir.formats import schema
from passman.ir.formats.containers import MAX_MESSAGE_BYTES, Container, Form, from_message, origin_of
from passman.ir.formats.graph_def import sinks
from passman.ir.formats.schema import Message
from passman.ir.formats.signatures import decode_op
from passman.ir.module import Module
from passman.ir.ops import OpDef
from passman.ir.text import parse

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
IR_SUFFIX = ".pmir"
MAX_TEXT_NESTING = 100

_EXPORT = "export it as a SavedModel first, with model.export(FOLDER)"
_OTHER_FILES = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model; run `git lfs pull`",
    rb"PK\x03\x04": f"it is a zip archive. If it is a .keras model, {_EXPORT}; otherwise unpack it",
    rb"\x89HDF": f"it is an HDF5 file. If it is a Keras model, {_EXPORT}",
    rb"....TFL3": "it is a TensorFlow Lite model; give passman the SavedModel that it was converted from",
}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f]")
_FIRST_FIELD = re.compile(r"(?:\s|#[^\n]*+)*+(\w+)")


def read(
    path: str | os.PathLike[str], *, tags: Collection[str] | None = None, custom_ops: Iterable[OpDef] = ()
) -> Module:
    """Read a GraphDef, MetaGraph, SavedModel or .pmir file: binary or text, gzipped or not. Variables are not loaded.

    `tags` chooses among a SavedModel's MetaGraphs, and defaults to the only one or to `serve`.
    """
    file = Path(path)
    try:
        file = _model_file(file)
        if file.name.removesuffix(".gz").endswith(IR_SUFFIX):
            return _read_ir(file, custom_ops)
        message, form = _parse(file)
        home = file.parent if form.container is Container.SAVED_MODEL and file.name in SAVED_MODEL_FILES else file
        return from_message(message, form, home.resolve(), tags, custom_ops)
    except ModelError as error:
        error.file = error.file or file
        raise
    except OSError as error:
        raise ModelError(error.strerror or str(error), file=file) from error
    except DecodeError as error:
        raise ModelError(f"it is damaged: {error}", file=file) from error


def read_ops(path: str | os.PathLike[str]) -> list[OpDef]:
    """Read the signatures of custom ops from an OpList in text form."""
    try:
        return [decode_op(op) for op in _parse_text(Path(path).read_text("utf-8-sig"), "OpList").op]
    except (OSError, UnicodeDecodeError, ModelError) as error:
        raise ModelError(str(error), file=Path(path)) from error


def _model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    versions = sorted((child for child in path.iterdir() if child.name.isdecimal()), key=lambda child: -int(child.name))
    for folder in (path, *versions):  # a serving folder holds numbered versions, and the highest is served
        for name in SAVED_MODEL_FILES:
            if (folder / name).is_file():
                return folder / name
    raise ModelError("this folder holds no saved_model.pb, and no numbered version that does")


def _read_ir(file: Path, custom_ops: Iterable[OpDef]) -> Module:
    data, is_gzip = _contents(file)
    try:
        module = parse(data.decode(), custom_ops=custom_ops)
    except UnicodeDecodeError as error:
        raise ModelError(f"it is not UTF-8 text: {error}") from None
    if not module.graph.nodes and not module.functions:
        raise ModelError("the file holds no nodes")
    if not module.graph.exports and not module.graph.signatures:  # as in a GraphDef, which does not say either
        graph = module.graph.exporting(sinks(module.graph.nodes))
        module = attrs.evolve(module, graph=graph, presumed_fetches=frozenset(graph.exports))
    origin = attrs.evolve(origin_of(module), form=Form(is_gzip=is_gzip, is_ir=True), path=file.resolve())
    return attrs.evolve(module, origin=origin)


def _parse(file: Path) -> tuple[Message, Form]:
    data, is_gzip = _contents(file)
    if not data.strip():
        raise ModelError("the file is empty")
    for magic, advice in _OTHER_FILES.items():
        if re.match(magic, data, re.DOTALL):
            raise ModelError(advice)
    if ".onnx" in file.suffixes:
        raise ModelError("it is an ONNX model; give passman the TensorFlow model that it was converted from")
    if _CONTROL_BYTE.search(data, 0, 65536):
        message = _parse_binary(data, file)
        return message, Form(Container(message.DESCRIPTOR.name), is_gzip=is_gzip)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"it is neither a binary model nor UTF-8 text: {error}") from None
    container = _container_of_text(text)
    serialized = _parse_text(text, container.value).SerializeToString(deterministic=True)
    return schema.shallow(container.value).FromString(serialized), Form(container, True, is_gzip)


def _contents(file: Path) -> tuple[bytes, bool]:
    too_large = ModelError("it holds more than 2 GB, which is the most that a model file can")
    if file.stat().st_size > MAX_MESSAGE_BYTES:
        raise too_large
    data = file.read_bytes()
    if not data.startswith(b"\x1f\x8b"):
        return data, False
    try:
        with gzip.open(file) as stream:
            if stream.seek(MAX_MESSAGE_BYTES + 1) > MAX_MESSAGE_BYTES:  # measures it without holding it
                raise too_large
        return gzip.decompress(data), True
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ModelError(f"the gzip file is damaged or cut short: {error}") from None


def _parse_binary(data: bytes, file: Path) -> Message:
    """Binary messages do not say what they are, so try each container, starting with the one that the name suggests."""
    likely = Container.META_GRAPH if ".meta" in file.suffixes else Container.GRAPH_DEF
    for container in dict.fromkeys([Container.SAVED_MODEL if file.name in SAVED_MODEL_FILES else likely, *Container]):
        try:
            message = schema.shallow(container.value).FromString(data)
        except DecodeError:
            continue
        if _holds_a_graph(message):
            return message
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ModelError("it is UTF-16 text; save it as UTF-8")
    raise ModelError("it is not a GraphDef, MetaGraph or SavedModel, or it is cut short")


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


def _parse_text(text: str, kind: str) -> Message:
    try:
        return text_format.Parse(
            text, schema.message(kind)(), descriptor_pool=schema.pool(), max_recursion_depth=MAX_TEXT_NESTING
        )
    except text_format.ParseError as error:
        raise ModelError(f"line {str(error)[:300]}" if error.GetLine() else str(error)[:300]) from None
