"""Take a model's old interface out of what surrounds its graphs, so that it can be given a new one."""

from __future__ import annotations

import attrs

from passman.ir.formats import references
from passman.ir.formats.containers import meta_graph_in, origin_of, shell_of, with_shell
from passman.ir.formats.references import INIT_COLLECTIONS, INIT_SIGNATURE
from passman.ir.module import Module
from passman.ir.steps import INTERNAL, is_step
from passman.ir.wire.schema import Message

# The collections that a loader reads, besides those of variables.
_FOR_LOADING = frozenset({"asset_filepaths", "saved_model_assets", "savers", *INIT_COLLECTIONS})


def has_object_graph(module: Module) -> bool:
    meta = meta_graph_in(shell_of(origin_of(module)), origin_of(module))
    return meta is not None and bool(meta.HasField("object_graph_def"))


def without_interface(module: Module) -> Module:
    """The module with no signatures, fetches or object graph: only what it takes to load its variables and tables."""
    shell = shell_of(origin_of(module))
    meta, named = meta_graph_in(shell, origin_of(module)), set[str]()
    library = (shell if meta is None else meta.graph_def).library

    def note(function: str | None, node: str) -> str:
        named.add(node)
        return node

    if meta is not None:
        _trim(meta)
        references.rename_all(meta, note)
    top = module.graph
    signatures = {k: s for k, s in top.signatures.items() if k.startswith(INTERNAL) and not is_step(k)}
    graphs = {body.name: body.graph.with_same_edges(exports={}) for body in module.bodies() if body.graph.exports}
    graphs[None] = top.with_same_edges(
        signatures=signatures, exports={k: v for k, v in top.exports.items() if k in named}
    )
    gradients = {name for pair in library.gradient for name in (pair.function_name, pair.gradient_func)}
    gradients.update(registered.gradient_func for registered in library.registered_gradients)
    return attrs.evolve(
        with_shell(module.with_graphs(graphs), shell),
        exported_functions=module.exported_functions & gradients,
        presumed_fetches=frozenset(),
    )


def _trim(meta: Message) -> None:
    if meta.HasField("object_graph_def"):
        meta.ClearField("object_graph_def")
        meta.graph_def.library.ClearField("registered_gradients")  # the object graph said what they capture
    meta.meta_info_def.ClearField("function_aliases")
    if INIT_SIGNATURE in meta.signature_def:
        # With no object graph, tf.saved_model.load would take it for a signature, and fail on the assets that it needs.
        initializers = [info.name for info in meta.signature_def[INIT_SIGNATURE].outputs.values()]
        meta.collection_def["saved_model_main_op"].node_list.value[:] = initializers
    meta.ClearField("signature_def")
    for key in set(meta.collection_def) - _FOR_LOADING:
        if not key.endswith("variables"):
            del meta.collection_def[key]
