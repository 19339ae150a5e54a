"""Compiled kernels, with a disk cache that cannot go stale.

Numba's own checks only the file that defines a kernel. Yet the machine code also holds the kernels that it calls, the
constants that it reads and the layouts of its named tuples, wherever those are defined. Here they are part of the key.
"""

import enum
import hashlib
import os
import pickle
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
from numba.core import caching
from numba.core.types.containers import BaseTuple

Listeners = Sequence[Callable[[], object]]


def cached_dispatcher(function: Callable[..., Any], listeners: Listeners, **options: bool) -> Any:
    compiled = numba.njit(nogil=True, **options)(function)
    try:
        compiled._cache = KernelCache(function, listeners)
    except RuntimeError:  # Numba can write neither beside the source nor under the user's home
        numba.config.CACHE_DIR = _private_folder()
        if numba.config.CACHE_DIR:
            compiled._cache = KernelCache(function, listeners)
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


class KernelCache(caching.FunctionCache):  # type: ignore[misc]  # Numba is untyped
    def __init__(self, function: Callable[..., Any], listeners: Listeners) -> None:
        super().__init__(function)
        self._listeners = listeners

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (found := super().load_overload(sig, target_context)) is None:
            for announce in self._listeners:
                announce()
        return found

    def _index_key(self, sig: Any, codegen: Any) -> object:
        contents = repr([*_contents(self._py_func), *map(_layout, sig)])
        return super()._index_key(sig, codegen), hashlib.sha256(contents.encode()).hexdigest()


def _contents(function: Any) -> Iterator[object]:
    """The code of a kernel and of all that it calls, and the other globals that they name."""
    functions = [function]
    for function in functions:
        codes = list(_codes(function.__code__))
        for code in codes:
            yield code.co_code, code.co_names, [each for each in code.co_consts if not isinstance(each, CodeType)]
        yield function.__defaults__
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


def _layout(kind: Any) -> object:
    if not isinstance(kind, BaseTuple):
        return None
    return getattr(kind, "fields", None), [_layout(each) for each in kind]
