"""The entry, and the dispatcher that TensorFlow's implementation selector puts in its place.

The dispatcher branches with Switch and Merge, not with If. An If would take the weights as arguments, and TensorFlow
prepares a weight once only if it sees a constant: so the weights go around the switches.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import attrs

from passman.ir import Attrs, Function, Module, Node, Value, calls, directives, versions
from passman.ir.versions import Variant
from passman.passes.versions import probing
from passman.passes.versions.building import FunctionBuilder


def forwarding(name: str, portable: Function, count: int, attributes: dict[str, object]) -> Function:
    """A function that only calls the portable one, and returns its first `count` results."""
    build = FunctionBuilder(_parameters(portable))
    results = build.call(portable, *build.params)
    return build.finish(name, results[:count], results[:1], attributes)


def entry(interface: str, portable: Function, count: int, is_imported: bool) -> Function:
    """Python differentiates the calls of an imported graph in C++, which can follow a call only if it is by name."""
    function = forwarding(f"{interface}_entry", portable, count, {versions.INTERFACE: interface})
    given = Attrs({"_lower_as_multi_device_function": True})  # or one device would have to run all of it
    nodes = tuple(n if n.op == "_Arg" else attrs.evolve(n, op=portable.name, attrs=given) for n in function.graph)
    return attrs.evolve(function, graph=function.graph.with_same_edges(nodes=nodes)) if is_imported else function


def dispatcher(
    interface: str, portable: Function, variants: Mapping[Variant, Function], arguments: int
) -> list[Function]:
    """The dispatcher and the functions that it needs. The first `arguments` parameters are no weights."""
    build, count = FunctionBuilder(_parameters(portable)), len(next(iter(variants.values())).results) - 1
    is_inlined = arguments < len(build.params)
    fallback = (
        portable if is_inlined else forwarding(f"{interface}_fallback", portable, count, {directives.NO_INLINE: True})
    )
    called = [
        f if is_inlined or _is_wrapper(f) else attrs.evolve(f, attrs=f.attrs | {directives.NO_INLINE: True})
        for f in variants.values()
    ]

    def branch(function: Function, condition: Value, note: Mapping[str, object]) -> tuple[Value, list[Value], Value]:
        return _branch(build, arguments if is_inlined else int(_is_wrapper(function)), function, condition, note)

    offers, verdicts = list[list[Value]](), []
    for variant, function, is_chosen in zip(variants, called, _choices(build, list(variants)), strict=True):
        skipped, (*results, is_valid), done = branch(function, is_chosen, variant.description)
        is_valid = build.add("Identity", is_valid, controls=[done])
        offers.append([build.switch(value, is_valid)[1] for value in results])
        verdicts.append(build.add("Merge", skipped, is_valid))
    must_fall_back = build.add("LogicalNot", functools.reduce(functools.partial(build.add, "LogicalOr"), verdicts))
    skipped, results, done = branch(fallback, must_fall_back, {})
    offers.append([build.switch(value, must_fall_back)[1] if is_inlined else value for value in results[:count]])

    merged = [build.add("Merge", *values) for values in zip(*offers, strict=True)]
    attributes = {versions.INTERFACE: interface, versions.PREFERRED_DEVICE: "CPU"}
    function = build.finish(f"{interface}_dispatcher", merged, [build.add("Merge", skipped, done)], attributes)
    needs_xla = any(variant.needs_xla for variant in variants)
    return [function, *called, *[fallback] * (not is_inlined), *probing.functions() * needs_xla]


def gated(module: Module, function: Function, arguments: int) -> Function:
    """The function, made fit to be inlined behind switches that its weights go around.

    Its other ops are dead once an input is. But TensorFlow takes a loop or a branch apart, and then a counter that
    starts from a constant would still run. So these wait for an argument.
    """
    body = module.with_functions([function]).body(function.name)
    edit, sites = body.edit(), calls.sites(body)
    if not sites or (arguments == len(function.params) and not _is_wrapper(function)):
        return function
    gate = edit.add("Identity", function.params[0], name="gate")
    for node in sites:
        edit.update(node, controls=[*node.controls, gate])
    return attrs.evolve(function, graph=edit.graph())


def _is_wrapper(function: Function) -> bool:
    """Whether all its work is in compiled calls. Then it is inlined behind one switch, since a call of its own would
    cost a node for each variable on every request.
    """
    working = [node for node in function.graph if node.op not in ("_Arg", "Const", "Identity", "NoOp")]
    return bool(function.params and working) and all(map(directives.must_compile, working))


def _parameters(function: Function) -> list[Node]:
    return [function.graph[value] for value in function.params]


def _branch(
    build: FunctionBuilder, switched: int, function: Function, condition: Value, note: Mapping[str, object]
) -> tuple[Value, list[Value], Value]:
    """Call a function if the condition holds. Gives three things: a False that is live if it does not hold, the
    results, and a value that is live once they are there.

    A call that is not inlined is dead as a whole once it waits for a dead node, so it needs no other switch.
    """
    skipped, taken = build.switch(condition, condition)
    inputs = [_switched(build, value, condition) for value in build.params[:switched]] + build.params[switched:]
    results = build.call(function, *inputs, controls=[] if switched else [build.add("Identity", taken)], **note)
    return skipped, results, build.add("Identity", taken, controls=results[:1])


def _switched(build: FunctionBuilder, value: Value, condition: Value) -> Value:
    """The value if the condition holds. No inlined op may read the Switch itself: Grappler turns `x + x` into a
    product with a constant that waits for the Switch's other output, and so is dead.
    """
    return build.add("Identity", build.switch(value, condition)[1], **{directives.KEEP: True})


def _choices(build: FunctionBuilder, variants: Sequence[Variant]) -> list[Value]:
    """For each variant, whether the arguments have its shapes and it can run."""
    checked = [n for n, shape in enumerate(variants[0].shapes) if shape.static is not None]
    # Each shape is followed by -1, so that no two lists of shapes give the same vector.
    end, axis = build.constant([-1]), build.constant(0)
    shapes = [build.add("Shape", build.params[n]) for n in checked]
    key = build.add("ConcatV2", end, *(part for shape in shapes for part in (shape, end)), end, axis)
    has_xla = functools.cache(lambda: probing.has_xla(build))
    choices = []
    for variant in variants:
        sizes = [-1, *(size for n in checked for size in (*(variant.shapes[n].static or ()), -1)), -1]
        is_equal = build.add("Equal", key, build.constant(sizes), incompatible_shape_error=False)
        fits = build.add("All", build.add("Reshape", is_equal, end), axis)
        choices.append(build.add("LogicalAnd", fits, has_xla()) if variant.needs_xla else fits)
    return choices
