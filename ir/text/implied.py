"""What the text leaves unsaid. The printer and the parser both ask here, so they cannot disagree."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from passman.ir.attributes import AttrRef, Attrs, Opaque
from passman.ir.graph import Node, Value
from passman.ir.ops import ArgDef, OpDef
from passman.ir.tensor import Tensor
from passman.ir.text.values import present
from passman.ir.traits import families
from passman.ir.types import DType


def in_dependency_order(nodes: Sequence[Node]) -> list[Node]:
    """Each node after its inputs, and otherwise as given. Unlike `index.order`, this takes a broken graph too."""
    ids = {node.name: n for n, node in enumerate(nodes) if node.op not in families.BACK_EDGES}
    users: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for n, node in enumerate(nodes):
        for name in (*(value.node for value in node.inputs), *node.controls):
            if name in ids:
                users[ids[name]].append(n)
                waiting[n] += 1
    ready, ordered = [n for n, count in enumerate(waiting) if not count], []
    while ready:
        ordered.append(n := heapq.heappop(ready))
        for user in users[n]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, user)
    return [nodes[n] for n in (*ordered, *(n for n, count in enumerate(waiting) if count))]


def parameter_attrs(arg: ArgDef, position: int) -> dict[str, Any]:
    """What a function's header says of an `_Arg` node."""
    is_list = arg.number_attr or arg.type_list_attr
    return {"T": Opaque(b"") if is_list else arg.dtype or AttrRef(arg.type_attr), "index": position}


def difference(actual: Attrs, expected: Mapping[str, Any]) -> dict[str, Any]:
    """What must be said to turn `expected` into `actual`. None takes an attribute away."""
    said = {name: value for name, value in actual.items() if not _same(value, expected.get(name))}
    return said | {name: None for name in expected if name not in actual}


class Typing:
    """Follows dtypes through one graph, whose nodes it is shown in dependency order."""

    def __init__(self, op: Callable[[str], OpDef | None]) -> None:
        self._op = op
        self._outputs: dict[str, _Outputs] = {}
        self._known: dict[Hashable, tuple[Attrs, _Outputs]] = {}  # large graphs repeat a few forms

    def said(self, node: Node) -> Attrs:
        """The attributes that the text must give for this node."""
        dtypes = self._dtypes(node.inputs)
        key = node.op, id(node.attrs), dtypes
        if key not in self._known:
            op = self._op(node.op)
            hint = {"value": node.attrs.get("value")}
            said = difference(node.attrs, _expected(op, dtypes, hint))
            if any(not _same(node.attrs.get(k), v) for k, v in (_expected(op, dtypes, said) | said).items()):
                said = dict.fromkeys(op.attrs if op else ()) | said | dict(node.attrs)
                said = dict.fromkeys(_expected(op, dtypes, said)) | said
            self._known[key] = Attrs(said), _Outputs(op, node.attrs)
        return self._recall(node, key)

    def complete(self, node: Node) -> Attrs:
        """All the attributes of a node that has only those that the text gave."""
        dtypes = self._dtypes(node.inputs)
        key = node.op, node.attrs, dtypes
        if key not in self._known:
            op = self._op(node.op)
            values = present({**_expected(op, dtypes, node.attrs), **node.attrs})
            self._known[key] = values, _Outputs(op, values)
        return self._recall(node, key)

    def _recall(self, node: Node, key: Hashable) -> Attrs:
        values, self._outputs[node.name] = self._known[key]
        return values

    def _dtypes(self, inputs: Sequence[Value]) -> tuple[DType | None, ...]:
        return tuple([self._outputs[node].dtype(port) if node in self._outputs else None for node, port in inputs])


class _Outputs:
    """A node's output dtypes as runs, so that a huge count in a short text costs nothing."""

    def __init__(self, op: OpDef | None, values: Attrs) -> None:
        self._ends, self._dtypes = [0], list[object]([None])
        for arg in op.outputs if op else ():
            count, listed = _length(arg, values), values.get(arg.type_list_attr)
            if count is None:
                return
            runs = [(1, t) for t in listed] if arg.type_list_attr else [(count, arg.dtype or values.get(arg.type_attr))]
            for length, dtype in runs:
                self._ends.append(self._ends[-1] + length)
                self._dtypes.append(dtype)

    def dtype(self, port: int) -> DType | None:
        run = bisect.bisect_right(self._ends, port)
        dtype = self._dtypes[run] if run < len(self._ends) else None
        return dtype if isinstance(dtype, DType) else None


def _expected(op: OpDef | None, dtypes: Sequence[DType | None], said: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults, and the dtypes and counts that follow from the inputs. Lists share the spare inputs evenly."""
    if op is None:
        return {}
    lengths = [_length(arg, said) for arg in op.inputs]
    share = max(len(dtypes) - sum(filter(None, lengths)), 0) // max(lengths.count(None), 1)
    implied: dict[str, Any] = {}
    position = 0
    for arg, length in zip(op.inputs, lengths, strict=True):
        taken = dtypes[position : position + (share if length is None else length)]
        position += len(taken)
        if arg.number_attr:
            implied.setdefault(arg.number_attr, len(taken))
        if arg.type_attr and (dtype := next(filter(None, taken), None)):
            implied.setdefault(arg.type_attr, dtype)
        if arg.type_list_attr and None not in taken:
            implied.setdefault(arg.type_list_attr, tuple(taken))
    if op.name == "Const" and isinstance(value := said.get("value"), Tensor):
        implied["dtype"] = value.dtype
    return {**op.defaults, **implied}


def _length(arg: ArgDef, values: Mapping[str, Any]) -> int | None:
    if arg.type_list_attr:
        listed = values.get(arg.type_list_attr)
        return len(listed) if type(listed) is tuple else None
    count = values.get(arg.number_attr) if arg.number_attr else 1
    return count if type(count) is int and count >= 0 else None


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and Attrs({"": a}) == Attrs({"": b}))
