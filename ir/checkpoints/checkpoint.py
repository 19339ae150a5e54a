"""A checkpoint as a value: the files that it came from, and the changes that are yet to be written."""

from __future__ import annotations

import functools
import glob
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs

from passman.ir.checkpoints import bundle
from passman.ir.checkpoints.bundle import INDEX, ONLY_SHARD, Bundle
from passman.ir.checkpoints.table import MAGIC
from passman.ir.errors import ModelError, suggest
from passman.ir.tensor import Tensor
from passman.ir.types import TensorType

_SHARD = re.compile(r"\.data-\d{5,}-of-\d{5,}")
_V1_SHARD = re.compile(r"(-\d{5}-of-\d{5})?")


@attrs.frozen(eq=False, slots=False)
class Checkpoint:
    """Tensors by key. Nothing is read before it is asked for, so a checkpoint may be of any size."""

    _source: Bundle | None = None
    _files: Mapping[str, Path] = attrs.Factory(dict)  # by what follows the prefix in their names
    _changes: Mapping[str, Tensor | None] = attrs.Factory(dict)  # None removes a key

    @staticmethod
    def find(prefix: Path) -> Checkpoint | None:
        """The checkpoint that a saver restores from this prefix, if there is one."""
        beside = sorted(filter(Path.is_file, prefix.parent.glob(f"{glob.escape(prefix.name)}*")))
        files = {path.name.removeprefix(prefix.name): path for path in beside}
        if INDEX in files:
            return Checkpoint(
                Bundle(prefix), {k: path for k, path in files.items() if k == INDEX or _SHARD.fullmatch(k)}
            )
        tables = {suffix: path for suffix, path in files.items() if _V1_SHARD.fullmatch(suffix) and _is_table(path)}
        return Checkpoint(None, tables) if tables else None

    @property
    def files(self) -> list[Path]:
        """Those that it came from."""
        return list(self._files.values())

    @property
    def is_v1(self) -> bool:
        """Whether it is in the format of TensorFlow 0.11 and before, which passman copies but does not read."""
        return self._source is None and bool(self._files)

    @property
    def is_changed(self) -> bool:
        return bool(self._changes)

    @functools.cached_property
    def keys(self) -> frozenset[str]:
        if self.is_v1:
            advice = "restore it in TensorFlow and save it again"
            raise ModelError(f"passman cannot read a checkpoint in the V1 format; {advice}", file=self.files[0])
        stored = frozenset(self._source.names if self._source else ())
        return stored.union(self._changes) - {key for key, tensor in self._changes.items() if tensor is None}

    def type(self, key: str) -> TensorType:
        """This reads only the index."""
        found = self._find(key)
        return found.type if isinstance(found, Tensor) else found.type(key)

    def read(self, key: str) -> Tensor:
        """The whole tensor, even if it was saved in slices. Raises `ModelError` if it fails its checksum."""
        found = self._find(key)
        return found if isinstance(found, Tensor) else found.read(key)

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> Checkpoint:
        """This checkpoint with tensors added, or put in place of those with the same keys."""
        return attrs.evolve(self, changes={**self._changes, **tensors})

    def without(self, keys: Iterable[str]) -> Checkpoint:
        return attrs.evolve(self, changes={**self._changes, **dict.fromkeys(self.keys.intersection(keys))})

    def files_at(self, prefix: Path) -> dict[str, Path]:
        """The files that it makes under another prefix, by suffix. The index is last."""
        suffixes = [ONLY_SHARD, INDEX] if self._changes else self._files
        return {suffix: Path(f"{prefix}{suffix}") for suffix in suffixes}

    def write(self, files: Mapping[str, Path]) -> None:
        """Write the files that `files_at` names, or drafts of them. What has not changed is copied piece by piece."""
        if not self._changes:
            for suffix, path in self._files.items():
                shutil.copyfile(path, files[suffix])
            return
        new = {key: tensor for key, tensor in self._changes.items() if tensor is not None}
        bundle.write(files, self._source, sorted(self.keys - new.keys()), new)

    def _find(self, key: str) -> Tensor | Bundle:
        if key not in self.keys:
            raise ModelError(f"the checkpoint has no {key!r}{suggest(key, self.keys)}", file=self._files.get(INDEX))
        found = self._changes.get(key) or self._source
        assert found
        return found


def _is_table(path: Path) -> bool:
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - len(MAGIC), 0))
        return stream.read() == MAGIC
