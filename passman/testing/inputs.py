"""What a run starts from: feeds and variables, given or made up."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from passman import ir
from passman.evaluation import Array
from passman.ir import DType, Module, Node, Shape, Signature
from passman.ir.errors import suggest
from passman.ir.ops import VARIABLES
from passman.testing.outcome import Unsupported

TRIALS = 4  # seeds that differ in kind
_BATCH_SIZES = (2, 3, 1, 2)


@attrs.frozen(eq=False)
class Inputs:
    """What is not given is made up from its name and the seed, so two modules with the same names start alike."""

    feeds: Mapping[str, Array] = attrs.Factory(dict)  # by key of the step's inputs
    variables: Mapping[str, Array] = attrs.Factory(dict)  # by `variable_name`
    seed: int = 0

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
        batch = next((len(x) for x in self.feeds.values() if np.ndim(x)), _BATCH_SIZES[self.seed % TRIALS])
        for key, value in step.inputs.items():
            dtype = module.body().dtype(value)
            if dtype is None or dtype.numpy is None:
                raise Unsupported(f"NumPy has no {dtype or 'such'} arrays to feed it", node=value.node)
            if key in self.feeds:
                arrays[key] = np.asarray(self.feeds[key], dtype.numpy)
            else:
                dims = step.shapes.get(key, Shape()).dims or ()
                arrays[key] = make_up(key, dtype, tuple(batch if size is None else size for size in dims), self.seed)
        return arrays

    def for_variable(self, node: Node) -> Array:
        name, dtype = variable_name(node), node.attrs["dtype"]
        if dtype.numpy is None:
            raise Unsupported(f"NumPy has no {dtype} arrays", node=node.name)
        if name in self.variables:
            return np.asarray(self.variables[name], dtype.numpy)
        return make_up(name, dtype, tuple(2 if n is None else n for n in node.attrs["shape"].dims or ()), self.seed)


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


def make_up(name: str, dtype: DType, shape: tuple[int, ...], seed: int = 0) -> Array:
    """Short numbers, with ties and zeros. One trial has larger ones, and one only such as may be indices."""
    digest, kind = zlib.crc32(name.encode(errors="replace")), seed % TRIALS
    random = np.random.default_rng([digest, seed])
    if dtype is DType.BOOL and not shape:  # successive seeds take both sides of a branch
        return np.asarray((digest >> seed // 2) + seed & 1 == 1)
    if dtype is DType.BOOL:
        return np.asarray(random.integers(2, size=shape) == 1)
    if dtype is DType.STRING:
        return np.asarray(random.integers(10, size=shape)).astype("S").astype(object)
    low, high = ((-2, 2), (-2, 2), (-8, 8), (0, 2))[kind]
    if dtype.is_integer:
        return np.asarray(random.integers(low, high + 1, size=shape)).astype(dtype.numpy)
    return np.asarray(random.integers(16 * low, 16 * high + 1, size=shape) / 16).astype(dtype.numpy)
