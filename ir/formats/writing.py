"""Write a model to a file or folder, whole or not at all, and never over its source."""

from __future__ import annotations

import gzip
import os
from collections.abc import Collection, Mapping
from pathlib import Path

import attrs

from passman.ir.checkpoints import Checkpoint
from passman.ir.errors import ModelError, UsageError
from passman.ir.formats import text_proto
from passman.ir.formats.companions import NOT_CARRIED, SAVED_MODEL_FILES, checkpoint_prefix, companions, copy_companions
from passman.ir.formats.containers import (
    MAX_MESSAGE_BYTES,
    Container,
    Form,
    ModuleOrigin,
    origin_of,
    shell_of,
    to_chunks,
)
from passman.ir.formats.losses import check_nothing_is_lost
from passman.ir.formats.reading import IR_SUFFIX
from passman.ir.formats.staging import staged, staged_together, writable
from passman.ir.module import Module
from passman.ir.text import to_text
from passman.ir.wire.weights import Chunks

_KERAS_METADATA = "keras_metadata.pb"
_MODEL_PARTS = {*NOT_CARRIED, "variables", "assets", "assets.extra", "debug", _KERAS_METADATA}
_META_SUFFIXES, _PROTO_SUFFIXES = (".meta", ".meta.txt", ".meta.pbtxt"), (".pb", ".pbtxt")
# Other model formats, and the files that a run reads or writes beside the model.
_OTHER_SUFFIXES = (".h5", ".keras", ".onnx", ".tflite", ".toml", ".py", ".npz", ".json", ".html")


def write(module: Module, path: str | os.PathLike[str], *, extra_files: Mapping[str, bytes] | None = None) -> None:
    """Write a module in the container that it came in, unless the suffix of `path` names another.

    `.pb` and `.pbtxt` mean a GraphDef unless the input had such a name too, `.meta` and `.meta.txt` a MetaGraph,
    `.pmir` the text form of the IR, and `.gz` after any of them compresses it. The checkpoint and a SavedModel's assets
    go with the model, and a container with no place for them is refused.
    `extra_files` go into a SavedModel's folder, by relative path, in place of any that the source has there.
    """
    if not isinstance(module, Module):
        raise TypeError(f"write takes a Module, such as a result's `module`, not a {type(module).__name__}")
    extra_files = extra_files or {}
    target, form = destination(module, path, extra_files)
    check_nothing_is_lost(module, form, os.fspath(path))
    try:
        data = _encode(module, form)
    except ModelError as error:
        error.file = Path(path)
        raise
    if form.is_folder:
        _write_folder(
            module, target, {SAVED_MODEL_FILES[form.is_text]: data} | {n: [each] for n, each in extra_files.items()}
        )
    else:
        _write_file(module, target, data, _checkpoint_beside(module, Path(path), form))


def _write_folder(module: Module, target: Path, files: Mapping[str, Chunks]) -> None:
    checkpoint = origin_of(module).checkpoint
    with staged(target) as draft:
        draft.mkdir()
        if folder := _source_folder(module):
            copy_companions(folder, draft, but=_superseded(module, folder))
        if checkpoint:
            (draft / "variables").mkdir(exist_ok=True)
            checkpoint.write(checkpoint.files_at(checkpoint_prefix(draft, is_folder=True)))
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            _write_chunks(draft / name, content)


def _write_file(module: Module, target: Path, data: Chunks, beside: Mapping[str, Path]) -> None:
    checkpoint = origin_of(module).checkpoint
    with staged_together([*beside.values(), target]) as drafts:
        _write_chunks(drafts[-1], data)
        if checkpoint and beside:
            checkpoint.write(dict(zip(beside, drafts, strict=False)))


def _write_chunks(file: Path, chunks: Chunks) -> None:
    with file.open("wb") as stream:
        stream.writelines(chunks)


def _superseded(module: Module, folder: Path) -> list[Path]:
    """The source's checkpoint, for which the module's own stands, and Keras's notes on an object graph that is gone."""
    stored = Checkpoint.find(checkpoint_prefix(folder, is_folder=True))
    has_objects = any(meta.HasField("object_graph_def") for meta in shell_of(origin_of(module)).meta_graphs)
    return [*(stored.files if stored else []), *([] if has_objects else [folder / _KERAS_METADATA])]


