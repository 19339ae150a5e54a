"""Cycle detection beside XLA's GraphCycles and networkx, and how clustering with it scales.

    python benchmarks/cycles.py [ordered] [shuffled] [networkx] [scaling] [--rounds N]

Exits with 1 if answers differ or a target is missed.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import click
import networkx as nx
import numba
import numpy as np
from timing import Ratio, interleaved, report, timed

from passman.ir.cycles import Dag, DagState, kernels

PHASES = "insert", "contract"


class Outcome(NamedTuple):
    """Of inserting every edge in turn, then trying to contract each that went in."""

    inserted: np.ndarray
    contracted: np.ndarray
    insert_seconds: float
    contract_seconds: float


def geometric(nodes: int, shuffled: bool = False, backward: float = 0.0) -> np.ndarray:
    """Each node takes two inputs from a geometric distance back (mean 20), plus a share of `backward` edges."""
    random = np.random.default_rng(0)
    targets = np.repeat(np.arange(1, nodes), 2)
    edges = np.column_stack([np.maximum(targets - random.geometric(1 / 20, len(targets)), 0), targets])
    if backward:
        # Long enough that the way there is often a path already.
        starts = random.integers(nodes - 400, size=int(backward * len(edges)))
        late = np.column_stack([starts + random.integers(1, 400, len(starts)), starts])
        edges = np.insert(edges, 2 * late[:, 0], late, axis=0)
    if shuffled:
        edges = random.permutation(nodes)[random.permutation(edges)]
    return edges.astype(np.int32)


def run_passman(nodes: int, edges: np.ndarray) -> Outcome:
    def insert() -> tuple[Dag, np.ndarray]:
        dag = Dag(nodes)
        return dag, dag.add_edges(edges)

    insert_seconds, (dag, inserted) = timed(insert)
    accepted, contracted = edges[inserted], np.zeros(len(edges), bool)
    contract_seconds, contracted[inserted] = timed(lambda: dag.contract_edges(accepted))
    return Outcome(inserted, contracted, insert_seconds, contract_seconds)


def run_xla(nodes: int, edges: np.ndarray) -> Outcome:
    import tf_oracle

    return Outcome(*tf_oracle.cycles(nodes, edges))


def run_networkx(nodes: int, edges: np.ndarray) -> Outcome:
    graph, sets = nx.empty_graph(nodes, nx.DiGraph), nx.utils.UnionFind()

    def insert(source: int, target: int) -> bool:
        if nx.has_path(graph, target, source):
            return False
        graph.add_edge(source, target)
        return True

    def contract(source: int, target: int) -> bool:
        source, target = sets[source], sets[target]
        if source == target:
            return False
        graph.remove_edge(source, target)
        if nx.has_path(graph, source, target):
            graph.add_edge(source, target)
            return False
        sets.union(source, target)
        survivor, merged = (source, target) if sets[source] == source else (target, source)
        nx.contracted_nodes(graph, survivor, merged, copy=False)
        return True

    rows = edges.tolist()
    insert_seconds, inserted = timed(lambda: [insert(*row) for row in rows])
    contract_seconds, contracted = timed(
        lambda: [ok and contract(*row) for ok, row in zip(inserted, rows, strict=True)]
    )
    return Outcome(np.array(inserted), np.array(contracted), insert_seconds, contract_seconds)


RUNNERS = {"passman": run_passman, "XLA": run_xla, "networkx": run_networkx}


def race(title: str, nodes: int, edges: np.ndarray, peers: list[str], rounds: int) -> dict[str, float]:
    """Median seconds by "runner phase". Stops the benchmark if any answer differs from passman's."""
    expected = run_passman(nodes, edges)  # also warms the kernels

    def run(name: str) -> dict[str, float]:
        outcome = RUNNERS[name](nodes, edges)
        if (outcome.inserted != expected.inserted).any() or (outcome.contracted != expected.contracted).any():
            sys.exit(f"{title}: {name} and passman give different answers")
        return {f"{name} insert": outcome.insert_seconds, f"{name} contract": outcome.contract_seconds}

    seconds = interleaved([partial(run, name) for name in ["passman", *peers]], rounds)
    refused, merged = (~expected.inserted).sum(), expected.contracted.sum()
    print(f"{title}: identical answers on {len(edges):,} edges, {refused:,} refused, {merged:,} contracted")
    return seconds


