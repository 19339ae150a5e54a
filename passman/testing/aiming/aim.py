"""The source of modules for one pass, which learns from what the pass does with them."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Sequence

import attrs

from passman.base import Pass
from passman.ir import Body, DeviceName, Module, Node, UsageError
from passman.patterns.rewriting import patterns_sought
from passman.testing.aiming import pieces, sketching
from passman.testing.aiming.reading import Source
from passman.testing.generation import catalogue
from passman.testing.generation.choices import Chooser
from passman.testing.generation.sketches import Sketch
from passman.testing.generation.strategy import Example, Menu

_TRACED_UNTIL = 20  # modules that the pass changed. Tracing is slow, and by then the changes say more
_MOST_LEARNT = 60
_TRIES = 5  # to cut a piece that runs


class Aim:
    def __init__(self, passes: Sequence[Pass], menu: Menu, source: random.Random) -> None:
        """What the `menu` favours takes the place of the ops that the passes name."""
        self._code, self._source = Source.of(passes), source
        hints = self._code.hints()
        if menu.favoured:
            hints = attrs.evolve(hints, ops=tuple(sorted({op for sketch in menu.favoured for op in sketch.all_ops})))
        self._written = hints.ops
        self._named = list(menu.favoured) or [Sketch((op,)) for op in hints.ops]
        self._menu = attrs.evolve(menu, hints=attrs.evolve(hints, ops=tuple(filter(catalogue.recipe_for, hints.ops))))
        self._chooser = Chooser(source.randrange, menu.features)
        self._patterns: dict[str, Sketch] = {}
        self._learnt: list[Sketch] = []
        self._sites: list[list[tuple[Body, Node]]] = []  # in a user's model, by op
        self._lines: set[object] = set()
        self._changes = 0
        self.unknown_ops: set[str] = set()  # that a pattern needs, and that cannot be generated

    @property
    def ops(self) -> list[str]:
        """Those that are favoured."""
        return sorted({op for sketch in (*self._named, *self._patterns.values()) for op in sketch.all_ops})

    def study(self, model: Module, result: Module) -> None:
        """Cut half the modules from a model: where the pass changed it, or else at the ops that the pass names."""
        nodes = [(body, node) for body in model.bodies() for node in body]
        named = [(body, node) for body, node in nodes if node.op in self._menu.hints.ops]
        for sites in (sketching.changed_nodes(model, result), named, nodes):
            by_op: dict[str, list[tuple[Body, Node]]] = {}
            for body, node in sites:
                if pieces.can_cut(body, node):
                    by_op.setdefault(node.op, []).append((body, node))
            if by_op:
                self._sites = list(by_op.values())
                return
        raise UsageError("no piece can be cut from the model: none of its ops maps arrays to arrays")

    def example(self, devices: Sequence[DeviceName]) -> Example:
        if self._sites and self._source.random() < 0.5 and (piece := self._piece()):
            return piece
        menu = attrs.evolve(self._menu, favoured=self._favoured(), devices=devices)
        return menu.varied(self._source).sample(self._source)

    @contextlib.contextmanager
    def watching(self, module: Module) -> Iterator[None]:
        """Around a run of the pass. Note its patterns, and keep what takes it to lines that it had not reached."""
        with patterns_sought() as sought, contextlib.ExitStack() as stack:
            lines = stack.enter_context(self._code.tracing()) if self._changes < _TRACED_UNTIL else set()
            yield
        for pattern in sought[:_MOST_LEARNT] if len(self._patterns) < _MOST_LEARNT else ():
            self._patterns.setdefault(repr(pattern).partition(" at 0x")[0], sketching.of_pattern(pattern))
            self.unknown_ops |= {op for op in pattern.mentioned_ops if not catalogue.can_generate(op)}
        if not (self._changes or self._menu.favoured):  # the ops that its code names may be beside the point
            self._named = [Sketch((op,)) for op in sorted(self._code.ops_in_arguments.union(self._written))]
        if not self._lines.issuperset(lines):
            self._lines |= lines
            self._learn([(b, node) for b in module.bodies() for node in b if node.op in self._menu.hints.ops], 4)

    def fired(self, module: Module, result: Module) -> None:
        self._changes += 1
        self._learn(sketching.changed_nodes(module, result), 2)

    def _learn(self, sites: Sequence[tuple[Body, Node]], most: int) -> None:
        """Nodes come in order, so the last is the root of whatever matched. The newest sketches count most."""
        for body, node in [*self._source.sample(sites, min(len(sites), most - 1)), *sites[-1:]]:
            self._learnt.append(sketching.of_node(body, node, self._source.choice((2, 3, 6))))
        self._learnt = [sketch for sketch in self._learnt if sketch.ops][-_MOST_LEARNT:]

    def _piece(self) -> Example | None:
        cutter = pieces.Cutter(self._source, "tensorflow" in self._menu.features)
        sites = (self._source.choice(self._source.choice(self._sites)) for _ in range(_TRIES))
        return next(filter(None, (cutter.piece(*site) for site in sites)), None)

    def _favoured(self) -> Sequence[Sketch]:
        chooser, share = self._chooser, self._source.random()
        if self._patterns and share < 0.65:
            sketch = chooser.choose(list(self._patterns.values()))
            return [sketch.loosened(chooser, 5) if chooser.one_in(5) else sketch]
        if self._learnt and (share > 0.75 or (not self._patterns and share < 0.25)):
            sketch = chooser.choose(self._learnt[-chooser.choose((8, _MOST_LEARNT)) :])
            sketch = sketch.of_any_dtype() if chooser.one_in(2) else sketch
            sketch = sketch.of_any_shape() if chooser.one_in(2) else sketch
            return [sketch.loosened(chooser, chooser.choose((3, 8, 20)))]
        return self._named
