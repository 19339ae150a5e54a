"""Give a specialised module one more result: a flag that is true if all its checks hold.

A function that has checks returns its own flag after its other results. A loop carries one, and stops once it is false.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from passman import Reason, Remark
from passman.ir import (
    ArgDef,
    Body,
    DType,
    Editor,
    Function,
    Graph,
    Module,
    Node,
    Shape,
    Value,
    calls,
    directives,
    rounding,
    steps,
    traits,
    versions,
)
from passman.ir.inference import Inference, infer
from passman.ir.module import CALL
from passman.ir.traits import Trait
from passman.passes.rewriting.naming import renamed, retargeted
from passman.passes.versions import NoVariant, checks
from passman.passes.versions.checks import Checker, Unchecked

CHECKED = Reason("checked", "a variant's results are used only if {check}, at this {op}")
UNCHECKED = Reason("unchecked", "XLA may not compile this {op}: it could differ, and no check at run time would tell")


@attrs.define
class Flagger:
    module: Module
    remarks: list[Remark] = attrs.Factory(list)
    _flagged: dict[str, Function] = attrs.Factory(dict)
    _plain: set[str] = attrs.Factory(set)  # the functions that have no check

    def run(self) -> Module:
        edit, step = self.module.body().edit(), steps.step(self.module)
        conditions = [*self._of_inputs(edit), *self._of_nodes(edit, is_top=True), *self._of_results(edit)]
        flag = _conjunction(edit, conditions)
        graph = edit.graph()
        step = graph.signatures[steps.STEP]
        step = attrs.evolve(
            step,
            outputs={**step.outputs, versions.VALID: flag},
            targets=_still_awaited(self.module, step.targets, graph),
        )
        graph = graph.with_same_edges(signatures={steps.STEP: step})
        return self.module.with_graphs({None: graph}).with_functions(self._flagged.values())

    def _of_inputs(self, edit: Editor) -> Iterator[Value]:
        for value in steps.step(self.module).inputs.values():
            if edit.dtype(value) in checks.CHECKED_FLOATS:
                yield Checker(edit, infer(edit.body), edit.node(value)).below(value, checks.LARGEST_INPUT)

    def _of_results(self, edit: Editor) -> Iterator[Value]:
        """Kernels disagree on what is NaN and what is infinite."""
        for value in steps.step(self.module).outputs.values():
            if edit.dtype(value) in checks.CHECKED_FLOATS:
                yield Checker(edit, infer(edit.body), edit.node(value))("IsFinite", value)

    def _of_nodes(self, edit: Editor, is_top: bool) -> Iterator[Value]:
        body = edit.body
        facts = infer(body)
        amplifiers = rounding.amplifiers(facts, exact_parameters=is_top)
        for node in body:
            if calls.callees(self.module, node):
                yield from self._of_call(edit, facts, node)
                continue
            add = Checker(edit, facts, node)
            try:
                found = [value for each in amplifiers.get(node.name, ()) for value in checks.for_rounding(add, each)]
            except Unchecked:
                raise _unguardable(node) from None
            self._note(body, node, [each.check.value for each in amplifiers.get(node.name, ()) if each.check])
            yield from found
            yield from self._of_errors(add)

    def _of_errors(self, add: Checker) -> list[Value]:
        edit, node = add.edit, add.node
        try:
            found = list(checks.for_failures(add))
        except (Unchecked, IndexError):  # an axis that is out of range makes the original fail on every input
            edit.update(node, attrs=node.attrs | {directives.XLA_COMPILE: False})
            self.remarks.append(Remark(UNCHECKED, node.name, edit.body.name, {"op": node.op}))
            return []
        self._note(edit.body, node, ["its inputs are valid"] * bool(found))
        if found and traits.has(node.op, Trait.CHECKS):  # the portable version raises the error
            edit.replace(node, *node.inputs[: len(add.facts.outputs(node))])
        return found

    def _note(self, body: Body, node: Node, conditions: Sequence[str]) -> None:
        details = ({"check": condition, "op": node.op} for condition in conditions)
        self.remarks += (Remark(CHECKED, node.name, body.name, each) for each in details)

    def _of_call(self, edit: Editor, facts: Inference, node: Node) -> Iterator[Value]:
        """The user's own compiled calls behave alike in every version."""
        names = calls.callees(self.module, node)
        if directives.must_compile(node) or not any([self._has_checks(name) for name in names]):  # noqa: C419
            return
        if node.op in calls.WHILES:
            yield self._of_loop(edit, facts, node)
            return
        new = retargeted(node, {name: self._with_flag(name).name for name in names})
        edit.update(node, op=new.op, attrs=new.attrs | _with_flag_output(node, "Tout"))
        yield node.output(len(facts.outputs(node)))

    def _of_loop(self, edit: Editor, facts: Inference, node: Node) -> Value:
        """Wrong values could keep a loop going for ever, so it stops on a failed check unless its trips are counted."""
        cond, body = node.attrs["cond"].name, node.attrs["body"].name
        if self._has_checks(cond):
            raise _unguardable(node)
        stops = facts.trip_count(node) is None
        twins = {
            cond: self._carrying(self.module.functions[cond], stops),
            body: self._carrying(self._with_flag(body), True),
        }
        new = retargeted(node, {name: twin.name for name, twin in twins.items()})
        edit.update(
            node,
            inputs=[*node.inputs, edit.constant(True, name=f"{node.name}/valid")],
            attrs=new.attrs | _with_flag_output(node, "T"),
        )
        return node.output(len(node.inputs))

    def _has_checks(self, name: str) -> bool:
        if name not in self._plain and f"{name}_passman_checked" not in self._flagged:
            edit = self.module.body(name).edit()
            if conditions := list(self._of_nodes(edit, is_top=False)):
                self._define(edit, conditions)
            else:
                self._plain.add(name)
                self._flagged[name] = attrs.evolve(self.module.functions[name], graph=edit.graph())
        return name not in self._plain

    def _with_flag(self, name: str) -> Function:
        """One branch may have checks, and the other none."""
        if f"{name}_passman_checked" not in self._flagged:
            self._define(self.module.with_functions([self._flagged[name]]).body(name).edit(), [])
        return self._flagged[f"{name}_passman_checked"]

    def _define(self, edit: Editor, conditions: list[Value]) -> None:
        function, flag = edit.body.function, _conjunction(edit, conditions)
        assert function
        graph = edit.graph()
        call = graph.signatures[CALL]
        call = attrs.evolve(
            call,
            outputs={**call.outputs, versions.VALID: flag},
            targets=_still_awaited(self.module, call.targets, graph),
        )
        definition = attrs.evolve(
            function.definition, outputs=(*function.definition.outputs, ArgDef(versions.VALID, DType.BOOL))
        )
        twin = Function(definition, graph.with_same_edges(signatures={CALL: call}), function.attrs, function.origin)
        self._flagged[f"{function.name}_passman_checked"] = renamed(
            twin, {function.name: f"{function.name}_passman_checked"}
        )

    def _carrying(self, function: Function, joins: bool) -> Function:
        """A loop's function with the flag as its last parameter, joined to its last result if it `joins`."""
        edit = self.module.with_functions([*self._flagged.values(), function]).body(function.name).edit()
        param = edit.insert(Function.parameter(edit.fresh_name("passman_so_far"), DType.BOOL, len(function.params)))
        call = function.graph.signatures[CALL]
        key, last = list(call.outputs.items())[-1]
        outputs = {**call.outputs, key: edit.add("LogicalAnd", last, param).output() if joins else last}
        call = attrs.evolve(call, inputs={**call.inputs, param.name: param.output()}, outputs=outputs)
        name = f"{function.name}_passman_{'joining' if joins else 'carrying'}"
        inputs = (*function.definition.inputs, ArgDef(param.name, DType.BOOL))
        definition = attrs.evolve(function.definition, name=name, inputs=inputs)
        graph = edit.graph().with_same_edges(signatures={CALL: call})
        self._flagged[name] = Function(definition, graph, function.attrs.without("_input_shapes"))
        return self._flagged[name]


