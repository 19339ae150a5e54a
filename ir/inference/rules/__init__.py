"""The built-in rules, by family of ops. Importing a family registers it."""

from passman.ir.inference.rules import (
    arrays,
    containers,
    elementwise,
    flow,
    images,
    indexing,
    linalg,
    nn,
    reductions,
    state,
    text,
)

__all__ = [
    "arrays",
    "containers",
    "elementwise",
    "flow",
    "images",
    "indexing",
    "linalg",
    "nn",
    "reductions",
    "state",
    "text",
]
