"""Generate modules that are well typed, runnable and free of races.

A `Menu` grows a module step by step. Each step turns a `Sketch` into nodes, with a recipe for each plain op and a
construct for each call, branch, loop or effect.
"""

from passman.testing.generation.catalogue import steerable_ops
from passman.testing.generation.recipes import Draw, Operand, recipe
from passman.testing.generation.strategy import FEATURES, modules

__all__ = ["FEATURES", "Draw", "Operand", "modules", "recipe", "steerable_ops"]
