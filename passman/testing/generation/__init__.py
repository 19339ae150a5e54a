"""Hypothesis strategies for modules that are well typed, runnable and free of races."""

from passman.testing.generation import arithmetic, arrays, functional, layers, state, switching  # noqa: F401
from passman.testing.generation.strategy import FEATURES, modules, steerable_ops

__all__ = ["FEATURES", "modules", "steerable_ops"]
