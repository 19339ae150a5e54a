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
