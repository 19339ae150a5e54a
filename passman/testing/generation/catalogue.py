"""What can be generated: ops with recipes, the elementwise ops of the table of traits, and constructs."""

from __future__ import annotations

import functools

from passman import registry
from passman.ir import OpDef, facts, traits
from passman.ir.traits import Trait
from passman.testing.generation import arithmetic, arrays, functional, indexing, layers, state, switching  # noqa: F401
from passman.testing.generation.constructs import CONSTRUCTS
from passman.testing.generation.recipes import RECIPES, Recipe
from passman.testing.interpreter import kernels

_ELEMENTWISE, _GUESSED = Recipe(arithmetic.elementwise), Recipe(arithmetic.guessed)


@functools.cache
def load_plugins() -> None:
    registry.import_all(registry.OPS)
    registry.import_all(registry.RECIPES)


def recipe_for(op: str) -> Recipe | None:
    """For any other of TensorFlow's ops that maps arrays to arrays, the inputs are guessed from its signature."""
    if op in RECIPES:
        return RECIPES[op]
    definition = facts.op(op)
    if definition is None or op in CONSTRUCTS or not kernels.is_plain(definition):
        return None
    return _ELEMENTWISE if traits.has(op, Trait.ELEMENTWISE) else _GUESSED


def definition_of(op: str) -> OpDef:
    definition = (op in RECIPES and RECIPES[op].definition) or facts.op(op)
    assert definition, op
    return definition


def can_generate(op: str) -> bool:
    return op in CONSTRUCTS or recipe_for(op) is not None


def steerable_ops() -> frozenset[str]:
    """The ops that the generator knows, and the attributes `api_implements` and `_XlaCluster`."""
    return frozenset(op for ops in families().values() for op in ops) - {"twin"}


def families() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for op in sorted({*RECIPES, *CONSTRUCTS, *traits.ops_with(Trait.ELEMENTWISE)}):
        if entry := recipe_for(op) or CONSTRUCTS.get(op):
            found.setdefault(entry.family, []).append(op)
    return found
