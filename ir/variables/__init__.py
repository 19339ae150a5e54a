"""A model's variables: who reads and writes each, and the values that its checkpoint holds."""

from passman.ir.variables.finding import Variable, find
from passman.ir.variables.values import value, with_new_variable, with_value

__all__ = ["Variable", "find", "value", "with_new_variable", "with_value"]
