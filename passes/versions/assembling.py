"""Put a region's versions together, and into the model."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from passman.ir import Function, Module, Shape, Step, Value, directives, index, steps, versions
from passman.ir.workload import focused
from passman.passes.rewriting.naming import digest, renamed
from passman.passes.versions import NoVariant, dispatching, regions, variants, weights
from passman.passes.versions.outlining import Outline
from passman.passes.versions.regions import Region
from passman.passes.xla import marks

_UNNAMED = "passman_unnamed"  # stands for the interface until the functions, whose digest it holds, are finished


class Assembly:
    def __init__(self, module: Module, region: Region, step_count: int) -> None:
        self.module, self.outline = module, Outline(region, step_count)
        self._shapes: dict[str, tuple[Shape, ...]] = {}

    def specialised(self, step: Step) -> Module:
        """The region as a module for this step."""
        facts = regions.main_body_facts(focused(self.module, step))
        shapes = variants.shapes_of(self.outline, facts)
        if shapes in self._shapes.values():
            raise NoVariant("its shapes are those of an earlier step")
        if not all(regions.has_one_shape(facts, value) for value in self.outline.arguments):
            raise NoVariant("it does not settle the shape of every argument")
        self._shapes[str(step)] = shapes
        return self.outline.specialised(facts)

    def assembled(self, optimised: Sequence[tuple[Step, Module]]) -> Module:
        """The model with a variant for each of these steps."""
        outline, modules = self._hoisted([module for _, module in optimised])
        interface, portable, made, helpers = self._functions(outline, modules)
        offered = [
            (versions.Variant(function.name, str(step), self._shapes[str(step)], variants.needs_xla(module)), function)
            for (step, module), function in zip(optimised, made, strict=True)
        ]
        count = len(made[0].results) - 1
        entry = dispatching.entry(interface, portable, count, is_imported=outline.region.body.name is None)
        dispatcher = dispatching.dispatcher(interface, portable, dict(offered), len(outline.arguments))
        return _with_steps_of(self.module, outline.replaced(entry, portable, [*helpers, *dispatcher]))

    def _hoisted(self, optimised: Sequence[Module]) -> tuple[Outline, list[Module]]:
        """The interface with what the variants prepare from the weights, and the variants that take it from there."""
        named = {self.outline.params[value].name: value for value in self.outline.weights}
        found = [weights.prepared(module, named) for module in optimised]
        outline = attrs.evolve(self.outline, prepared=tuple(dict.fromkeys(r for each in found for r in each.values())))
        modules = [
            weights.reading(module, {name: outline.params[expression] for name, expression in expressions.items()})
            for module, expressions in zip(optimised, found, strict=True)
        ]
        hidden = (
            value
            for name, value in named.items()
            if weights.needs_no_constant(outline.region.graph, value)
            and all(weights.needs_no_constant(module.graph, Value(name)) for module in modules)
        )
        return attrs.evolve(outline, hidden=frozenset(hidden)), modules

    def _functions(
        self, outline: Outline, optimised: Sequence[Module]
    ) -> tuple[str, Function, list[Function], list[Function]]:
        """The interface, the portable version, the variants, and what these call. All are named by their content."""
        groups = [variants.as_functions(f"{_UNNAMED}_v{n}", module, outline) for n, module in enumerate(optimised)]
        helpers = [function for group in groups for function in group[1:]]
        library, arguments = self.module.with_functions(helpers), len(outline.arguments)
        heads = [_opted_out_as(optimised[0], outline.portable(f"{_UNNAMED}_portable")), *(g[0] for g in groups)]
        functions = [*(dispatching.gated(library, function, arguments) for function in heads), *helpers]

        interface = versions.PREFIX + digest(functions)
        names = {function.name: function.name.replace(_UNNAMED, interface) for function in functions}
        final = [renamed(function, names) for function in functions]
        return interface, final[0], final[1 : len(heads)], final[len(heads) :]


def _opted_out_as(variant: Module, portable: Function) -> Function:
    """What must not be compiled in a variant must not be compiled by TensorFlow's auto-clustering either."""
    graph = variant.graph
    names = index.names(graph, index.by_attrs(graph).map(lambda node: node.attrs.get(directives.XLA_COMPILE) is False))
    chosen = index.mask(portable.graph, (name for name in names if name in portable.graph))
    return attrs.evolve(portable, graph=marks.opted_out(portable.graph, chosen))


def _with_steps_of(original: Module, result: Module) -> Module:
    """The region was found with one step in focus. The model gets its own focus back."""
    own = {name: signature for name, signature in original.graph.signatures.items() if steps.is_step(name)}
    others = {name: signature for name, signature in result.graph.signatures.items() if not steps.is_step(name)}
    return attrs.evolve(result, graph=result.graph.with_same_edges(signatures={**others, **own}))
