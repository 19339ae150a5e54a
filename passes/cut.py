"""Cut a model at given tensors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import attrs

from passman import Context, Pass, Reason, UsageError, option
from passman.ir import Attrs, DType, Module, Shape, Signature, Value, index, sequencing, steps
from passman.ir.dataflow.frames import in_loop
from passman.ir.dataflow.guards import UNKNOWN_PORT, guards
from passman.ir.errors import suggest
from passman.ir.formats import trimming
from passman.ir.inference import infer_step
from passman.ir.traits import families
from passman.passes.inline import Inline
from passman.passes.prune import pruned

NOWHERE = Reason("nothing-to-cut", "no tensor was named", "give inputs or outputs, as in cut{outputs=[NAME]}")
NO_OBJECT_GRAPH = Reason(
    "object-graph-dropped",
    "the object graph described the whole model, so it was dropped: tf.saved_model.load now offers only `signatures`",
)


@attrs.frozen
class Cut(Pass):
    """Keep only the part of the model between the given tensors, under one new signature.

    Name a tensor as `node`, `node:1`, by its key in a signature, or by the end of its name after a slash. Write
    "key=tensor" to choose its key in the new signature. If one is inside a function, calls are inlined.
    """

    is_required = True  # it is asked for to change the model, not to make it cheaper

    inputs: tuple[str, ...] = option((), "the tensors that become inputs; by default, the inputs that the outputs need")
    outputs: tuple[str, ...] = option((), "the tensors that become outputs; by default, the model's own")
    signature: str = option("serving_default", "the name of the new signature")

    def run(self, module: Module, context: Context) -> Module:
        if not self.inputs and not self.outputs:
            context.remark(NOWHERE)
            return module
        if trimming.has_object_graph(module):
            context.remark(NO_OBJECT_GRAPH)
        if not all(_candidates(module, text.rpartition("=")[2]) for text in (*self.inputs, *self.outputs)):
            module = _inlined(module, context)
        given = _tensors(module, self.inputs)
        outputs = _tensors(module, self.outputs) or dict(steps.step(module).outputs)
        module = _without_idle_waits(module, given.values())
        return self._between(module, _inputs(module, given, outputs), outputs, context)

    def _between(self, module: Module, inputs: dict[str, Value], outputs: dict[str, Value], context: Context) -> Module:
        part = trimming.without_interface(module)
        part, fed = _with_placeholders(part, inputs, module)
        shapes = {key: module.body().type(value).shape for key, value in inputs.items()}
        signature = Signature(
            {key: fed[value] for key, value in inputs.items()},
            {key: fed.get(value, value) for key, value in outputs.items()},
            shapes=shapes,
        )
        signatures = {**part.graph.signatures, self.signature: signature}
        if steps.STEP in module.graph.signatures:
            signatures[steps.STEP] = attrs.evolve(signature, shapes=_usual_shapes(module, inputs))
        graph = part.graph.with_same_edges(signatures=signatures)
        graph = graph.exporting([*signature.roots, *(value.node for value in fed.values())])
        part = part.with_graphs({None: graph})
        return pruned(part.with_graphs({None: graph.exporting(_plumbing(part, module, signature))}), context)


def _inlined(module: Module, context: Context) -> Module:
    """The object graph goes first, since `inline` spares the functions that it names."""
    bare = trimming.without_interface(module)
    return Inline().run(attrs.evolve(bare, graph=module.graph, presumed_fetches=module.presumed_fetches), context)


def _tensors(module: Module, texts: Iterable[str]) -> dict[str, Value]:
    """The named tensors, by their keys in the new signature."""
    found: dict[str, Value] = {}
    for text in texts:
        key, _, name = text.rpartition("=")
        value = _find(module, name)
        key = key or _key(module, value, name)
        if key in found:
            raise UsageError(f'cut: two tensors would have the key {key!r}; choose keys by writing "key=tensor"')
        ports = module.body().ports(module.graph[value])
        if ports and value.port >= len(ports.outputs):
            raise UsageError(f"cannot cut at {name!r}: {value.node!r} has {len(ports.outputs)} outputs")
        if value.node in set(index.names(module.graph, in_loop(module.graph))):
            raise UsageError(f"cannot cut at {name!r}: it is inside a loop, so it has a value for each iteration")
        if predicate := _predicate_around(module, value):
            raise UsageError(f"cannot cut at {name!r}: it is inside a branch, so {predicate} decides if it has a value")
        found[key] = value
    return found


def _find(module: Module, name: str) -> Value:
    found, node = _candidates(module, name), Value.parse(name).node
    if len(found) == 1:
        return found[0]
    if found:
        raise UsageError(f"cannot cut at {name!r}: it could be {' or '.join(repr(value.node) for value in found[:4])}")
    for function in module.functions.values():
        if any(f"/{inner}".endswith(f"/{node}") for inner in function.graph.ids):
            why = "a branch, a loop or a call that cannot be inlined"
            raise UsageError(f"cannot cut at {name!r}: it is inside the function {function.name!r}, which is {why}")
    depth = node.count("/") + 1
    endings = {"/".join(known.split("/")[-depth:]) for known in module.graph.ids}
    raise UsageError(f"cannot cut at {name!r}: no such tensor{suggest(node, [*dict(_keyed(module)), *endings])}")


def _candidates(module: Module, name: str) -> list[Value]:
    """What a name may mean in the top graph. Each signature has its own copy of what was inlined: the step's wins."""
    value, graph = Value.parse(name), module.graph
    keyed = dict(reversed(_keyed(module)))
    if value.node in graph or name in keyed:
        return [keyed.get(name, value)]
    endings = [Value(node, value.port) for node in graph.ids if node.endswith(f"/{value.node}")]
    in_step = index.ancestors(graph, steps.step(module).roots)
    return [found for found in endings if in_step[graph.ids[found.node]]] or endings


