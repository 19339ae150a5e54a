"""Ask, from inside a running graph, whether XLA can compile. TensorFlow Serving turns it off unless told otherwise.

A graph cannot catch an error, except through tf.data's `ignore_errors`. So the probe maps a compiled call over one
element, and sees whether that comes through. Asking takes some 40 ms, so the answer is kept in a variable.
"""

from __future__ import annotations

import functools

from passman.ir import DType, Function, Shape, Value, directives
from passman.passes.versions.building import FunctionBuilder

# Every model shares these functions and this variable, so a change to them needs a new stem.
_STEM = "passman_xla1"
_ELEMENT = {"output_types": [DType.BOOL], "output_shapes": [Shape(())]}


def has_xla(build: FunctionBuilder) -> Value:
    """Add the nodes that give the answer. The module also needs `functions()`."""
    *_, ask, recall = functions()
    answer = build.add("VarHandleOp", dtype=DType.BOOL, shape=Shape(()), shared_name=_STEM)
    is_known = build.add("VarIsInitializedOp", answer)
    return build.add("If", is_known, answer, then_branch=recall.name, else_branch=ask.name, Tout=[DType.BOOL])


@functools.cache
def functions() -> tuple[Function, ...]:
    build = FunctionBuilder.taking(DType.BOOL)
    negate = build.finish(f"{_STEM}_not", [build.add("LogicalNot", *build.params)])

    build = FunctionBuilder.taking(DType.BOOL)
    compiled = build.finish(f"{_STEM}_try", build.call(negate, *build.params, **{directives.XLA_MUST_COMPILE: True}))

    build = FunctionBuilder.taking(DType.BOOL, DType.BOOL)
    last = build.finish(f"{_STEM}_last", build.params[1:])

    build = FunctionBuilder.taking(DType.RESOURCE)
    false = build.constant(False)
    elements = build.add("TensorDataset", false, output_shapes=[Shape(())])
    elements = build.add("MapDataset", elements, f=compiled.name, Targuments=[], **_ELEMENT)
    elements = build.add("IgnoreErrorsDataset", elements, **_ELEMENT)
    answer = build.add("ReduceDataset", elements, false, f=last.name, Tstate=[DType.BOOL], Targuments=[], **_ELEMENT)
    ask = build.finish(f"{_STEM}_ask", [answer], [answer, build.add("AssignVariableOp", *build.params, answer)])

    build = FunctionBuilder.taking(DType.RESOURCE)
    recall = build.finish(f"{_STEM}_recall", [build.add("ReadVariableOp", *build.params, dtype=DType.BOOL)])
    return negate, compiled, last, ask, recall
