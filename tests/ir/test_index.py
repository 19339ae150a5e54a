"""The columnar index and the call graph, with networkx as the judge."""

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passman import ir
from passman.ir import Node, Value, calls, index
from passman.ir.index import names


@st.composite
def dags(draw):
    nodes = [Node("n0", "Source")]
    for n in range(1, draw(st.integers(1, 10))):
        earlier = st.sampled_from([node.name for node in nodes])
        inputs = draw(st.lists(st.builds(Value, earlier, st.integers(0, 1)), max_size=3))
        nodes.append(Node(f"n{n}", "Step", tuple(inputs), tuple(draw(st.lists(earlier, max_size=2)))))
    return ir.Graph(tuple(draw(st.permutations(nodes))))


@given(dags())
def test_the_index_agrees_with_networkx(graph):
    judge, edges, name = ir.to_networkx(graph), index.edges(graph), list(graph.ids)
    ours = [(name[source], name[target], port, slot) for source, port, target, slot in zip(*edges[:4], strict=True)]
    theirs = [
        (source, target, *(index.CONTROL if edge[key] is None else edge[key] for key in ("port", "slot")))
        for source, target, edge in judge.edges(data=True)
    ]
    assert sorted(ours) == sorted(theirs)
    position = {node.name: n for n, node in enumerate(index.in_order(graph))}
    assert all(position[source] < position[target] for source, target in judge.edges())
    for node in graph.ids:
        assert set(names(graph, index.ancestors(graph, [node]))) == {node, *nx.ancestors(judge, node)}
        assert set(names(graph, index.descendants(graph, [node]))) == {node, *nx.descendants(judge, node)}
        assert sorted(user.name for user in index.users(graph, node)) == sorted(b for _, b in judge.out_edges(node))


def test_networkx_gets_every_edge_and_the_nodes_themselves():
    graph = ir.parse("a = A()\nb = B(a:1, a) ^a").graph
    converted = ir.to_networkx(graph)
    assert converted.nodes["b"]["node"] is graph["b"]
    assert [(edge["port"], edge["slot"]) for edge in converted["a"]["b"].values()] == [(1, 0), (0, 1), (None, None)]


def test_users_of_one_output_and_walks_that_stop():
    graph = ir.parse("a = A()\nb = B(a:1)\nc = C(a, b)\nd = D(b) ^a").graph
    assert [user.name for user in index.users(graph, Value("a", 1))] == ["b"]
    assert names(graph, index.ancestors(graph, ["b"], stop=["b"])) == ["b"]


def test_a_cycle_is_spelt_out():
    with pytest.raises(ir.ModelError, match="'b' -> 'a' -> 'b'"):
        index.order(ir.parse("z = Z(a)\na = A(b)\nb = B(a)").graph)


def test_the_edge_index_outlives_only_edits_that_keep_the_edges():
    module = ir.parse("a = A()\nb = B(a)")
    edges = index.edges(module.graph)
    moved = module.rewrite(lambda edit: edit.update("b", device="/cpu:0")).graph
    rewired = module.rewrite(lambda edit: edit.update("b", inputs=())).graph
    assert index.edges(moved) is edges
    assert len(index.edges(rewired).source) == 0


def test_kinds_ignore_values_but_not_dtypes():
    text = "".join(f"c{n} = Const() {{value={v}}}\n" for n, v in enumerate(["int32[](1)", "int8[](1)", "int32[](2)"]))
    assert index.by_signature(ir.parse(text).graph).ids.tolist() == [0, 1, 0]


def test_an_analysis_runs_once_for_each_subject_and_argument():
    seen = []
    record = ir.analysis(lambda graph, key: seen.append(key))
    first, second = ir.Graph(), ir.Graph()
    for graph, key in [(first, 1), (first, 1), (first, 2), (second, 1)]:
        record(graph, key)
    assert seen == [1, 2, 1]


def test_effects_and_liveness_follow_calls():
    bodies = {
        "leaf": "NoOp()",
        "pure": "StatefulPartitionedCall() {f=@leaf, Tout=()}",
        "odd": "AcmeWarp()",
        "caller": "odd()",
        "endless": "endless()",
    }
    text = "".join(f"func {name}() -> () {{\n n = {node}\n return\n}}\n" for name, node in bodies.items())
    module = ir.parse(f"top = pure()\nexport @odd\n{text}")
    assert calls.pure_functions(module) == {"leaf", "pure"}
    assert calls.live_functions(module) == {"pure", "leaf", "odd"}
    assert calls.bottom_up(module) == ("leaf", "odd", "pure", "caller")
