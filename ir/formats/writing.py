"""Write a model to a file or folder, whole or not at all, and never over its source."""

from __future__ import annotations

import gzip
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from passman.ir.errors import ModelError, UsageError
from passman.ir.formats import text_proto
from passman.ir.formats.companions import NOT_CARRIED, SAVED_MODEL_FILES, companions, copy_companions
from passman.ir.formats.containers import MAX_MESSAGE_BYTES, Container, Form, origin_of, to_bytes
from passman.ir.formats.reading import IR_SUFFIX
from passman.ir.formats.staging import staged, writable
from passman.ir.module import Module
from passman.ir.text import to_text

_MODEL_PARTS = {*NOT_CARRIED, "variables", "assets", "assets.extra", "debug", "keras_metadata.pb"}
# Other model formats, and the files that a run reads or writes beside the model.
_OTHER_SUFFIXES = (".h5", ".keras", ".onnx", ".tflite", ".toml", ".py", ".npz", ".json", ".html")


def write(module: Module, path: str | os.PathLike[str], *, extra_files: Mapping[str, bytes] | None = None) -> None:
    """Write a module in the container that it came in, unless the suffix of `path` names another.

    `.pb` and `.pbtxt` mean a GraphDef, `.meta` and `.meta.txt` a MetaGraph, `.pmir` the text form of the IR, and
    `.gz` after any of them compresses it. A SavedModel's variables and assets are copied from its source.
    `extra_files` go into its folder too, by relative path, in place of any that the source has there.
    """
    if not isinstance(module, Module):
        raise TypeError(f"write takes a Module, such as a result's `module`, not a {type(module).__name__}")
    extra_files = extra_files or {}
    target, form = destination(module, path, extra_files)
    try:
        data = _encode(module, form)
    except ModelError as error:
        error.file = Path(path)
        raise
    with staged(target) as draft:
        if form.container is Container.SAVED_MODEL:
            draft.mkdir()
            if folder := _source_folder(module):
                copy_companions(folder, draft)
            for name, content in extra_files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            draft /= SAVED_MODEL_FILES[form.is_text]
        draft.write_bytes(data)


def destination(module: Module, path: str | os.PathLike[str], extra_files: Collection[str] = ()) -> tuple[Path, Form]:
    """Where and how `write` would store a module. Raises `UsageError` if something there would be lost."""
    given = Path(path)
    form = _form_for(given, origin_of(module).form)
    target = writable(given.parent if given.name in SAVED_MODEL_FILES else given)
    check_apart(module, target)
    if form.container is not Container.SAVED_MODEL:
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise UsageError(f"{path}: it is a folder, but the output is one file")
        if extra_files:
            raise UsageError(f"{path}: it is one file, and only a SavedModel has a place for {min(extra_files)}")
        return target, form
    folder = _source_folder(module)
    carried = {child.name for child in companions(folder) if child.parent == folder} if folder else set()
    carried.update(map(_top_entry, extra_files))
    if target.is_dir():
        _check_replaceable(target, _MODEL_PARTS | carried)
        if folder is None and any(target.glob("variables/*")):
            raise UsageError(f"{path}: the model there has variables and the input has none, so they would be lost")
    elif target.exists():
        raise UsageError(f"{path}: it is a file, but the output is a folder")
    return target, form


def check_apart(module: Module, path: Path) -> None:
    """Raise `UsageError` if writing at `path` would change what the module was read from, or what its links lead to."""
    source, target = origin_of(module).path, Path(os.path.realpath(path))
    if source is None:
        return
    links = [Path(os.path.realpath(inside)) for inside in source.rglob("*") if inside.is_symlink()]
    if any(_holds(part, target) or _holds(target, part) for part in (source, *links)):
        raise UsageError(f"{path}: writing there would change the input {source}; choose another place")


def _top_entry(extra_file: str) -> str:
    path = Path(extra_file)
    if path.anchor or not path.parts or ".." in path.parts or path.parts[0] in (*NOT_CARRIED, "variables"):
        raise UsageError(
            f"{extra_file!r}: an extra file must lie in the model's folder, beside its graph and variables"
        )
    return path.parts[0]


def _holds(outer: Path, inner: Path) -> bool:
    """This goes by identity, since one folder has many names where case is ignored or it is mounted twice."""
    return outer.exists() and any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))


def _check_replaceable(folder: Path, expected: set[str]) -> None:
    held = {child.name for child in folder.iterdir()}
    if held and (held.isdisjoint(SAVED_MODEL_FILES) or not held <= expected):
        raise UsageError(f"{folder}: this folder holds {min(held - expected or held)!r}, which replacing it would lose")
    if os.path.ismount(folder) or _holds(folder, Path.cwd()):
        raise UsageError(f"{folder}: a mount point or the current folder cannot be replaced; name a folder inside it")


def _source_folder(module: Module) -> Path | None:
    origin = origin_of(module)
    if origin.is_folder and origin.path and not origin.path.is_dir():
        raise ModelError("the folder is gone, and its variables and assets with it", file=origin.path)
    return origin.path if origin.is_folder else None


def _form_for(path: Path, source: Form) -> Form:
    if path.name in SAVED_MODEL_FILES:
        return Form(Container.SAVED_MODEL, is_text=path.suffix == ".pbtxt")
    name, is_gzip = path.name.lower().removesuffix(".gz"), path.suffix.lower() == ".gz"
    if name.endswith((".meta", ".meta.txt", ".meta.pbtxt")):
        return Form(Container.META_GRAPH, is_text=name.endswith("txt"), is_gzip=is_gzip)
    if name.endswith((".pb", ".pbtxt")):
        return Form(Container.GRAPH_DEF, is_text=name.endswith("txt"), is_gzip=is_gzip)
    if name.endswith(IR_SUFFIX):
        return Form(is_gzip=is_gzip, is_ir=True)
    if name.endswith(_OTHER_SUFFIXES):
        raise UsageError(f"{path}: passman writes no model as a {Path(name).suffix} file; write a .pb file or a folder")
    if is_gzip and source.container is Container.SAVED_MODEL:
        raise UsageError(f"{path}: a SavedModel is a folder, which cannot be gzipped")
    # Only its suffix marks a file as passman's text form, so under any other name it becomes a GraphDef.
    return Form(source.container, source.is_text, is_gzip)


def _encode(module: Module, form: Form) -> bytes:
    data = to_text(module).encode() if form.is_ir else to_bytes(module, form.container)
    if form.is_text:
        data = text_proto.to_text(data, form.container.value).encode()
    if len(data) > MAX_MESSAGE_BYTES:
        raise ModelError("as text it is larger than 2 GB, and could not be read back; write it as binary")
    return gzip.compress(data, compresslevel=6, mtime=0) if form.is_gzip else data