def _unguardable(node: Node) -> NoVariant:
    return NoVariant(f"no check can vouch for the rounding at {node.name!r}")


def _with_flag_output(node: Node, dtypes: str) -> dict[str, Any]:
    """The attributes that describe a call's or a loop's outputs, with one more for the flag."""
    shapes = {key: (*node.attrs[key], Shape(())) for key in ("output_shapes", "_output_shapes") if node.attrs.get(key)}
    return {**shapes, dtypes: (*node.attrs[dtypes], DType.BOOL)} if dtypes in node.attrs else shapes


def _still_awaited(module: Module, targets: Sequence[str], graph: Graph) -> tuple[str, ...]:
    """An op that XLA will not get may fail as it always did, and so may a call. The other targets are checks now."""
    return tuple(
        name
        for name in targets
        if calls.callees(module, graph[name]) or graph[name].attrs.get(directives.XLA_COMPILE) is False
    )


def _conjunction(edit: Editor, conditions: Sequence[Value]) -> Value:
    if not conditions:
        return edit.constant(True, name="valid").output()
    flat, axis = edit.constant([-1], name="valid/flat"), edit.constant(0, name="valid/axis")
    scalars = [
        edit.add("All", edit.add("Reshape", each, flat, name="valid"), axis, name="valid") for each in conditions
    ]
    while len(scalars) > 1:  # a balanced tree, so that no chain ties distant parts of the step together
        pairs = zip(scalars[::2], scalars[1::2], strict=False)
        scalars = [*(edit.add("LogicalAnd", *pair, name="valid") for pair in pairs), *scalars[len(scalars) // 2 * 2 :]]
    return scalars[0].output()
