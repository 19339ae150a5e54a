"""Put a file or folder in place whole or not at all."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from passman.ir.errors import ModelError, UsageError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Give a path at which to build a file or folder, and move it to `path` only once it is complete."""
    with staged_together([path]) as [draft]:
        yield draft


@contextlib.contextmanager
def staged_together(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """`staged` for several paths. None is moved before all are complete, and then they move in order."""
    targets = list(map(writable, paths))
    try:
        with contextlib.ExitStack() as stack:
            drafts = []
            for target in targets:
                target.parent.mkdir(parents=True, exist_ok=True)
                scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=target.parent, prefix=".passman-"))
                drafts.append(Path(scratch, "new"))
            yield drafts
            for draft in drafts:
                _sync(draft)
            for draft, target in zip(drafts, targets, strict=True):
                if draft.is_dir() and target.is_dir():
                    _replace_folder(draft, target)
                else:
                    draft.replace(target)
    except OSError as error:
        raise ModelError(f"cannot write it: {error.strerror or error}", file=paths[-1]) from error


def writable(path: Path) -> Path:
    """Where `path` leads, through any links. Raises `UsageError` if nothing can be put in that place."""
    try:
        target = Path(os.path.realpath(path))
        nearest = next(folder for folder in target.parents if folder.exists())
        if target.is_symlink():
            raise UsageError(f"{path}: it is a link that leads in a circle")
        if path.exists() and not (target.is_file() or target.is_dir()):
            raise UsageError(f"{path}: it is a device or a pipe; name a file")
        if not nearest.is_dir():
            raise UsageError(f"{path}: cannot write it: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise UsageError(f"{path}: cannot write it: the folder {nearest} is not writable")
    except StopIteration:
        raise UsageError(f"{path}: it is the root folder") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot write it: {error.strerror}") from None
    return target


def _sync(draft: Path) -> None:
    """Some file systems report a full disk only now. And a crash must not find the new name without its contents."""
    for file in filter(Path.is_file, (draft, *draft.rglob("*"))):
        with file.open("r+b") as stream:
            os.fsync(stream)


def _replace_folder(draft: Path, target: Path) -> None:
    """A rename cannot replace a folder that holds something. The earlier one ends up in the draft's scratch folder."""
    if _exchange(draft, target):
        return
    earlier = draft.with_name("earlier")
    try:
        target.rename(earlier)
        draft.rename(target)
    finally:
        if not target.exists():
            earlier.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, which not even a kill can split. Says whether this system could."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
