"""Choose the variables that become constants, and say why each of the others stays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from passman import Context, Reason
from passman.ir import DType, Module, variables
from passman.ir.formats.containers import origin_of
from passman.ir.variables import Variable
from passman.ir.variables.handles import Flows, Place, is_handle
from passman.ir.variables.values import is_known
from passman.passes.freezing.constants import READS

WRITTEN = Reason("variable-written", "it stays a variable: {writer} ({op}) may change it")
NO_VALUE = Reason("variable-unknown", "it stays a variable: no checkpoint gives its value", "{advice}")
KEPT = Reason("variable-kept", "it stays a variable: {why}")
TOO_LARGE = Reason("variable-too-large", "it stays a variable: with it, the graph would pass {limit:,} bytes")

_ADVICE = "give passman the SavedModel, or the .meta file with its checkpoint beside it"


def choose(module: Module, used: Iterable[Variable], room: int, limit: int, context: Context) -> list[Variable]:
    """Those that can be frozen, as far as `room` bytes go."""
    unwritten = [variable for variable in used if _is_unwritten(variable, context)]
    known = _with_values(module, unwritten, context)
    chosen = _apart_from_the_rest(module, [v for v in known if _is_rewritable(module, v, context)], context)
    sizes, fitting = {variable: _nbytes(module, variable) for variable in chosen}, []
    # The largest stay: they are usually embeddings, which gain nothing from being constants.
    for variable in sorted(chosen, key=sizes.__getitem__):
        room -= sizes[variable]
        if room < 0:
            context.remark(TOO_LARGE, variable.name, limit=limit)
        else:
            fitting.append(variable)
    return _apart_from_the_rest(module, fitting, context)


def is_only_loaded_in_the_top_graph(variable: Variable) -> bool:
    return variable.is_read_only and all(use.function is None for use, _ in variable.restores)


def _is_unwritten(variable: Variable, context: Context) -> bool:
    if variable.writes:
        context.remark(WRITTEN, variable.name, writer=variable.writes[0].node.name, op=variable.writes[0].node.op)
    elif not is_only_loaded_in_the_top_graph(variable):
        context.remark(KEPT, variable.name, why="its handle goes where passman cannot follow it")
    return is_only_loaded_in_the_top_graph(variable)


def _with_values(module: Module, unwritten: list[Variable], context: Context) -> list[Variable]:
    known = {variable: is_known(module, variable) for variable in unwritten}
    # If some weights are missing, then they all come from elsewhere, and a bias of zeros is not yet the real one.
    is_missing = origin_of(module).checkpoint is None and not all(
        known[variable] for variable in unwritten if variable.type.dtype is not DType.STRING
    )
    for variable in (variable for variable in unwritten if is_missing or not known[variable]):
        context.remark(NO_VALUE, variable.name, advice=_ADVICE * is_missing)
    return [variable for variable in unwritten if known[variable] and not is_missing]


def _is_rewritable(module: Module, variable: Variable, context: Context) -> bool:
    why = _objection(module, variable)
    if why:
        context.remark(KEPT, variable.name, why=why)
    return not why


def _objection(module: Module, variable: Variable) -> str | None:
    graph, flows, own = module.graph, Flows.of(module), Place(None, module.graph[variable.name].output())
    if flows.reach([own]) != variable.places:
        return "another node opens it by its shared name"
    top = {value for function, value in variable.places if function is None}
    fetched = {value for signature in graph.signatures.values() for value in signature.outputs.values()}
    if any(value.node in graph.feeds for value in top):
        return "a caller feeds it"
    if graph[variable.name].op == "VarHandleOp" and not top.isdisjoint(fetched):
        return "a caller fetches its handle"
    for use in variable.reads:
        ports = module.body(use.function).ports(use.node)
        if ports and is_handle(ports.inputs[use.slot]) and use.node.op not in READS:
            return f"{use.node.name} ({use.node.op}) has no counterpart that takes a constant"
    return None


def _apart_from_the_rest(module: Module, chosen: list[Variable], context: Context) -> list[Variable]:
    """A parameter has one dtype, so all that is ever passed for it must be frozen, or nothing."""
    flows = Flows.of(module)
    while True:
        dtypes = defaultdict[Place, set[DType | None]](set)
        for variable in chosen:
            for place in variable.places:
                dtypes[place].add(variable.type.dtype)
        mixed = [variable for variable in chosen if _is_mixed(variable, dtypes, flows)]
        if not mixed:
            return chosen
        for variable in mixed:
            context.remark(KEPT, variable.name, why="it shares a parameter or a branch with a resource that stays")
        chosen = [variable for variable in chosen if variable not in mixed]


def _is_mixed(variable: Variable, dtypes: Mapping[Place, set[DType | None]], flows: Flows) -> bool:
    sources = (source for place in variable.places for source in (place, *flows.predecessors.get(place, ())))
    return any(dtypes.get(source) != {variable.type.dtype} for source in sources)


def _nbytes(module: Module, variable: Variable) -> int:
    if variable.type.nbytes is not None:
        return variable.type.nbytes
    tensor = variables.value(module, variable.name)
    assert tensor
    return sum(len(text) + 8 for text in tensor.data) if isinstance(tensor.data, tuple) else len(tensor.data)
