"""Write a model to a file or folder, whole or not at all, and never over its source."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import text_format

from passman.ir.errors import ModelError, UsageError
from passman.ir.formats import schema
from passman.ir.formats.containers import Container, Form, origin_of, to_bytes
from passman.ir.formats.reading import IR_SUFFIX, SAVED_MODEL_FILES
from passman.ir.module import Module
from passman.ir.text import to_text

# A fingerprint identifies the model that it was computed from, so the result must not inherit it.
_NOT_CARRIED = (*SAVED_MODEL_FILES, "fingerprint.pb")
_MODEL_PARTS = {*_NOT_CARRIED, "variables", "assets", "assets.extra", "debug", "keras_metadata.pb"}


def write(module: Module, path: str | os.PathLike[str]) -> None:
    """Write a module in the container that it came in, unless the suffix of `path` names another.

    `.pb` and `.pbtxt` mean a GraphDef, `.meta` and `.meta.txt` a MetaGraph, `.pmir` the text form of the IR, and
    `.gz` after any of them compresses it. A SavedModel's variables and assets are copied from its source.
    """
    target, form = destination(module, path)
    data = _encode(module, form)
    with staged(target) as draft:
        if form.container is Container.SAVED_MODEL:
            _copy_companions(module, draft)
            draft /= SAVED_MODEL_FILES[form.is_text]
        draft.write_bytes(data)


def destination(module: Module, path: str | os.PathLike[str]) -> tuple[Path, Form]:
    """Where and how `write` would store a module. Raises `UsageError` if something there would be lost."""
    origin, target = origin_of(module), Path(path)
    form = _form_for(target, origin.form)
    if target.name in SAVED_MODEL_FILES:
        target = target.parent
    target, source = target.resolve(), origin.path
    if source and (target.is_relative_to(source) or source.is_relative_to(target)):
        raise UsageError(f"{path}: the output would change the input {source}; choose another place")
    if form.container is not Container.SAVED_MODEL:
        if target.is_dir():
            raise UsageError(f"{path}: it is a folder, but the output is one file")
    elif target.is_dir():
        held = {child.name for child in target.iterdir()}
        ours = _MODEL_PARTS | {child.name for child in _companions(module)}
        if held and (held.isdisjoint(SAVED_MODEL_FILES) or not held <= ours):
            raise UsageError(f"{path}: this folder holds {min(held - ours or held)!r}, which replacing it would lose")
    elif target.exists():
        raise UsageError(f"{path}: it is a file, but the output is a folder")
    return target, form


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Give a path at which to build a file or folder, and move it to `target` only once it is complete."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".passman-") as scratch:
            draft, earlier = Path(scratch, "new"), Path(scratch, "earlier")
            yield draft
            try:
                if draft.is_dir() and target.is_dir():
                    target.rename(earlier)
                draft.replace(target)
            finally:
                if earlier.exists() and not target.exists():
                    earlier.rename(target)
    except OSError as error:
        raise ModelError(f"cannot write it: {error.strerror or error}", file=target) from error


def _form_for(path: Path, source: Form) -> Form:
    if path.name in SAVED_MODEL_FILES:
        return Form(Container.SAVED_MODEL, is_text=path.suffix == ".pbtxt")
    name = path.name.removesuffix(".gz")
    is_gzip = name != path.name
    if name.endswith((".meta", ".meta.txt", ".meta.pbtxt")):
        return Form(Container.META_GRAPH, name.endswith("txt"), is_gzip)
    if name.endswith((".pb", ".pbtxt")):
        return Form(Container.GRAPH_DEF, name.endswith("txt"), is_gzip)
    if name.endswith(IR_SUFFIX):
        return Form(is_gzip=is_gzip, is_ir=True)
    # Only its suffix marks a file as passman's text form, so under any other name it becomes a GraphDef.
    return Form(source.container, source.is_text, is_gzip and source.container is not Container.SAVED_MODEL)


def _encode(module: Module, form: Form) -> bytes:
    data = to_text(module).encode() if form.is_ir else to_bytes(module, form.container)
    if form.is_text:
        message = schema.message(form.container.value).FromString(data)
        size = message.ByteSize()
        message.DiscardUnknownFields()
        if message.ByteSize() < size:
            raise ModelError("it has fields that passman does not know, and text cannot hold those; write it as binary")
        data = text_format.MessageToString(message, descriptor_pool=schema.pool()).encode()
    return gzip.compress(data, compresslevel=6, mtime=0) if form.is_gzip else data


def _companions(module: Module) -> list[Path]:
    source = origin_of(module).path
    return [child for child in source.iterdir() if child.name not in _NOT_CARRIED] if source and source.is_dir() else []


def _copy_companions(module: Module, folder: Path) -> None:
    """Copy contents only: a read-only source must not make a result that cannot be replaced."""
    folder.mkdir()
    pending = [(child, folder) for child in _companions(module)]
    while pending:
        source, parent = pending.pop()
        if source.is_dir():
            (parent / source.name).mkdir()
            pending += ((child, parent / source.name) for child in source.iterdir())
        else:
            shutil.copyfile(source, parent / source.name)
