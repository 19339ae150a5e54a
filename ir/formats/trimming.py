"""Take parts of a model's interface out of what surrounds its graphs, and stop exporting what only they named."""

from __future__ import annotations

from collections.abc import Callable, Container

import attrs

from passman.ir.formats import references
from passman.ir.formats.containers import meta_graph_in, origin_of, shell_of, with_shell
from passman.ir.formats.meta_graph import RESTORE, SAVE
from passman.ir.formats.objects import meta_graph_of
from passman.ir.formats.references import INIT_COLLECTIONS, INIT_SIGNATURE
from passman.ir.module import Module
from passman.ir.steps import INTERNAL, is_step
from passman.ir.wire.schema import Message

# The collections that a loader reads, besides those of variables.
_FOR_LOADING = frozenset({"asset_filepaths", "saved_model_assets", "savers", *INIT_COLLECTIONS})


def has_object_graph(module: Module) -> bool:
    meta = meta_graph_of(module)
    return meta is not None and bool(meta.HasField("object_graph_def"))


def without_interface(module: Module) -> Module:
    """The module with no signatures, fetches or object graph: only what it takes to load its variables and tables."""

    def trim(meta: Message) -> None:
        meta.ClearField("signature_def")
        for key in set(meta.collection_def) - _FOR_LOADING:
            if not key.endswith("variables"):
                del meta.collection_def[key]

    module = without_object_graph(module)
    unwanted = {name for name in module.graph.signatures if not name.startswith(INTERNAL) or is_step(name)}
    return _trimmed(attrs.evolve(module, presumed_fetches=frozenset()), trim, unwanted)


def without_object_graph(module: Module) -> Module:
    """The module as TensorFlow 1 would have saved it. Nothing outside names its functions, or what is in them."""

    def trim(meta: Message) -> None:
        if meta.HasField("object_graph_def"):
            meta.ClearField("object_graph_def")
            meta.graph_def.library.ClearField("registered_gradients")  # the object graph said what they capture
        meta.meta_info_def.ClearField("function_aliases")
        if INIT_SIGNATURE in meta.signature_def:
            # tf.saved_model.load would now take it for a signature, and fail on the assets that it needs.
            initializers = [info.name for info in meta.signature_def[INIT_SIGNATURE].outputs.values()]
            meta.collection_def["saved_model_main_op"].node_list.value[:] = initializers
            del meta.signature_def[INIT_SIGNATURE]

    module = _trimmed(module, trim, {INIT_SIGNATURE})
    library = (meta.graph_def if (meta := meta_graph_of(module)) else shell_of(origin_of(module))).library
    gradients = {name for pair in library.gradient for name in (pair.function_name, pair.gradient_func)}
    gradients.update(registered.gradient_func for registered in library.registered_gradients)
    functions = (function for function in module.functions.values() if function.graph.exports)
    module = module.with_graphs({function.name: function.graph.with_same_edges(exports={}) for function in functions})
    return attrs.evolve(module, exported_functions=module.exported_functions & gradients)


def without_saver(module: Module) -> Module:
    def trim(meta: Message) -> None:
        meta.ClearField("saver_def")
        meta.collection_def.pop("savers", None)

    return _trimmed(module, trim, {SAVE, RESTORE})


def without_collected(module: Module, unwanted: Callable[[str, list[str]], bool]) -> Module:
    """Drop the items of collections for which `unwanted(key, nodes)` holds, and the collections that this empties.

    An item of a type that passman does not know stays, and so does what a loader needs to set up the model.
    """
    exports = module.graph.exports

    def trim(meta: Message) -> None:
        for key in set(meta.collection_def) - _FOR_LOADING:
            items, names = references.items_of(meta, key)
            present = ([exports.get(name, name) for name in named] for named in names)
            kept = [item for item, nodes in zip(items, present, strict=True) if not unwanted(key, nodes)]
            if len(kept) < len(items):
                items[:] = kept
                if not kept:
                    del meta.collection_def[key]

    return _trimmed(module, trim, ())


def _trimmed(module: Module, trim: Callable[[Message], None], unwanted_signatures: Container[str]) -> Module:
    shell, graph = shell_of(origin_of(module)), module.graph
    meta, named = meta_graph_in(shell, origin_of(module)), set(module.presumed_fetches)
    if meta is not None:
        trim(meta)
        named.update(references.named_nodes(meta))
    signatures = {name: s for name, s in graph.signatures.items() if name not in unwanted_signatures}
    needed = {name for s in signatures.values() for name in (*s.roots, *(value.node for value in s.inputs.values()))}
    exports = {first: name for first, name in graph.exports.items() if first in named or name in needed}
    return with_shell(module.with_graphs({None: graph.with_same_edges(signatures=signatures, exports=exports)}), shell)
