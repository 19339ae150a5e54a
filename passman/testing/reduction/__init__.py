"""Find the pass that is to blame for a failure, and shrink the module while that failure holds."""

from passman.testing.reduction.search import blame, reduce, shrink

__all__ = ["blame", "reduce", "shrink"]
