"""Explained nodes as a Graphviz graph: filled by device, and boxed by function and by XLA cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from passman.explaining import Explanation
from passman.ir import Graph, Module, index
from passman.wording import one_line, short_device

_FILLS = ("#cfe0fb", "#c9eedb", "#fde3bd", "#fbd3dc", "#c8ecf3", "#ecebb9")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})  # Graphviz reads entities even in plain labels


def dot_lines(module: Module, nodes: Sequence[Explanation]) -> Iterator[str]:
    devices = sorted({node.device for node in nodes if node.device})
    fills: dict[str | None, str] = {device: _FILLS[n % len(_FILLS)] for n, device in enumerate(devices)}
    by_body = defaultdict(list)
    for node in nodes:
        by_body[node.location.function].append(node)
    yield "digraph model {"
    yield 'graph [fontname="Helvetica"];'
    yield 'node [shape=box, style="filled,rounded", fillcolor=white, fontname="Helvetica"];'
    for number, (function, members) in enumerate(by_body.items()):
        lines = _body(f"b{number}", module.body(function).graph, members, fills)
        yield from lines if function is None else _box(f"b{number}", f"function {function}", "#9aa3b2", lines)
    yield "}"


def _body(key: str, graph: Graph, nodes: list[Explanation], fills: Mapping[str | None, str]) -> Iterator[str]:
    """Identifiers are made of numbers, so that names from the model appear only in labels."""
    by_cluster = defaultdict(list)
    for node in nodes:
        label = _quoted(node.location.node, f"{node.op} on {short_device(node.device)}" if node.device else node.op)
        looks = f'label={label}, tooltip={_quoted(node.xla[0].message)}, fillcolor="{fills.get(node.device, "white")}"'
        by_cluster[node.xla_cluster].append(f"{key}_{graph.ids[node.location.node]} [{looks}];")
    for number, (cluster, lines) in enumerate(by_cluster.items()):
        yield from _box(f"{key}_{number}", f"XLA {cluster}", "#7c4dff", lines) if cluster else lines

    edges, chosen = index.edges(graph), index.mask(graph, (node.location.node for node in nodes))
    near = chosen[edges.source] | chosen[edges.target]
    links = list(zip(*(column[near].tolist() for column in (edges.source, edges.target, edges.slot)), strict=True))
    for n in sorted({n for link in links for n in link[:2] if not chosen[n]}):
        yield f'{key}_{n} [label={_quoted(graph.nodes[n].name, graph.nodes[n].op)}, style="dashed,rounded"];'
    for source, target, slot in links:
        yield f"{key}_{source} -> {key}_{target}{' [style=dotted]' if slot == index.CONTROL else ''};"


def _box(key: str, label: str, colour: str, lines: Iterable[str]) -> Iterator[str]:
    yield f'subgraph cluster_{key} {{ label={_quoted(label)}; color="{colour}";'
    yield from lines
    yield "}"


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(one_line(line).translate(_ESCAPES) for line in lines) + '"'
