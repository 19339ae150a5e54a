"""Sources of values, and ops that only pass them on."""

from __future__ import annotations

import functools

from passman.ir.inference.fact import Fact
from passman.ir.inference.table import Op, Result, rule
from passman.ir.tensor import Tensor
from passman.ir.types import TensorType


@rule("Const HostConst")
def _const(op: Op) -> Result:
    value = op["value"]
    if isinstance(value, TensorType):  # all that the plan keeps of a large tensor
        return Fact(value)
    return Fact(value=value) if isinstance(value, Tensor) else None


@rule("Placeholder PlaceholderV2 PlaceholderWithDefault ImmutableConst ParallelConcat")
def _declared(op: Op, *inputs: Fact) -> Result:
    return Fact(TensorType(None, op["shape"]))


@rule(
    "Identity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy DebugGradientIdentity DebugIdentityV2",
    "CheckNumerics CheckNumericsV2 Print Enter Exit NextIteration LoopCond RefIdentity RefEnter RefExit",
    "RefNextIteration Copy CopyHost",
)
def _identity(op: Op, x: Fact, *others: Fact) -> Result:
    return x


@rule("IdentityN XlaOptimizationBarrier")
def _identities(op: Op, *inputs: Fact) -> Result:
    return list(inputs)


@rule("EnsureShape")
def _ensure_shape(op: Op, x: Fact) -> Result:
    return x.refine(TensorType(None, op["shape"]))


@rule("Switch RefSwitch _SwitchN")
def _switch(op: Op, x: Fact, selector: Fact) -> Result:
    return [x] * op.outputs


@rule("Merge RefMerge")
def _merge(op: Op, *inputs: Fact) -> Result:
    return [functools.reduce(Fact.join, inputs) if inputs else None, ()]


@rule("DeviceIndex Timestamp")
def _scalar(op: Op) -> Result:
    return ()
