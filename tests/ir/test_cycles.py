import copy
import pickle
from itertools import pairwise

import networkx as nx
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from passman.ir.cycles import CycleError, Dag, UnknownNodeError, kernels

picks = st.integers(0, 63)
pick_pairs = st.lists(st.tuples(picks, picks), max_size=12)


def assert_sound(dag):
    order = dag.topological_order()
    place = {node: position for position, node in enumerate(order.tolist())}
    assert len(place) == len(dag)
    assert all(place[source] < place[target] for source, target in dag.edges().tolist())
    assert (np.diff(dag.state.nodes["label"][order]) > 0).all()
    assert not dag.state.nodes["hits"].any()


class Model:
    """The same operations, done the slow and obvious way."""

    def __init__(self, nodes):
        self.graph = nx.empty_graph(nodes, nx.DiGraph)
        self.home = {node: node for node in range(nodes)}

    def reaches(self, source, target):
        return nx.has_path(self.graph, self.home[source], self.home[target])

    def has_edge(self, source, target):
        return self.graph.has_edge(self.home[source], self.home[target])

    def has_detour(self, source, target):
        return any(step != self.home[target] and self.reaches(step, target) for step in self.graph[self.home[source]])

    def can_contract(self, source, target):
        return self.has_edge(source, target) and not self.has_detour(source, target)

    def add_edge(self, source, target):
        if self.reaches(target, source):
            return False
        self.graph.add_edge(self.home[source], self.home[target])
        return True

    def remove_edge(self, source, target):
        existed = self.has_edge(source, target)
        self.graph.remove_edges_from([(self.home[source], self.home[target])])
        return existed

    def contract(self, source, target):
        if not self.can_contract(source, target):
            return None
        survivor, merged = sorted([self.home[source], self.home[target]], key=lambda node: -self.graph.degree(node))
        nx.contracted_nodes(self.graph, survivor, merged, self_loops=False, copy=False)
        self.home = {node: survivor if home == merged else home for node, home in self.home.items()}
        return survivor