def _checkpoint_beside(module: Module, path: Path, form: Form) -> dict[str, Path]:
    """The checkpoint files to write beside a MetaGraph. Raises `UsageError` if something there would be lost."""
    checkpoint = origin_of(module).checkpoint
    if checkpoint is None or form.container is not Container.META_GRAPH:
        return {}
    files = checkpoint.files_at(checkpoint_prefix(path, is_folder=False))
    is_in_place = all(map(_holds, files.values(), checkpoint.files))
    if is_in_place and not checkpoint.is_changed:  # as from model.meta to model.meta.txt
        return {}
    for file in files.values():
        check_apart(module, file)
        if file == path or file.is_dir() or (file.exists() and not path.exists()):
            raise UsageError(f"{path}: its checkpoint would replace {file}; choose another name")
    return files


def destination(module: Module, path: str | os.PathLike[str], extra_files: Collection[str] = ()) -> tuple[Path, Form]:
    """Where and how `write` would store a module. Raises `UsageError` if something there would be lost."""
    given = Path(path)
    form = _form_for(given, origin_of(module))
    target = writable(given.parent if given.name in SAVED_MODEL_FILES else given)
    check_apart(module, target)
    if not form.is_folder:
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise UsageError(f"{path}: it is a folder, but the output is one file")
        if extra_files:
            raise UsageError(f"{path}: it is one file, and only a SavedModel has a place for {min(extra_files)}")
        _checkpoint_beside(module, given, form)
        return target, form
    folder = _source_folder(module)
    carried = {child.name for child in companions(folder) if child.parent == folder} if folder else set()
    carried.update(map(_top_entry, extra_files))
    if target.is_dir():
        _check_replaceable(target, _MODEL_PARTS | carried)
        if folder is None and origin_of(module).checkpoint is None and any(target.glob("variables/*")):
            raise UsageError(f"{path}: the model there has variables and the input has none, so they would be lost")
    elif target.exists():
        raise UsageError(f"{path}: it is a file, but the output is a folder")
    return target, form


def check_apart(module: Module, path: Path) -> None:
    """Raise `UsageError` if writing at `path` would change what the module was read from, or what its links lead to."""
    source, target = origin_of(module).path, Path(os.path.realpath(path))
    if source is None:
        return
    checkpoint = origin_of(module).checkpoint
    parts = [*filter(Path.is_symlink, source.rglob("*")), *(checkpoint.files if checkpoint else [])]
    if any(_holds(part, target) or _holds(target, part) for part in (source, *map(Path.resolve, parts))):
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


def _form_for(path: Path, origin: ModuleOrigin) -> Form:
    source = origin.form
    if path.name in SAVED_MODEL_FILES:
        return Form(Container.SAVED_MODEL, is_text=path.suffix == ".pbtxt")
    name, is_gzip = path.name.lower().removesuffix(".gz"), path.suffix.lower() == ".gz"
    if name.endswith(_META_SUFFIXES):
        return Form(Container.META_GRAPH, is_text=name.endswith("txt"), is_gzip=is_gzip)
    if name.endswith(_PROTO_SUFFIXES):
        # These suffixes say only that a file is a protocol buffer. If the input has one, it may hold more than a graph.
        given = origin.name.lower().removesuffix(".gz")
        if given.endswith(_PROTO_SUFFIXES) and not given.endswith(_META_SUFFIXES):
            return attrs.evolve(source, is_text=name.endswith("txt"), is_gzip=is_gzip)
        return Form(Container.GRAPH_DEF, is_text=name.endswith("txt"), is_gzip=is_gzip)
    if name.endswith(IR_SUFFIX):
        return Form(is_gzip=is_gzip, is_ir=True)
    if name.endswith(_OTHER_SUFFIXES):
        raise UsageError(f"{path}: passman writes no model as a {Path(name).suffix} file; write a .pb file or a folder")
    if is_gzip and source.container is Container.SAVED_MODEL:
        raise UsageError(f"{path}: a SavedModel is a folder, which cannot be gzipped")
    # Only its suffix marks a file as passman's text form, so under any other name it becomes a GraphDef.
    return Form(source.container, source.is_text, is_gzip)


def _encode(module: Module, form: Form) -> Chunks:
    chunks: Chunks = [to_text(module).encode()] if form.is_ir else to_chunks(module, form.container)
    if form.is_text:
        chunks = [text_proto.to_text(b"".join(chunks), form.container.value).encode()]
    if sum(map(len, chunks)) > MAX_MESSAGE_BYTES:
        raise ModelError("as text it is larger than 2 GB, and could not be read back; write it as binary")
    return [gzip.compress(b"".join(chunks), compresslevel=6, mtime=0)] if form.is_gzip else chunks
