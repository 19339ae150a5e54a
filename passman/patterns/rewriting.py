"""Put new nodes in the place of a match, keeping its name, its device and all that it waited for."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from passman.context import Context
from passman.ir import (
    DType,
    Editor,
    ModelError,
    Module,
    Node,
    Tensor,
    UsageError,
    Value,
    calls,
    directives,
    index,
    sequencing,
)
from passman.ir.builder import intended_op, known_attrs
from passman.ir.editor import Operand
from passman.ir.errors import suggest
from passman.ir.traits import families
from passman.patterns.forms import Binding, Pattern
from passman.remarks import Reason

REWRITTEN = Reason("rewritten", "this {op} matched the pattern, and was rewritten")
UNSAFE = Reason("not-rewritten", "this {op} matched the pattern, but stays: {why}")
Rule: TypeAlias = Callable[..., Operand | Sequence[Operand] | None]

_INHERITED = ("_class", directives.XLA_CLUSTER, directives.XLA_COMPILE, directives.XLA_SCOPE)
_sought: contextvars.ContextVar[list[Pattern] | None] = contextvars.ContextVar("sought", default=None)


class Match:
    """One place where a pattern matched. `match["x"]` is the value captured as `x`."""

    def __init__(self, edit: Editor, binding: Binding) -> None:
        self.edit, self.root, self.captures = edit, binding.root, binding.captures
        self._matched = {node.name: node for node in (self.root, *binding.nodes)}
        self._inherited = {name: self.root.attrs[name] for name in _INHERITED if name in self.root.attrs}
        self._added: dict[str, Node] = {}
        self._stand_in: Node | None = None

    def __getitem__(self, name: str) -> Value:
        if name not in self.captures:
            raise ModelError(f"the pattern captured no {name!r}{suggest(name, self.captures)}", node=self.root.name)
        return self.captures[name]

    def node(self, captured: str | Value) -> Node:
        """The producer of a captured value."""
        return self.edit.body.graph[self[captured] if isinstance(captured, str) else captured]

    def array(self, captured: str | Value) -> npt.NDArray[Any]:
        """The values of a captured `const`."""
        tensor: Tensor = self.node(captured).attrs["value"]
        return tensor.numpy()

    def add(
        self, op: str, /, *inputs: Operand | npt.ArrayLike, like: Node | Value | str | None = None, **more: Any
    ) -> Node:
        """As `Editor.add`, but named after the root, on its device and in its frame.

        An input that is a number, a list or an array becomes a constant of the dtype that the op takes there.
        Attributes that are not given, and that the inputs do not decide, are copied from the node that it is `like`.
        """
        if like is not None:
            more = {**self._copied(op, like if isinstance(like, Node) else self.node(like)), **more}
        values = [
            self._operand(given if isinstance(given, Operand) else self._literal(given, dtype))
            for given, dtype in zip(inputs, self._literal_dtypes(op, inputs, more), strict=True)
        ]
        given = {"name": f"{self.root.name}/{op.lstrip('_')}", "device": self.root.device, **self._inherited, **more}
        node = self.edit.add(op, *values, **given)
        # A node with no input would run outside the root's branch or loop, and an effect could run too early.
        if calls.has_effects(self.edit.body.module, node) or (not values and self._is_conditional(self.root.name)):
            node = self.edit.update(node, controls=dict.fromkeys([*node.controls, *self._waits(values)]))
        self._added[node.name] = node
        return node

    def constant(self, values: Tensor | npt.ArrayLike, dtype: DType | npt.DTypeLike | None = None) -> Node:
        """Add a `Const`."""
        tensor = values if isinstance(values, Tensor) else Tensor.of(values, dtype)
        return self.add("Const", value=tensor, dtype=tensor.dtype)

    def replace(self, *outputs: Operand) -> bool:
        """Put these values in the place of the root's outputs, and say whether that was done.

        Later outputs may be left out, but if something needs one of those, the root stays as it is.
        """
        edit, root = self.edit, self.root
        ports = edit.body.ports(root)
        count = len(ports.outputs) if ports else len(outputs)
        if len(outputs) > count:
            raise self._error(f"it has {count} outputs, but {len(outputs)} replacements were given")
        is_itself = [_value(output) for output in outputs] == list(map(root.output, range(len(outputs))))
        if (outputs and is_itself) or any(self._is_needed(port) for port in range(len(outputs), count)):
            return False
        values = [self._operand(output) for output in outputs]
        for port, value in enumerate(values):
            old, new = edit.dtype(root.output(port)), edit.dtype(value)
            if old and new and old != new:
                raise self._error(f"its output {port} is {old}, but the replacement is {new}")
        waits = self._waits(values)
        notes = ("_output_shapes",) if len(values) == count else ()  # the root's attributes that stay true
        if last := self._last_added(values):
            edit.remove(last)
            self._become(last, [*last.controls, *waits], notes)
        else:
            op = families.FORWARDERS[min(len(values), 2)]
            edit.remove(forwarder := self.add(op, *values))
            edit.replace(self._become(forwarder, waits, notes), *values)
            edit.update(root, **self._inherited)  # if it stays, a hole in its XLA cluster would close a cycle
        return True

    def _drop_unused(self) -> None:
        """Remove the new nodes that the root's replacement, if it has one, does not need."""
        edit, root = self.edit, self.edit.node(self.root)
        ports = edit.body.ports(self.root)
        outputs = [edit.resolve(root.output(port)).node for port in range(len(ports.outputs) if ports else 1)]
        needed = {*outputs, *root.controls, *(value.node for value in root.inputs)}
        for name in reversed(self._added):
            if name in needed:
                needed.update(edit.node(name).controls, (value.node for value in edit.node(name).inputs))
            elif not edit.is_removed(name):
                edit.remove(name)

    def _copied(self, op: str, source: Node) -> dict[str, Any]:
        """The attributes that both ops have, with the source's defaults: another op's may differ."""
        module = self.edit.body.module
        new, old = module.op(op), module.op(source.op)
        values = old.with_defaults(source.attrs) if old else source.attrs
        if new is None:
            return {name: value for name, value in values.items() if not name.startswith("_")}
        implied = {name for arg in new.inputs for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
        return {name: values[name] for name in new.attrs if name in values and name not in implied}

    def _literal_dtypes(self, op: str, inputs: Sequence[object], more: Mapping[str, Any]) -> list[DType | None]:
        definition = self.edit.body.module.op(op)
        if definition is None or all(isinstance(given, Operand) for given in inputs):
            return [None] * len(inputs)
        dtypes = [self.edit.dtype(given) if isinstance(given, Operand) else None for given in inputs]
        ports = definition.ports(known_attrs(definition, dtypes, {k: more[k] for k in more if k in definition.attrs}))
        return [port.dtype for port in ports.inputs] if ports else dtypes

    def _literal(self, values: npt.ArrayLike, dtype: DType | None) -> Node:
        constant = self.constant(values, dtype)
        if dtype and dtype.is_integer and not np.array_equal(constant.attrs["value"].numpy(), values):
            raise self._error(f"{values!r} does not fit {dtype}")
        return constant

    def _become(self, new: Node, controls: list[str], notes: tuple[str, ...]) -> Node:
        """Turn the root into `new`, so that its name and all references to it stay good."""
        kept = {name: self.root.attrs[name] for name in notes if name in self.root.attrs}
        changes = {"op": new.op, "inputs": new.inputs, "attrs": new.attrs | kept, "device": new.device}
        return self.edit.update(self.root, controls=dict.fromkeys(controls), **changes)

    def _last_added(self, values: list[Value]) -> Node | None:
        """The new node whose outputs are just these, if no other new node needs it."""
        last = next(reversed(self._added.values()), None)
        definition = last and self.edit.body.module.op(last.op)
        ports = last and definition and definition.ports(last.attrs)
        return last if last and ports and values == list(map(last.output, range(len(ports.outputs)))) else None

    def _operand(self, operand: Operand) -> Value:
        """A replacement that reads the root, to wrap it, reads a copy: the root's name goes to the replacement."""
        value = _value(operand)
        if value.node != self.root.name:
            return value
        if self._stand_in is None:
            name = self.edit.fresh_name(f"{self.root.name}/{self.root.op}")
            self._stand_in = self._added[name] = self.edit.insert(attrs.evolve(self.root, name=name))
        return self._stand_in.output(value.port)

    def _waits(self, values: Sequence[Value]) -> list[str]:
        """What a reader of `values` must also wait for, to run when and only when the root would have."""
        reached, awaited, stack = set[Value](), set[str](), list(values)
        while stack:
            if (value := stack.pop()) not in reached:
                reached.add(value)
                if node := self._added.get(value.node) or self._matched.get(value.node):
                    stack += node.inputs
                    awaited.update(node.controls)
        body, nodes = self.edit.body, self._matched.values()
        leaves = (value for node in nodes for value in node.inputs if value.node not in self._matched)
        lost = [
            leaf for leaf in leaves if leaf not in reached and sequencing.sequenced(body)[body.graph.ids[leaf.node]]
        ]
        waits = [*(name for node in nodes for name in node.controls), *map(self._pivot, lost)]
        return [name for name in dict.fromkeys(waits) if name not in awaited]

    def _pivot(self, value: Value) -> str:
        """A node that runs just when `value` is live. A control edge cannot name one output of a Switch or a call."""
        body = self.edit.body
        if "Switch" not in body.graph[value].op and not calls.callees(body.module, body.graph[value]):
            return value.node
        pivots = (node for node in self._added.values() if node.op == "Identity" and node.inputs == (value,))
        return (next(pivots, None) or self.add("Identity", value, name=f"{self.root.name}/pivot")).name

    def _is_conditional(self, name: str) -> bool:
        graph = self.edit.body.graph
        return bool(sequencing.conditional(graph)[graph.ids[name]])

    def _is_needed(self, port: int) -> bool:
        graph, value = self.edit.body.graph, self.root.output(port)
        is_result = any(value in signature.outputs.values() for signature in graph.signatures.values())
        return is_result or value.node in graph.exported or bool(index.users(graph, value))

    def _error(self, cause: str) -> ModelError:
        return ModelError(cause, node=self.root.name, function=self.edit.body.name)


def matches(edit: Editor, pattern: Pattern, context: Context | None = None) -> Iterator[Match]:
    """Each match in the editor's body, inputs first. One that overlaps an earlier rewrite is left for another run.

    When the loop ends, the matched nodes that nothing needs any more are removed. With a `context`, a match that is
    not safe to rewrite gets a remark.
    """
    body, graph = edit.body, edit.body.graph
    if (sought := _sought.get()) is not None:
        sought.append(pattern)
    roots = _roots(edit, pattern)
    spent = set[str]()
    for root in roots:
        ports = body.ports(root)
        values = map(root.output, range(max(len(ports.outputs), 1) if ports else 1))
        bindings = (binding for value in values for binding in pattern.bind(body, value, Binding(root)))
        binding = _safest(b for b in bindings if all(_is_untouched(edit, node) for node in b.nodes))
        if binding and binding.hazard:
            if context:
                context.remark(UNSAFE, root, op=root.op, why=binding.hazard)
        elif binding:
            match = Match(edit, binding)
            yield match
            match._drop_unused()
            if not _is_untouched(edit, root):
                spent.update(node.name for node in binding.nodes if node is not root)
    if spent:
        edit.remove_unused(node for node in reversed(index.in_order(graph)) if node.name in spent)


@contextlib.contextmanager
def patterns_sought() -> Iterator[list[Pattern]]:
    """Collect the patterns that passes look for meanwhile."""
    token = _sought.set(found := list[Pattern]())
    try:
        yield found
    finally:
        _sought.reset(token)


def rewrite(pattern: Pattern) -> Callable[[Rule], Callable[..., None]]:
    """Make a pass of a function that returns what replaces a match, or None to leave it.

    The function takes the `Match`, then any captures by name, a `context` if it wants one, and options with defaults.
    """

    def decorate(rule: Rule) -> Callable[..., None]:
        _, *parameters = inspect.signature(rule).parameters.values()
        captures = [p.name for p in parameters if p.name in pattern.names]
        options = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.name not in (*captures, "context")]
        if unknown := [p.name for p in options if p.default is p.empty]:
            hint = suggest(unknown[0], pattern.names)
            raise UsageError(f"{rule.__name__} takes {unknown[0]!r}, which its pattern does not capture{hint}")

        @functools.wraps(rule)
        def apply(edit: Editor, context: Context, **given: Any) -> None:
            if any(p.name == "context" for p in parameters):
                given["context"] = context
            for match in matches(edit, pattern, context):
                result = rule(match, **{name: match.captures.get(name) for name in captures}, **given)
                if result is not None and match.replace(*([result] if isinstance(result, Operand) else result)):
                    context.remark(REWRITTEN, match.root, op=match.root.op)

        own = list(inspect.signature(apply, follow_wrapped=False).parameters.values())[:2]
        vars(apply).update(__signature__=inspect.Signature([*own, *options]))
        return apply

    return decorate


