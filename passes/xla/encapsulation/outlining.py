"""Move partitions of a body into functions, and put a compiled call in the place of each."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from passman.ir import Attrs, Body, DType, FuncRef, Function, Graph, Node, Shape, Value, calls, directives, index
from passman.ir.caching import bulk_allocation
from passman.ir.inference import infer
from passman.ir.traits import families
from passman.passes.rewriting import hazards
from passman.passes.xla import ops
from passman.passes.xla.classes import NONE
from passman.passes.xla.encapsulation.bodies import Bodies
from passman.passes.xla.encapsulation.handles import handed_on, handles
from passman.passes.xla.encapsulation.literals import literals
from passman.passes.xla.encapsulation.splitting import Partition
from passman.passes.xla.marks import without_xla_clusters

_SHAPES = "_output_shapes"


@attrs.frozen
class Call:
    """What became of a partition."""

    partition: Partition
    name: str
    function: str
    arguments: tuple[Value, ...]  # as the original body names them


@bulk_allocation()
def outline(body: Body, partitions: Sequence[Partition], bodies: Bodies) -> tuple[Graph, list[Call]]:
    """The body with a call for each partition and no marks. The functions go into `bodies`."""
    caller = _Caller(body, partitions)
    made = [caller.call(number, _Callee(caller, number), bodies) for number in range(len(partitions))]
    return without_xla_clusters(caller.finish()), made


class _Caller:
    """The body that the partitions leave."""

    def __init__(self, body: Body, partitions: Sequence[Partition]) -> None:
        self.body, self.graph, self.partitions, self.edit = body, body.graph, partitions, body.edit()
        self.literals = literals(body.graph)
        self.home = {node.name: number for number, partition in enumerate(partitions) for node in partition.members}
        self._homes = np.full(len(self.graph), NONE, np.int32)
        self._homes[list(map(self.graph.ids.__getitem__, self.home))] = list(self.home.values())
        self.leaving = self._leaving()
        self.taken = self._taken_literals()

    def call(self, number: int, callee: _Callee, bodies: Bodies) -> Call:
        partition = self.partitions[number]
        results = [value for value in self.leaving[number] if self.body.dtype(value) is not DType.RESOURCE]
        call = self._add_call(f"xla_call_{number}", partition, callee, results, bodies)
        outputs = {value: call.output(port) for port, value in enumerate(results)}
        outputs |= {value: self._handle(value, call.name) for value in self.leaving[number] if value not in outputs}
        self._stand_in(partition, call.name, outputs)
        return Call(partition, call.name, call.attrs["f"].name, callee.arguments)

    def _add_call(self, name: str, partition: Partition, callee: _Callee, results: list[Value], bodies: Bodies) -> Node:
        values: dict[str, Any] = {
            "Tin": callee.dtypes,
            "Tout": tuple(map(self.body.dtype, results)),
            "config": "",
            "config_proto": "",
            "executor_type": "",
            "f": FuncRef(callee.define(results, bodies)),
            directives.XLA_MUST_COMPILE: True,
        }
        if results:
            values[_SHAPES] = tuple(map(self._visible_shape, results))
        waits = tuple(dict.fromkeys([*callee.waits, *(self._witness(alias) for alias in callee.aliases)]))
        name = self.edit.fresh_name(name)
        return self.edit.insert(
            Node(name, "StatefulPartitionedCall", callee.arguments, waits, Attrs(values), partition.device)
        )

    def finish(self) -> Graph:
        """Drop the literals that only calls read, now that those have their own."""
        edges, needed = index.edges(self.graph), set(self.graph.roots)
        readers = (self._homes == NONE) & ~index.mask(self.graph, self.literals)
        sources = np.unique(edges.source[readers[edges.target]])
        needed.update(self.graph.nodes[n].name for n in sources[~readers[sources]].tolist())
        for name in reversed(self.literals):
            node, n = self.graph[name], self.graph.ids[name]
            if name in needed or name not in self.taken or edges.out_start[n] == edges.out_start[n + 1]:
                needed.update(value.node for value in node.inputs)
                needed.update(node.controls)
                if name in self.taken:
                    hazards.retire_name(self.edit, node)
            else:
                self.edit.remove(node)
        return self.edit.graph()

    def _stand_in(self, partition: Partition, call: str, outputs: dict[Value, Value]) -> None:
        """Send the members' readers to the call. An exported member leaves an `Identity` under its name."""
        for old, new in outputs.items():
            self.edit.redirect(old, new)
        for node in partition.members:
            if node.name not in self.graph.exported:
                self.edit.remove(node, after=call)
                continue
            olds = self._outputs(node)
            dtypes, news = tuple(map(self.body.dtype, olds)), [outputs[value] for value in olds]
            op, types = (
                ("IdentityN", {"T": dtypes}) if olds[1:] else ("Identity", {"T": dtypes[0]}) if olds else ("NoOp", {})
            )
            shapes = {_SHAPES: tuple(map(self._visible_shape, olds))} if olds else {}
            self.edit.update(node, op=op, inputs=news, controls=() if olds else (call,), attrs=types | shapes)

    def _handle(self, value: Value, call: str) -> Value:
        """A handle does not pass through a compiled call, but around it."""
        home = self.home[value.node]
        while self.home.get(value.node) == home:
            earlier = handed_on(self.graph[value], value.port)
            assert earlier
            value = earlier
        return self._identity(value, f"{call}/handle", (call,)).output()

    def _witness(self, alias: Value) -> str:
        """A node to wait for in place of a handle that is not passed. A `Switch` is alive even if its output is not."""
        is_switch = self.graph[alias].op in families.SWITCHES
        return self._identity(alias, f"{alias.node}/taken", ()).name if is_switch else alias.node

    def _identity(self, handle: Value, name: str, controls: tuple[str, ...]) -> Node:
        node = Node(self.edit.fresh_name(name), "Identity", (handle,), controls, Attrs({"T": DType.RESOURCE}))
        return self.edit.insert(node)

    def _leaving(self) -> dict[int, list[Value]]:
        """For each partition, the values that something outside it reads or names."""
        graph, edges, homes = self.graph, index.edges(self.graph), self._homes
        leaves = (homes[edges.source] != homes[edges.target]) & (homes[edges.source] != NONE)
        leaves &= edges.slot != index.CONTROL
        ends = zip(edges.source[leaves].tolist(), edges.port[leaves].tolist(), strict=True)
        values = {graph.nodes[n].output(port) for n, port in ends}
        values.update(value for signature in graph.signatures.values() for value in signature.outputs.values())
        values.update(value for name in self.home.keys() & graph.exported for value in self._outputs(graph[name]))
        leaving = defaultdict(list)
        for value in sorted(values, key=lambda value: (graph.ids[value.node], value.port)):
            if value.node in self.home:
                leaving[self.home[value.node]].append(value)
        return leaving

    def _taken_literals(self) -> set[str]:
        """The literals that calls may take in: the small ones, and the large ones that one partition alone reads."""
        graph, edges = self.graph, index.edges(self.graph)
        is_literal = index.mask(graph, self.literals)
        reads = is_literal[edges.source] & ~(is_literal[edges.target] & (edges.slot != index.CONTROL))
        readers = defaultdict[str, set[int]](set)
        for n, home in zip(edges.source[reads].tolist(), self._homes[edges.target[reads]].tolist(), strict=True):
            readers[self.literals[graph.nodes[n].name].const.name].add(home)
        for name in self.literals.keys() & graph.roots:
            readers[self.literals[name].const.name].add(NONE)
        return {
            name
            for name, literal in self.literals.items()
            if (homes := readers[literal.const.name]) - {NONE} and (len(homes) == 1 or not literal.is_large)
        }

    def _outputs(self, node: Node) -> list[Value]:
        ports = self.body.ports(node)
        return [node.output(port) for port in range(len(ports.outputs) if ports else 0)]

    def _visible_shape(self, value: Value) -> Shape:
        """A loader infers nothing through a call, so the call must say all that was known."""
        listed = self.graph[value].attrs.get(_SHAPES)
        shape = listed[value.port] if type(listed) is tuple and value.port < len(listed) else None
        inferred = infer(self.body).type(value).shape
        return inferred.refine(shape) if isinstance(shape, Shape) and inferred.is_compatible(shape) else inferred


