"""What a SavedModel's folder holds besides its graphs: variables, assets, and whatever else was put there."""

from __future__ import annotations

import shutil
from pathlib import Path

from passman.ir.errors import ModelError

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
# A fingerprint identifies the model that it was computed from, so the result must not inherit it.
NOT_CARRIED = (*SAVED_MODEL_FILES, "fingerprint.pb")


def companions(folder: Path) -> list[Path]:
    """The files and folders to carry over, each after its parent. Links are followed. Hidden ones at the top stay."""
    try:
        found = sorted(p for p in folder.iterdir() if p.name not in NOT_CARRIED and not p.name.startswith("."))
        for path in found:
            if path.is_dir():
                _check_no_circle(path)
                found += sorted(path.iterdir())
            elif path.is_file():
                path.open("rb").close()
            else:
                raise ModelError("cannot carry it over: it is a broken link, a device or a pipe", file=path)
    except OSError as error:
        raise ModelError(f"cannot carry it over: {error.strerror}", file=Path(error.filename or folder)) from error
    return found


def copy_companions(source: Path, target: Path) -> None:
    """Copy contents only: a read-only source must not make a result that cannot be replaced."""
    for path in companions(source):
        copy = target / path.relative_to(source)
        if path.is_dir():
            copy.mkdir()
        else:
            shutil.copyfile(path, copy)


def _check_no_circle(path: Path) -> None:
    if path.is_symlink() and any(parent.resolve().is_relative_to(path.resolve()) for parent in path.parents):
        raise ModelError("cannot carry it over: it is a link to a folder that holds it", file=path)
