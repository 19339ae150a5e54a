"""Freeze a model for serving."""

from __future__ import annotations

from collections.abc import Collection

import attrs

from passman import Context, Pass, Reason, option
from passman.ir import Editor, Module, index, to_bytes, variables
from passman.ir.formats import objects, references, trimming
from passman.ir.formats.containers import Container, origin_of, shell_of, with_checkpoint
from passman.ir.formats.meta_graph import RESTORE
from passman.ir.variables import Variable
from passman.passes.freezing import choosing, interface, savers
from passman.passes.freezing.constants import with_constants
from passman.passes.prune import pruned
from passman.passes.rewriting import layer_norm

FROZEN = Reason("frozen", "it became a constant")
DROPPED = Reason("variable-dropped", "it was removed: nothing that is served reads it")
RESPELT = Reason(
    "layer-norm-respelt", "it adds a negated mean, or TensorFlow with oneDNN would fuse it and lose epsilon"
)
NO_OBJECT_GRAPH = Reason(
    "objects-dropped", "the Python objects were for training: tf.saved_model.load now offers only `signatures`"
)
NO_REQUESTS = Reason(
    "nothing-declared", "any training code was kept: nothing says which nodes are served", "name them with --fetch"
)


@attrs.frozen
class Freeze(Pass):
    """Turn the variables that serving never writes into constants, and remove what only training needs."""

    is_required = True  # it is asked for to change what the model is, not only to make it cheaper

    max_bytes: int = option(1_900_000_000, "the size that the graph may reach; the largest variables stay beyond it")

    def run(self, module: Module, context: Context) -> Module:
        if trimming.has_object_graph(module):
            context.remark(NO_OBJECT_GRAPH)
        if variables.find(module) and not interface.requests(module.graph):
            context.remark(NO_REQUESTS)
        served = pruned(savers.flattened(interface.for_serving(module)), context)
        frozen = self._freeze(served, context)
        is_same = frozen == module and objects.meta_graph_of(frozen) == objects.meta_graph_of(module)
        return module if is_same else frozen

    def _freeze(self, module: Module, context: Context) -> Module:
        graph, known = module.graph, variables.find(module).values()
        roots = [*interface.served(module), *savers.other_saved_state(graph, known)]
        is_read = index.ancestors(graph, roots)
        used = [variable for variable in known if is_read[graph.ids[variable.name]]]
        room = self.max_bytes - len(to_bytes(module)) if used else 0
        frozen = set(choosing.choose(module, used, room, self.max_bytes, context))
        needed = _with_initializers(module, roots, frozen)
        gone = [variable for variable in known if variable in frozen or not needed[graph.ids[variable.name]]]
        for variable in gone:
            context.remark(FROZEN if variable in frozen else DROPPED, variable.name)

        values = {v.name: tensor for v in gone if v in frozen and (tensor := variables.value(module, v.name))}
        module = savers.without_loading(_without_records(module, {v.name for v in gone}), gone, needed)
        module = savers.restoring_only_what_is_used(with_constants(module, values))
        if frozen:
            module = module.rewrite(lambda edit: _respell(edit, context))
        return _without_weights(pruned(module, context), gone)


def _with_initializers(module: Module, roots: list[str], frozen: Collection[Variable]) -> index.Mask:
    """The nodes that the roots need, and those that it takes to initialize each variable that stays."""
    graph, others = module.graph, [variable for variable in variables.find(module).values() if variable not in frozen]
    roots = [*roots, *(v.name for v in others if not choosing.is_only_loaded_in_the_top_graph(v))]
    while True:
        needed = index.ancestors(graph, roots)
        initializers = (v.initializer.node.name for v in others if v.initializer and needed[graph.ids[v.name]])
        if not (more := [name for name in initializers if not needed[graph.ids[name]]]):
            return needed
        roots += more


def _without_records(module: Module, gone: set[str]) -> Module:
    return trimming.without_collected(
        module, lambda key, nodes: references.lists_variables(key) and not gone.isdisjoint(nodes[:1])
    )


def _respell(edit: Editor, context: Context) -> None:
    for node in layer_norm.respell(edit):
        context.inside(edit.body.name).remark(RESPELT, node)


def _without_weights(module: Module, gone: Collection[Variable]) -> Module:
    """The module whose checkpoint no longer holds these variables, unless another MetaGraph shares it."""
    origin = origin_of(module)
    is_shared = origin.form.container is Container.SAVED_MODEL and len(shell_of(origin).meta_graphs) > 1
    if origin.checkpoint is None or is_shared:
        return module
    if RESTORE not in module.graph.signatures and not any(v.restores for v in variables.find(module).values()):
        return with_checkpoint(module, None)
    kept = {entry.key for variable in variables.find(module).values() for _, entry in variable.restores}
    keys = {entry.key for variable in gone for _, entry in variable.restores} - kept
    return with_checkpoint(module, origin.checkpoint.without(keys)) if keys else module