class AgainstNetworkx(RuleBasedStateMachine):
    has_nodes = precondition(lambda self: self.model.home)
    has_edges = precondition(lambda self: self.model.graph.edges)

    def ids(self, *choices):
        known = list(self.model.home)
        return tuple(known[choice % len(known)] for choice in choices)

    def edge(self, choice):
        edges = list(self.model.graph.edges)
        return edges[choice % len(edges)]

    @initialize(rank=st.permutations(range(12)), pairs=st.lists(st.tuples(picks, picks), min_size=8, max_size=30))
    def build(self, rank, pairs):
        edges = [(rank[min(a % 12, b % 12)], rank[max(a % 12, b % 12)]) for a, b in pairs if a % 12 != b % 12]
        self.dag, self.model, self.issued = Dag.from_edges(12, edges), Model(12), 12
        self.model.graph.add_edges_from(edges)

    @rule()
    def add_node(self):
        assert self.dag.add_node() == self.issued
        self.model.graph.add_node(self.issued)
        self.model.home[self.issued] = self.issued
        self.issued += 1

    @has_nodes
    @rule(choice=picks)
    def remove_node(self, choice):
        [node] = self.ids(choice)
        self.dag.remove_node(node)
        removed = self.model.home[node]
        self.model.graph.remove_node(removed)
        self.model.home = {node: home for node, home in self.model.home.items() if home != removed}

    @has_nodes
    @rule(
        name=st.sampled_from(["add_edge", "remove_edge", "contract", "can_contract", "reaches", "has_edge"]),
        a=picks,
        b=picks,
    )
    def on_any_pair(self, name, a, b):
        pair = self.ids(a, b)
        assert getattr(self.dag, name)(*pair) == getattr(self.model, name)(*pair)

    @has_edges
    @rule(name=st.sampled_from(["contract", "can_contract", "remove_edge", "add_edge"]), choice=picks)
    def on_an_edge(self, name, choice):
        edge = self.edge(choice)
        assert getattr(self.dag, name)(*edge) == getattr(self.model, name)(*edge)

    @has_nodes
    @rule(choices=pick_pairs)
    def add_edges(self, choices):
        pairs = [self.ids(*pair) for pair in choices]
        assert self.dag.add_edges(pairs).tolist() == [self.model.add_edge(*pair) for pair in pairs]

    @has_edges
    @rule(choices=st.lists(picks, max_size=4), remove=st.booleans())
    def contract_or_remove_edges(self, choices, remove):
        pairs = [self.edge(choice) for choice in choices]
        if remove:
            assert self.dag.remove_edges(pairs).tolist() == [self.model.remove_edge(*pair) for pair in pairs]
        else:
            expected = [self.model.contract(*pair) is not None for pair in pairs]
            assert self.dag.contract_edges(pairs).tolist() == expected

    @has_nodes
    @rule(choices=pick_pairs)
    def ask(self, choices):
        pairs = [*(self.ids(*pair) for pair in choices), *self.model.graph.edges]
        assert self.dag.reaches_each(pairs).tolist() == [self.model.reaches(*pair) for pair in pairs]
        assert self.dag.can_contract_each(pairs).tolist() == [self.model.can_contract(*pair) for pair in pairs]
        for pair in pairs:
            self.check_witness(self.dag.path(*pair), pair, self.model.reaches(*pair), shortest=1)
            self.check_witness(self.dag.detour(*pair), pair, self.model.has_detour(*pair), shortest=3)

    def check_witness(self, path, pair, exists, shortest):
        assert (path is not None) == exists
        if exists:
            assert len(path) >= shortest
            assert nx.is_simple_path(self.model.graph, path)
            assert [path[0], path[-1]] == [self.model.home[end] for end in pair]

    @invariant()
    def same_graph(self):
        dag, graph, home = self.dag, self.model.graph, self.model.home
        assert_sound(dag)
        assert sorted(dag.topological_order()) == sorted(graph)
        assert sorted(map(tuple, dag.edges().tolist())) == sorted(graph.edges)
        assert [node for node in range(-1, self.issued + 1) if node in dag] == list(home)
        assert dag.find_each(list(home)).tolist() == list(home.values())
        for node in graph:
            assert sorted(dag.successors(node)) == sorted(graph.successors(node))
            assert sorted(dag.predecessors(node)) == sorted(graph.predecessors(node))


TestAgainstNetworkx = AgainstNetworkx.TestCase


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=14))
def test_from_edges_builds_the_graph_or_names_a_cycle(edges):
    graph = nx.DiGraph(edges)
    if nx.is_directed_acyclic_graph(graph):
        dag = Dag.from_edges(10, edges)
        assert sorted(map(tuple, dag.edges().tolist())) == sorted(graph.edges)
        assert_sound(dag)
    else:
        with pytest.raises(CycleError) as raised:
            Dag.from_edges(10, edges)
        cycle = raised.value.cycle
        assert len(set(cycle)) == len(cycle)
        assert all(graph.has_edge(*edge) for edge in pairwise([*cycle, cycle[0]]))


def test_from_edges_keeps_the_order_of_ids_and_neighbours():
    dag = Dag.from_edges(5, [(0, 3), (0, 1), (2, 3), (0, 4), (0, 3)])
    assert dag.topological_order().tolist() == [0, 1, 2, 3, 4]
    assert dag.successors(0).tolist() == [3, 1, 4]


def test_a_long_cycle_is_named_briefly():
    ring = np.arange(100_000)
    with pytest.raises(CycleError, match=r"cycle: 0 -> 1 -> .* -> 9 -> \(99990 more\) -> 0$") as raised:
        Dag.from_edges(len(ring), np.column_stack([ring, np.roll(ring, -1)]))
    assert pickle.loads(pickle.dumps(raised.value)).cycle == ring.tolist()


