"""The lists on which a forward loop pushes what its gradient loop will pop."""

from __future__ import annotations

import attrs

from passman import Context, Reason
from passman.ir import Body, DType, Module, Node, Value, calls, index, sequencing, steps
from passman.ir.dataflow import copies
from passman.ir.inference import infer
from passman.ir.module import CALL
from passman.passes.loops import effects, ordering
from passman.passes.loops.loop import Loop, LoopEditor, loops
from passman.patterns import Match, matches, op

RELEASED = Reason("list-sink-removed", "it was removed: nothing reads this list, and a session cannot return one")
FORWARDED = Reason("pops-forwarded", "it now takes directly {count} values that were pushed anew in every iteration")
SCATTERED = Reason("list-sum-in-place", "{count} of its sums of whole lists now add to one item in place")
BOUNDED = Reason("lists-bounded", "{count} of its lists now have room for {trips} items, as XLA requires")

_ONE_ITEM = op("TensorListSetItem", op("TensorListReserve"), "position", "item", resize_if_index_out_of_bounds=False)
_SUM_WITH_ONE_ITEM = op("AddN", "whole", _ONE_ITEM.named("single"), commutative=True)


def release_sinks(body: Body, context: Context) -> Module:
    """TensorFlow leaves an Identity on every list that a loop returns. Those are sinks, but nobody can fetch them."""
    module, graph = body.module, body.graph
    if body.name is not None or not loops(body):
        return module
    declared = graph.feeds.union(*(s.roots for name, s in graph.signatures.items() if not steps.is_step(name)))
    idle = ~effects.after_writes(body) & index.descendants(graph, (loop.node.name for loop in loops(body)))
    released = {
        name
        for name in index.names(graph, idle & index.is_op(graph, {"Identity", "ZerosLike"}))
        if name in module.presumed_fetches and graph.exports.get(name) == name and name not in declared
        if body.dtype(Value(name)) is DType.VARIANT
    }
    if not released:
        return module
    for name in sorted(released):
        context.remark(RELEASED, name)
    signatures = {
        key: attrs.evolve(signature, targets=tuple(name for name in signature.targets if name not in released))
        for key, signature in graph.signatures.items()
    }
    exports = {key: name for key, name in graph.exports.items() if name not in released}
    graph = graph.with_same_edges(signatures=signatures, exports=exports)
    return ordering.sweep(module.with_graphs({None: graph}).body())


def release_waits(body: Body, context: Context) -> Module:
    """`tf.gradients` makes each gradient wait for all that a loop returns, which would keep every list alive."""
    graph, edit = body.graph, body.edit()
    quiet = (loop.node.name for loop in loops(body) if not loop.writes)
    readers = (user for name in quiet for user in index.users(graph, name) if user.op == "Identity")
    lists = {node.name for node in readers if node.attrs["T"] is DType.VARIANT and not node.controls} - graph.feeds
    for user in {user.name: user for name in lists for user in index.users(graph, name)}.values():
        if not sequencing.conditional(graph)[graph.ids[user.name]]:
            edit.update(user, controls=[name for name in user.controls if name not in lists])
    return ordering.finish(edit)


def forward_pushed(body: Body, context: Context) -> Module:
    """Where every item of a list is one value, such as a weight, give that value to the loop that pops them."""
    edit = body.edit()
    repeated = {
        loop.node.output(port): loop.invariants[push.inputs[1]]
        for loop in loops(body)
        for port, push in _accumulators(loop).items()
        if push.inputs[1] in loop.invariants
    }
    for loop in loops(body):
        editor, count = LoopEditor(edit, loop), 0
        for port, initial in enumerate(loop.node.inputs):
            value, pop = repeated.get(copies.source(body.graph, initial)), _step(loop, port, "TensorListPopBack")
            if value and pop and (index.users(loop.body.graph, pop.output(1)) or pop.output(1) in loop.results):
                item = editor.pass_in(value, pop.attrs["element_dtype"], body.type(value).shape)
                editor.body.redirect(pop.output(1), item)
                count += 1
        if count:
            editor.apply()
            context.remark(FORWARDED, loop.node, count=count)
    return edit.finish()


