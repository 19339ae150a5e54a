"""The values that a step is fed: read from an .npz file, or made up."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from passman import ir
from passman.ir import DType, Module, Shape, UsageError
from passman.ir.errors import suggest

Array: TypeAlias = npt.NDArray[Any]
_INDICES = 10  # few embedding tables have fewer rows


@attrs.frozen(eq=False)
class Inputs:
    arrays: Mapping[str, Array]  # by key of the step's inputs
    assumptions: tuple[str, ...] = ()


def read_arrays(path: Path, module: Module) -> dict[str, Array]:
    """The arrays of an .npz file, by key of the step's inputs. The file may also use tensor or node names."""
    inputs = ir.step(module).inputs
    keys = {name: key for key, value in inputs.items() for name in (value.node, str(value))} | {k: k for k in inputs}
    arrays = {}
    for name, array in _read_npz(path).items():
        if name not in keys:
            hint = suggest(name, keys) or f"; it takes {', '.join(map(repr, inputs)) or 'none'}"
            raise UsageError(f"{path}: the step has no input {name!r}{hint}")
        dtype, shape = _declared(module, keys[name])
        converted = _convert(array, dtype)
        if converted is None or not shape.is_compatible(Shape(array.shape)):
            raise UsageError(
                f"{path}: {name!r} is {array.dtype}{Shape(array.shape)}, but the step takes {dtype}{shape}"
            )
        arrays[keys[name]] = converted
    return arrays


def complete(module: Module, given: Mapping[str, Array], *, cautious: bool = False) -> Inputs:
    """Make up the inputs that are not given. `cautious` ones test less, but more models accept them."""
    batch = next((len(array) for array in given.values() if array.ndim), 1)
    arrays, batched, made_up = {}, [], []
    for key in ir.step(module).inputs:
        if key in given:
            arrays[key] = given[key]
            continue
        dtype, shape = _declared(module, key)
        if shape.dims is None or None in shape.dims[1:]:
            raise UsageError(f"cannot make up the input {key!r} of shape {shape}: give its shape with --feed {key}=...")
        if shape.static is None:
            batched.append(repr(key))
        arrays[key] = _make_up(key, dtype, tuple(batch if size is None else size for size in shape.dims), cautious)
        made_up.append(repr(key))
    assumptions = [f"the unknown batch size of {', '.join(batched)} is {batch}"] if batched else []
    if made_up:
        assumptions.append(f"the values of {', '.join(made_up)} are made up")
    return Inputs(arrays, tuple(assumptions))


def _declared(module: Module, key: str) -> tuple[DType, Shape]:
    step = ir.step(module)
    dtype = module.body().dtype(step.inputs[key])
    if dtype is None or not (dtype.numpy or dtype.is_float):
        raise UsageError(f"cannot feed the input {key!r}: its type is {dtype or 'unknown'}")
    return dtype, step.shapes.get(key, Shape())


def _read_npz(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path}: it is not an .npz file of numbers or strings ({error})") from None


def _convert(array: Array, dtype: DType) -> Array | None:
    """The array in this dtype, or None if that would do more than round it."""
    if dtype is DType.STRING:
        encoded = np.char.encode(array) if array.dtype.kind == "U" else array
        return encoded.astype(object) if array.dtype.kind in "SU" else None
    target = dtype.numpy or np.dtype(np.float32)
    if dtype.is_integer and array.dtype.kind in "iu":
        return array.astype(target) if np.array_equal(array.astype(target), array) else None
    return array.astype(target) if np.can_cast(array.dtype, target, "same_kind") else None


def _make_up(key: str, dtype: DType, shape: tuple[int, ...], cautious: bool) -> Array:
    random = np.random.default_rng(zlib.crc32(key.encode(errors="replace")))

    def below(limit: int) -> Array:
        """Whole numbers that are never all equal. A lone one is 1, which also suits a count or a size."""
        return random.permutation(np.arange(1, math.prod(shape) + 1) % limit).reshape(shape)

    if dtype is DType.STRING:  # digits can be hashed, looked up or parsed; the empty string is a valid tf.Example
        return np.full(shape, b"", object) if cautious else below(_INDICES).astype("S").astype(object)
    if dtype is DType.BOOL:  # a lone flag is false: it most often means "training"
        return np.asarray(below(2) == 0)
    if dtype.is_integer:
        limit = 256 if dtype is DType.UINT8 else _INDICES
        return below(2 if cautious else limit).astype(dtype.numpy)
    return random.uniform(0, 1, shape).astype(dtype.numpy or np.float32)
