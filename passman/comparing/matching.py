"""Find the step of one model in another, which may have other names and another container."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from passman.ir import ModelError, Module, Signature, Value, steps
from passman.ir.workload import Step


def counterpart(step: Step, other: Module) -> Module:
    """`other`, with a step that has the same keys. It need not have an input that it does not use."""
    signatures, ours = steps.public_signatures(other.graph), step.signature
    if step.name and signatures and step.name not in signatures and len(signatures) > 1:
        raise ModelError(f"it has no signature {step.name!r}")
    theirs = signatures.get(step.name or "") or steps.step(other)
    by_name = not (step.name and signatures)  # two exports of one model agree on keys, but not on tensor names
    inputs = _paired(ours.inputs, theirs.inputs, other if by_name else None)
    outputs = _paired(ours.outputs, theirs.outputs, other if by_name else None)
    targets = ours.targets if by_name else theirs.targets
    for name in _missing(ours.outputs, outputs) + _missing(targets, other.graph.ids):
        raise ModelError(f"it has nothing to match {name!r}")
    shapes = {key: shape for key, shape in ours.shapes.items() if key in inputs}
    return steps.with_steps(other, {steps.STEP: Signature(inputs, outputs, targets, shapes)})


def _paired(ours: Mapping[str, Value], theirs: Mapping[str, Value], module: Module | None) -> dict[str, Value]:
    """By tensor name if there is a `module` to look in, then by key. If each side has just one, they are a pair."""
    found = {}
    for key, value in ours.items():
        if module and value.node in module.graph:
            found[key] = value
        elif match := theirs.get(key) or theirs.get(f"{key}:0") or theirs.get(key.removesuffix(":0")):
            found[key] = match
    return dict(zip(ours, theirs.values(), strict=True)) if not found and len(ours) == len(theirs) == 1 else found


def _missing(wanted: Iterable[str], found: Mapping[str, object]) -> list[str]:
    return [name for name in wanted if name not in found]
