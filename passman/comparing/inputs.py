"""Ordinary inputs for a step: real ones where there are any, and else made-up ones that most models accept."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from passman import ir
from passman.ir import DType, Module, Shape, UsageError
from passman.ir.formats.requests import read_requests
from passman.ir.workload import Arrays, Step, fitted

Array: TypeAlias = npt.NDArray[Any]
_INDICES = 10  # few embedding tables have fewer rows
# An input's name often says what it holds. Digits would be invalid there, or would switch most of the work off.
_MASK = re.compile(r"mask", re.IGNORECASE)
_SEGMENTS = re.compile(r"(type|segment)_ids?\b", re.IGNORECASE)
_LENGTHS = re.compile(r"(\b|_)(seq)?len(gth)?s?\b", re.IGNORECASE)


@attrs.frozen(eq=False)
class Inputs:
    """What one run of a step is fed."""

    arrays: Mapping[str, Array]  # by key of the step's inputs
    assumptions: tuple[str, ...] = ()
    name: str = "ordinary values"
    is_hard: bool = False  # whether the model may well refuse them, or never finish
    is_large: bool = False  # whether they are so large that the order of a sum can decide the answer


def complete(module: Module, given: Mapping[str, Array], *, cautious: bool = False) -> Inputs:
    """Make up the inputs that are not given. `cautious` ones test less, but more models accept them."""
    declared = {key: _declared(module, key) for key in ir.step(module).inputs}
    shapes = [array.shape for array in given.values()] + [shape.dims for _, shape in declared.values()]
    batch = next((len(array) for array in given.values() if array.ndim), 1)
    open_inputs = [
        key for key, (_, s) in declared.items() if key not in given and (s.dims is None or None in s.dims[1:])
    ]
    arrays, batched, made_up = {}, [], []
    for key, (dtype, shape) in declared.items():
        if key in given:
            arrays[key] = given[key]
            continue
        if key in open_inputs:
            feeds = " ".join(f"--feed {name}=..." for name in open_inputs[:5])
            raise UsageError(f"cannot make up the input {key!r} of shape {shape}: give its shape with {feeds}")
        if shape.static is None:
            batched.append(repr(key))
        dims = tuple(batch if size is None else size for size in shape.dims or ())
        filling = None if cautious else _usual_filling(key, dtype, shapes)
        arrays[key] = _make_up(key, dtype, dims, cautious) if filling is None else np.full(dims, filling, dtype.numpy)
        made_up.append(repr(key))
    assumptions = [f"the unknown batch size of {', '.join(batched)} is {batch}"] if batched else []
    if made_up:
        assumptions.append(f"the values of {', '.join(made_up)} are made up")
    return Inputs(arrays, tuple(assumptions))


def of_step(module: Module, step: Step) -> tuple[list[Inputs], list[Inputs]]:
    """Ordinary inputs, to be tried in order until the model accepts one; and the step's other real requests.

    The module must be focused on the step.
    """
    given, *others = step.requests or [{}]
    tried = [complete(module, given)]
    if any(array.dtype.kind in "iuO" for key, array in tried[0].arrays.items() if key not in given):
        tried.append(complete(module, given, cautious=True))
    name = "request 1" if given else tried[0].name
    return (
        [Inputs(each.arrays, (*step.assumptions, *each.assumptions), name) for each in tried],
        [Inputs({**tried[-1].arrays, **arrays}, name=f"request {n}") for n, arrays in enumerate(others, 2)],
    )


def made_up_variable(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Weights that keep a signal at about its size, and vectors that are positive, as a variance must be."""
    if dtype.kind in "biuO":
        return np.full(shape, b"" if dtype.kind == "O" else 0, dtype)
    if len(shape) < 2:
        return np.asarray(seeded(name).uniform(0.5, 1, shape)).astype(dtype)
    return (seeded(name).standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]) or 1)).astype(dtype)


def seeded(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode(errors="replace")))


def _declared(module: Module, key: str) -> tuple[DType, Shape]:
    step = ir.step(module)
    dtype = module.body().dtype(step.inputs[key])
    if dtype is None or not (dtype.numpy or dtype.is_float):
        raise UsageError(f"cannot feed the input {key!r}: its type is {dtype or 'unknown'}")
    return dtype, step.shapes.get(key, Shape())


def _usual_filling(key: str, dtype: DType, shapes: Iterable[tuple[int | None, ...] | None]) -> int | None:
    """Masks let everything through, all tokens are of one segment, and sequences have their full length."""
    if _MASK.search(key) and dtype.numpy and dtype is not DType.STRING:
        return 1
    if dtype in (DType.INT32, DType.INT64) and _LENGTHS.search(key):
        return min((dims[1] for dims in shapes if dims and len(dims) > 1 and dims[1]), default=None)
    return 0 if dtype.is_integer and _SEGMENTS.search(key) else None


def _make_up(key: str, dtype: DType, shape: tuple[int, ...], cautious: bool) -> Array:
    random = seeded(key)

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
    return np.asarray(random.uniform(0, 1, shape)).astype(dtype.numpy or np.float32)


def read_arrays(path: Path, module: Module) -> Arrays:
    """The first request in a file, by key of the step's inputs."""
    return fitted(module, ir.step(module), read_requests(path, module)[0])
