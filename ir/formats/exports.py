"""Move exported nodes from one function to another.

The gradient of a `tf.custom_gradient` captures tensors of the forward function, and the object graph finds each by
the names of that function and of the node. A pass that outlines such a node must say where it went.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from passman.ir.errors import ModelError
from passman.ir.formats.containers import meta_graph_in, origin_of, shell_of, with_shell
from passman.ir.graph import Value
from passman.ir.module import Module


def with_exports_moved(module: Module, old: str, new: str, names: Iterable[str] | Mapping[str, str]) -> Module:
    """The module in which the function `new` exports those of `names` that the function `old` did.

    A mapping gives each node's name in `new`, where that differs. `old` need not hold the nodes any more.
    """
    places = names if isinstance(names, Mapping) else {name: name for name in names}
    source, target = module.body(old).graph, module.body(new).graph
    moved = {key: places[name] for key, name in source.exports.items() if name in places}
    if not moved:
        return module
    for name in moved.values():
        if name not in target:
            raise ModelError(f"an export of {old!r} was moved here, but there is no such node", node=name, function=new)
        if target.exports.get(name, name) != name:
            raise ModelError("a renamed node is still exported under this name", node=name, function=new)

    staying = {key: name for key, name in source.exports.items() if key not in moved}
    arrived = {**target.exports, **{name: name for name in moved.values()}}
    graphs = {old: source.with_same_edges(exports=staying), new: target.with_same_edges(exports=arrived)}
    module = module.with_functions(attrs.evolve(module.functions[name], graph=graph) for name, graph in graphs.items())
    module = attrs.evolve(module, exported_functions=module.exported_functions | {new})
    return _with_captures_moved(module, old, new, moved)


def _with_captures_moved(module: Module, old: str, new: str, moved: Mapping[str, str]) -> Module:
    shell = shell_of(origin_of(module))
    meta = meta_graph_in(shell, origin_of(module))
    if meta is None:
        return module
    for saved in meta.object_graph_def.nodes:
        captured = saved.captured_tensor
        node = Value.parse(captured.name).node
        if captured.concrete_function == old and node in moved:
            captured.concrete_function, captured.name = new, moved[node] + captured.name[len(node) :]
    return with_shell(module, shell)
