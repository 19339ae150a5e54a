"""All that the placer needs to know of a node's op, worked out once for each kind of node."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Hashable

import attrs

from passman import ir
from passman.ir import DType, facts, index
from passman.ir.calls import PARTITIONED_CALLS
from passman.ir.graph import NO_DEVICE
from passman.ir.ops import Port, Ports
from passman.placement.limits import DOUBTFUL, Limits, Target, Types, ranked

_DATASET = re.compile(r".*Dataset(V\d+)?")
# These pass a resource on, often to a function, and never look inside it.
_EXEMPT = re.compile(
    r"(Stateful)?PartitionedCall|IdentityN|DeleteMultiDeviceIterator|RpcServerRegister"
    r"|(Map|FlatMap|Filter|ParallelFilter|Interleave|Generator|Reduce)Dataset"
    r"|(Experimental)?(MapAndBatch|ParallelInterleave|GroupByReducer|GroupByWindow|Scan|TakeWhile)Dataset"
    r"|ParallelMapDataset(V2)?|ParallelInterleaveDatasetV[234]|LegacyParallelInterleaveDatasetV2"
)
_CARRIERS = re.compile(
    r"(Ref)?(Identity|Switch|Merge|Enter|Exit|NextIteration)|_SwitchN|_Retval|(Stateful)?PartitionedCall|SymbolicGradient"
)
_HOST_DTYPES = (DType.STRING, DType.RESOURCE)


class Tie(enum.IntEnum):
    """Why two nodes must share a device."""

    NONE = 0
    RESOURCE = 1
    REFERENCE = 2
    DATASET = 3
    CLASS = 4
    CALL = 5


class Role(enum.IntEnum):
    """Which heuristic, if any, may choose a node's device."""

    PLAIN = 0
    GENERATOR = 1
    METADATA = 2
    IDENTITY = 3


_ROLES = {
    **dict.fromkeys(["Shape", "Size", "Rank"], Role.METADATA),
    **dict.fromkeys(["Identity", "RefIdentity"], Role.IDENTITY),
}


@attrs.frozen(eq=False)
class Traits:
    types: Types  # never empty: where there is no kernel, a guess
    has_kernel: bool = True
    is_known: bool = True
    role: Role = Role.PLAIN
    ties: tuple[Tie, ...] = ()  # for each input, or empty if none ties
    holds_state: bool = False  # it makes a resource or a reference out of nothing
    is_dataset: bool = False
    reads_variant: bool = False
    carries: bool = False  # it only hands its inputs on
    makes_host_variant: bool = False
    is_host_list: bool | None = None  # None unless it says what a TensorList holds

    def limits(self, pin: ir.DeviceName) -> Limits:
        """What such a node demands by itself. Equal limits are one object, so most merges are settled by identity."""
        return _shared_limits(self.types, pin, pin if self.holds_state else NO_DEVICE)


_shared_limits = functools.lru_cache(maxsize=4096)(Limits)
_BUILT_IN: dict[Hashable, Traits] = {}
_MAX_REMEMBERED = 20_000


def traits(module: ir.Module, graph: ir.Graph, target: Target) -> index.Column[Traits]:
    signatures = index.by_signature(graph)
    return index.Column([traits_of(module, node, target) for node in signatures.values], signatures.ids)


def inspected_callee(module: ir.Module, node: ir.Node) -> ir.FuncRef | None:
    """The callee, if this is a call that returns a resource: the placer must look inside to learn where that lives."""
    callee = node.attrs.get("f") if node.op in PARTITIONED_CALLS else None
    if not isinstance(callee, ir.FuncRef) or callee.name not in module.functions:
        return None
    ports = module.functions[callee.name].definition.ports(callee.attrs)
    return callee if ports and any(port.dtype is DType.RESOURCE for port in ports.outputs) else None


def traits_of(module: ir.Module, node: ir.Node, target: Target) -> Traits:
    if node.op in module.functions:
        return attrs.evolve(_describe(node, module.op(node.op), target.types), carries=True)
    key = node.op, node.attrs.typing, target
    if known := _BUILT_IN.get(key):
        return known
    definition = facts.op(node.op)
    if definition is None:
        return attrs.evolve(_describe(node, module.op(node.op), _guess(target.types)), is_known=False, role=Role.PLAIN)
    if len(_BUILT_IN) > _MAX_REMEMBERED:
        _BUILT_IN.clear()
    types = _supported(node.op, definition.with_defaults(node.attrs), target.types)
    _BUILT_IN[key] = attrs.evolve(_describe(node, definition, types or _guess(target.types)), has_kernel=bool(types))
    return _BUILT_IN[key]


def _supported(op: str, values: ir.Attrs, available: Types) -> Types:
    if any(type(value) is ir.AttrRef for value in values.values()):  # a generic function: any kernel may be the one
        registered = {kernel.device_type for kernel in facts.kernels(op)}
        return tuple(entry for entry in available if registered & {entry[0], "DEFAULT"})
    found = ((kind, facts.find_kernel(op, values, kind)) for kind, _ in available)
    return ranked((kind, kernel.priority) for kind, kernel in found if kernel)


def _guess(available: Types) -> Types:
    return ranked((kind, 0 if kind == "CPU" else DOUBTFUL) for kind, _ in available)


def _describe(node: ir.Node, definition: ir.OpDef | None, types: Types) -> Traits:
    ports = (definition and definition.ports(node.attrs)) or Ports((), ())
    is_dataset = bool(_DATASET.fullmatch(node.op)) and [port.dtype for port in ports.outputs] == [DType.VARIANT]
    is_exempt = bool(_EXEMPT.fullmatch(node.op))
    ties = tuple(_tie(port, is_dataset, is_exempt) for port in ports.inputs)
    made = ports.outputs[0] if not ports.inputs and len(ports.outputs) == 1 else None
    element = node.attrs.get("element_dtype") if "TensorList" in node.op else None
    is_host_list = None if element in (None, DType.VARIANT) else element in _HOST_DTYPES
    return Traits(
        types,
        role=Role.GENERATOR if made and not made.is_ref else _ROLES.get(node.op, Role.PLAIN),
        ties=ties if any(ties) else (),
        holds_state=made is not None and (made.is_ref or made.dtype is DType.RESOURCE),
        is_dataset=is_dataset,
        reads_variant=any(port.dtype is DType.VARIANT for port in ports.inputs),
        carries=bool(_CARRIERS.fullmatch(node.op)),
        makes_host_variant=is_dataset or node.op == "MutexLock",
        is_host_list=is_host_list,
    )


def _tie(port: Port, is_dataset: bool, is_exempt: bool) -> Tie:
    if is_dataset and port.dtype is DType.VARIANT:
        return Tie.DATASET
    if is_exempt:
        return Tie.NONE
    if port.is_ref:
        return Tie.REFERENCE
    return Tie.RESOURCE if port.dtype is DType.RESOURCE else Tie.NONE
