"""How passman compiles its Numba kernels.

Importing this module imports Numba, which takes a moment. Code on the path of `passman --help` and
`passman passes` therefore imports kernel modules inside the function that needs them.
"""

import contextlib
import functools
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from passman.ir.kernel_cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on first use and keep the machine code on disk."""
    return _compile(function)


def borrowing_kernel(function: F) -> F:
    """A kernel that neither creates nor returns an array, and so can do without reference counting.

    Numba otherwise counts references to every array argument, atomically, on each call that it cannot simplify.
    That outweighs the work of a small kernel which is called once per edge.
    """
    return _compile(function, _nrt=False)


@contextlib.contextmanager
def announcing(announce: Callable[[], object]) -> Iterator[None]:
    """Call `announce` when the first kernel has to be compiled, rather than loaded from disk."""
    once = functools.cache(announce)

    class Listener(event.Listener):  # type: ignore[misc]  # Numba is untyped
        def on_start(self, event: event.Event) -> None:
            once()

        def on_end(self, event: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def _compile(function: F, **options: bool) -> F:
    compiled = numba.njit(nogil=True, **options)(function)
    try:
        compiled._cache = KernelCache(function)
    except RuntimeError:  # Numba can write neither beside the source nor under the user's home
        numba.config.CACHE_DIR = _private_folder()
        if numba.config.CACHE_DIR:
            compiled._cache = KernelCache(function)
    return cast(F, compiled)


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
