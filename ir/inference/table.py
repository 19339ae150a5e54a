"""The table of rules, and the memo of what they gave."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
from attrs import field

from passman.ir import traits
from passman.ir.attributes import Attrs
from passman.ir.inference.fact import MAX_RANK, Array, Dims, Fact, Unknown, is_small
from passman.ir.ops import OpDef
from passman.ir.traits import Trait, families
from passman.ir.types import Shape, TensorType

# One output: its dimensions, its shape, its entries, a whole fact, or None for unknown. A list gives several outputs.
Output: TypeAlias = Dims | Shape | Array | Fact | None
Result: TypeAlias = Output | list[Any]
Rule: TypeAlias = Callable[..., Result]
R = TypeVar("R", bound=Rule)

ANY_ELEMENTWISE = "*"  # stands for the elementwise ops that have no rule of their own
MAX_MEMO = 200_000
MAX_DIM = 2**63 - 1
# A rule that meets an impossible node, such as an axis beyond the rank, need not check for it.
_NO_ANSWER = (Unknown, ArithmeticError, LookupError, ValueError)

rules: dict[str, Rule] = {}
folders: dict[str, Rule] = {}
memo: dict[tuple[Any, ...], tuple[Fact, ...]] = {}  # by op and input facts
revision: list[Hashable] = [object()]  # replaced when the table changes


@attrs.frozen(eq=False)
class Op:
    """All that a rule may know of a node besides its inputs. `op["axis"]` is an attribute, or its default."""

    name: str
    attrs: Attrs
    declared: tuple[TensorType, ...]  # the outputs, by the op's signature and the node's `_output_shapes`
    definition: OpDef | None = field(repr=False)
    is_regular: bool = True  # False if an attribute is left open, or is not of the type that the op takes
    arity: int | None = None  # how many inputs its signature takes

    def __getitem__(self, name: str) -> Any:
        return self.attrs[name]

    @property
    def outputs(self) -> int:
        return len(self.declared)


def rule(*ops: str) -> Callable[[R], R]:
    """Register `function(op, *inputs)` as the shape rule of these ops, given by name.

    It gets an `Op` and a `Fact` for each input, and must depend on nothing else. It returns a tuple of dimensions, a
    `Shape`, a constant array, a `Fact` or None, or a list of those with one for each output. Dtypes come from the op's
    signature. Where it asks a fact for something unknown, as `x.dims` does of an unknown rank, the outputs are unknown.
    """
    return _registrar(rules, ops)


def folder(*ops: str) -> Callable[[R], R]:
    """Register a function that computes the entries of these ops' outputs, where their rule finds them small."""
    return _registrar(folders, ops)


def _registrar(table: dict[str, Rule], ops: Sequence[str]) -> Callable[[R], R]:
    def register(function: R) -> R:
        table.update(dict.fromkeys(" ".join(ops).split(), function))
        memo.clear()
        revision[0] = object()
        return function

    return register


def apply(op: Op, inputs: Sequence[Fact]) -> tuple[Fact, ...]:
    """The facts about the outputs of this op on these inputs."""
    outputs = _run(_rule_of(op.name), op, inputs) or tuple(map(Fact, op.declared))
    if op.name in folders and all(is_small(fact.dtype, fact.shape.static) for fact in outputs):
        with np.errstate(all="ignore"):
            folded = _run(folders[op.name], op, inputs)
        if folded and all(a.type == b.type for a, b in zip(folded, outputs, strict=True)):
            return folded
    return outputs


def remember(key: tuple[Any, ...], outputs: tuple[Fact, ...]) -> None:
    if len(memo) >= MAX_MEMO:
        memo.clear()
    memo[key] = outputs


def _rule_of(name: str) -> Rule | None:
    return rules.get(name) or (rules[ANY_ELEMENTWISE] if traits.has(name, Trait.ELEMENTWISE) else None)


def _run(function: Rule | None, op: Op, inputs: Sequence[Fact]) -> tuple[Fact, ...] | None:
    fits = op.arity in (None, len(inputs)) or op.name in families.MERGES  # at first, a Merge lacks its back edge
    if function is None or not op.is_regular or not fits:
        return None
    try:
        result = function(op, *inputs)
        outputs = result if isinstance(result, list) else [result]
        outputs = outputs[: op.outputs] + [None] * (op.outputs - len(outputs))
        return tuple(map(_as_fact, outputs, op.declared))
    except _NO_ANSWER:
        return None
    except Exception as error:  # to know nothing is always safe, so a fault in a rule need not stop a model
        warnings.warn(f"the shape rule of {op.name} raised {error!r}", RuntimeWarning, stacklevel=1)
        return None


def _as_fact(output: Output, declared: TensorType) -> Fact:
    if isinstance(output, Fact):
        return output.refine(declared) if declared.dtype in (output.dtype, None) or not output.dtype else Fact(declared)
    if isinstance(output, np.ndarray | np.generic):
        return Fact.of_cells(declared.dtype, np.asarray(output))
    shape = output if isinstance(output, Shape) else Shape(output)
    if shape.dims and (len(shape.dims) > MAX_RANK or any(size and size > MAX_DIM for size in shape.dims)):
        raise Unknown
    return Fact(TensorType(declared.dtype, shape)).refine(declared)
