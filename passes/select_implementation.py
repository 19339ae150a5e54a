"""Give each call the implementation that suits its device."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping

import attrs

from passman import Context, ModelError, Pass, Reason, option
from passman.ir import Editor, Function, Module, Node, Tensor, calls, directives, index, step
from passman.passes.interfaces import choosing
from passman.passes.interfaces.choosing import Call, Devices
from passman.passes.interfaces.declarations import (
    Role,
    first_text,
    implementations,
    interfaces,
    mismatches,
)
from passman.passes.interfaces.retargeting import retarget, retarget_pair

SELECTED = Reason("selected", "on {device} it runs {chosen}; passed over: {others}")
UNDECIDED = Reason("not-selected", "it still runs {current}, and the choice is left to TensorFlow: {why}")
CANNOT_RUN = Reason(
    "no-implementation",
    "no implementation of {interface} runs on this cluster: {current} needs {op}, which has no kernel for {types}",
    "use a cluster with another type of device, or export the model with a generic implementation",
)
MISMATCH = Reason("signature-mismatch", "the implementations of {interface} differ: {how}", "give them one signature")
NO_INTERFACE = Reason("no-interface", "the function prefers a device but implements nothing", "add api_implements")
BRANCH = Reason("branch-selected", "on {device} it takes branch {branch}")
TRIMMED = Reason("implementation-trimmed", "the function was removed: it served only implementations that nothing runs")


@attrs.frozen
class SelectImplementation(Pass):
    """Choose among the functions that implement one interface, by the device of each call."""

    is_required = True
    is_idempotent = True

    trim: bool = option(True, "remove the implementations that nothing runs, and the attributes that offer a choice")
    only_if_described: bool = option(False, "leave every choice to TensorFlow unless the hardware was described")

    def run(self, module: Module, context: Context) -> Module:
        devices = context.cluster.device_names
        _report_declarations(module, context)
        if self.only_if_described and not context.cluster.is_described:
            _report_left_open(module, context)
            return module
        # A function's devices follow from its callers', so one choice can change those below it.
        for _ in range(len(module.functions) + 1):
            selection = _Selection(devices)
            before, module = module, module.rewrite(selection.edit)
            if module is before:
                break
        _report_choices(module, selection, context)
        module = module.rewrite(lambda edit: _select_branches(edit, devices, context.inside(edit.body.name)))
        if self.trim:
            module = _trim(module, {site.current.interface for site, _ in selection.undecided.values()}, context)
        return _shield(module, selection)


@attrs.define
class _Selection:
    """One round of choices. Sites are keyed by function and call, and come with a device type or an excuse."""

    devices: Devices
    decided: dict[tuple[str | None, str], tuple[Call, str]] = attrs.Factory(dict)
    undecided: dict[tuple[str | None, str], tuple[Call, str]] = attrs.Factory(dict)

    def edit(self, edit: Editor) -> None:
        body = edit.body
        for site in choosing.sites(body) if implementations(body.module) else ():
            kind = choosing.device_type(body, site.call, self.devices)
            why = _switch(edit, site, kind, self.devices) if kind else "its device depends on who calls this function"
            (self.undecided if why else self.decided)[body.name, site.call.name] = site, why or kind or ""


def _switch(edit: Editor, site: Call, kind: str, devices: Devices) -> str | None:
    """Point a site at the best implementation for this type of device, or say why not."""
    module = edit.body.module
    if site.current.interface in mismatches(module):
        return "the signatures of the implementations differ"
    chosen = choosing.choose(module, site.current, kind, devices)
    if chosen == site.current:
        return None
    if chosen.role is Role.INFERENCE:
        retarget(edit, site.call, chosen.name)
        return None
    if chosen.role is Role.BACKWARD:
        return "its forward call is out of sight, and the two must change together"
    backward = choosing.backward_of(module, chosen)
    if site.backwards and not backward:
        return f"{chosen.name} has no backward function"
    plain = (module.functions[f.name] for f in interfaces(module)[chosen.interface] if f.role is Role.INFERENCE)
    public = next((len(function.results) for function in plain), None)
    return retarget_pair(edit, site.call, site.backwards, (chosen.name, backward.name if backward else ""), public)


def _select_branches(edit: Editor, devices: Devices, context: Context) -> None:
    """Give each Case that a DeviceIndex steers the index of its own device."""
    body, graph = edit.body, edit.body.graph
    for source in map(graph.__getitem__, index.names(graph, index.is_op(graph, {"DeviceIndex"}))):
        readers, names = index.users(graph, source.output()), source.attrs["device_names"]
        cases = [node for node in readers if node.op in calls.CASES and node.inputs[0] == source.output()]
        branches: dict[Node, Tensor] = {}
        for case in cases if source.name not in graph.feeds else ():
            if kind := choosing.device_type(body, case, devices):
                branch = names.index(kind) if kind in names else len(names)
                branches[case] = Tensor.of(branch)
                context.remark(BRANCH, case, device=kind, branch=branch)
        if len(branches) == len(readers) and len(values := set(branches.values())) == 1:
            value = values.pop()
            edit.update(source, op="Const", attrs=source.attrs | {"value": value, "dtype": value.dtype})
            continue
        for case, value in branches.items():
            own = edit.constant(value, name=f"{case.name}/branch", controls=source.controls, device=source.device)
            edit.update(case, inputs=(own, *case.inputs[1:]))


def _trim(module: Module, still_open: set[str], context: Context) -> Module:
    """Retire each interface whose calls are all decided, unless it can be called from outside."""
    settled = [
        member.name
        for interface, members in interfaces(module).items()
        if interface not in still_open and module.exported_functions.isdisjoint(member.name for member in members)
        for member in members
        if not member.is_ours
    ]
    suspects = calls.reachable(module, settled) - module.exported_functions - (implementations(module).keys() - settled)
    unused = suspects - calls.reachable(module, [None, *(module.functions.keys() - suspects)])
    for name in sorted(unused):
        context.inside(name).remark(TRIMMED)
    return module.with_functions(_undeclared(module.functions[name]) for name in settled).without_functions(unused)


def _shield(module: Module, selection: _Selection) -> Module:
    """TensorFlow swaps a call whenever another implementation prefers its device. Such a call gets a plain copy."""
    contested: defaultdict[str | None, list[tuple[Node, str]]] = defaultdict(list)
    for (function, _), (site, kind) in selection.decided.items():
        members = [(call, f) for call in (site.call, *site.backwards) if (f := choosing.called(module, call))]
        is_contested = any(rival.preferred_device == kind for _, f in members for rival in choosing.rivals(module, f))
        if is_contested and (function is None or function in module.functions):
            contested[function] += ((call, implementation.name) for call, implementation in members)
    copies = {name: _unused_name(module, name) for pairs in contested.values() for _, name in pairs}

    def shield(edit: Editor) -> None:
        for call, name in contested[edit.body.name]:
            retarget(edit, edit.node(call), copies[name])

    def with_copies(module: Module) -> Module:
        return module.with_functions(_renamed(_undeclared(module.functions[old]), new) for old, new in copies.items())

    # The second copying picks up the shielded calls inside the originals.
    return with_copies(with_copies(module).rewrite(shield)) if copies else module


def _unused_name(module: Module, function: str) -> str:
    return next(name for number in itertools.count() if not module.op(name := f"{function}_selected_{number}"))


def _renamed(function: Function, name: str) -> Function:
    return attrs.evolve(function, definition=attrs.evolve(function.definition, name=name))


def _undeclared(function: Function) -> Function:
    return attrs.evolve(function, attrs=function.attrs.without(*directives.INTERFACE, *directives.PREFERRED_DEVICE))


def _report_declarations(module: Module, context: Context) -> None:
    for interface, how in mismatches(module).items():
        context.remark(MISMATCH, interface=interface, how=how)
    for name, function in module.functions.items():
        if first_text(function, directives.PREFERRED_DEVICE) and name not in implementations(module):
            context.inside(name).remark(NO_INTERFACE)


def _report_left_open(module: Module, context: Context) -> None:
    why = "no hardware was described, so the model keeps its code for every device"
    for body in module.bodies() if implementations(module) else ():
        for site in choosing.sites(body):
            context.inside(body.name).remark(UNDECIDED, site.call, current=site.current.name, why=why)


def _report_choices(module: Module, selection: _Selection, context: Context) -> None:
    """Say what each call runs. One that the step needs, and that cannot run, is an error."""
    for (function, _), (site, why) in selection.undecided.items():
        context.inside(function).remark(UNDECIDED, site.call, current=site.current.name, why=why)
    for (function, _), (site, kind) in selection.decided.items():
        if details := _lack(module, site, selection.devices):
            if _is_needed(module, function, site.call):
                cause = f"{CANNOT_RUN.template.format_map(details)}; {CANNOT_RUN.advice}"
                raise ModelError(cause, node=site.call.name, function=function)
            context.inside(function).remark(CANNOT_RUN, site.call, **details)
            continue
        for call in (site.call, *site.backwards):
            chosen = choosing.called(module, call)
            assert chosen
            others = ", ".join(f"{f.name} ({f.preferred_device or 'any'})" for f in choosing.rivals(module, chosen))
            context.inside(function).remark(SELECTED, call, device=kind, chosen=chosen.name, others=others or "none")


def _is_needed(module: Module, function: str | None, call: Node) -> bool:
    """TensorFlow places a function only when it first runs, so another signature may well need an absent device."""
    needed = index.names(module.graph, index.ancestors(module.graph, step(module).roots))
    if function is None:
        return call.name in needed
    return function in calls.reachable(
        module, (f for name in needed for f in calls.callees(module, module.graph[name]))
    )


def _lack(module: Module, site: Call, devices: Devices) -> Mapping[str, str] | None:
    op = choosing.missing_kernel(module, site.current.name, devices)
    types = " or ".join(sorted({str(device.type) for device in devices}))
    return {"interface": site.current.interface, "current": site.current.name, "op": op, "types": types} if op else None
