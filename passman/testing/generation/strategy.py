"""`modules`: grow a graph step by step, then give it a signature."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import attrs
from hypothesis import strategies as st

from passman.ir import DeviceName, Graph, Module, Signature, UsageError
from passman.ir.errors import suggest
from passman.ir.graph import NO_DEVICE
from passman.testing.generation.recipes import PLAIN, RECIPES, Recipe, recipe
from passman.testing.generation.scope import Draft, Scope, Term, Want

DEVICES = ("CPU:0", "GPU:0")
# How often each family of recipes is chosen.
_WEIGHTS = {"arithmetic": 8, "arrays": 4, "layers": 3, "variables": 3, "functions": 2, "twins": 1, "xla": 1}
_WEIGHTS |= dict.fromkeys(
    ["branches", "loops", "lists", "switches", "frames", "implementations", "prints", "random"], 1
)
FEATURES = frozenset({*_WEIGHTS, "batch", "devices", "colocation", "controls", "shapes", "unused"} - {"arithmetic"})
# Runs of ops that real models are full of.
_IDIOMS = (
    ("MatMul", "BiasAdd", "Relu"),
    ("Conv2D", "FusedBatchNormV3", "Relu"),
    ("Conv2D", "BiasAdd", "FusedBatchNormV3"),
    ("DepthwiseConv2dNative", "FusedBatchNormV3"),
    ("Pad", "Conv2D"),
    ("Conv2D", "Mul", "AddV2"),
)


def modules(
    *, ops: Iterable[str] = (), without: Iterable[str] = (), devices: Iterable[str] = DEVICES, max_steps: int = 10
) -> st.SearchStrategy[Module]:
    """Modules with one signature, `serving_default`, that TensorFlow accepts and whose answers are well defined.

    About half the steps add one of `ops`. An entry such as `Relu>ArgMin` asks for ops that feed each other in that
    order. `without` names `FEATURES` to leave out. Some nodes are pinned to `devices`. A step adds an op and its operands.
    """
    for name in (without := frozenset(without)) - FEATURES:
        raise UsageError(f"there is no feature {name!r}{suggest(name, FEATURES) or f'; there are {_listed(FEATURES)}'}")
    pins = tuple(DeviceName.parse(name if name.startswith("/") else f"/device:{name}") for name in devices)
    favoured = tuple(tuple(map(_recipe, chain.split(">"))) for chain in ops)
    return _modules(_Menu(FEATURES - without | {"arithmetic"}, favoured), pins, max_steps)


def steerable_ops() -> frozenset[str]:
    """What `modules` can be steered toward: ops, and the attributes `api_implements` and `_XlaCluster`."""
    return frozenset(RECIPES) - {"twin"}


@attrs.frozen(eq=False)
class _Menu:
    features: frozenset[str]
    favoured: Sequence[Sequence[Recipe]]

    @functools.cached_property
    def families(self) -> list[list[Recipe]]:
        members = {
            name: [r for r in RECIPES.values() if r.family == name] for name in _WEIGHTS if name in self.features
        }
        return [recipes for name, recipes in members.items() for _ in range(_WEIGHTS[name])]

    def grow(self, scope: Scope, most: int) -> None:
        for number in range(most):
            if not scope.draft.draw(_step(self, scope, 0 if number == 0 else 2 + most // 2)):
                break

    def chain(self, scope: Scope) -> Sequence[Recipe]:
        if self.favoured and scope.below(2) == 0:
            return scope.choose(self.favoured)
        if scope.one_in(12, "layers"):
            return [RECIPES[op] for op in scope.choose(_IDIOMS)]
        first = scope.choose(scope.choose(self.families))
        return [first, first] if first.family in PLAIN and scope.one_in(6) else [first]


@st.composite
def _step(draw: st.DrawFn, menu: _Menu, scope: Scope, odds_of_ending: int) -> bool:
    """Perhaps add one chain of ops. As a strategy of its own, a step is something that the shrinker can delete."""
    if odds_of_ending and not draw(st.sampled_from(range(odds_of_ending))):
        return False
    chain = [link for link in menu.chain(scope) if link.suits(scope)] or [RECIPES["Identity"]]
    x = scope.pick(functools.reduce(Want.narrowed, (link.want for link in chain)))
    for link in chain:
        x = link.build(scope, link.op, x if link.want.accepts(x) else scope.pick(link.want))
    return True


@st.composite
def _modules(draw: st.DrawFn, menu: _Menu, devices: Sequence[DeviceName], max_steps: int) -> Module:
    top = Scope(Draft(draw, menu.features, devices, menu.grow))
    menu.grow(top, max_steps)
    if not top.terms:
        top.op("Identity", top.pick())
    *sinks, last = [term for term in top.terms[:-1] if term.value not in top.draft.read] + top.terms[-1:]
    fetched = [*(term for term in sinks if not top.one_in(6, "unused")), last]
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
    if (op := op.strip()) not in steerable_ops():
        raise UsageError(
            f"cannot generate {op!r}{suggest(op, steerable_ops()) or f'; there are {_listed(steerable_ops())}'}"
        )
    return RECIPES[op]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
