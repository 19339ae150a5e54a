"""Lift a region out of its body: as the portable function, and as a module that passes can optimise for one shape."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from passman.ir import Attrs, DType, Editor, Function, Graph, Module, Node, Shape, Signature, Value, calls, index, steps
from passman.ir.formats.exports import with_exports_moved
from passman.ir.inference import Fact, Inference, infer
from passman.ir.module import CALL
from passman.ir.traits import families
from passman.passes.interfaces.declarations import with_alternatives
from passman.passes.rewriting import hazards
from passman.passes.rewriting.splicing import retied
from passman.passes.versions.building import control_outputs, result_dtypes
from passman.passes.versions.regions import Region, constants
from passman.passes.versions.weights import Expression, hidden

_ALWAYS_COPIED = 64  # bytes. XLA needs axes and sizes as constants
_LONGEST_MESSAGE = 1024  # bytes. A string that is no longer is an assertion's message, and not worth sharing
_COPIED_SHARE = 0.05  # of all the constants' bytes: the more that variants hold, the fewer arguments their calls take


@attrs.frozen(eq=False, slots=False)
class Outline:
    """A region's interface. Parameters stand for the arguments, and then for the weights.

    A control edge cannot leave a function, so the members that others wait for are waited for by a *token*: a constant
    that is returned after the results.
    """

    region: Region
    variant_count: int
    prepared: tuple[Expression, ...] = ()  # more parameters, after the weights
    hidden: frozenset[Value] = frozenset()  # the weights that no version needs as constants

    @functools.cached_property
    def copied(self) -> list[Node]:
        """The small constants, of which each version has its own."""
        graph, is_constant = self.region.graph, constants(self.region.body)
        found = [graph[value] for value in self.region.inputs if is_constant[graph.ids[value.node]]]
        ordered = sorted(found, key=_nbytes)
        sizes = np.array(list(map(_nbytes, ordered)))
        limits = [_LONGEST_MESSAGE if node.attrs["value"].dtype is DType.STRING else _ALWAYS_COPIED for node in ordered]
        fits = (sizes <= limits) | (sizes.cumsum() * self.variant_count <= _COPIED_SHARE * sizes.sum())
        return list(itertools.compress(ordered, fits))

    @functools.cached_property
    def weights(self) -> list[Value]:
        """The large constants. They stay in the caller, so that the versions share them."""
        graph, is_constant = self.region.graph, constants(self.region.body)
        copied = {node.name for node in self.copied}
        return [v for v in self.region.inputs if is_constant[graph.ids[v.node]] and v.node not in copied]

    @functools.cached_property
    def arguments(self) -> list[Value]:
        graph, is_constant = self.region.graph, constants(self.region.body)
        return [value for value in self.region.inputs if not is_constant[graph.ids[value.node]]]

    @functools.cached_property
    def params(self) -> dict[Value | Expression, Node]:
        """The `_Arg` node for each argument and weight, and for what is prepared from the weights."""
        names = (name for n in itertools.count() if (name := f"p{n}") not in self.region.graph)
        facts, found = infer(self.region.body), dict[Value | Expression, Node]()
        for position, value in enumerate([*self.arguments, *self.weights]):
            fact = facts.fact(value)
            assert fact.dtype
            param, held = Function.parameter(next(names), fact.dtype, position), self.region.facts.fact(value).holds
            shapes: dict[str, Any]
            if held and held.dtype:
                shapes = {"_handle_dtypes": (held.dtype,), "_handle_shapes": (held.shape,)}
            else:
                shapes = {"_output_shapes": (fact.shape,)} if fact.shape.rank is not None else {}
            found[value] = attrs.evolve(param, attrs=param.attrs | shapes)
        for expression in self.prepared:
            found[expression] = Function.parameter(next(names), expression.dtype, len(found))
        return found

    def awaited(self, *, by_signatures: bool) -> list[str]:
        """The members that the other nodes wait for: those nodes that signatures need, or else the rest."""
        region, graph, edges = self.region, self.region.graph, index.edges(self.region.graph)
        waits = (edges.slot == index.CONTROL) & ~region.is_member[edges.target]
        found = np.zeros(len(graph), np.bool_)
        found[edges.source[waits & (region.needed[edges.target] == by_signatures)]] = True
        if by_signatures:
            found |= index.mask(graph, (name for signature in graph.signatures.values() for name in signature.targets))
            found |= index.mask(graph, (name for name in graph.exported if not region.facts.outputs(graph[name])))
        return index.names(graph, found & region.is_member)

    def portable(self, name: str) -> Function:
        """The members as they are. It returns what a variant does, and then what only side readers want."""
        region, module = self.region, self.region.body.module
        nodes = [*self.params.values(), *self._moved(region.members, self.copied)]
        main, side = self._tokens()
        values = [*region.results, *(token.output() for token in main)]
        values += [*region.side_results, *(token.output() for token in side)]
        typed = [(value, (value.node in region.graph and region.body.dtype(value)) or DType.BOOL) for value in values]
        effects = control_outputs(module, region.members)
        return Function.build(name, [*nodes, *main, *side], typed, targets=effects, is_stateful=True)

    def specialised(self, facts: Inference) -> Module:
        """A module whose step is the region, with the shapes that `facts` gives its arguments.

        The weights are exported, so that no pass copies or folds them. The targets are there for `flags` to check.
        """
        region, graph, module = self.region, self.region.graph, self.region.body.module
        ahead = index.in_order(graph, region.lookahead)
        read = {value.node for node in ahead for value in node.inputs} - {value.node for value in region.inputs}
        more = [graph[name] for name in sorted(read) if constants(region.body)[graph.ids[name]]]
        sources = [self._source(self.params[value].name, value, facts) for value in (*self.arguments, *self.weights)]
        main, _ = self._tokens()
        nodes = [*sources, *self._moved([*region.members, *ahead], [*self.copied, *more]), *main]

        fed = {node.name: node for node in sources if node.op == "Placeholder"}
        outputs = [*region.results, *(token.output() for token in main)]
        effects = (node for node in region.members if calls.has_effects(module, node))
        step = Signature(
            {name: node.output() for name, node in fed.items()},
            {str(position): value for position, value in enumerate(outputs)},
            tuple(node.name for node in (*ahead, *effects)),
            {name: node.attrs["shape"] for name, node in fed.items()},
        )
        called = calls.reachable(module, (name for node in nodes for name in calls.callees(module, node)))
        library = {name: _private(module.functions[name]) for name in sorted(with_alternatives(module, called))}
        top = Graph(tuple(nodes), {steps.STEP: step}).exporting(node.name for node in sources)
        known = {self.params[value].name: facts.fact(value) for value in self.arguments}
        return _with_sizes_settled(Module(top, library, custom_ops=module.custom_ops), known)

    def replaced(self, entry: Function, portable: Function, others: Iterable[Function]) -> Module:
        """The module in which a call of the entry stands for the region."""
        region = self.region
        module = region.body.module.with_functions([entry, portable, *others])
        if region.body.name is not None:
            module = with_exports_moved(module, region.body.name, portable.name, self._captures())
        edit = module.body(region.body.name).edit()
        call = self._call(edit, "versions", entry, region.results)
        outputs = {value: call.output(port) for port, value in enumerate(region.results)}
        done = edit.add("Identity", call.output(len(outputs)), name=f"{call.name}/done") if self._tokens()[0] else call
        if len(portable.results) > len(entry.results):
            self._serve_side_readers(edit, portable, len(entry.results))
        for node in region.members:
            self._stand_in(edit, node, outputs, done)
        self._retire_copied(edit)
        return edit.finish() if region.body.name is None else _awaiting(edit.finish(), region.body.name, call)

    def _tokens(self) -> tuple[list[Node], list[Node]]:
        """The token for the signatures and the token for side readers, where there is something to wait for."""
        edit = self.region.body.edit()
        main, side = (self.awaited(by_signatures=flag) for flag in (True, False))
        tokens = [[edit.constant(True, name="token", controls=names)] if names else [] for names in (main, side)]
        return tokens[0], tokens[1]

    def _moved(self, nodes: Sequence[Node], copied: Sequence[Node]) -> Iterator[Node]:
        inside = {node.name: node.name for node in nodes}
        yield from (attrs.evolve(node, attrs=node.attrs.without("_class")) for node in copied)
        for node in nodes:
            inputs = tuple(self.params[value].output() if value in self.params else value for value in node.inputs)
            controls = tuple(name for name in node.controls if name in inside)
            yield Node(
                node.name, node.op, inputs, controls, retied(node, inside), node.device, node.origin, node.lineage
            )

    def _source(self, name: str, value: Value, facts: Inference) -> Node:
        fact, node = facts.fact(value), self.region.graph[value]
        if node.op == "Const" and value not in self.arguments:
            return Node(name, "Const", attrs=node.attrs.without("_class"))
        if fact.holds:
            held: dict[str, Any] = {"dtype": fact.holds.dtype, "shape": fact.holds.shape, "shared_name": name}
            return Module().body().edit().add("VarHandleOp", name=name, **held)
        assert fact.dtype
        return Node(name, "Placeholder", attrs=Attrs({"dtype": fact.dtype, "shape": fact.shape}))

    def _captures(self) -> dict[str, str]:
        """Where the tensors that custom gradients capture have gone."""
        params = {value.node: self.params[value].name for value in (*self.arguments, *self.weights)}
        return params | {node.name: node.name for node in (*self.region.members, *self.copied)}

    def _call(self, edit: Editor, name: str, function: Function, results: Sequence[Value | None]) -> Node:
        """A loader infers no shapes through a call, so the call says all that was known."""
        region, is_constant = self.region, constants(self.region.body)
        waits = (name for node in region.members for name in node.controls if name not in region)
        controls = dict.fromkeys(name for name in waits if not is_constant[region.graph.ids[name]])
        padded = itertools.islice(itertools.chain(results, itertools.repeat(None)), len(function.results))
        shapes = [Shape(()) if value is None else region.body.type(value).shape for value in padded]
        given: dict[str, Any] = {"f": function.name, "Tout": result_dtypes(function), "_output_shapes": shapes}
        # Nothing waits for a pure function, so Grappler would not inline one that had gained a stateful op, and a
        # session's implementation selector would never see this call.
        is_pure = region.body.name and not any(calls.has_effects(region.body.module, node) for node in region.members)
        op = "PartitionedCall" if is_pure else "StatefulPartitionedCall"
        return edit.add(op, *self._inputs(edit, name), name=name, controls=controls, **given)

    def _inputs(self, edit: Editor, name: str) -> list[Value]:
        """The call's inputs. Grappler swaps an entry in a function only on its second round, after inlining.

        The first round must not specialise the call for its constants, which would hide the interface. Nor may it leave
        only three nodes, or there is no second. An Identity prevents the one, and an idle EnsureShape the other.
        """
        values, name = [*self.arguments, *self.weights], f"{name}/input"
        if len(self.params) == 1 and (rank := self.region.body.type(values[0]).shape.rank) is not None:
            return [edit.add("EnsureShape", *values, name=name, shape=Shape([None] * rank)).output()]
        veiled = set(self.weights if self.region.body.name else ())
        passed = [edit.add("Identity", v, name=name).output() if v in veiled - self.hidden else v for v in values]
        passed = [hidden(edit, value, name) if value in self.hidden else value for value in passed]
        return [*passed, *(hidden(edit, expression.built(edit, name), name) for expression in self.prepared)]

    def _serve_side_readers(self, edit: Editor, portable: Function, first: int) -> None:
        """They get a call of their own, which TensorFlow prunes unless one is fetched. Variants ignore them."""
        region, graph = self.region, self.region.graph
        values = [*region.results, *[None] * (first - len(region.results)), *region.side_results]
        call = self._call(edit, "versions/side", portable, values)
        outputs = {value: call.output(port) for port, value in enumerate(values) if value and port >= first}
        last = call.output(len(portable.results) - 1)
        done = edit.add("Identity", last, name=f"{call.name}/done").name if self._tokens()[1] else ""
        for name in index.names(graph, ~region.needed):
            inputs = [outputs.get(value, value) for value in graph[name].inputs]
            controls = dict.fromkeys(done if other in region else other for other in graph[name].controls)
            edit.update(name, inputs=inputs, controls=controls)

    def _stand_in(self, edit: Editor, node: Node, outputs: dict[Value, Value], done: Node) -> None:
        """Send a member's readers to the call. One that is exported leaves its name behind, and its readers with it."""
        olds = [node.output(port) for port in range(len(self.region.facts.outputs(node)))]
        if node.name not in edit.body.graph.exported:
            for value in filter(outputs.__contains__, olds):
                edit.redirect(value, outputs[value])
            edit.remove(node, after=done)
            return
        dtypes = tuple(map(self.region.body.dtype, olds))
        op, types = families.FORWARDERS[min(len(olds), 2)], {"T": dtypes if olds[1:] else dtypes[0]} if olds else {}
        is_awaited = node.name in self.awaited(by_signatures=True)
        edit.update(node, op=op, inputs=[outputs[value] for value in olds], controls=[done] * is_awaited, attrs=types)

    def _retire_copied(self, edit: Editor) -> None:
        graph = self.region.graph
        for node in self.copied:
            if any(user.name not in self.region for user in index.users(graph, node.name)) or node.name in graph.roots:
                hazards.retire_name(edit, node)
            else:
                edit.remove(node)


