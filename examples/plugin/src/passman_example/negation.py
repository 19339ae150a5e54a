"""A pass written as a pattern."""

from passman.ir import Node, Value
from passman.patterns import Match, op, rewrite

OPPOSITE = {"Add": "Sub", "AddV2": "Sub", "Sub": "AddV2"}


# A sum matches with its operands in either order, and a difference only as written.
@rewrite(op("Add|AddV2|Sub", "x", op("Neg", "y").used_once()))
def absorb_negation(match: Match, x: Value, y: Value) -> Node:
    """Turn x + (-y) into x - y, and x - (-y) into x + y."""
    return match.add(OPPOSITE[match.root.op], x, y)
