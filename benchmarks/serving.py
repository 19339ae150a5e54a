"""Stand in for TensorFlow Serving, which loads a model into a session and turns XLA off."""

import contextlib
import ctypes
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf


@contextlib.contextmanager
def without_xla() -> Iterator[None]:
    """Flip the switch that Serving flips on starting. It has no Python binding, so this works only on Linux."""
    library = ctypes.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))
    library["_ZN10tensorflow21DisableXlaCompilationEv"]()
    try:
        yield
    finally:
        library["_ZN10tensorflow20EnableXlaCompilationEv"]()
