"""Turn a module into what the worker needs in order to load it and run its step."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs
import numpy as np

from passman import ir
from passman.clusters.measured.inputs import Array
from passman.ir import Container, Graph, Module, Node, index
from passman.ir.formats.containers import origin_of, tags_of
from passman.ir.ops import VARIABLES
from passman.ir.steps import nodes_of_step

_ASSIGNMENTS = frozenset({"Assign", "AssignVariableOp"})
_NEEDS_A_CALLER = frozenset({"Placeholder", "PlaceholderV2", "Restore", "RestoreV2", "RestoreSlice"})
_SETS_UP_A_RESOURCE = re.compile(r"InitializeTable.*|LookupTableImport.*|MakeIterator")
_INITIALIZER_NAME = re.compile(r"(.*/)?init(_all_tables)?(_[0-9]+)?")
_WRITES_A_VARIABLE = re.compile(r"Assign.*|.*Assign|(Resource)?((Sparse)?Apply|Scatter|CountUpTo).*")


@attrs.frozen(eq=False)
class Program:
    key: str  # equal for modules that load and run alike
    data: bytes
    container: Container
    folder: Path | None  # where a SavedModel's variables and assets are
    tags: tuple[str, ...]
    initializers: tuple[tuple[str, ...], ...]  # nodes to run, group after group
    feeds: Mapping[str, Array]  # by tensor name
    outputs: Mapping[str, str]  # tensor names, by key of the step's outputs
    targets: tuple[str, ...]
    writes_variables: bool
    is_random: bool  # whether it has an op that draws other numbers in each session


def program_of(module: Module, arrays: Mapping[str, Array], original: Module | None = None) -> Program:
    origin, step = origin_of(module), ir.step(module)
    container = origin.form.container
    if container is Container.SAVED_MODEL and origin.path is None:
        container = Container.META_GRAPH
    is_saved = container is Container.SAVED_MODEL
    data = ir.to_bytes(module, container)
    digest = hashlib.sha256(data)
    digest.update(ascii((origin.path, step)).encode())
    nodes = [node for _, node in nodes_of_step(module)]
    return Program(
        key=digest.hexdigest(),
        data=data,
        container=container,
        folder=origin.path if is_saved else None,
        tags=tuple(tags_of(module)) if is_saved else (),
        initializers=() if is_saved else initializers(module.graph, original.graph if original else None),
        feeds={str(value): arrays[key] for key, value in step.inputs.items()},
        outputs={key: str(value) for key, value in step.outputs.items()},
        targets=step.targets,
        writes_variables=any(map(_WRITES_A_VARIABLE.fullmatch, {node.op for node in nodes})),
        is_random=any(node.attrs.get("seed", 0) == node.attrs.get("seed2", 0) == 0 for node in _seeded(module, nodes)),
    )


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
        variable = node.inputs[0].node if node.op in _ASSIGNMENTS else None
        is_needed = variable and graph[variable].op in VARIABLES and not covered[graph.ids[variable]]
        if variable and is_needed and (variable not in assignments or node.name == f"{variable}/Assign"):
            assignments[variable] = node.name

    for_tables = [name for name in named if name not in for_variables]
    for_tables += (n.name for n in free if _SETS_UP_A_RESOURCE.fullmatch(n.op) and not covered[graph.ids[n.name]])
    return [[*for_variables, *assignments.values()], for_tables]


def _seeded(module: Module, nodes: list[Node]) -> Iterable[Node]:
    ops = {name for name in {node.op for node in nodes} if (op := module.op(name)) and "seed2" in op.attrs}
    return (node for node in nodes if node.op in ops)
