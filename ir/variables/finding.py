"""Find a model's variables, and sort the nodes that use each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import attrs
import numpy as np

from passman.ir import calls, index, steps, traits
from passman.ir.caching import analysis
from passman.ir.dataflow import copies
from passman.ir.formats import objects
from passman.ir.formats.meta_graph import RESTORE
from passman.ir.graph import Graph, Node
from passman.ir.module import Body, Module
from passman.ir.tensor import Tensor
from passman.ir.traits import Trait, families
from passman.ir.traits.families import VARIABLES
from passman.ir.types import DType, Shape, TensorType
from passman.ir.variables.handles import OUTSIDE, Flows, Place, Use, is_handle

_HARMLESS = frozenset({"IsVariableInitialized", "DisableCopyOnRead"})
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # the shared name that asks for a new variable each time


class Entry(NamedTuple):
    """What a saver calls a variable. `slice` is empty unless it is one part of a partitioned tensor."""

    key: str
    slice: str


@attrs.frozen(eq=False)
class Variable:
    """A variable of the top graph, under its node's name."""

    name: str
    type: TensorType
    # Whether nothing in the model changes it once it has been initialized or restored.
    is_read_only: bool
    entry: Entry | None  # what the model's own saver restores it from
    places: frozenset[Place] = attrs.field(repr=False)  # all that may hold its handle
    reads: tuple[Use, ...] = attrs.field(repr=False)
    writes: tuple[Use, ...] = attrs.field(repr=False)  # also the uses that are not understood
    restores: tuple[tuple[Use, Entry], ...] = attrs.field(repr=False)
    initializer: Use | None = attrs.field(repr=False)


@analysis
def find(module: Module) -> Mapping[str, Variable]:
    """The variables of the top graph, by name."""
    openers = defaultdict[object, list[Place]](list)
    for body in module.bodies():
        for node in _variable_nodes(body.graph):
            openers[_identity(node)].append(Place(body.name, node.output()))
    nodes = _variable_nodes(module.graph)
    if not nodes:
        return {}
    sorter = _Sorter(module)
    return {node.name: sorter.variable(node, openers[_identity(node)]) for node in nodes}


def entries(graph: Graph, node: Node) -> list[Entry] | None:
    """What a SaveV2 or RestoreV2 node lists, unless it is computed."""
    lists = [copies.source(graph, value) for value in node.inputs[1:3]]
    tensors = [graph[value].attrs.get("value") for value in lists if graph[value].op == "Const"]
    texts = [t.numpy().ravel().tolist() for t in tensors if isinstance(t, Tensor) and t.dtype is DType.STRING]
    if node.op not in ("SaveV2", "RestoreV2") or len(texts) != 2:
        return None
    if not len(texts[0]) == len(texts[1]) == len(node.attrs["dtypes"]):
        return None
    return [Entry(*(text.decode(errors="surrogateescape") for text in pair)) for pair in zip(*texts, strict=True)]


class _Run:
    """What runs when some nodes of the top graph are asked for."""

    def __init__(self, module: Module, roots: Iterable[str]) -> None:
        self.top = set(index.names(module.graph, index.ancestors(module.graph, roots)))
        called = (name for node in self.top for name in calls.callees(module, module.graph[node]))
        self.functions = calls.reachable(module, called)

    def __contains__(self, use: Use) -> bool:
        return use.node.name in self.top if use.function is None else use.function in self.functions


class _Sorter:
    def __init__(self, module: Module) -> None:
        self.module, self.flows, signatures = module, Flows.of(module), module.graph.signatures
        requests = [
            *steps.public_signatures(module.graph).values(),
            *(signatures[k] for k in signatures if steps.is_step(k)),
        ]
        self.requests = _Run(module, (name for signature in requests for name in signature.roots))
        self.setup = _Run(module, objects.initializers(module))
        self.saver = _Run(module, signatures[RESTORE].roots) if RESTORE in signatures else None
        self.captures = objects.captures(module)

    def variable(self, node: Node, openers: list[Place]) -> Variable:
        places = self.flows.reach(openers)
        uses = self._uses(places)
        restores = [(use, entry) for use in uses if (entry := self._restored(use))]
        own = [entry for use, entry in restores if self.saver is None or use in self.saver]
        # The functions that tf.saved_model.load offers get their handles from the object graph.
        captured = (Place(*place) for entry in own for place in self.captures.get(entry.key, ()))
        more = self.flows.reach(captured) - places
        places, uses = places | more, uses + self._uses(more)

        initializer = next((use for use in uses if _is_initializer(use, node)), None)
        loading = [*(use for use, _ in restores), *filter(None, [initializer])]
        # What also runs in a request is an ordinary write. So is one by which a loader overwrites what it restored.
        harmless = {_key(use) for use in loading if use not in self.requests and not (own and use in self.setup)}
        reads = [use for use in uses if self._is_read(use)]
        harmless.update(map(_key, reads))
        writes = [use for use in uses if _key(use) not in harmless]
        is_hidden = OUTSIDE in places or (None in self.captures and node.op == "VarHandleOp")
        return Variable(
            node.name,
            _declared_type(node),
            not writes and not is_hidden,
            own[0] if own else None,
            places,
            tuple(reads),
            tuple(writes),
            tuple(restores),
            initializer,
        )

    def _uses(self, places: frozenset[Place]) -> list[Use]:
        ordered = sorted(places - {OUTSIDE}, key=lambda place: (place.function or "", place.value))
        return [use for place in ordered for use in self.flows.uses(place)]

    def _restored(self, use: Use) -> Entry | None:
        if use.node.op not in families.ASSIGNMENTS or use.slot:
            return None
        body = self.module.body(use.function)
        value = copies.source(body.graph, use.node.inputs[1])
        listed = _restored_entries(body, value.node)
        return listed[value.port] if listed else None

    def _is_read(self, use: Use) -> bool:
        ports = self.module.body(use.function).ports(use.node)
        if ports and not is_handle(ports.inputs[use.slot]):
            return True  # a reference is read wherever a plain tensor is expected
        is_reader = traits.has(use.node.op, Trait.READS_VARIABLE) or use.node.op in _HARMLESS
        return is_reader and not traits.has(use.node.op, Trait.WRITES_VARIABLE)


@analysis
def _restored_entries(body: Body, name: str) -> list[Entry] | None:
    return entries(body.graph, body.graph[name]) if body.graph[name].op == "RestoreV2" else None


def _variable_nodes(graph: Graph) -> list[Node]:
    return [graph.nodes[n] for n in np.flatnonzero(index.is_op(graph, VARIABLES)).tolist()]


def _identity(node: Node) -> object:
    """Nodes with one shared name open one variable."""
    shared = node.attrs.get("shared_name")
    return node.attrs.get("container"), shared if shared and shared != _ANONYMOUS else node.name


def _declared_type(node: Node) -> TensorType:
    dtype, shape = node.attrs.get("dtype"), node.attrs.get("shape")
    is_open = not isinstance(shape, Shape) or (node.op == "Variable" and shape == Shape(()))
    return TensorType(dtype if isinstance(dtype, DType) else None, Shape() if is_open else node.attrs["shape"])


def _is_initializer(use: Use, variable: Node) -> bool:
    """TensorFlow always gives it this name."""
    return use.function is None and use.node.op in families.ASSIGNMENTS and use.node.name == f"{variable.name}/Assign"


def _key(use: Use) -> tuple[str | None, str, int]:
    return use.function, use.node.name, use.slot