def _without_idle_waits(module: Module, inputs: Iterable[Value]) -> Module:
    """What comes before an input has run by the time that it is fed. Only its effects are still worth a wait."""
    edit, graph = module.body().edit(), module.graph
    before = index.ancestors(graph, (value.node for value in inputs))
    done = set(index.names(graph, before & ~sequencing.sequenced(edit.body)))
    for node in graph:
        if not done.isdisjoint(node.controls):
            edit.update(node, controls=(name for name in node.controls if name not in done))
    return edit.finish()


def _keyed(module: Module) -> list[tuple[str, Value]]:
    signatures = steps.public_signatures(module.graph).values()
    return [pair for signature in signatures for pair in (*signature.inputs.items(), *signature.outputs.items())]


def _key(module: Module, value: Value, name: str) -> str:
    """The key that the tensor has already, or else its name as a Python identifier."""
    return next((key for key, known in _keyed(module) if known == value), re.sub(r"\W", "_", name.removesuffix(":0")))


def _inputs(module: Module, given: dict[str, Value], outputs: Mapping[str, Value]) -> dict[str, Value]:
    """The given inputs if they are just what the outputs need, or with none given, the model's own that they need."""
    graph, cut = module.graph, set(given.values())
    replaced = {value.node for value in cut if _has_one_output(module, value)}
    read, seen = set(outputs.values()), set[str]()
    stack = [value.node for value in read - cut]
    while stack:  # by value, since one output of a node may be cut and another not
        if (name := stack.pop()) not in seen:
            seen.add(name)
            read.update(graph[name].inputs)
            stack += (value.node for value in graph[name].inputs if value not in cut)
            stack += (control for control in graph[name].controls if control not in replaced)
    needed = [Value(name) for name in sorted(seen) if graph[name].op in families.PLACEHOLDERS]
    if not given:
        return {_key(module, value, value.node): value for value in needed}
    if unread := sorted(cut - read):
        raise UsageError(f"cannot cut at {unread[0]}: no output depends on it")
    if needed:
        raise UsageError(f"cut: the outputs still need the input {needed[0].node!r}; list it too, or cut elsewhere")
    return given


def _with_placeholders(part: Module, inputs: Mapping[str, Value], whole: Module) -> tuple[Module, dict[Value, Value]]:
    """A node with one output turns into a placeholder of the same name. Others get one beside them."""
    edit, fed = part.body().edit(), dict[Value, Value]()
    for value in dict.fromkeys(inputs.values()):
        node, found = part.graph[value], whole.body().type(value)
        ports = part.body().ports(node)
        if found.dtype in (None, DType.RESOURCE, DType.VARIANT) or (ports and ports.outputs[value.port].is_ref):
            raise UsageError(f"cannot cut at {value}: it is no plain tensor of a known dtype, so nobody can feed it")
        fed[value], values = value, Attrs({"dtype": found.dtype or DType.FLOAT32, "shape": found.shape})
        if not _has_one_output(part, value):
            fed[value] = edit.add("Placeholder", name=f"{node.name}_{value.port}", **values).output()
            edit.redirect(value, fed[value])
        elif node.op not in families.PLACEHOLDERS:
            edit.update(node, op="Placeholder", inputs=(), controls=(), attrs=values)
    return edit.finish(), fed


def _has_one_output(module: Module, value: Value) -> bool:
    ports = module.body().ports(module.graph[value])
    return ports is not None and len(ports.outputs) == 1


def _usual_shapes(module: Module, inputs: Mapping[str, Value]) -> dict[str, Shape]:
    return {key: infer_step(module).type(value).shape for key, value in inputs.items()}


def _plumbing(part: Module, whole: Module, signature: Signature) -> list[str]:
    """The sinks that initialize, save or restore the state that the part uses. A bare graph has no other record."""
    graph = part.graph
    is_state = sequencing.effects(part.body()) | index.is_op(graph, {"VarHandleOp"})
    touches = sequencing.downstream(graph, is_state & index.ancestors(graph, signature.roots))
    computed = sequencing.downstream(graph, index.is_op(graph, families.PLACEHOLDERS))
    sinks = {whole.graph.exports[key] for key in whole.presumed_fetches if key in whole.graph.exports}
    return [name for name in index.names(graph, touches & ~computed) if name in sinks]


def _predicate_around(module: Module, value: Value) -> Value | None:
    """The predicate of a Switch/Merge cond that has this value in one of its branches."""
    sides = guards(module.body()).of_value(value)
    return min((side.predicate for side in sides if side.port != UNKNOWN_PORT), default=None)
