"""What a run starts from: feeds and variables, given or made up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from passman import ir
from passman.evaluation import Array
from passman.ir import DType, Module, Node, Shape, Signature, steps
from passman.ir.errors import suggest
from passman.ir.traits.families import VARIABLES
from passman.testing.outcome import Unsupported
from passman.testing.values import BAD_IDS, ORDINARY, OTHER_BATCH, make_up

_BATCH_SIZES = (2, 3, 1, 2)


@attrs.frozen(eq=False)
class Inputs:
    """What is not given is made up from its name and the seed, so two modules with the same names start alike."""

    feeds: Mapping[str, Array] = attrs.Factory(dict)  # by key of the step's inputs
    variables: Mapping[str, Array] = attrs.Factory(dict)  # by `variable_name`
    seed: int = 0
    kind: str = ORDINARY  # of the values that are made up
    limits: Mapping[str, int] = attrs.Factory(dict)  # by key: what an input that holds ids or sizes stays below

    @staticmethod
    def checked(module: Module, feeds: Mapping[str, Any], variables: Mapping[str, Any], seed: int = 0) -> Inputs:
        """A name that the module lacks is a mistake: its value would silently be made up."""
        keys = {value.node: key for key, value in ir.step(module).inputs.items() if key == str(value)}
        feeds = {keys.get(name, name): array for name, array in feeds.items()}
        names = [variable_name(node) for node in module.graph if node.op in VARIABLES] if variables else []
        for what, given, known in [("input", feeds, ir.step(module).inputs), ("variable", variables, names)]:
            for name in sorted(given.keys() - set(known)):
                raise ir.UsageError(f"the step has no {what} {name!r}{suggest(name, known)}")
        return Inputs(feeds, variables, seed)

    def for_step(self, module: Module) -> dict[str, Array]:
        step, arrays = ir.step(module), {}
        for key, value in step.inputs.items():
            dtype = module.body().dtype(value)
            if dtype is None or dtype.numpy is None:
                raise Unsupported(f"NumPy has no {dtype or 'such'} arrays to feed it", node=value.node)
            if key in self.feeds:
                arrays[key] = np.asarray(self.feeds[key], dtype.numpy)
            else:
                arrays[key] = self._made_up(key, dtype, self._shape(module, key))
        return arrays

    def for_variable(self, node: Node) -> Array:
        name, dtype = variable_name(node), node.attrs["dtype"]
        if dtype.numpy is None:
            raise Unsupported(f"NumPy has no {dtype} arrays", node=node.name)
        if name in self.variables:
            return np.asarray(self.variables[name], dtype.numpy)
        shape = tuple(2 if size is None else size for size in node.attrs["shape"].dims or ())
        return make_up(name, dtype, shape, self.seed, self.kind if dtype.is_float else ORDINARY)

    def _shape(self, module: Module, key: str) -> tuple[int, ...]:
        step = ir.step(module)
        batch = next((len(x) for x in self.feeds.values() if np.ndim(x)), _BATCH_SIZES[self.seed % len(_BATCH_SIZES)])
        dims = [batch if size is None else size for size in step.shapes.get(key, Shape()).dims or ()]
        if self.kind == OTHER_BATCH and dims and not (steps.declared_shape(module, step.inputs[key]).dims or [None])[0]:
            dims[0] += bool(dims[0])
        return tuple(dims)

    def _made_up(self, key: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        values = make_up(key, dtype, shape, self.seed, self.kind)
        if key not in self.limits or self.kind == BAD_IDS:
            return values
        return np.asarray(values.astype(np.int64) % max(self.limits[key], 1)).astype(values.dtype)


def promised_step(module: Module) -> Signature:
    """The step, less the sinks that it only guesses at: a pass need keep no node that the module does not export."""
    step, roots = ir.step(module), module.graph.roots
    if not roots or roots.issuperset(step.roots):
        return step
    fetches = [str(value) for value in step.outputs.values() if value.node in roots]
    fetches += (name for name in step.targets if name in roots)
    return ir.step(ir.with_step(module, fetches=fetches or sorted(roots)))


def variable_name(node: Node) -> str:
    return str(node.attrs.get("shared_name") or node.name)