def add_in_place(body: Body, context: Context) -> Module:
    """The gradient of reading an item adds up two whole lists, although one of them holds only that item."""
    edit = body.edit()
    for loop in loops(body):
        editor = LoopEditor(edit, loop)
        if count := sum(map(_add_in_place, matches(editor.body, _SUM_WITH_ONE_ITEM))):
            editor.apply()
            context.remark(SCATTERED, loop.node, count=count)
    return edit.finish()


def _add_in_place(match: Match) -> bool:
    whole, position, item, dtype = match["whole"], match["position"], match["item"], match.edit.dtype(match["item"])
    if dtype not in (DType.FLOAT32, DType.FLOAT64):
        return False
    old = match.add("TensorListGetItem", whole, position, match.add("Shape", item), element_dtype=dtype)
    return match.replace(match.add("TensorListSetItem", whole, position, match.add("AddN", old, item), like="single"))


def bound(body: Body, context: Context) -> Module:
    """Give a list that grows by one item in each iteration the trip count as its capacity."""
    edit = body.edit()
    for loop in loops(body):
        inputs, trips = list(loop.node.inputs), loop.trips
        for port, push in _accumulators(loop).items() if trips else ():
            empty = body.graph[copies.source(body.graph, inputs[port])]
            is_unbounded = infer(body).fact(empty.inputs[1]).scalar == -1
            if is_unbounded and _is_private(loop, port, push) and _stops_growing(body, loop.node.output(port)):
                capacity = edit.constant(trips or 0, name=f"{empty.name}/capacity", device=empty.device)
                name = edit.fresh_name(f"{empty.name}/bounded")
                bounded = attrs.evolve(empty, name=name, inputs=(empty.inputs[0], capacity.output()))
                inputs[port] = edit.insert(bounded).output()
        if count := sum(new != old for new, old in zip(inputs, loop.node.inputs, strict=True)):
            edit.update(loop.node, inputs=inputs)
            context.remark(BOUNDED, loop.node, count=count, trips=trips)
    return ordering.finish(edit)


def _accumulators(loop: Loop) -> dict[int, Node]:
    """The variables that start as an empty list and gain one item in each iteration, with the node that pushes it."""
    graph, found = loop.outer.graph, dict[int, Node]()
    for port, initial in enumerate(loop.node.inputs):
        source, push = graph[copies.source(graph, initial)], _step(loop, port, "TensorListPushBack")
        if push and source.op == "EmptyTensorList" and source.name not in graph.feeds:
            found[port] = push
    return found


def _step(loop: Loop, port: int, op: str) -> Node | None:
    """The node that takes a list from one iteration to the next, if a single `op` does."""
    node = loop.body.graph[loop.results[port]]
    return node if node.op == op and node.inputs[0] == loop.params[port] and not loop.results[port].port else None


def _is_private(loop: Loop, port: int, step: Node) -> bool:
    """Whether nothing in the loop sees a list but the node that steps it."""
    graph, param = loop.body.graph, loop.params[port]
    tested = list(loop.cond.graph.signatures[CALL].inputs.values())[port]
    is_seen = index.users(loop.cond.graph, tested) or index.users(graph, step.output()) or param in loop.results
    return not is_seen and len(index.users(graph, param)) == 1 and loop.results.count(step.output()) == 1


def _stops_growing(body: Body, full: Value) -> bool:
    """Whether a full list is only stacked, or popped by loops. XLA would take a part-filled one to be full."""
    graph, by_name = body.graph, {loop.node.name: loop for loop in loops(body)}
    returned = {value for signature in graph.signatures.values() for value in signature.outputs.values()}
    pending = [(full, True)]
    while pending:
        value, is_full = pending.pop()
        if value in returned or value.node in graph.exported:
            return False
        for user in index.users(graph, value):
            if user.op == "Identity":
                pending.append((user.output(), is_full))
            elif user.op in calls.WHILES and user.name in by_name and user.inputs.count(value) == 1:
                loop, port = by_name[user.name], user.inputs.index(value)
                if not (pop := _step(loop, port, "TensorListPopBack")) or not _is_private(loop, port, pop):
                    return False
                pending.append((user.output(port), False))
            elif not (is_full and user.op == "TensorListStack"):
                return False
    return True
