"""A kernel means the same as plain Python and as machine code."""

import math
import pickle

import numpy as np
import placing_models
import pytest
from hypothesis import given
from hypothesis import strategies as st

import passman
from passman import ir, testing
from passman.clusters.virtual import VirtualCluster
from passman.ir import jit
from passman.ir.cycles import Dag


@pytest.fixture(scope="module")
def both_ways():
    """Gives what a function returns with every kernel interpreted, and then with every kernel compiled."""

    def both_ways(work):
        results = []
        for patience in (math.inf, 0):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(jit, "PATIENCE", patience)
                results.append(work())
        return results

    return both_ways


def test_a_kernel_is_compiled_once_it_has_had_enough_work():
    total = jit.kernel(lambda values: values.sum())
    half = np.ones(jit.PATIENCE // 2, np.int8)
    assert (first := total(half)) == len(half) and type(first) is int and "compiled" not in vars(total)
    assert total(half) == len(half) and total.compiled.signatures


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 11), st.integers(0, 11)), max_size=60))
def test_a_dag_gives_the_same_answers(both_ways, moves):
    def play():
        dag = Dag(12)
        answers = [dag.add_edge(a, b) if adds else dag.contract(a, b) for adds, a, b in moves]
        return repr([answers, pickle.loads(pickle.dumps(dag)).topological_order()])

    interpreted, compiled = both_ways(play)
    assert interpreted == compiled


@given(testing.modules())
def test_generated_modules_are_placed_compiled_and_priced_alike(both_ways, module):
    def optimise():
        manager = passman.PassManager("place,mark-for-compilation{min_size=1},encapsulate", VirtualCluster())
        result = manager.run(ir.parse(ir.to_text(module)))
        return str(result.module), result.cost_before, result.cost_after

    interpreted, compiled = both_ways(optimise)
    assert interpreted == compiled


@pytest.mark.parametrize("seed", range(3))
def test_the_search_for_a_placement_ends_alike(both_ways, seed):
    def place():
        module, cluster = placing_models.random_case(seed, most_groups=8)
        try:
            return str(passman.PassManager("place-by-cost{effort=0.01}", cluster).run(module).module)
        except passman.PassError as error:
            return str(error)

    interpreted, compiled = both_ways(place)
    assert interpreted == compiled
