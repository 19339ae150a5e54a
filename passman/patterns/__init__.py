"""Find small pieces of a graph by their form, and put something else in their place."""

from passman.patterns.forms import Pattern, const, op, value
from passman.patterns.rewriting import Match, matches, rewrite

__all__ = ["Match", "Pattern", "const", "matches", "op", "rewrite", "value"]
