"""Test a pass: generate modules, run them, check what the pass keeps, and shrink what fails."""

from passman.evaluation import implements
from passman.testing.checks import CHECKS, check
from passman.testing.failure import Failure
from passman.testing.fuzzing import FuzzSummary, NeverFired, fuzz
from passman.testing.generation import FEATURES, Draw, Operand, modules, recipe, steerable_ops
from passman.testing.golden import assert_golden, assert_same_text
from passman.testing.interpreter import interpret
from passman.testing.outcome import Outcome, RunError
from passman.testing.reduction import reduce

__all__ = [
    "CHECKS",
    "FEATURES",
    "Draw",
    "Failure",
    "FuzzSummary",
    "NeverFired",
    "Operand",
    "Outcome",
    "RunError",
    "assert_golden",
    "assert_same_text",
    "check",
    "fuzz",
    "implements",
    "interpret",
    "modules",
    "recipe",
    "reduce",
    "steerable_ops",
]
