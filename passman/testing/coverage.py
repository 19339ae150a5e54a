"""What a pass was tried on: the ops that it changed, with their dtypes, ranks and attributes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

import attrs

from passman.ir import Body, DType, Node
from passman.wording import some

_MOST_OPS, _MOST_VALUES = 8, 6


@attrs.define
class Coverage:
    counts: Counter[str] = attrs.Factory(Counter)  # by op
    values: defaultdict[str, defaultdict[str, set[str]]] = attrs.Factory(lambda: defaultdict(lambda: defaultdict(set)))

    def add(self, changed: Iterable[tuple[Body, Node]]) -> None:
        for body, node in changed:
            op = "a call" if node.op in body.module.functions else node.op
            definition, seen = body.module.op(node.op), self.values[op]
            self.counts[op] += 1
            for name, value in definition.with_defaults(node.attrs).items() if definition else ():
                if not name.startswith("_") and (text := _spelt(value)):
                    seen[name].add(text)
            if node.inputs:
                shape = body.type(node.inputs[0]).shape
                seen["rank"].add("unknown" if shape.rank is None else str(shape.rank))
                sizes = {None: "unknown", 0: "empty"}
                seen["sizes"].update(sizes.get(size, "known") for size in shape.dims or ())

    def __str__(self) -> str:
        lines = []
        for op, count in self.counts.most_common(_MOST_OPS):
            lines.append(f"{op}, {count} {'time' if count == 1 else 'times'}")
            seen = sorted((name, sorted(values)) for name, values in self.values[op].items() if values)
            lines += (
                f"  {name}: {some(values, 2 * _MOST_VALUES if name[0] == 'T' else _MOST_VALUES)}"
                for name, values in seen
            )
        others = [op for op, _ in self.counts.most_common()[_MOST_OPS:]]
        return "\n".join([*lines, *([f"and {some(others, 2 * _MOST_OPS)}"] if others else [])])


def _spelt(value: object) -> str:
    """Nothing for tensors, functions and lists of types, whose variety says little."""
    if isinstance(value, tuple):
        return f"[{','.join(map(_spelt, value))}]" if all(type(each) in (int, float) for each in value) else ""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value) if isinstance(value, DType | int | str) else ""