class _Callee:
    """One partition, with its edges renumbered: members first, then its constants. Parameters count down from -1."""

    def __init__(self, caller: _Caller, number: int) -> None:
        self._caller, self._nodes = caller, list(caller.partitions[number].members)
        self._local = {node.name: position for position, node in enumerate(self._nodes)}
        self._members = frozenset(self._local)
        self._params: dict[tuple[DType | None, Hashable], tuple[int, Value]] = {}
        self.waits: dict[str, None] = {}
        self.aliases: dict[Value, None] = {}
        self._edges = [self._edges_of(node) for node in caller.partitions[number].members]
        self._edges += [((), ())] * (len(self._nodes) - len(self._edges))
        self.arguments = tuple(value for _, value in self._params.values())
        self.dtypes = tuple(dtype for dtype, _ in self._params if dtype)

    def define(self, results: Sequence[Value], bodies: Bodies) -> str:
        """The name of a function for this partition. Partitions that differ only in their names share one."""
        stripped = list(map(bodies.stripped, self._nodes))
        params = tuple(map(self._parameter, range(len(self.arguments))))
        returned = tuple((self._local[value.node], value.port) for value in results)
        structure = (tuple((op, id(values)) for op, values in stripped), tuple(self._edges), params, returned)
        if structure not in bodies.by_structure:
            bodies.by_structure[structure] = bodies.add(self._function(stripped, params, results))
        return bodies.by_structure[structure]

    def _function(
        self, stripped: Sequence[tuple[str, Attrs]], params: Sequence[Attrs], results: Sequence[Value]
    ) -> Function:
        body = self._caller.body
        unused = (word for number in itertools.count() if (word := f"arg_{number}") not in self._local)
        nodes = [Node(word, "_Arg", attrs=values) for values, word in zip(params, unused, strict=False)]
        names = [node.name for node in (*self._nodes, *reversed(nodes))]
        for node, (op, values), (inputs, controls) in zip(self._nodes, stripped, self._edges, strict=True):
            sources = tuple([Value(names[n], port) for n, port in inputs])
            waits = tuple([names[n] for n in controls])
            nodes.append(Node(node.name, op, sources, waits, values, origin=node.origin, lineage=node.lineage))
        has_effects = functools.cache(
            lambda n: calls.has_effects(body.module, index.by_signature(body.graph).values[n])
        )
        signatures = index.by_signature(body.graph).ids[[body.graph.ids[node.name] for node in self._nodes]].tolist()
        effects = [node for node, signature in zip(self._nodes, signatures, strict=True) if has_effects(signature)]
        return Function.build(
            "xla_cluster",
            nodes,
            [(value, dtype) for value in results if (dtype := body.dtype(value))],
            targets=[node.name for node in effects if node.op not in ops.READS],
            is_stateful=bool(effects),
        )

    def _parameter(self, position: int) -> Attrs:
        body, value = self._caller.body, self.arguments[position]
        dtype, shape = self.dtypes[position], infer(body).type(value).shape
        is_known = shape.rank is not None and dtype is not DType.RESOURCE
        values = Attrs({"T": dtype, "index": position})
        return values | {_SHAPES: (shape,)} if is_known else values

    def _edges_of(self, node: Node) -> tuple[tuple[tuple[int, int], ...], tuple[int, ...]]:
        local, controls = self._local, list(node.controls)
        inputs = [
            (local[value.node], value.port) if value.node in self._members else self._import(node, slot, controls)
            for slot, value in enumerate(node.inputs)
        ]
        return tuple(inputs), tuple(dict.fromkeys(self._inner_controls(controls))) if controls else ()

    def _import(self, reader: Node, slot: int, controls: list[str]) -> tuple[int, int]:
        """A copy of a constant, or a parameter. The reader waits for whatever the constant waited for."""
        caller, value = self._caller, reader.inputs[slot]
        if value.node in caller.taken:
            const, waits = caller.literals[value.node]
            controls += waits
            if const.name not in self._local:
                self._local[const.name] = len(self._nodes)
                self._nodes.append(const)
            return self._local[const.name], 0
        ports = caller.body.ports(reader)
        assert ports
        dtype = ports.inputs[slot].dtype
        key = (dtype, handles(caller.body).variable(value) if dtype is DType.RESOURCE else value)
        position, passed = self._params.setdefault(key, (len(self._params), value))
        if passed != value:
            self.aliases[value] = None
        return -1 - position, 0

    def _inner_controls(self, names: Iterable[str]) -> Iterator[int]:
        """The members among these. The call waits for the others, and for a literal's own controls in its place."""
        caller, pending, seen = self._caller, list(names), set[str]()
        for name in pending:
            if name in seen:
                continue
            seen.add(name)
            if name in self._members:
                yield self._local[name]
            elif name in caller.literals:
                pending += caller.literals[name].controls
            else:
                self.waits[name] = None
