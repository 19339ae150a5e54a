"""Real requests from a file: an .npz, a TFRecord of `tf.Example`s, or TensorFlow Serving's warm-up file."""

from __future__ import annotations

import contextlib
import itertools
import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np
from google.protobuf.message import DecodeError

from passman.ir.errors import UsageError
from passman.ir.formats.prediction_logs import decode_log
from passman.ir.formats.records import MAX_RECORD_BYTES, read_records
from passman.ir.module import Module
from passman.ir.steps import declared_shape
from passman.ir.types import DType, Shape
from passman.ir.wire import schema
from passman.ir.workload import Array, Arrays, Request, Step, workload

MAX_RECORDS = 10_000  # a sample is enough, so the rest of a file is not read
_ZIP = b"PK\x03\x04", b"PK\x05\x06"
_FEATURE_TYPES = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}


def read_requests(path: Path, module: Module) -> list[Request]:
    """The kind of file is told from its content. Examples are put in batches for each step of the module's workload."""
    try:
        with path.open("rb") as file:
            is_npz = file.read(4) in _ZIP or path.suffix == ".npz"
        found = [Request(_read_npz(path))] if is_npz else _from_records(list(_sample(path)), module)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except DecodeError:
        raise UsageError(f"{path}: its records are neither all tf.Examples nor all PredictionLogs") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if not found:
        raise UsageError(f"{path}: it holds no requests")
    return [attrs.evolve(request, source=str(path)) for request in found]


def _read_npz(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if archive.zip and sum(entry.file_size for entry in archive.zip.infolist()) <= MAX_RECORD_BYTES:
                return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"it is not an .npz file of numbers or strings ({error})") from None
    raise ValueError("its arrays take more than 1 GB, which is passman's limit")


def _sample(path: Path) -> Iterator[bytes]:
    total = 0
    for record in itertools.islice(read_records(path), MAX_RECORDS):
        yield record
        if (total := total + len(record)) > MAX_RECORD_BYTES:
            return


def _from_records(records: Sequence[bytes], module: Module) -> list[Request]:
    with contextlib.suppress(DecodeError):
        if records and decode_log(records[0]):
            return [request for record in records for request in decode_log(record)]
    return [request for step in workload(module).steps for request in _from_examples(records, module, step)]


def _from_examples(records: Sequence[bytes], module: Module, step: Step) -> Iterator[Request]:
    """A step with one input of strings parses the examples itself. Any other takes a feature for each input."""
    shapes = {key: declared_shape(module, value) for key, value in step.signature.inputs.items()}
    alike = defaultdict[tuple[object, ...], list[Arrays]](list)
    for record in records:
        features = _features(record)
        names = {key: key if key in features else value.node for key, value in step.signature.inputs.items()}
        if _takes_examples(module, step) and not features.keys() & names.values():
            row = {key: _shaped(key, np.array([record], object), shapes[key]) for key in names}
        elif missing := [key for key, name in names.items() if name not in features]:
            raise ValueError(f"an example has no feature for the input {missing[0]!r}; it has {sorted(features)[:8]}")
        else:
            row = {key: _shaped(key, features[name], shapes[key]) for key, name in names.items()}
        alike[tuple(array.shape for array in row.values())].append(row)
    for rows in alike.values():
        yield from (Request(arrays, step.name) for arrays in _batches(rows, step))


def _takes_examples(module: Module, step: Step) -> bool:
    return [module.body().dtype(value) for value in step.signature.inputs.values()] == [DType.STRING]


def _features(record: bytes) -> dict[str, Array]:
    features = schema.message("Example").FromString(record).features.feature
    kinds = {name: features[name].WhichOneof("kind") for name in features}
    return {n: np.array(list(getattr(features[n], k).value), _FEATURE_TYPES[k]) for n, k in kinds.items() if k}


def _shaped(key: str, values: Array, declared: Shape) -> Array:
    """A feature is a flat list. It is one row of a batch, unless it fills the whole of a fixed shape."""
    if declared.static is not None and declared.size == values.size:
        return values.reshape(declared.static)
    if declared.dims is None or declared.rank == 1:
        return values if values.size == 1 or declared.rank == 1 else values[None]
    row = declared.dims[1:]
    known = math.prod(size for size in row if size is not None)
    if (
        not declared.dims
        or not known
        or row.count(None) > 1
        or (values.size % known if None in row else values.size != known)
    ):
        raise ValueError(
            f"cannot tell how {values.size} values of an example fill the input {key!r} of shape {declared}"
        )
    return values.reshape(1, *(values.size // known if size is None else size for size in row))


def _batches(rows: Sequence[Arrays], step: Step) -> Iterator[Arrays]:
    """Batches of the step's size. The last is filled up from the start."""
    is_row = all(array.shape[:1] == (1,) for array in rows[0].values())
    size = next((shape.dims[0] for shape in step.signature.shapes.values() if shape.dims), 1) if is_row else 1
    for start in range(0, len(rows), size := size or 1):
        batch = [rows[n % len(rows)] for n in range(start, start + size)]
        yield batch[0] if size == 1 else {key: np.concatenate([row[key] for row in batch]) for key in rows[0]}
