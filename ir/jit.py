"""How passman compiles its Numba kernels.

Importing this module imports Numba, which takes a moment. Code on the path of `passman --help` and
`passman passes` therefore imports kernel modules inside the function that needs them.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on first use and keep the machine code on disk."""
    return cast(F, numba.njit(cache=True, nogil=True)(function))


def borrowing_kernel(function: F) -> F:
    """A kernel that neither creates nor returns an array, and so can do without reference counting.

    Numba otherwise counts references to every array argument, atomically, on each call that it cannot simplify.
    That outweighs the work of a small kernel which is called once per edge.
    """
    return cast(F, numba.njit(cache=True, nogil=True, _nrt=False)(function))
