"""Which Switch/Merge loop each node runs in."""

from __future__ import annotations

from collections.abc import Mapping

from passman.ir import Graph, analysis, index

ENTERS, EXITS = frozenset({"Enter", "RefEnter"}), frozenset({"Exit", "RefExit"})


@analysis
def frames(graph: Graph) -> Mapping[str, tuple[str, ...]]:
    """By node: the names of the loops around it, outermost first. An Enter and an Exit are inside theirs."""
    found: dict[str, tuple[str, ...]] = {}
    for node in index.in_order(graph):
        sources = (*(value.node for value in node.inputs), *node.controls)
        source = next((name for name in sources if name in found), None)
        around = () if source is None else found[source]
        if source is not None and graph[source].op in EXITS:
            around = around[:-1]
        found[node.name] = (*around, node.attrs["frame_name"]) if node.op in ENTERS else around
    return found
