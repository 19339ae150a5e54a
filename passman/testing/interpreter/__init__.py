"""Run a module in NumPy."""

from passman.testing.interpreter.machine import Conditions, interpret, trace

__all__ = ["Conditions", "interpret", "trace"]
