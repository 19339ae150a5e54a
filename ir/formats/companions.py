"""What a SavedModel's folder holds besides its graphs: variables, assets, and whatever else was put there."""

from __future__ import annotations

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from passman.ir.checkpoints.bundle import LFS_POINTER
from passman.ir.errors import ModelError

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
# A fingerprint identifies the model that it was computed from, so the result must not inherit it.
NOT_CARRIED = (*SAVED_MODEL_FILES, "fingerprint.pb")
_MODEL_SUFFIX = re.compile(r"(\.meta(\.txt|\.pbtxt)?|\.pb|\.pbtxt)?(\.gz)?$", re.IGNORECASE)


def companions(folder: Path) -> list[Path]:
    """The files and folders to carry over, each after its parent. Links are followed. Hidden ones at the top stay."""
    try:
        found = sorted(p for p in folder.iterdir() if p.name not in NOT_CARRIED and not p.name.startswith("."))
        for path in found:
            if path.is_dir():
                _check_no_circle(path)
                found += sorted(path.iterdir())
            elif path.is_file():
                _check_file(path, is_needed=path.relative_to(folder).parts[0] in ("variables", "assets"))
            else:
                raise ModelError("cannot carry it over: it is a broken link, a device or a pipe", file=path)
    except OSError as error:
        raise ModelError(f"cannot carry it over: {error.strerror}", file=Path(error.filename or folder)) from error
    return found


def copy_companions(source: Path, target: Path, but: Collection[Path]) -> None:
    """Copy contents only: a read-only source must not make a result that cannot be replaced."""
    for path in companions(source):
        copy = target / path.relative_to(source)
        if path.is_dir():
            copy.mkdir()
        elif path not in but:
            shutil.copyfile(path, copy)


def checkpoint_prefix(model: Path, *, is_folder: bool) -> Path:
    """Where a saver looks for the checkpoint of a SavedModel's folder or of a MetaGraph's file."""
    if is_folder:
        return model / "variables" / "variables"
    return model.with_name(_MODEL_SUFFIX.sub("", model.name) or model.name)


def _check_file(path: Path, *, is_needed: bool) -> None:
    with path.open("rb") as stream:
        if is_needed and stream.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ModelError("it is a Git LFS pointer; run `git lfs pull`", file=path)


def _check_no_circle(path: Path) -> None:
    if path.is_symlink() and any(parent.resolve().is_relative_to(path.resolve()) for parent in path.parents):
        raise ModelError("cannot carry it over: it is a link to a folder that holds it", file=path)
