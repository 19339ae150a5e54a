"""Run a module in NumPy."""

from passman.testing.interpreter.machine import Conditions, interpret, trace
from passman.testing.interpreter.rounding import Noise

__all__ = ["Conditions", "Noise", "interpret", "trace"]
