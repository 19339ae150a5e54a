"""Choose XLA clusters. The work is in `xla.marking`."""

from __future__ import annotations

import os
from typing import Literal

import attrs

from passman import Context, Pass, option
from passman.ir import Module
from passman.passes.xla.marking import reasons
from passman.passes.xla.marking.driver import mark
from passman.passes.xla.marking.policy import LEAST, Policy


@attrs.frozen
class MarkForCompilation(Pass):
    """Mark groups of nodes for XLA to compile, by TensorFlow's rules.

    The marks replace any old ones. They are for inspection and for `encapsulate`, which makes them hold.
    """

    min_size: int = option(4, "the fewest ops in an XLA cluster, not counting Const and Identity")
    max_size: int | None = option(None, "the most nodes in an XLA cluster")
    jit: Literal["on", "explicit", "off", "flags"] = option(
        "on", "cluster all that can be; only nodes with _XlaCompile; nothing; or as TF_XLA_FLAGS says"
    )
    include_ops: tuple[str, ...] = option((), "cluster only ops that match one of these globs")
    exclude_ops: tuple[str, ...] = option((), "leave out ops that match one of these globs")
    include: tuple[str, ...] = option((), "cluster only nodes whose names match one of these globs")
    exclude: tuple[str, ...] = option((), "leave out nodes whose names match one of these globs")
    fuel: int | None = option(None, "consider only this many candidates, to bisect a fault")
    decluster: bool = option(False, "take out shape computations that would cause copies or recompilation")
    tensor_lists: bool = option(False, "compile While loops whole, with their tensor lists and variables")
    avoid_untested_ops: bool = option(False, "leave out ops whose compiled answers were not tested against TensorFlow")
    avoid_random_ops: bool = option(False, "leave out random ops, which give other values under XLA")
    avoid_dynamic_shapes: bool = option(False, "leave out ops whose shapes or compile-time inputs depend on data")
    strict: bool = option(False, "turn on all three avoid options")

    def __attrs_post_init__(self) -> None:
        for name, least in LEAST.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise ValueError(f"{name!r} must be at least {least}, not {value}")

    def run(self, module: Module, context: Context) -> Module:
        if self.jit == "off":
            context.remark(reasons.JIT_OFF)
            return module
        return mark(module, self._policy(), context.cluster.device_names, context.remark_lazily)

    def _policy(self) -> Policy:
        policy = Policy(**{name: getattr(self, name) for name in attrs.fields_dict(Policy) if hasattr(self, name)})
        if self.strict:
            policy = attrs.evolve(policy, avoid_untested_ops=True, avoid_random_ops=True, avoid_dynamic_shapes=True)
        if self.jit == "flags":
            return policy.with_flags(os.environ.get("TF_XLA_FLAGS", ""))
        return policy if self.jit == "on" else attrs.evolve(policy, jit_on=frozenset())
