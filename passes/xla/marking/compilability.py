"""Whether XLA can compile a node, and all that it calls."""

from __future__ import annotations

from passman.ir import DType, Module, Node, calls, facts, index
from passman.ir.dataflow.copies import is_loop_invariant
from passman.ir.traits import families
from passman.passes.xla import marks, ops
from passman.passes.xla.constants import constant_parameters
from passman.passes.xla.marking import reasons
from passman.remarks import Reason, Remark

MAX_CALL_DEPTH = 50
JIT_DEVICES = {"CPU": "XLA_CPU_JIT", "GPU": "XLA_GPU_JIT", "XLA_CPU": "XLA_CPU_JIT", "XLA_GPU": "XLA_GPU_JIT"}

_DATAFLOW = (
    families.ENTERS
    | families.EXITS
    | families.MERGES
    | families.SWITCHES
    | families.BACK_EDGES
    | {"LoopCond", "_SwitchN"}
)
_REFUSED = {
    op: reason
    for names, reason in [
        (_DATAFLOW, reasons.CONTROL_FLOW),
        (ops.STATEFUL_RANDOM, reasons.STATEFUL_RANDOM),
        (ops.CHECKS, reasons.CHECK),
        (ops.STACKS_AND_ARRAYS, reasons.STACK_OR_ARRAY),
        (ops.INACCURATE, reasons.INACCURATE),
        (ops.SLOW, reasons.SLOW),
        (ops.NEVER_CLUSTERED, reasons.NEVER_CLUSTERED),
    ]
    for op in names
}


class Compilability:
    """Judges nodes by their signature, and each function once. It recurses on calls, to `MAX_CALL_DEPTH` at most."""

    def __init__(self, module: Module, tensor_lists: bool) -> None:
        self._module, self._tensor_lists = module, tensor_lists
        self._functions: dict[tuple[str, str, bool], Remark | None] = {}
        self._depths: dict[str, int] = {}

    def obstacle(self, node: Node, device_type: str) -> Remark | None:
        """What keeps a node of this kind from being compiled for a type of device in `JIT_DEVICES`, if anything."""
        for name in calls.callees(self._module, node):
            if name in self._module.functions and self._depth(name) > MAX_CALL_DEPTH:
                return _because(reasons.CALL_DEPTH, function=name, limit=MAX_CALL_DEPTH)
        return self._obstacle(node, device_type, in_whole_loop=False)

    def _obstacle(self, node: Node, device_type: str, in_whole_loop: bool) -> Remark | None:
        if self._module.op(node.op) is None:
            return _because(reasons.UNKNOWN_OP)
        if node.op in _REFUSED:
            return _because(_REFUSED[node.op])
        if node.op == "Const" and node.attrs.get("dtype") is DType.STRING:
            return _because(reasons.STRING_CONSTANT)
        if calls.callee(self._module, node) is None and (missing := _missing_kernel(node, device_type)):
            return missing
        is_whole_loop = self._tensor_lists and node.op in calls.WHILES
        has_variant = marks.has_port(self._module, node, DType.VARIANT)
        if has_variant and not self._may_carry_list(node):
            return _because(reasons.VARIANT)
        for name in calls.callees(self._module, node):
            if found := self._in_function(name, device_type, in_whole_loop or is_whole_loop):
                return found
        return self._varying_constant(node) if is_whole_loop and has_variant else None

    def _may_carry_list(self, node: Node) -> bool:
        """XLA cannot always give a list a shape across a call or a branch, nor inside another list."""
        is_plain = node.op in calls.WHILES or not calls.callees(self._module, node)
        return self._tensor_lists and is_plain and node.attrs.get("element_dtype") is not DType.VARIANT

    def _in_function(self, name: str, device_type: str, in_whole_loop: bool) -> Remark | None:
        if name not in self._module.functions:
            return _because(reasons.MISSING_CALLEE, function=name)
        key = name, device_type, in_whole_loop
        if key not in self._functions:
            self._functions[key] = self._first_obstacle(*key)
        return self._functions[key]

    def _first_obstacle(self, name: str, device_type: str, in_whole_loop: bool) -> Remark | None:
        function = self._module.functions[name]
        for node in index.by_signature(function.graph).values:
            found = self._obstacle(node, device_type, in_whole_loop)
            if found is None and not in_whole_loop and self._takes_resource(node):
                found = _because(reasons.RESOURCE_IN_CALL)
            if found:
                return _inside(name, node, found)
        for result, value in zip(function.definition.outputs, function.results, strict=False):
            if result.dtype is DType.RESOURCE and not in_whole_loop:
                return _inside(name, function.graph[value], _because(reasons.RESOURCE_IN_CALL))
        return None

    def _takes_resource(self, node: Node) -> bool:
        ports = self._module.body().ports(node)
        return ports is not None and any(port.dtype is DType.RESOURCE for port in ports.inputs)

    def _varying_constant(self, loop: Node) -> Remark | None:
        body = self._module.functions[loop.attrs["body"].name]
        needed = constant_parameters(self._module)[body.name]
        varying = next((position for position in needed if not is_loop_invariant(body, position)), None)
        return None if varying is None else _because(reasons.LOOP_VARYING_CONSTANT, position=varying)

    def _depth(self, name: str) -> int:
        if not self._depths:
            called = calls.call_graph(self._module)
            for function in calls.bottom_up(self._module):
                self._depths[function] = 1 + max(map(self._depths.__getitem__, called[function]), default=0)
        return self._depths.get(name, MAX_CALL_DEPTH + 1)


def _missing_kernel(node: Node, device_type: str) -> Remark | None:
    jit_device = JIT_DEVICES[device_type]
    if facts.find_kernel(node.op, node.attrs, jit_device):
        return None
    constrained = {name for k in facts.kernels(node.op) if k.device_type == jit_device for name in k.dtypes}
    if not constrained:
        return _because(reasons.NO_KERNEL, device_type=device_type)
    dtypes = ", ".join(f"{name}={_spell(node.attrs.get(name))}" for name in sorted(constrained))
    return _because(reasons.DTYPE, device_type=device_type, dtypes=dtypes)


def _spell(value: object) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)


def _inside(function: str, node: Node, found: Remark) -> Remark:
    """Blame the innermost node, however deep the calls go."""
    if found.reason is reasons.CALLEE:
        return found
    inner = _because(found.reason, **found.details, op=node.op)
    return _because(reasons.CALLEE, function=function, node=node.name, why=inner.message, advice=inner.advice)


def _because(reason: Reason, /, **details: object) -> Remark:
    return Remark(reason, details=details)
