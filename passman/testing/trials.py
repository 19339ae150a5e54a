"""The sets of inputs on which two modules are compared."""

from __future__ import annotations

import attrs

from passman import ir
from passman.comparing.hard_inputs import hard_inputs
from passman.ir import Module, Node, calls, index
from passman.ir.traits.families import CONTROL_FLOW
from passman.testing.inputs import Inputs
from passman.testing.values import BAD_IDS, IN_RANGE, ORDINARY, OTHER_BATCH, OVERFLOWING

# How many seeds of each kind. The mildest come first, since they make the plainest examples.
_TRIALS = {ORDINARY: 4, "both signs": 1, IN_RANGE: 1, "ties": 2, "zeros": 2, "negative zero": 1, "whole numbers": 1}
_TRIALS |= {"small values": 1, "large values": 2, OVERFLOWING: 1, "NaN": 3, "infinities": 2, OTHER_BATCH: 1}
_STRICT_TRIALS = {BAD_IDS: 2}
_SEARCHED = 12  # seeds
_LARGEST_SIZE = 3
_DATA_TYPES = frozenset({"T", "SrcT", "Tparams", "dtype", "Ta", "Tb"})  # the attributes that type an op's operands


def trials(module: Module, given: Inputs, is_strict: bool) -> list[Inputs]:
    """Variations on what is not given."""
    if given.feeds.keys() >= ir.step(module).inputs.keys() and (given.feeds or given.variables):
        return [given]
    bounded = attrs.evolve(given, limits={**dict.fromkeys(_sizes(module), _LARGEST_SIZE), **given.limits})
    counts = _TRIALS | (_STRICT_TRIALS if is_strict else {})
    variations = [
        attrs.evolve(given if kind == ORDINARY else bounded, kind=kind, seed=seed)
        for kind, count in counts.items()
        for seed in range(count)
    ]
    return [*variations, *(_as_compare_makes(module, bounded) if is_strict else ())]


def _as_compare_makes(module: Module, given: Inputs) -> list[Inputs]:
    """The hard inputs of `passman compare`, except that sizes stay as they are."""
    ordinary = given.for_step(module)
    fixed = {key: ordinary[key] for key in (*given.feeds, *_sizes(module)) if key in ordinary}
    found = (hard.arrays for hard in hard_inputs(module, ordinary))
    alike = (arrays for arrays in found if all(arrays[key].shape == x.shape for key, x in ordinary.items()))
    return [attrs.evolve(given, feeds={**arrays, **fixed}) for arrays in alike]


def finite_trials(given: Inputs) -> list[Inputs]:
    """More, for a module whose results were never finite: a NaN equals a NaN, however wrongly it came about."""
    return [attrs.evolve(given, kind=IN_RANGE, seed=seed) for seed in range(1, _SEARCHED)]


def _sizes(module: Module) -> list[str]:
    """The integer inputs that may decide a size or a count of loop trips. A large one would exhaust the machine."""
    body = module.body()
    sources = index.ancestors(body.graph, (name for node in body for name in _sizing_inputs(module, node)))
    return [
        key
        for key, value in ir.step(module).inputs.items()
        if sources[body.graph.ids[value.node]] and (dtype := body.dtype(value)) and dtype.is_integer
    ]


def _sizing_inputs(module: Module, node: Node) -> list[str]:
    definition, names = module.op(node.op), [value.node for value in node.inputs]
    if definition is None or node.op in CONTROL_FLOW or calls.callees(module, node) or "seed" in definition.attrs:
        return names
    is_data = [arg.type_attr in _DATA_TYPES for arg in definition.inputs]
    if len(is_data) != len(names):
        return [] if all(is_data) else names
    return [name for name, plain in zip(names, is_data, strict=True) if not plain]
