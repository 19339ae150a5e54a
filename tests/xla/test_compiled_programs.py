"""Random programs give the same answers, and leave the same values in their variables, once they are compiled."""

import attrs
import pytest
from hypothesis import assume, event, given
from hypothesis import strategies as st
from support import run
from xla import programs

from passman import ir
from passman.passes.encapsulate import Encapsulate
from passman.passes.mark_for_compilation import MarkForCompilation
from passman.passes.xla import must_compile

v1 = pytest.importorskip("tensorflow").compat.v1

MARKERS = st.builds(
    MarkForCompilation,
    strict=st.just(True),
    exclude=st.just(("init*", "state*")),
    min_size=st.sampled_from([2, 1, 4]),
    max_size=st.sampled_from([None, None, 6]),
    decluster=st.booleans(),
    tensor_lists=st.booleans(),
)
PAIRS = st.lists(st.integers(-3, 3), min_size=2, max_size=2)


def with_signatures(module, **signatures):
    names = [name for each in signatures.values() for name in (*each.roots, *(v.node for v in each.inputs.values()))]
    graph = attrs.evolve(module.graph, signatures=signatures).exporting(names)
    return module.with_graphs({None: graph})


def signature(feeds, fetches):
    return ir.Signature(*({name: ir.Value.parse(name) for name in names} for names in (feeds, fetches)))


def history(data, runs, optimize):
    """The answers of each run, and the variables after it."""
    config = v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
    if not optimize:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with v1.Graph().as_default(), v1.Session(config=config) as session:
        v1.import_graph_def(v1.GraphDef.FromString(data), name="")
        session.run("init")
        return [[each.tolist() for each in (*session.run(*run), session.run("state:0"))] for run in runs]


def outcome(data, runs, optimize=True):
    try:
        return history(data, runs, optimize)
    except v1.errors.OpError as error:
        return error.message


@programs.costly
@given(programs.blocks(2), st.booleans(), MARKERS, st.data())
def test_answers_and_variables_are_the_same(block, functional, marker, data):
    graph, values = programs.build(block, functional)
    runs = [(["out:0", "done:0"], {"x:0": data.draw(PAIRS), "y:0": data.draw(PAIRS)}) for _ in range(2)]
    signatures = {"main": signature(runs[0][1], runs[0][0])}
    inner, use = data.draw(st.sampled_from(values)), data.draw(st.sampled_from(["none", "fetch", "feed"]))
    if use != "none" and inner not in ("x:0", "y:0"):
        runs.append(([inner], runs[0][1]) if use == "fetch" else (runs[0][0], {**runs[0][1], inner: [7, -7]}))
        signatures[use] = signature(runs[-1][1], runs[-1][0])

    module = with_signatures(ir.from_bytes(graph.SerializeToString()), **signatures)
    module = run([marker, Encapsulate(min_size=marker.min_size)], module, "CPU:0").module
    compiled = {body.name for body in module.bodies() if any(map(must_compile, body))}
    assume(compiled)
    event("a function holds a compiled call" if compiled - {None} else "only the top graph holds a compiled call")
    before, after = graph.SerializeToString(), ir.to_bytes(module)
    expected = outcome(before, runs, optimize=False)
    assume(not isinstance(expected, str))  # TensorFlow fails on one program in thousands: a call around a branch
    assert outcome(after, runs, optimize=False) == expected
    if (found := outcome(after, runs)) != expected:
        assume(outcome(before, runs) == expected)  # Grappler breaks a few programs in a hundred by itself
    assert found == expected


ADD, WRITE = programs.Statement("add", 0, 0), programs.Statement("AssignVariableOp", 0, 0)


@pytest.mark.parametrize(
    "statements",
    [
        [programs.Statement("cond", 0, 0, "", ([ADD, WRITE], [ADD, WRITE]))],
        [WRITE, programs.Statement("cond", 0, 0, "", ([ADD, ADD], [ADD, ADD]))],
        [WRITE, programs.Statement("while", 0, 0, "", ([ADD, ADD], [ADD]))],
    ],
    ids=["in a branch", "before a branch", "before a loop"],
)
def test_fetching_one_result_runs_no_write_that_only_another_waits_for(statements):
    graph, values = programs.build([ADD, *statements, ADD, ADD], functional=True)
    runs = [([values[-1]], {"x:0": [1, 2], "y:0": [2, 3]})]
    signatures = {"main": signature(runs[0][1], ["out:0", "done:0"]), "one": signature(runs[0][1], runs[0][0])}
    module = with_signatures(ir.from_bytes(graph.SerializeToString()), **signatures)
    pipeline = "mark-for-compilation{strict,tensor_lists,min_size=1,exclude=[init*,state*]},encapsulate{min_size=1}"
    result = run(pipeline, module, "CPU:0").module
    assert outcome(ir.to_bytes(result), runs) == outcome(graph.SerializeToString(), runs)


def nested(kind, *block):
    return programs.Statement(kind, 0, 0, "", (list(block), list(block)))


LOOP = nested("while", ADD)  # it returns the token, a constant, unchanged
CHAINS = {
    "three loops": [LOOP, LOOP, LOOP],
    "two in a call": [LOOP, nested("call", LOOP, LOOP)],
    "the first in a call": [nested("call", LOOP), LOOP],
    "all in a call": [nested("call", LOOP, LOOP, LOOP), ADD],
    "in a branch": [nested("cond", LOOP, LOOP, LOOP), ADD],
    "in a loop": [nested("while", LOOP, LOOP, LOOP), ADD],
    "nested loops": [nested("while", LOOP)] * 3,
    "loops of calls": [nested("while", nested("call", ADD))] * 3,
    "into a branch": [LOOP, LOOP, nested("cond", ADD)],
}


@pytest.mark.parametrize("block", CHAINS.values(), ids=CHAINS)
def test_a_constant_may_pass_through_several_compiled_loops(block):
    graph, _ = programs.build(block, functional=True)
    runs = [(["out:0", "done:0"], {"x:0": [2, 1], "y:0": [1, 3]})]
    module = with_signatures(ir.from_bytes(graph.SerializeToString()), main=signature(runs[0][1], runs[0][0]))
    marker = MarkForCompilation(
        strict=True, exclude=("init*", "state*"), min_size=2, decluster=False, tensor_lists=True
    )
    result = run([marker, Encapsulate(min_size=2)], module, "CPU:0").module
    assert any(map(must_compile, result.graph))
    expected = history(graph.SerializeToString(), runs, optimize=False)
    assert [outcome(ir.to_bytes(result), runs, optimize) for optimize in (False, True)] == [expected] * 2
