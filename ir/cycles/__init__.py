"""Incremental cycle detection: `Dag` for Python, and `kernels` on its `DagState` for Numba code."""

from passman.ir.cycles import kernels
from passman.ir.cycles.dag import CycleError, Dag, UnknownNodeError
from passman.ir.cycles.state import DagState

__all__ = ["CycleError", "Dag", "DagState", "UnknownNodeError", "kernels"]
