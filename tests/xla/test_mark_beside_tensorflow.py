"""Our marks, judged by TensorFlow's own analyses and compared with its own pass."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Counting
from xla import programs

import passman
from passman import ir
from passman.ir.dataflow.liveness import liveness
from passman.passes.mark_for_compilation import MarkForCompilation

oracle = pytest.importorskip("tf_oracle")

MACHINES = [oracle.CPU], [oracle.CPU, oracle.GPU0, oracle.GPU1]
MAX_NODES = 50_000  # beyond this TensorFlow's pass is too slow for a test, and benchmarks/mark.py compares


def assert_every_node_is_explained(result):
    remarks = list(result.remarks())
    nodes = [(body.name, node.name) for body in result.original.bodies() for node in body]
    assert Counter((remark.function, remark.node) for remark in remarks) == Counter(nodes)
    for remark in remarks:
        # A cycle is what remains when no other rule explains a border, so it must come with a detour.
        words = remark.message
        assert words.count(" -> ") >= 2 * ("would form a cycle" in words), words


def marked_by_us(placed, **options):
    manager = passman.PassManager(MarkForCompilation(**options), Counting(*MACHINES[-1]), price=False, verify=False)
    result = manager.run(ir.from_bytes(placed.SerializeToString()))
    assert_every_node_is_explained(result)
    return oracle.GraphDef.FromString(ir.to_bytes(result.module))


def compare_file(path):
    module = passman.read(path)
    if len(module.graph) > MAX_NODES:
        pytest.skip("too large")
    graph = oracle.GraphDef.FromString(ir.to_bytes(module))
    for devices in MACHINES:
        try:
            placed = oracle.place(graph, devices).graph
        except oracle.Refused as refusal:
            pytest.skip(f"TensorFlow cannot place it: {refusal}")
        ours = marked_by_us(placed)
        assert oracle.violations(ours) == []
        assert len(members(ours)) >= 0.98 * len(members(oracle.mark(placed).graph))
        assert oracle.violations(marked_by_us(placed, decluster=True)) == []


def test_public_graph(public_graph):
    compare_file(public_graph)


def test_zoo_model(zoo_model):
    compare_file(zoo_model)


def placed_program(block, devices, functional):
    return oracle.place(programs.build(block, functional)[0], devices).graph


def members(graph):
    return {name for each in oracle.clusters(graph).values() for name in each}


@programs.costly
@given(programs.blocks(2, devices=("", "", "/cpu:0", "/gpu:0", "/gpu:1")), st.sampled_from(MACHINES), st.booleans())
def test_marks_are_legal_and_candidates_are_the_same(block, devices, functional):
    placed = placed_program(block, devices, functional)
    ours = marked_by_us(placed, min_size=0)
    assert oracle.violations(ours) == []
    assert members(ours) == members(oracle.mark(placed, 0).graph)
    assert oracle.violations(marked_by_us(placed, min_size=2, decluster=True)) == []


@programs.costly
@given(programs.blocks(2, ["add"], ["cond", "while"]))
def test_nodes_live_together_just_when_tensorflow_says_so(block):
    placed = placed_program(block, [oracle.CPU], functional=False)
    graph = ir.from_bytes(placed.SerializeToString()).graph
    theirs, ours = oracle.liveness(placed), liveness(graph).ids
    pairs = {(number, ours[graph.ids[name]]) for name, number in theirs.items()}
    assert len(pairs) == len({number for number, _ in pairs}) == len({number for _, number in pairs})
