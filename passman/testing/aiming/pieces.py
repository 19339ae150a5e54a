"""Small pieces cut from a user's model, and mutations of them."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from passman import ir
from passman.ir import Attrs, Body, DType, Graph, ModelError, Module, Node, Shape, Signature, Tensor, Value, index
from passman.ir.inference import infer_step
from passman.ir.traits import families
from passman.testing import interpreter
from passman.testing.generation import signatures
from passman.testing.generation.strategy import Example
from passman.testing.inputs import Inputs
from passman.testing.interpreter import Conditions, kernels
from passman.testing.values import make_up

_MOST_OPS, _MOST_WITH_SHAPE_OPS = 16, 40
_MOST_ELEMENTS = 300_000  # of an input, or of ten constants
_SMALL = 4096  # elements of an input that is not worth cutting down
_FLOATS = (DType.FLOAT64, DType.FLOAT16, DType.BFLOAT16)


def can_cut(body: Body, node: Node) -> bool:
    definition = body.module.op(node.op)
    return (
        definition is not None
        and node.op not in families.CONTROL_FLOW
        and (
            kernels.is_plain(definition)
            or (kernels.knows(node.op) and "TensorList" not in node.op and bool(node.inputs))
        )
    )


@attrs.frozen(eq=False)
class Cutter:
    source: random.Random
    may_use_tensorflow: bool

    def piece(self, body: Body, root: Node) -> Example | None:
        """The node with some of its neighbours, perhaps mutated. None if that does not run."""
        nodes = self._neighbourhood(body, root)
        pieces = (self._cut(body, nodes, is_cut_down) for is_cut_down in (True, False))
        piece = next((each for each in pieces if each and self._runs(each)), None)
        mutations = [self._other_attribute, self._other_constant, self._other_dtype, self._swapped, self._exposed]
        for _ in range(self.source.choice((0, 1, 1, 2, 4))) if piece else ():
            assert piece
            with contextlib.suppress(IndexError, ValueError):  # it has nothing to mutate in that way
                mutant = self.source.choice(mutations)(piece)
                piece = mutant if self._runs(mutant) else piece
        return Example(piece, Inputs()) if piece else None

    def _neighbourhood(self, body: Body, root: Node) -> list[Node]:
        """Mostly producers. Shapes and axes come with what computes them, since made-up ones would not fit."""
        graph, chosen = body.graph, {root.name: root}
        for _ in range(self.source.randint(1, 3 * _MOST_OPS)):
            node = self.source.choice(list(chosen.values()))
            near = index.users(graph, node.name)[:8] if self.source.random() < 0.25 else [graph[v] for v in node.inputs]
            if (near := [each for each in near if can_cut(body, each)]) and len(chosen) < _MOST_OPS:
                chosen |= {each.name: each for each in self.source.sample(near, min(len(near), 2))}
        pending = list(chosen.values())
        while pending and len(chosen) < _MOST_WITH_SHAPE_OPS:
            for value in pending.pop().inputs:
                dtype, node = body.dtype(value), graph[value]
                is_needed = (dtype and dtype.is_integer) or node.op == "Identity"
                if is_needed and node.name not in chosen and can_cut(body, node):
                    pending.append(chosen.setdefault(node.name, node))
        return sorted(chosen.values(), key=lambda node: graph.ids[node.name])

    def _cut(self, body: Body, inside: Sequence[Node], is_cut_down: bool) -> Module | None:
        names = {node.name for node in inside}
        crossing = list(dict.fromkeys(value for node in inside for value in node.inputs if value.node not in names))
        tensors = [body.graph[value].attrs.get("value") for value in crossing]
        sizes = {size for tensor in tensors if isinstance(tensor, Tensor) for size in tensor.shape}
        stand_ins = {value: self._stand_in(body, value, sizes if is_cut_down else None) for value in crossing}
        if any(node is None for node in stand_ins.values()):
            return None
        moved = {value: node.output() for value, node in stand_ins.items() if node}
        nodes = [
            *filter(None, stand_ins.values()),
            *(Node(n.name, n.op, tuple(moved.get(v, v) for v in n.inputs), attrs=_plain(n.attrs)) for n in inside),
        ]
        read = {value.node for node in nodes for value in node.inputs}
        return _module(body.module, nodes, [node.output() for node in inside if node.name not in read])

    def _stand_in(self, body: Body, value: Value, fixed_sizes: set[int] | None) -> Node | None:
        """A constant stays, and a variable may become one. Sizes that no constant shares may be cut down."""
        node, known = body.graph[value], body.type(value)
        if isinstance(tensor := node.attrs.get("value"), Tensor):
            return Node(node.name, "Const", attrs=_plain(node.attrs)) if tensor.size <= 10 * _MOST_ELEMENTS else None
        shape = known.shape.refine(infer_step(body.module).type(value).shape) if body.name is None else known.shape
        if known.dtype is None or known.dtype.numpy is None:
            return None
        rank = self.source.randint(2, 4) if shape.dims is None else 0
        unknown = max(fixed_sizes or {2}) if rank else 2  # the last axis may have to suit the weights
        dims = [size or 2 for size in shape.dims or ()] if not rank else [*[2] * (rank - 1), unknown]
        name, is_weight = f"{value.node}_at_{value.port}", node.op.startswith(("ReadVariable", "Variable"))
        if fixed_sizes is not None and math.prod(dims) > _SMALL and not is_weight:
            dims = [
                size if size in fixed_sizes or axis == len(dims) - 1 else min(size, 8) for axis, size in enumerate(dims)
            ]
        if math.prod(dims) > _MOST_ELEMENTS:
            return None
        if is_weight and self.source.random() < 0.7:
            values = Tensor.of(make_up(name, known.dtype, tuple(dims), 3), known.dtype)
            return Node(name, "Const", attrs=Attrs({"dtype": known.dtype, "value": values}))
        return Node(name, "Placeholder", attrs=Attrs({"dtype": known.dtype, "shape": Shape(dims)}))

    def _runs(self, module: Module) -> bool:
        """On small whole numbers, which suit an index too."""
        try:
            ir.verify(module)
            if not all(
                signatures.has_kernel(_op(module, n), _op(module, n).with_defaults(n.attrs), "CPU")
                for n in module.graph
            ):
                return False
            interpreter.trace(module, Inputs(seed=3), Conditions(may_use_tensorflow=self.may_use_tensorflow))
        except ModelError:
            return False
        return True

    # Mutations

    def _other_attribute(self, module: Module) -> Module:
        def change(node: Node) -> Node:
            definition = _op(module, node)
            name = self.source.choice([name for name, spec in definition.attrs.items() if "type" not in spec.type])
            old = definition.with_defaults(node.attrs)[name]
            options = (
                [self._stepped(old)]
                if isinstance(old, tuple) or type(old) is int
                else signatures.values_of(definition, name)
            )
            return attrs.evolve(
                node, attrs=node.attrs | {name: ir.builder.convert_attr(definition, name, self.source.choice(options))}
            )

        return self._with_one(module, lambda node: bool(node.inputs) and len(_op(module, node).attrs) > 1, change)

    def _stepped(self, old: int | tuple[int, ...]) -> int | tuple[int, ...]:
        if isinstance(old, int):
            return old + self.source.choice((1, -1))
        at = self.source.randrange(len(old))
        return tuple(each + self.source.choice((1, -1)) * (n == at) for n, each in enumerate(old) if type(each) is int)

    def _other_constant(self, module: Module) -> Module:
        def change(node: Node) -> Node:
            old = node.attrs["value"].numpy()
            if old.dtype.kind == "i":  # an axis or a size. One that grows by more could exhaust the machine
                new = np.reshape(self._stepped(tuple(old.ravel().tolist())), old.shape)
            else:
                new = make_up(node.name, node.attrs["dtype"], old.shape, self.source.randrange(100))
            return attrs.evolve(node, attrs=node.attrs | {"value": Tensor.of(new, node.attrs["dtype"])})

        return self._with_one(module, lambda node: node.op == "Const" and node.attrs["dtype"].numpy is not None, change)

    def _swapped(self, module: Module) -> Module:
        return self._with_one(module, lambda n: len(n.inputs) == 2, lambda n: attrs.evolve(n, inputs=n.inputs[::-1]))

    def _other_dtype(self, module: Module) -> Module:
        dtype = self.source.choice(_FLOATS)

        def converted(value: object) -> object:
            if isinstance(value, Tensor) and value.dtype is DType.FLOAT32:
                with np.errstate(over="ignore"):
                    return Tensor.of(value.numpy().astype(dtype.numpy), dtype)
            return dtype if value is DType.FLOAT32 else value

        nodes = [attrs.evolve(n, attrs=Attrs({k: converted(v) for k, v in n.attrs.items()})) for n in module.graph]  # type: ignore[misc]
        return _module(module, nodes, list(ir.step(module).outputs.values()))

    def _exposed(self, module: Module) -> Module:
        """A value from the middle is fetched too."""
        inner = self.source.choice([node for node in module.graph if node.inputs])
        return _module(module, module.graph.nodes, [*ir.step(module).outputs.values(), inner.output()])

    def _with_one(self, module: Module, suits: Callable[[Node], bool], change: Callable[[Node], Node]) -> Module:
        chosen = self.source.choice(list(filter(suits, module.graph)))
        nodes = [change(node) if node is chosen else node for node in module.graph]
        return _module(module, nodes, list(ir.step(module).outputs.values()))


def _op(module: Module, node: Node) -> ir.OpDef:
    definition = module.op(node.op)
    assert definition
    return definition


def _plain(values: Attrs) -> Attrs:
    return values.without(*(name for name in values if name.startswith("_")))


def _module(whole: Module, nodes: Sequence[Node], fetched: Sequence[Value]) -> Module:
    inputs = {node.name: node.output() for node in nodes if node.op == "Placeholder"}
    signature = Signature(inputs, {str(value): value for value in fetched})
    graph = Graph(tuple(nodes), {"serving_default": signature}).exporting([*inputs, *signature.roots])
    return Module(graph, custom_ops=whole.custom_ops)
