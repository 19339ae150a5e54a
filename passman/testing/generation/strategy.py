"""Grow a graph step by step, then give it a signature."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import attrs
from hypothesis import strategies as st

from passman.ir import DeviceName, Graph, Module, Shape, Signature, UsageError, calls, directives, facts, traits
from passman.ir.errors import suggest
from passman.ir.graph import NO_DEVICE
from passman.ir.traits import Trait
from passman.testing import tensorflow_runs
from passman.testing.generation import catalogue
from passman.testing.generation.building import build
from passman.testing.generation.choices import Chooser, Hints, Rejected
from passman.testing.generation.constructs import CONSTRUCTS, construct
from passman.testing.generation.scope import Scope, Shared, Term
from passman.testing.generation.signatures import NARROW
from passman.testing.generation.sketches import Sketch
from passman.testing.inputs import Inputs
from passman.testing.interpreter import kernels

DEVICES = ("CPU:0", "GPU:0")
_NODES_PER_STEP = 8  # allowed on average. Bodies inside bodies would make a few modules huge
# How often each family of ops is chosen.
_WEIGHTS = {"arithmetic": 9, "arrays": 6, "layers": 4, "variables": 3, "functions": 2, "twins": 1, "xla": 1}
_WEIGHTS |= dict.fromkeys(["branches", "loops", "lists", "switches", "frames", "implementations"], 1)
_WEIGHTS |= dict.fromkeys(["prints", "random", "checks", "dynamic"], 1)
# How likely a module is to have each feature, where that is not three in four. These get in the way of many rewrites.
_RARER = {"narrow": 0.3, "batch": 0.4, "ranks": 0.2, "empty": 0.3, "dynamic": 0.2, "initializers": 0.4}
FEATURES = frozenset(
    {*_WEIGHTS, *_RARER, "devices", "colocation", "controls", "shapes", "unused", "layouts", "fed", "tensorflow"}
) - {"arithmetic"}
# What a pass must get right around the ops that it rewrites.
_SETTINGS = ("variables", "functions", "branches", "loops", "switches", "frames", "prints")
_PLAIN_PRODUCT = dict.fromkeys(("transpose_a", "transpose_b", "grad_a", "grad_b"), False)
# Runs of ops that real models are full of.
_IDIOMS = (
    Sketch.chain("MatMul", "BiasAdd", "Relu"),
    Sketch.chain("Conv2D", "FusedBatchNormV3", "Relu"),
    Sketch.chain("Conv2D", "BiasAdd", "FusedBatchNormV3"),
    Sketch.chain("DepthwiseConv2dNative", "FusedBatchNormV3"),
    Sketch.chain("Pad", "Conv2D"),
    Sketch.chain("Pad", "DepthwiseConv2dNative"),
    Sketch.chain("Conv2D", "Mul", "AddV2"),
    Sketch.chain("Mul", "AddV2"),
    Sketch(("Reshape",), (Sketch(name="x"), Sketch(("Shape",)))),
    Sketch(("Fill",), (Sketch(("Shape",)), Sketch())),
    Sketch(
        ("AddN",), (Sketch(("MatMul",), (Sketch(is_new=True), Sketch(name="weights")), attributes=_PLAIN_PRODUCT),) * 4
    ),
    Sketch(
        ("AddN",), (Sketch(("MatMul",), (Sketch(name="x"), Sketch(is_constant=True)), attributes=_PLAIN_PRODUCT),) * 3
    ),
)
# Among so many elementwise ops, those that every model has would be rare.
_USUAL = ("AddV2", "Mul", "Sub", "RealDiv", "Relu", "Cast", "Identity", "Sum", "Mean", "Tanh", "Sigmoid", "Maximum")


class Example(NamedTuple):
    """A module, and what its inputs must be like for it to run."""

    module: Module
    inputs: Inputs


def modules(
    *, ops: Iterable[str] = (), without: Iterable[str] = (), devices: Iterable[str] = DEVICES, max_steps: int = 10
) -> st.SearchStrategy[Module]:
    """Well-typed modules with no races and one signature, `serving_default`, that run on made-up inputs.

    About half the steps add one of `ops`. An entry such as `Relu>ArgMin` asks for ops that feed each other in that
    order. `without` names `FEATURES` to leave out. Some nodes are pinned to `devices`. A step adds an op and
    its operands.
    """
    return _modules(
        Menu.of(ops, [*listed(without), "fed", "tensorflow", "dynamic", "empty", "initializers"], devices, max_steps)
    )


@attrs.frozen(eq=False, slots=False)
class Menu:
    """What to generate. The choices come from Hypothesis, or from a plain generator, which is several times as fast."""

    features: frozenset[str]
    favoured: Sequence[Sketch]
    devices: Sequence[DeviceName]
    max_steps: int
    hints: Hints = attrs.Factory(Hints)

    @staticmethod
    def of(ops: Iterable[str], without: Iterable[str], devices: Iterable[str], max_steps: int) -> Menu:
        for name in sorted((without := frozenset(listed(without))) - FEATURES):
            raise UsageError(f"there is no feature {name!r}{_hint(name, FEATURES)}")
        catalogue.load_plugins()
        without |= set() if tensorflow_runs.is_installed() else {"tensorflow"}
        pins = [DeviceName.parse(name if name.startswith("/") else f"/device:{name}") for name in listed(devices)]
        favoured = [Sketch.chain(*(_checked(op.strip()) for op in chain.split(">"))) for chain in listed(ops)]
        return Menu(FEATURES - without | {"arithmetic"}, favoured, pins, max_steps)

    def sample(self, source: random.Random, fewest_steps: int = 1) -> Example:
        """A plain module makes many choices in the usual way. Many passes need that of all but one attribute."""
        steps, plainness = itertools.count(1), source.choice((0, 0, 0.3, 0.5))

        def below(limit: int) -> int:
            return 0 if source.random() < plainness else source.randrange(limit)

        def step(scope: Scope, odds_of_ending: int) -> bool:
            may_end = odds_of_ending and (scope.depth or next(steps) >= fewest_steps)
            return not (may_end and not source.randrange(odds_of_ending)) and self.step(scope, 0)

        return self.example(below, step)

    def example(self, below: Callable[[int], int], step: Callable[[Scope, int], bool]) -> Example:
        def grow(scope: Scope, most: int) -> None:
            for number in range(most):
                size = len(top.nodes) + sum(len(function.graph) for function in top.shared.functions.values())
                is_full = size > _NODES_PER_STEP * self.max_steps
                if (number and is_full) or not step(scope, 2 + most // 2 if number else 0):
                    break

        top = Scope(below, self.features, self.hints, shared=Shared(self.devices, grow))
        grow(top, self.max_steps)
        return _finished(top)

    def step(self, scope: Scope, odds_of_ending: int) -> bool:
        """Perhaps add the nodes of one sketch."""
        if odds_of_ending and not scope.below(odds_of_ending):
            return False
        with contextlib.suppress(Rejected):
            build(scope, self._sketch(scope))
        return True

    def varied(self, source: random.Random) -> Menu:
        """A menu for one module, with a few of the features and favoured ops: in a full mix, they rarely meet."""
        features = {name for name in sorted(self.features) if source.random() < _RARER.get(name, 0.75)}
        is_named = any(str(dtype) in self.hints.words for dtype in NARROW) or any(map(_is_narrow, self.favoured))
        features |= self.features & {"narrow"} if is_named and source.random() < 0.5 else set()
        features |= self.features & {"arithmetic", "tensorflow"}
        favoured = source.sample(self.favoured, min(source.randint(1, 3), len(self.favoured)))
        steps = source.randint(2, self.max_steps)
        ops = frozenset[str]().union(*(sketch.all_ops for sketch in favoured))
        idioms = [idiom for idiom in _IDIOMS if "layers" in features and not ops.isdisjoint(idiom.all_ops)]
        if favoured and source.random() < 0.5:  # alone, or nearly so, nothing hides what a rewrite does
            steps = source.randint(1, 2)
            if idioms and not any(sketch.parts for sketch in favoured) and source.random() < 0.5:
                favoured = [source.choice(idioms)]
        else:
            favoured += source.sample(idioms, min(len(idioms), 1))
            settings = [name for name in _SETTINGS if name in features and source.random() < 0.2]
            favoured += [Sketch(("twin",))] * ("twins" in features and source.random() < 0.2)
            favoured += [Sketch(tuple(catalogue.families()[name])) for name in settings]
        hints = attrs.evolve(self.hints, are_scalars=source.random() < 0.25)
        return attrs.evolve(self, features=frozenset(features), favoured=favoured, max_steps=steps, hints=hints)

    @functools.cached_property
    def _mix(self) -> list[list[str]]:
        families = catalogue.families() if "tensorflow" in self.features else _families_in_numpy()
        return [families[name] for name, weight in _WEIGHTS.items() if name in self.features for _ in range(weight)]

    def _sketch(self, scope: Scope) -> Sketch:
        if self.favoured and ((self.max_steps <= 2 and not scope.nodes) or scope.below(2) == 0):
            sketch = scope.choose(self.favoured)
            nests = any(CONSTRUCTS[op].nests for op in sketch.ops if op in CONSTRUCTS)
            if not (scope.depth and nests) or scope.one_in(3):  # or bodies would nest and nest
                return sketch
        if scope.one_in(10, "layers"):
            return scope.choose(_IDIOMS)
        op = scope.choose(_USUAL if scope.one_in(6) else scope.choose(self._mix))
        return Sketch.chain(op, op) if op not in CONSTRUCTS and scope.one_in(6) else Sketch((op,))


def _is_narrow(sketch: Sketch) -> bool:
    return not set(sketch.dtypes).isdisjoint(NARROW) or any(map(_is_narrow, sketch.parts))


def _families_in_numpy() -> dict[str, list[str]]:
    families = catalogue.families().items()
    return {name: [op for op in ops if op in CONSTRUCTS or kernels.knows(op)] for name, ops in families}


def listed(names: Iterable[str]) -> list[str]:
    """Names that were given one by one, or with commas between them."""
    texts = [names] if isinstance(names, str) else names
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


@st.composite
def _modules(draw: st.DrawFn, menu: Menu) -> Module:
    chooser = Chooser(lambda limit: draw(_below(limit)), menu.features)
    menu = attrs.evolve(menu, features=menu.features - {name for name in _RARER if not chooser.one_in(3)})

    def step(scope: Scope, odds_of_ending: int) -> bool:
        """As a strategy of its own, a step is something that the shrinker can delete."""
        return draw(st.builds(menu.step, st.just(scope), st.just(odds_of_ending)))

    return menu.example(chooser.source, step).module


@functools.cache
def _below(limit: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(limit))


def _finished(top: Scope) -> Example:
    if not top.terms:
        top.terms.append(top.pick())
    read = {value for node in top.nodes for value in node.inputs}
    *sinks, last = [term for term in top.terms[:-1] if term.value not in read] + top.terms[-1:]
    fetched = [*(term for term in sinks if not top.one_in(3, "unused")), last]
    if top.one_in(4):  # a value that is both fetched and read
        fetched.append(top.choose(top.terms))
    inputs = {node.name: node.output() for node in top.nodes if node.op == "Placeholder"}
    outputs = {str(term.value): term.value for term in fetched if term.value.node not in inputs}
    if not outputs:
        outputs = {str(value): value for value in [top.helper("Identity", last).value]}
    shared, declared = top.shared, {node.name: node.attrs["shape"] for node in top.nodes if node.name in inputs}
    shapes = {name: Shape(shared.shapes[name]) for name, shape in declared.items() if shape.static is None}
    signature = Signature(inputs, outputs, top.effects, shapes)
    stored = {name: values for name, values in shared.stored.items() if any(node.name == name for node in top.nodes)}
    graph = Graph(tuple(top.nodes), {"serving_default": signature})
    initializers = frozenset(f"{name}/Assign" for name in stored)  # as in a GraphDef, nothing but their place says so
    graph = graph.exporting([*inputs, *signature.roots, *sorted(initializers)])
    module = Module(graph, shared.functions, custom_ops=shared.custom_ops, presumed_fetches=initializers)
    alternatives = {name for name, function in module.functions.items() if directives.interface(function.attrs)}
    module = module.without_functions(module.functions.keys() - calls.reachable(module, [None, *alternatives]))
    feeds = {name: array for name, array in shared.feeds.items() if name in inputs}
    return Example(module, Inputs(feeds, stored, limits=shared.limits))


@construct("twin", "twins")
def _twin(scope: Scope, op: str, x: Term) -> Term:
    """A second node that computes what `x` is."""
    node = next((node for node in scope.nodes if node.name == x.value.node), None)
    if node is None or catalogue.recipe_for(node.op) is None or directives.XLA_CLUSTER in node.attrs:
        return x
    scope.nodes.append(attrs.evolve(node, name=scope.shared.name(node.op.lower()), device=NO_DEVICE))
    scope.terms.append(attrs.evolve(x, value=scope.nodes[-1].output(x.value.port)))
    return scope.terms[-1]


@construct(directives.XLA_CLUSTER, "xla", nests=True)
def _xla_cluster(scope: Scope, op: str, x: Term) -> Term:
    """Mark a run of consecutive ops. No path can leave such a run and come back."""
    first, scope.marks = len(scope.nodes), {op: scope.shared.name("cluster")}
    scope.shared.grow(scope, 5)
    marks, scope.marks = scope.marks, {}
    if any(traits.has(node.op, Trait.DATA_SHAPED) for node in scope.nodes[first:]):
        raise Rejected
    for position, node in enumerate(scope.nodes[first:], first):
        if node.op != "Placeholder":
            scope.nodes[position] = attrs.evolve(node, attrs=node.attrs | marks)
    return scope.terms[-1] if scope.terms else x


def _checked(op: str) -> str:
    if not catalogue.can_generate(op) or op == "twin":
        hint = "" if facts.op(op) else _hint(op, catalogue.steerable_ops())
        raise UsageError(f"cannot generate {op!r}{hint or '; cut it from a model of yours, or write a recipe for it'}")
    return op


def _hint(name: str, choices: frozenset[str]) -> str:
    return suggest(name, choices) or f"; there are {', '.join(sorted(choices))}"
