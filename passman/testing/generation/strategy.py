"""`modules`: grow a graph step by step, then give it a signature."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Sequence

import attrs
from hypothesis import strategies as st

from passman.ir import DeviceName, Graph, Module, Signature, UsageError
from passman.ir.errors import suggest
from passman.ir.graph import NO_DEVICE
from passman.testing.generation.recipes import PLAIN, RECIPES, Recipe, recipe
from passman.testing.generation.scope import Draft, Scope, Term, Want

DEVICES = ("CPU:0", "GPU:0")
_NODES_PER_STEP = 8  # allowed on average. Bodies inside bodies would make a few modules huge
# How often each family of recipes is chosen.
_WEIGHTS = {"arithmetic": 8, "arrays": 4, "layers": 3, "variables": 3, "functions": 2, "twins": 1, "xla": 1}
_WEIGHTS |= dict.fromkeys(
    ["branches", "loops", "lists", "switches", "frames", "implementations", "prints", "random"], 1
)
FEATURES = frozenset({*_WEIGHTS, "batch", "devices", "colocation", "controls", "shapes", "unused"} - {"arithmetic"})
# What a pass must get right around the ops that it rewrites.
_SETTINGS = ("variables", "functions", "branches", "loops", "switches", "frames", "prints")
# Runs of ops that real models are full of.
_IDIOMS = (
    ("MatMul", "BiasAdd", "Relu"),
    ("Conv2D", "FusedBatchNormV3", "Relu"),
    ("Conv2D", "BiasAdd", "FusedBatchNormV3"),
    ("DepthwiseConv2dNative", "FusedBatchNormV3"),
    ("Pad", "Conv2D"),
    ("Pad", "DepthwiseConv2dNative"),
    ("Conv2D", "Mul", "AddV2"),
)


def modules(
    *, ops: Iterable[str] = (), without: Iterable[str] = (), devices: Iterable[str] = DEVICES, max_steps: int = 10
) -> st.SearchStrategy[Module]:
    """Modules with one signature, `serving_default`, that TensorFlow accepts and whose answers are well defined.

    About half the steps add one of `ops`. An entry such as `Relu>ArgMin` asks for ops that feed each other in that
    order. `without` names `FEATURES` to leave out. Some nodes are pinned to `devices`. A step adds an op and
    its operands.
    """
    return _modules(Menu.of(ops, without, devices, max_steps))


def steerable_ops() -> frozenset[str]:
    """What `modules` can be steered toward: ops, and the attributes `api_implements` and `_XlaCluster`."""
    return frozenset(RECIPES) - {"twin"}


@attrs.frozen(eq=False)
class Menu:
    """What to generate. The choices come from Hypothesis, or from a plain generator, which is several times as fast."""

    features: frozenset[str]
    favoured: Sequence[Sequence[Recipe]]
    devices: Sequence[DeviceName]
    max_steps: int

    @staticmethod
    def of(ops: Iterable[str], without: Iterable[str], devices: Iterable[str], max_steps: int) -> Menu:
        for name in sorted((without := frozenset(listed(without))) - FEATURES):
            raise UsageError(f"there is no feature {name!r}{_hint(name, FEATURES)}")
        pins = [DeviceName.parse(name if name.startswith("/") else f"/device:{name}") for name in listed(devices)]
        favoured = [[_recipe(op.strip()) for op in chain.split(">")] for chain in listed(ops)]
        return Menu(FEATURES - without | {"arithmetic"}, favoured, pins, max_steps)

    def sample(self, source: random.Random) -> Module:
        return self.module(source.randrange, self.step)

    def module(self, below: Callable[[int], int], step: Callable[[Scope, int], bool]) -> Module:
        def grow(scope: Scope, most: int) -> None:
            for number in range(most):
                is_full = scope.draft.names.total() > _NODES_PER_STEP * self.max_steps
                if (number and is_full) or not step(scope, 2 + most // 2 if number else 0):
                    break

        top = Scope(Draft(below, self.features, self.devices, grow))
        grow(top, self.max_steps)
        return _finished(top)

    def step(self, scope: Scope, odds_of_ending: int) -> bool:
        """Perhaps add one chain of ops."""
        if odds_of_ending and not scope.below(odds_of_ending):
            return False
        chain = [link for link in self._chain(scope) if link.suits(scope)] or [RECIPES["Identity"]]
        x = scope.pick(functools.reduce(Want.narrowed, (link.want for link in chain)))
        for link in chain:
            x = link.build(scope, link.op, x if link.want.accepts(x) else scope.pick(link.want))
        return True

    def varied(self, source: random.Random) -> Menu:
        """A menu for one module, with a few of the features and favoured ops: in a full mix, they rarely meet."""
        features = self.features - {name for name in sorted(FEATURES) if source.random() < 0.25}
        favoured = source.sample(self.favoured, min(source.randint(1, 3), len(self.favoured)))
        firsts = {chain[0].op for chain in favoured} if "layers" in features else set()
        idioms = [[RECIPES[op] for op in idiom] for idiom in _IDIOMS if not firsts.isdisjoint(idiom)]
        favoured += source.sample(idioms, min(len(idioms), 1))
        favoured += [[*source.choice(favoured), *source.choice(favoured)] for _ in favoured[:3]]
        settings = [name for name in _SETTINGS if name in features and source.random() < 0.2]
        favoured += [[source.choice(_family(name))] for name in settings]
        return attrs.evolve(self, features=features, favoured=favoured, max_steps=source.randint(2, self.max_steps))

    @functools.cached_property
    def _families(self) -> list[list[Recipe]]:
        return [_family(name) for name, weight in _WEIGHTS.items() if name in self.features for _ in range(weight)]

    def _chain(self, scope: Scope) -> Sequence[Recipe]:
        if self.favoured and scope.below(2) == 0:
            chain = scope.choose(self.favoured)
            if not (scope.depth and chain[0].nests) or scope.one_in(3):  # or bodies would nest and nest
                return chain
        if scope.one_in(12, "layers"):
            return [RECIPES[op] for op in scope.choose(_IDIOMS)]
        first = scope.choose(scope.choose(self._families))
        return [first, first] if first.family in PLAIN and scope.one_in(6) else [first]


@functools.cache
def _family(name: str) -> list[Recipe]:
    return [each for each in RECIPES.values() if each.family == name]


def listed(names: Iterable[str]) -> list[str]:
    """Names that were given one by one, or with commas between them."""
    texts = [names] if isinstance(names, str) else names
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


@st.composite
def _modules(draw: st.DrawFn, menu: Menu) -> Module:
    def step(scope: Scope, odds_of_ending: int) -> bool:
        """As a strategy of its own, a step is something that the shrinker can delete."""
        return draw(st.builds(menu.step, st.just(scope), st.just(odds_of_ending)))

    return menu.module(lambda limit: draw(_below(limit)), step)


@functools.cache
def _below(limit: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(limit))


def _finished(top: Scope) -> Module:
    if not top.terms:
        top.op("Identity", top.pick())
    *sinks, last = [term for term in top.terms[:-1] if term.value not in top.draft.read] + top.terms[-1:]
    fetched = [*(term for term in sinks if not top.one_in(3, "unused")), last]
    if top.one_in(4):  # a value that is both fetched and read
        fetched.append(top.choose(top.terms))
    inputs = {node.name: node.output() for node in top.nodes if node.op == "Placeholder"}
    outputs = {str(term.value): term.value for term in fetched if term.value.node not in inputs}
    if not outputs:
        outputs = {str(value): value for value in [top.helper("Identity", last).value]}
    signature = Signature(inputs, outputs, top.effects)
    graph = Graph(tuple(top.nodes), {"serving_default": signature}).exporting([*inputs, *signature.roots])
    return Module(graph, top.draft.functions)


@recipe("twin", "twins")
def _twin(scope: Scope, op: str, x: Term) -> Term:
    """A second node that computes what `x` is."""
    node = next((node for node in scope.nodes if node.name == x.value.node), None)
    if node is None or node.op not in RECIPES or RECIPES[node.op].family not in PLAIN or "_XlaCluster" in node.attrs:
        return x
    scope.nodes.append(attrs.evolve(node, name=scope.draft.name(node.op.lower()), device=NO_DEVICE))
    scope.terms.append(attrs.evolve(x, value=scope.nodes[-1].output(x.value.port)))
    return scope.terms[-1]


@recipe("_XlaCluster", "xla", nests=True)
def _xla_cluster(scope: Scope, op: str, x: Term) -> Term:
    """Mark a run of consecutive ops. No path can leave such a run and come back."""
    first, scope.marks = len(scope.nodes), {op: scope.draft.name("cluster")}
    scope.draft.grow(scope, 5)
    for position, node in enumerate(scope.nodes[first:], first):
        if node.op != "Placeholder":
            scope.nodes[position] = attrs.evolve(node, attrs=node.attrs | scope.marks)
    scope.marks = {}
    return scope.terms[-1]


def _recipe(op: str) -> Recipe:
    if op not in steerable_ops():
        raise UsageError(f"cannot generate {op!r}{_hint(op, steerable_ops())}")
    return RECIPES[op]


def _hint(name: str, choices: frozenset[str]) -> str:
    return suggest(name, choices) or f"; there are {', '.join(sorted(choices))}"
