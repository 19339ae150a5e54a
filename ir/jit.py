"""How passman runs its kernels: as plain Python while they have little to do, and compiled by Numba after that.

Importing Numba takes longer than optimising a small model, and compiling a kernel longer still. So a kernel must mean
the same both ways: it may not count on integers widening, nor on an error for a division by zero.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# The array elements that a kernel may be given, over all its calls, before it is compiled: 0.3 s of Python at most.
# Work is counted and not timed, so that a run can be repeated exactly.
PATIENCE = 300_000
_CALL, _RECORD = 20, 30  # what a call and a row of a record array count for

listeners: list[Callable[[], object]] = []  # told when a kernel has to be compiled, rather than loaded from disk


def kernel(function: F) -> F:
    """Compile `function` once that pays, and keep the machine code on disk."""
    return cast(F, Kernel(function))


def borrowing_kernel(function: F) -> F:
    """A kernel that neither creates nor returns an array, and so can do without reference counting.

    Numba otherwise counts references to every array argument, atomically, on each call that it cannot simplify.
    That outweighs the work of a small kernel which is called once per edge.
    """
    return cast(F, Kernel(function, _nrt=False))


def searching_kernel(function: F) -> F:
    """A kernel that is always compiled, because its work is far more than the size of its arguments suggests."""
    return cast(F, Kernel(function, work=PATIENCE))


@contextlib.contextmanager
def announcing(announce: Callable[[], object]) -> Iterator[None]:
    """Call `announce` when the first kernel has to be compiled."""
    listeners.append(once := functools.cache(announce))
    try:
        yield
    finally:
        listeners.remove(once)


class _Thread(threading.local):
    is_interpreting = False


_thread = _Thread()


class Kernel:
    def __init__(self, function: Callable[..., Any], work: int = 0, **options: bool) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self._work, self._options = function, work, options

    @functools.cached_property
    def compiled(self) -> Any:
        from passman.ir.kernel_cache import cached_dispatcher  # it imports Numba

        return cached_dispatcher(self.py_func, listeners, **self._options)

    @property
    def _numba_type_(self) -> Any:
        """What Numba takes this for where compiled code calls it, a user's too."""
        return self.compiled._numba_type_

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if _thread.is_interpreting:  # the kernel that calls this one has counted the work
            return self.py_func(*arguments, **keywords)
        if self._work < PATIENCE:
            self._work += _CALL + _elements((*arguments, *keywords.values()))
        if self._work >= PATIENCE:
            return self.compiled(*arguments, **keywords)
        try:
            _thread.is_interpreting = True
            result = self.py_func(*arguments, **keywords)
        finally:
            _thread.is_interpreting = False
        return result.item() if isinstance(result, np.generic) else result  # as Numba gives it


def _elements(value: object) -> int:
    if isinstance(value, tuple):
        return sum(map(_elements, value))
    return value.size * (_RECORD if value.dtype.names else 1) if isinstance(value, np.ndarray) else 0
