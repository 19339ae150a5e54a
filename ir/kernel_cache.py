"""Compiled kernels, with a disk cache that cannot go stale.

Numba's own checks only the file that defines a kernel. Yet the machine code also holds the kernels that it calls, the
constants that it reads and the layouts of its named tuples, wherever those are defined. Here they are part of the key.
So a kernel must annotate each named tuple that it takes.
"""

import enum
import hashlib
import os
import pickle
import stat
import tempfile
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba

Listeners = Sequence[Callable[[], object]]


def cached_dispatcher(function: Any, listeners: Listeners, **options: bool) -> Any:
    """Numba names its cache files after the function, so it gets a copy with a digest in its name."""
    digest = hashlib.sha256(repr(list(_contents(function))).encode()).hexdigest()[:16]
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__qualname__ = f"{function.__qualname__}_{digest}"
    try:
        compiled = numba.njit(copy, nogil=True, cache=True, **options)
    except RuntimeError:  # Numba can write neither beside the source nor under the user's home
        numba.config.CACHE_DIR = _private_folder()
        compiled = numba.njit(copy, nogil=True, cache=bool(numba.config.CACHE_DIR), **options)
    if not (compiled.stats.cache_path and any(Path(compiled.stats.cache_path).glob(f"*{digest}*"))):
        for announce in listeners:
            announce()
    return compiled


def _private_folder() -> str:
    """A lasting temporary folder, or nothing. Code is loaded from it, so it must be this user's alone."""
    try:
        folder = Path(tempfile.gettempdir(), f"passman-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except (OSError, AttributeError):  # Windows has no getuid
        return ""
    is_private = found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700
    return str(folder) if is_private and os.access(folder, os.W_OK) else ""


def _contents(function: Any) -> Iterator[object]:
    """The code of a kernel and of all that it calls, and the other globals that they name."""
    functions = [function]
    for function in functions:
        codes = list(_codes(function.__code__))
        for code in codes:
            yield code.co_code, code.co_names, [each for each in code.co_consts if not isinstance(each, CodeType)]
        yield function.__defaults__, _layouts(function)
        for value in _named([name for code in codes for name in code.co_names], function.__globals__):
            if not hasattr(value, "py_func"):
                yield _value(value)
                continue
            yield value.py_func.__module__, value.py_func.__qualname__
            if value.py_func not in functions:
                functions.append(value.py_func)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _named(names: list[str], scope: dict[str, Any]) -> Iterator[Any]:
    """What these names may stand for, alone or after a module's name and a dot."""
    for value in (scope[name] for name in names if name in scope):
        found = [vars(value).get(name) for name in names] if isinstance(value, ModuleType) else [value]
        yield from (each for each in found if each is not None and not isinstance(each, ModuleType))


def _value(value: object) -> object:
    if isinstance(value, enum.EnumType):
        return value.__members__
    if callable(value):
        return getattr(value, "__name__", None), getattr(value, "_fields", None)
    return pickle.dumps(value)  # the text of an array is abridged


def _layouts(annotated: Any) -> list[object]:
    """The fields of the named tuples among a function's arguments, or among those fields."""
    hints = typing.get_type_hints(annotated).values()
    return [(hint._fields, _layouts(hint)) for hint in hints if hasattr(hint, "_fields")]
