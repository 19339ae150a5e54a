"""Turn a sketch into nodes. An op's recipe proposes operands, and a run on the examples accepts or rejects them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from passman.ir import DType, ModelError, OpDef, Shape, Value, facts, traits
from passman.ir.builder import complete_attrs
from passman.ir.traits import Trait
from passman.testing.generation import catalogue, signatures
from passman.testing.generation.choices import Rejected
from passman.testing.generation.constructs import CONSTRUCTS
from passman.testing.generation.operands import constant_for, describe, value_for
from passman.testing.generation.recipes import Draw, Operand, Recipe, Role
from passman.testing.generation.scope import ANYTHING, Scope, Term, Want, example_of
from passman.testing.generation.sketches import ANY, Sketch
from passman.testing.interpreter import kernels

_MOST_PROPOSALS = 80  # for all the nodes of a sketch together
_TRIES = 4  # for one node, before the one that reads it chooses again
_MOST_ELEMENTS, _MOST_AXES = 2000, 5
_MOST_NESTED = 3  # ops below which no more are added unasked


def build(scope: Scope, sketch: Sketch) -> Term:
    """Add nodes that fit the sketch, or raise `Rejected` and add none."""
    builder = _Builder(scope)
    while builder.proposals < _MOST_PROPOSALS:
        builder.proposals += 1
        with contextlib.suppress(Rejected), scope.attempt():
            return builder.value(sketch, ANYTHING, None, 0)
    raise Rejected


@attrs.define
class _Builder:
    scope: Scope
    proposals: int = 0
    named: dict[str, Term] = attrs.Factory(dict)

    def value(self, sketch: Sketch, want: Want, asked: Operand | None, depth: int) -> Term:
        """`asked` is what the reader's recipe proposed, unless this is its main operand, of which it has a `want`."""
        if (term := self.named.get(sketch.name or "")) and self._exists(term):
            return term
        want = attrs.evolve(want, dtypes=sketch.dtypes or want.dtypes)
        want = attrs.evolve(want, ranks=want.ranks if sketch.shape.rank is None else (sketch.shape.rank,))
        if sketch.alternatives:
            term = self.value(self.scope.choose(sketch.alternatives), want, asked, depth)
        elif sketch.ops:
            term = self._output(sketch, self.scope.choose(sketch.ops), want, asked, depth)
        else:
            term = self._leaf(sketch, want, asked, depth)
        if (sketch.dtypes and term.dtype not in sketch.dtypes) or not sketch.shape.is_compatible(Shape(term.dims)):
            raise Rejected
        if sketch.name:
            self.named[sketch.name] = term
        return term

    def _exists(self, term: Term) -> bool:
        return any(node.name == term.value.node for node in reversed(self.scope.nodes))

    def _leaf(self, sketch: Sketch, want: Want, asked: Operand | None, depth: int) -> Term:
        scope = self.scope
        if sketch.is_new:
            return scope.fresh(*((asked.dtype, asked.shape) if asked and asked.dtype else scope.choose_type(want)))
        is_data = not sketch.is_constant and (asked is None or asked.role in (Role.DATA, Role.WEIGHTS))
        if is_data and scope.hints.ops and depth < _MOST_NESTED and scope.one_in(2 * depth + bool(asked)):
            return self._output(ANY, scope.choose(scope.hints.ops), want, asked, depth)
        if asked is None and not sketch.is_constant and sketch.shape.dims is None:
            return scope.pick(want)
        if asked is None:
            dtype, dims = scope.choose_type(want)
            asked = Operand(dims, dtype)
        if sketch.shape.dims is not None and not sketch.shape.is_compatible(Shape(asked.shape)):
            sizes = (scope.choose(want.sizes) if size is None else size for size in sketch.shape.dims)
            asked = Operand(sizes, asked.dtype, Role.WEIGHTS if asked.role is Role.LITERAL else asked.role, limit=1)
        return constant_for(scope, asked, sketch.values) if sketch.is_constant else value_for(scope, asked)

    def _output(self, sketch: Sketch, op: str, want: Want, asked: Operand | None, depth: int) -> Term:
        scope, recipe = self.scope, catalogue.recipe_for(op)
        if op in CONSTRUCTS and (recipe is None or not (sketch.operands or scope.marks)):
            return self._construct(sketch, op, depth)
        if recipe is None:
            raise Rejected
        if sketch.port and (sibling := self._sibling(op, sketch.port)) and not scope.one_in(4):
            return sibling
        for _ in range(_TRIES):
            self.proposals += 1
            if self.proposals > _MOST_PROPOSALS:
                break
            with contextlib.suppress(Rejected), scope.attempt():
                outputs = self._node(sketch, op, recipe, want, asked, depth)
                return scope.choose(outputs if sketch.port is None else outputs[sketch.port :][:1])
        raise Rejected

    def _sibling(self, op: str, port: int) -> Term | None:
        """Another output of the latest node with this op."""
        name = next((node.name for node in reversed(self.scope.nodes) if node.op == op), "")
        return next((term for term in self.scope.terms if term.value == Value(name, port)), None)

    def _construct(self, sketch: Sketch, op: str, depth: int) -> Term:
        construct, scope = CONSTRUCTS[op], self.scope
        if not construct.suits(scope):
            raise Rejected
        x = self.value(sketch.source, construct.want, None, depth + 1) if sketch.source else None
        return construct.build(scope, op, x if x and construct.want.accepts(x) else scope.pick(construct.want))

    def _node(
        self, sketch: Sketch, op: str, recipe: Recipe, want: Want, asked: Operand | None, depth: int
    ) -> list[Term]:
        scope, definition = self.scope, catalogue.definition_of(op)
        parts = sketch.operands[::-1] if sketch.commutes and scope.one_in(2) else sketch.operands
        own = Want(signatures.operand_dtypes(definition, recipe.position or 0), recipe.ranks, recipe.sizes)
        if recipe.position is not None:
            source = parts[recipe.position] if recipe.position < len(parts) else sketch.source or ANY
            x = self.value(source, self._narrowed(own, want), self._handed_down(asked, own), depth + 1)
            main = Operand(x.dims, x.dtype)
        else:
            x, main = None, Operand(scope.choose_type(own)[1])
        if x and (x.dtype not in own.dtypes or len(x.dims) not in own.ranks):
            raise Rejected
        shapes, dtypes = [term.dims for term in scope.terms], [term.dtype for term in scope.terms]
        draw = Draw(scope, definition, sketch.attributes, len(parts), shapes, dtypes)
        proposed = describe(draw, recipe.propose(draw, main))
        if parts and len(parts) != len(proposed):
            raise Rejected
        inputs = [
            x if x and operand is main else self.value(part, ANYTHING, typed, depth + 1)
            for part, (operand, typed) in zip(parts or [ANY] * len(proposed), proposed, strict=True)
        ]
        if not parts and len(inputs) == 2 and traits.has(op, Trait.ELEMENTWISE) and scope.one_in(3):
            inputs.reverse()
        return self._add(definition, inputs, draw, is_free=not sketch.parts)

    def _narrowed(self, own: Want, reader: Want) -> Want:
        """Most ops keep their operand's dtype and rank, so it usually pays to start from what the reader takes."""
        dtypes = tuple(dtype for dtype in own.dtypes if dtype in reader.dtypes)
        ranks = tuple(rank for rank in reader.ranks if rank in own.ranks)
        return Want(
            dtypes if dtypes and not self.scope.one_in(4) else own.dtypes,
            ranks if ranks and reader.ranks != ANYTHING.ranks and not self.scope.one_in(4) else own.ranks,
            reader.sizes if own.sizes == ANYTHING.sizes else own.sizes,
        )

    def _handed_down(self, asked: Operand | None, own: Want) -> Operand | None:
        """A guess at the operand from which an op makes what was asked of it."""
        scope = self.scope
        if asked is None or asked.dtype not in own.dtypes or asked.rank not in own.ranks or scope.one_in(5):
            return None
        if asked.role in (Role.LITERAL, Role.IDS):
            return None if scope.one_in(2) else asked
        return Operand(scope.shuffled(asked.shape) if scope.one_in(3) else asked.shape, asked.dtype)

    def _add(self, definition: OpDef, inputs: list[Term], draw: Draw, is_free: bool) -> list[Term]:
        scope, given = self.scope, draw.completed()
        results = self._run(definition, inputs, given)[: draw.defined_outputs]
        if is_free and not _are_finite(results) and not scope.one_in(4):
            inputs = [self._squashed(term) for term in inputs]
        if facts.op(definition.name) is None:
            scope.shared.custom_ops[definition.name] = definition
        return scope.op(definition.name, inputs, list(map(_made_finite, results)), **given)

    def _squashed(self, x: Term) -> Term:
        """Between 0 and 1, which is inside the domain of nearly every op."""
        return self.scope.helper("Sigmoid", x, **self.scope.marks) if x.dtype.is_float else x

    def _run(self, definition: OpDef, inputs: Sequence[Term], given: dict[str, Any]) -> list[Term]:
        try:
            values = complete_attrs(definition, [term.dtype for term in inputs], given)
            ports = definition.ports(values)
            if not ports or [port.dtype for port in ports.inputs] != [term.dtype for term in inputs]:
                raise Rejected
            if not signatures.has_kernel(definition, values, "XLA_CPU_JIT" if self.scope.marks else "CPU"):
                raise Rejected
            examples = [term.example for term in inputs]
            outputs = kernels.run(definition, values, examples, "tensorflow" in self.scope.features)
        except (ValueError, NotImplementedError, ModelError):
            raise Rejected from None
        if not outputs or any(x.size > _MOST_ELEMENTS or x.ndim > _MOST_AXES for x in outputs):
            raise Rejected
        if "empty" not in self.scope.features and not outputs[0].size:
            raise Rejected
        return [example_of(DType.of(x.dtype), x) for x in outputs]


def _are_finite(terms: Sequence[Term]) -> bool:
    return all(np.isfinite(term.example).all() for term in terms if term.dtype.is_float)


def _made_finite(term: Term) -> Term:
    """An example only has to let later ops run."""
    if _are_finite([term]):
        return term
    return attrs.evolve(term, example=np.where(np.isfinite(term.example), term.example, np.ones_like(term.example)))