def _safest(bindings: Iterable[Binding]) -> Binding | None:
    """The first that has no hazard, or else the first."""
    first = None
    for binding in bindings:
        if not binding.hazard:
            return binding
        first = first or binding
    return first


def _roots(edit: Editor, pattern: Pattern) -> list[Node]:
    body, ops = edit.body, pattern.ops
    if ops is None:
        raise UsageError("a pattern must start from op(...) or const(...)")
    for name in pattern.mentioned_ops if body.name is None else ():
        if body.module.op(name) is None and (meant := intended_op(name)) and not _is_used(body.module, name):
            raise UsageError(f"in a pattern: there is no op {name!r}; did you mean {meant!r}?")
    is_root = index.is_op(body.graph, ops)
    if not is_root.any() or (body.function and body.function.definition.attrs):  # a generic body has no dtypes yet
        return []
    order = index.order(body.graph)
    return [body.graph.nodes[n] for n in order[is_root[order]].tolist()]


def _is_used(module: Module, op: str) -> bool:
    return any(index.is_op(body.graph, {op}).any() for body in module.bodies())


def _is_untouched(edit: Editor, node: Node) -> bool:
    return edit.node(node) is node and not edit.is_removed(node)


def _value(operand: Operand) -> Value:
    return operand.output() if isinstance(operand, Node) else operand
