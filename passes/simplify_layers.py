"""Respell the layers of a network in the forms that run fastest. The rules are in `layers`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import attrs

from passman import Context, Pass
from passman.ir import Editor, Module
from passman.passes.layers import activations, dense, transposes, views

_RULES = (transposes.cancel_transposes, *views.RULES, *dense.RULES, *activations.RULES)
_MOST_ROUNDS = 8  # a round halves a chain of reshapes


@attrs.frozen
class SimplifyLayers(Pass):
    """Drop idle reshapes and transposes, and write dense layers and GELU as TensorFlow's fused kernels expect them."""

    def run(self, module: Module, context: Context) -> Module:
        for _ in range(_MOST_ROUNDS):
            before = module
            for rule in _RULES:
                module = module.rewrite(functools.partial(_apply, rule, context))
            if module is before:
                break
        return module


def _apply(rule: Callable[[Editor, Context], None], context: Context, edit: Editor) -> None:
    rule(edit, context.inside(edit.body.name))