@pytest.mark.parametrize("hub", [0, 1500, 2999])
@pytest.mark.parametrize("outward", [True, False])
def test_labels_are_respread_when_many_nodes_move_into_one_gap(hub, outward):
    spokes = np.column_stack([np.full(2999, hub), np.delete(np.arange(3000), hub)])
    dag = Dag(3000)
    for some in np.array_split(spokes if outward else spokes[:, ::-1], 30):
        assert dag.add_edges(some).all()
        assert_sound(dag)


@pytest.mark.parametrize("seed", range(3))
def test_a_larger_shuffled_graph_agrees_with_networkx(seed):
    random, nodes = np.random.default_rng(seed), 300
    targets = random.integers(nodes, size=3 * nodes)
    sources = (targets - random.geometric(0.1, len(targets))) % nodes
    edges = random.permutation(nodes)[np.column_stack([sources, targets])].tolist()
    dag, model = Dag(nodes), Model(nodes)
    assert dag.add_edges(edges).tolist() == [model.add_edge(*edge) for edge in edges]
    assert_sound(dag)
    assert dag.contract_edges(edges).tolist() == [model.contract(*edge) is not None for edge in edges]
    assert_sound(dag)


def test_another_kernel_can_cluster_through_the_state():
    @numba.njit
    def cluster(state, cut):
        for node in kernels.topological_order(state)[::-1]:
            for successor in kernels.successors(state, np.int64(node)):
                if cut != node and cut != successor:
                    kernels.contract(state, np.int64(node), np.int64(successor))

    dag = Dag.from_edges(5, [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)])
    cluster(dag.state, 2)
    assert dag.detour(0, 4) == dag.find_each([1, 2, 3]).tolist()
    assert len(dag) == 3


@pytest.mark.parametrize("bad", [-1, 1, 2, 4, 2**32, 2**63 - 1])
def test_an_unknown_or_removed_node_is_named_and_nothing_changes(bad):
    dag = Dag.from_edges(4, [(1, 2)])
    dag.reserve(nodes=4)
    dag.remove_node(dag.contract(1, 2))
    pairwise_methods = "add_edge remove_edge has_edge contract can_contract reaches path detour"
    batch_methods = "add_edges remove_edges contract_edges can_contract_each reaches_each find_each"
    for names, arguments in [
        ("find remove_node successors predecessors", [bad]),
        (pairwise_methods, [0, bad]),
        (pairwise_methods, [bad, 0]),
        (batch_methods, [[(0, 3), (3, bad)]]),
    ]:
        for name in names.split():
            with pytest.raises(UnknownNodeError, match=f"node {bad} is not in the graph"):
                getattr(dag, name)(*arguments)
    with pytest.raises(ValueError, match="not in the graph"):
        kernels.contract(dag.state, 0, bad)
    assert (len(dag), dag.edge_count) == (2, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dag(-1), ValueError, "cannot be negative"),
        (lambda: Dag(2**40), ValueError, "at most 1,000,000,000 nodes"),
        (lambda: Dag(2).add_edge(0, 1.0), TypeError, "integer"),
        (lambda: Dag(2).add_edge(0, 2**80), UnknownNodeError, "not in the graph"),
        (lambda: Dag(2).add_edges([(0, 0.5)]), TypeError, "must be integers"),
        (lambda: Dag(2).add_edges([0, 1]), ValueError, r"shape \(2,\)"),
        (lambda: Dag.from_edges(2, [(0, 2)]), UnknownNodeError, "node 2"),
        (lambda: kernels.add_edge(Dag(2).state, 0, 1), ValueError, "no room"),
        (lambda: kernels.add_nodes(Dag(2).state, 1), ValueError, "no room"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_copy_is_independent():
    dag = Dag.from_edges(3, [(2, 1), (1, 0)])
    other = copy.copy(dag)
    other.contract(2, 1)
    assert (repr(dag), repr(other)) == ("<Dag of 3 nodes and 2 edges>", "<Dag of 2 nodes and 1 edges>")
    assert_sound(other)
