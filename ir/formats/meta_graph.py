"""A MetaGraph to and from a module: its signatures, and the names that its other parts hold on to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import attrs

from passman.ir import facts
from passman.ir.errors import ModelError
from passman.ir.formats import graph_def, references
from passman.ir.graph import Graph, Signature, Value
from passman.ir.module import Module
from passman.ir.ops import OpDef
from passman.ir.steps import INTERNAL
from passman.ir.types import Shape
from passman.ir.wire.attributes import DTYPE_CODES, decode_shape, encode_shape
from passman.ir.wire.op_defs import decode_op
from passman.ir.wire.schema import Message
from passman.ir.wire.weights import Weights

# The signatures that stand for what a loader runs and feeds.
SAVE, RESTORE, ASSETS = (f"{INTERNAL}{name}" for name in ("save", "restore", "assets"))
_PREDICT = "tensorflow/serving/predict"


def take_module(meta: Message, custom_ops: Mapping[str, OpDef], weights: Weights) -> Module:
    """Move the graphs of a shallow MetaGraph into a module. The message keeps all else."""
    listed = {op.name: decode_op(op) for op in meta.meta_info_def.stripped_op_list.op if not facts.op(op.name)}
    module = graph_def.take_module(meta.graph_def, {**listed, **custom_ops}, weights)

    named: defaultdict[str | None, list[str]] = defaultdict(list, {None: list(references.possible_names(meta))})

    def note(function: str | None, node: str) -> str:
        named[function].append(node)
        return node

    references.rename_all(meta, note)
    graphs = {body.name: body.graph for body in module.bodies() if body.name in named}
    graphs = {name: graph.exporting(sorted(n for n in named[name] if n in graph)) for name, graph in graphs.items()}
    graphs[None] = graphs[None].with_same_edges(signatures=_signatures(meta, graphs[None]))

    functions = {*meta.object_graph_def.concrete_functions, *meta.meta_info_def.function_aliases, *named}
    exported = module.exported_functions | (module.functions.keys() & functions)
    presumed = module.presumed_fetches.difference(named[None])
    return attrs.evolve(module.with_graphs(graphs), exported_functions=frozenset(exported), presumed_fetches=presumed)


def put_module(module: Module, meta: Message, signatures_read: Mapping[str, Signature], weights: Weights) -> None:
    """Add a module's graphs to a shallow MetaGraph, and bring its references up to date."""
    graph_def.put_module(module, meta.graph_def, weights)
    exports = {body.name: body.graph.exports for body in module.bodies()}
    references.rename_all(meta, lambda function, node: exports.get(function, {}).get(node, node), module.graph.ids)
    for name in references.possible_names(meta):
        if exports[None].get(name, name) != name:
            raise ModelError("it was renamed, but a collection of unknown type refers to it", node=name)

    signatures = {name: s for name, s in module.graph.signatures.items() if not name.startswith(INTERNAL)}
    for name in (signatures_read.keys() & meta.signature_def.keys()) - signatures.keys():
        del meta.signature_def[name]
    for name, signature in signatures.items():
        if name not in meta.signature_def or _decode(meta.signature_def[name], module.graph) != signature:
            _encode(signature, module, meta.signature_def[name])


def _signatures(meta: Message, graph: Graph) -> dict[str, Signature]:
    signatures = {name: _decode(meta.signature_def[name], graph) for name in sorted(meta.signature_def)}

    def values(*texts: str) -> dict[str, Value]:
        return {text: Value.parse(text) for text in texts if Value.parse(text).node in graph}

    # A loader feeds these, although they are often constants.
    saver = meta.saver_def
    if filename := values(saver.filename_tensor_name):
        signatures[SAVE] = Signature(filename, values(saver.save_tensor_name))
        restore = tuple(value.node for value in values(saver.restore_op_name).values())
        signatures[RESTORE] = Signature(filename, targets=restore)
    if assets := values(*references.asset_tensors(meta)):
        signatures[ASSETS] = Signature(assets)
    return signatures


def _decode(message: Message, graph: Graph) -> Signature:
    inputs, outputs = (dict(_tensors(infos, graph)) for infos in (message.inputs, message.outputs))
    is_target = {key: key in message.outputs and _names_a_node(message.outputs[key]) for key in outputs}
    return Signature(
        inputs,
        {key: value for key, value in outputs.items() if not is_target[key]},
        tuple(value.node for key, value in outputs.items() if is_target[key]),
        {key: _shape(message.inputs[key]) for key in inputs if key in message.inputs},
    )


def _tensors(infos: Message, graph: Graph) -> Iterator[tuple[str, Value]]:
    """A sparse or composite tensor gives one item for each part."""
    for key in sorted(infos):
        info, sparse = infos[key], infos[key].coo_sparse
        parts = [sparse.values_tensor_name, sparse.indices_tensor_name, sparse.dense_shape_tensor_name]
        parts += (component.name for component in info.composite_tensor.components)
        texts = {key: info.name} | {f"{key}/{position}": text for position, text in enumerate(parts)}
        yield from ((part, Value.parse(text)) for part, text in texts.items() if Value.parse(text).node in graph)


def _names_a_node(info: Message) -> bool:
    return not info.dtype and ":" not in info.name


def _shape(info: Message) -> Shape:
    return decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else Shape()


def _encode(signature: Signature, module: Module, message: Message) -> None:
    message.ClearField("inputs")
    message.ClearField("outputs")
    message.method_name = message.method_name or _PREDICT
    for values, infos in [(signature.inputs, message.inputs), (signature.outputs, message.outputs)]:
        for key, value in values.items():
            inferred = module.body().type(value)
            shape = signature.shapes.get(key, inferred.shape) if values is signature.inputs else inferred.shape
            infos[key].name = str(value)
            infos[key].dtype = DTYPE_CODES[inferred.dtype] if inferred.dtype else 0
            infos[key].tensor_shape.MergeFromString(encode_shape(shape).SerializeToString())
    for name in signature.targets:
        message.outputs[name].name = name
