"""A disk cache for kernels that cannot go stale.

Numba's own checks only the file that defines a kernel. Yet the machine code also holds the kernels that it calls, the
constants that it reads and the layouts of its named tuples, wherever those are defined. Here they are part of the key.
"""

import enum
import hashlib
import pickle
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from numba.core import caching
from numba.core.types.containers import BaseTuple
from numba.extending import is_jitted


class KernelCache(caching.FunctionCache):  # type: ignore[misc]  # Numba is untyped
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
            if not is_jitted(value):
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
