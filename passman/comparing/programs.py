"""Turn a module into what a session needs in order to load it and run its step."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np

from passman import ir
from passman.comparing.inputs import Array
from passman.comparing.rounding import epsilon
from passman.ir import Container, DType, Graph, Module, Node, calls, index, traits
from passman.ir.formats.containers import origin_of, tags_of
from passman.ir.steps import nodes_of_step
from passman.ir.traits import Trait, families
from passman.ir.traits.families import VARIABLES

_NEEDS_A_CALLER = families.PLACEHOLDERS | families.RESTORES
_SETS_UP_A_RESOURCE = re.compile(r"InitializeTable.*|LookupTableImport.*|MakeIterator")
_INITIALIZER_NAME = re.compile(r"(.*/)?init(_all_tables)?(_[0-9]+)?")
_KEEPS_OTHER_STATE = re.compile(r"Queue.*|.*Iterator.*|LookupTable(Insert|Remove|Import).*|.*[sS]tage|Reader.*")


@attrs.frozen(kw_only=True)
class SessionOptions:
    target: str = ""  # a server, or else this process
    soft_placement: bool = True
    threads: int | None = None
    optimizers: tuple[str, ...] | None = None  # Grappler's passes. None is the stock set, and () turns it off
    timeout_seconds: float = 300.0


@attrs.frozen(eq=False)
class Program:
    key: str  # equal for modules that load and run alike
    data: bytes
    container: Container
    folder: Path | None  # where a SavedModel's variables and assets are
    checkpoint: Path | None  # the prefix of a MetaGraph's
    tags: tuple[str, ...]
    initializers: tuple[tuple[str, ...], ...]  # nodes to run, group after group
    inputs: Mapping[str, str]  # tensor names, by key of the step's inputs
    arrays: Mapping[str, Array]  # what a step is fed unless it is given others, by key
    outputs: Mapping[str, str]  # tensor names, by key of the step's outputs
    targets: tuple[str, ...]
    epsilons: Mapping[str, float]  # of the shortest float that each output is computed in, by key
    writes_variables: bool
    keeps_other_state: bool  # whether only a new session starts afresh: a table, a queue, a seeded generator
    is_random: bool  # whether it has an op that draws other numbers in each session
    has_sums: bool  # whose order a kernel is free to choose
    has_offsets: bool  # ops such as Elu, whose kernel may subtract 1 last
    signature: str | None = None  # if set, `tf.saved_model.load` reads the folder, and this is called

    @property
    def is_restored(self) -> bool:
        return bool(self.folder or self.checkpoint)


def program_of(module: Module, arrays: Mapping[str, Array], original: Module | None = None) -> Program:
    origin, step = origin_of(module), ir.step(module)
    container = origin.form.container
    if container is Container.SAVED_MODEL and not origin.is_folder:
        container = Container.META_GRAPH
    is_saved = container is Container.SAVED_MODEL
    checkpoint = _checkpoint_beside(origin.path) if container is Container.META_GRAPH else None
    data = ir.to_bytes(module, container)
    digest = hashlib.sha256(data)
    shapes = [np.shape(arrays[key]) for key in step.inputs]
    digest.update(ascii((origin.path, step.inputs, step.outputs, step.targets, shapes)).encode())
    nodes = [node for _, node in nodes_of_step(module)]
    ops = {node.op for node in nodes}
    drawing = {name for name in ops if (op := module.op(name)) and "seed2" in op.attrs}
    is_seeded = {bool(node.attrs.get("seed") or node.attrs.get("seed2")) for node in nodes if node.op in drawing}
    return Program(
        key=digest.hexdigest(),
        data=data,
        container=container,
        folder=origin.path if is_saved else None,
        checkpoint=checkpoint,
        tags=tuple(tags_of(module)) if is_saved else (),
        initializers=() if is_saved else initializers(module.graph, original.graph if original else None),
        inputs={key: str(value) for key, value in step.inputs.items()},
        arrays={key: arrays[key] for key in step.inputs},
        outputs={key: str(value) for key, value in step.outputs.items()},
        targets=step.targets,
        epsilons=_epsilons(module, nodes),
        writes_variables=any(traits.has(op, Trait.WRITES_VARIABLE) or op.endswith("CountUpTo") for op in ops),
        keeps_other_state=True in is_seeded or any(map(_KEEPS_OTHER_STATE.fullmatch, ops)),
        is_random=False in is_seeded,
        has_sums=any(traits.has(op, Trait.SUMS | Trait.CONTRACTS) for op in ops),
        has_offsets=any(traits.has(op, Trait.OFFSET) for op in ops),
    )


def _checkpoint_beside(path: Path | None) -> Path | None:
    return path.with_suffix("") if path and path.with_suffix(".index").is_file() else None


def _epsilons(module: Module, nodes: list[Node]) -> dict[str, float]:
    """A float32 that was a float16 on the way is only as exact as that."""
    graph, outputs, found = module.graph, ir.step(module).outputs, dict[str, float]()
    for dtype in {_arithmetic_type(node) for node in nodes} - {None}:
        assert dtype is not None
        bodies = {
            body.name for body in module.bodies() if dtype in map(_arithmetic_type, index.by_attrs(body.graph).values)
        }
        functions = {name for name in module.functions if not bodies.isdisjoint(calls.reachable(module, [name]))}
        users = (n for n in graph if _arithmetic_type(n) is dtype or functions.intersection(calls.callees(module, n)))
        affected = index.descendants(graph, (node.name for node in users))
        for key, value in outputs.items():
            if affected[graph.ids[value.node]]:
                found[key] = max(found.get(key, 0.0), epsilon(dtype.value))
    return found


def _arithmetic_type(node: Node) -> DType | None:
    """Weights that are only stored short, and widened by a Cast, lose nothing more."""
    dtype = None if node.op == "Identity" else node.attrs.get("DstT" if node.op == "Cast" else "T")
    return dtype if isinstance(dtype, DType) and dtype.is_float else None


def initializers(graph: Graph, original: Graph | None = None) -> tuple[tuple[str, ...], ...]:
    """The nodes that set up a bare graph: those for its variables, then those for its tables and iterators.

    A pass may have hidden an initializer in a call, so the names that served for the `original` count too.
    """
    groups = _find_initializers(graph)
    if original is not None and original is not graph:
        earlier = [[name for name in group if name in graph] for group in _find_initializers(original)]
        covered = index.ancestors(graph, [name for group in earlier for name in group])
        groups = [
            [*kept, *(name for name in found if not covered[graph.ids[name]])]
            for kept, found in zip(earlier, groups, strict=True)
        ]
    return tuple(tuple(group) for group in groups if group)


@ir.analysis
def _find_initializers(graph: Graph) -> list[list[str]]:
    dependent = index.descendants(graph, (node.name for node in graph if node.op in _NEEDS_A_CALLER))
    free = [graph.nodes[n] for n in np.flatnonzero(~dependent).tolist()]
    named = [node.name for node in free if node.op == "NoOp" and _INITIALIZER_NAME.fullmatch(node.name)]
    for_variables = [name for name in named if "init_all_tables" not in name]
    covered = index.ancestors(graph, for_variables)

    assignments: dict[str, str] = {}
    for node in free:
        variable = node.inputs[0].node if node.op in families.ASSIGNMENTS else None
        is_needed = variable and graph[variable].op in VARIABLES and not covered[graph.ids[variable]]
        if variable and is_needed and (variable not in assignments or node.name == f"{variable}/Assign"):
            assignments[variable] = node.name

    for_tables = [name for name in named if name not in for_variables]
    for_tables += (n.name for n in free if _SETS_UP_A_RESOURCE.fullmatch(n.op) and not covered[graph.ids[n.name]])
    return [[*for_variables, *assignments.values()], for_tables]