def _with_sizes_settled(module: Module, arguments: Mapping[str, Fact]) -> Module:
    """Put constants for the arguments that the workload's shapes settle, since XLA must know every size.

    The dispatcher sees only shapes, so an assertion, which will become a check, holds each argument to its constant.
    """
    edit, step, assertions = module.body().edit(), steps.step(module), []
    for name, fact in arguments.items():
        if fact.value is not None and fact.elements is not None:
            size = edit.constant(fact.value, name=f"{name}/settled")
            edit.redirect(edit.node(name), size)
            assertions.append((name, size))
    edit = edit.finish().body().edit()  # or the assertions would be redirected too
    targets = (*step.targets, *(_assert_equal(edit, edit.node(name), size).name for name, size in assertions))
    signatures = {steps.STEP: attrs.evolve(step, targets=targets)}
    return module.with_graphs({None: edit.graph().with_same_edges(signatures=signatures)})


def _assert_equal(edit: Editor, argument: Node, size: Node) -> Node:
    add = functools.partial(edit.add, name=f"{size.name}/check")
    each = add("Reshape", add("Equal", argument, size), edit.constant([-1], name=f"{size.name}/flat"))
    return add("Assert", add("All", each, edit.constant(0, name=f"{size.name}/axis")), argument)


def _nbytes(const: Node) -> int:
    data = const.attrs["value"].data
    return len(data) if isinstance(data, bytes) else sum(map(len, data))


def _awaiting(module: Module, name: str, call: Node) -> Module:
    """The module in which a function waits for this call. See `control_outputs`."""
    graph = module.functions[name].graph
    targets = dict.fromkeys([*graph.signatures[CALL].targets, call.name])
    signature = attrs.evolve(graph.signatures[CALL], targets=tuple(targets))
    return module.with_graphs({name: graph.with_same_edges(signatures={**graph.signatures, CALL: signature})})


def _private(function: Function) -> Function:
    """No loader looks inside a variant, so nothing there is exported."""
    return (
        attrs.evolve(function, graph=function.graph.with_same_edges(exports={})) if function.graph.exports else function
    )