def beside_xla(rounds: int, nodes: int, shuffled: bool, targets: tuple[float, float]) -> bool:
    ratios, name = [], "shuffled" if shuffled else "ordered"
    for title, backward in [(name, 0.0), (f"{name} with cycles", 0.02)]:
        seconds = race(title, nodes, geometric(nodes, shuffled, backward), ["XLA"], rounds)
        ratios += [
            Ratio(f"{title}: {phase}", seconds[f"XLA {phase}"], seconds[f"passman {phase}"], at_least=target)
            for phase, target in zip(PHASES, targets, strict=True)
        ]
    return report(f"{nodes:,} nodes", ratios, "XLA")


def beside_networkx(rounds: int, nodes: int = 3000) -> bool:
    ratios, peers = [], ["XLA", "networkx"]
    for title, shuffled in [("ordered with cycles", False), ("shuffled with cycles", True)]:
        seconds = race(title, nodes, geometric(nodes, shuffled, 0.02), peers, rounds)
        ratios += [
            Ratio(f"{title}: {phase}, {peer}", seconds[f"{peer} {phase}"], seconds[f"passman {phase}"])
            for phase in PHASES
            for peer in peers
        ]
    return report(f"{nodes:,} nodes", ratios)


Shape = tuple[np.ndarray, np.ndarray]  # edges, and for each node whether it must stay alone


def deep(nodes: int, cut_mirror: bool = False) -> Shape:
    """The edges of the zoo's `deep`: a chain that is cut every 50 layers, and its mirror, joined layer by layer."""
    edges, cut, saved, x = [], [True], [], 0

    def op(*inputs: int, alone: bool = False) -> int:
        edges.extend((source, len(cut)) for source in inputs)
        cut.append(alone)
        return len(cut) - 1

    for layer in range(nodes // 6):
        x = op(x, op(op(x, x)))
        if layer % 50 == 49:
            x = op(x, alone=True)
        saved.append(x)
    for layer, activation in enumerate(reversed(saved)):
        x = op(x, op(op(x, activation)))
        if cut_mirror and layer % 50 == 24:
            x = op(x, alone=True)
    return np.array(edges, np.int32), np.array(cut)


def hubs(nodes: int) -> Shape:
    """A chain, cut every 100 nodes, whose every node reads one source and feeds two sinks, of which one stays alone."""
    chain = np.arange(1, nodes - 2)
    ends = [(chain[:-1], chain[1:]), (0, chain), (chain, nodes - 2), (chain, nodes - 1)]
    cut = np.arange(nodes) % 100 == 50
    cut[-1] = True
    return np.concatenate([np.column_stack(np.broadcast_arrays(*pair)) for pair in ends]).astype(np.int32), cut


@numba.njit
def cluster(dag: DagState, cut: np.ndarray) -> None:
    """Contract all that can be, in post-order sweeps, as mark-for-compilation does."""
    changed = True
    while changed:
        changed = False
        for node in kernels.topological_order(dag)[::-1].astype(np.int64):
            if cut[node] or kernels.find(dag, node) != node:
                continue
            for successor in kernels.successors(dag, node).astype(np.int64):
                if not cut[successor] and kernels.contract(dag, node, successor) != kernels.NONE:
                    changed = True


def run_clustering(size: str, edges: np.ndarray, cut: np.ndarray) -> dict[str, float]:
    build_seconds, dag = timed(lambda: Dag.from_edges(len(cut), edges))
    return {f"{size} build": build_seconds, f"{size} cluster": timed(lambda: cluster(dag.state, cut))[0]}


def scaling(rounds: int) -> bool:
    shapes: dict[str, Callable[[int], Shape]] = {
        "deep": deep,
        "deep, both halves cut": partial(deep, cut_mirror=True),
        "hubs": hubs,
    }
    run_clustering("warm-up", *deep(1000))
    ratios = []
    for title, shape in shapes.items():
        runs = [partial(run_clustering, "small", *shape(100_000)), partial(run_clustering, "large", *shape(1_000_000))]
        seconds = interleaved(runs, 5 * rounds)  # the small run is so short that a median of three is mostly noise
        ratios += [
            Ratio(f"{title}: build", seconds["large build"], seconds["small build"]),
            Ratio(f"{title}: cluster", seconds["large cluster"], seconds["small cluster"], at_most=12),
        ]
    return report("graph", ratios, "1,000,000 nodes", "100,000 nodes")


PARTS: dict[str, Callable[[int], bool]] = {
    "ordered": partial(beside_xla, nodes=100_000, shuffled=False, targets=(1, 1)),
    "shuffled": partial(beside_xla, nodes=30_000, shuffled=True, targets=(10, 1)),
    "networkx": beside_networkx,
    "scaling": scaling,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--rounds", default=3, type=click.IntRange(1), help="Runs of each contender; scaling takes five times as many."
)
def main(parts: tuple[str, ...], rounds: int) -> None:
    met = [PARTS[part](rounds) for part in parts or PARTS]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
