"""The interpreter: against TensorFlow on generated modules, and by hand where TensorFlow leaves things open."""

import random

import attrs
import numpy as np
import pytest
from hypothesis import settings

from passman import UsageError, ir, testing
from passman.comparing.rounding import difference
from passman.testing import interpreter, tensorflow_runs
from passman.testing.generation.strategy import Menu
from passman.testing.inputs import Inputs
from passman.testing.interpreter import Conditions, Noise
from passman.testing.leeway import results

STEERING = [
    "",
    "If,StatelessCase,PartitionedCall,StatefulPartitionedCall,api_implements",
    "While,TensorListSetItem,AssignAddVariableOp,PrintV2",
    "Switch,Enter,AssignVariableOp,PrintV2",
    "Conv2D,DepthwiseConv2dNative,FusedBatchNormV3,MaxPool,AvgPool,BatchMatMulV2,LogSoftmax",
]


def trips_up_onednn(module):
    """TensorFlow's oneDNN build fuses a Pad into a convolution even if it pads the batch or the channels."""
    for body in module.bodies():
        if any(node.op == "Conv2D" and body.graph[node.inputs[0]].op == "Pad" for node in body):
            return True
    return False


@pytest.mark.parametrize("ops", STEERING)
def test_it_agrees_with_tensorflow(ops):
    pytest.importorskip("tensorflow")
    menu, source, compared = (
        Menu.of(ops, ["random", "xla", "tensorflow", "narrow", "layouts", "empty"], ["CPU:0", "GPU:0"], 8),
        random.Random(0),
        0,
    )
    for seed in range(count := settings().max_examples // 5):
        module, given = menu.sample(source)
        inputs = attrs.evolve(given, seed=seed)
        if trips_up_onednn(module):
            continue
        try:
            noises = [None, *map(Noise, (1, -1, 2, -2))]
            ours, *noisy = (interpreter.trace(module, inputs, Conditions(noise=noise)) for noise in noises)
        except testing.RunError:
            continue
        theirs, compared = results(tensorflow_runs.trace(module, inputs), ours.start), compared + 1
        for what, array in results(ours, ours.start).items():
            if not any(difference(results(run, ours.start)[what], array, 1e-4) for run in noisy):
                assert difference(array, theirs[what], 1e-3) is None, f"{what} of\n{module}"
    assert compared >= 0.5 * count


COUNTER = """
x = Placeholder() {dtype=int32, shape=[]}
v = VarHandleOp() {dtype=int32, shape=[], shared_name="total"}
add = AssignAddVariableOp(v, x)
read = ReadVariableOp(v) {dtype=int32} ^add
signature serving_default(x = x) -> (total = read)
"""


def test_it_reports_outputs_and_variables():
    outcome = testing.interpret(ir.parse(COUNTER), {"x": 2}, variables={"total": 5})
    assert (outcome.outputs["total"], outcome.variables["total"]) == (7, 7)
    assert outcome.outputs["total"].dtype == np.int32


def test_a_misspelt_feed_is_refused():
    with pytest.raises(UsageError, match="no variable 'totl'; did you mean 'total'"):
        testing.interpret(ir.parse(COUNTER), variables={"totl": 5})


def test_effects_with_no_edge_between_them_run_in_either_order():
    racy = ir.parse(COUNTER.replace(" ^add", "").replace("read)", "read) ^add"))
    inputs = Inputs({"x": 2}, {"total": 5})
    seen = {int(interpreter.trace(racy, inputs, Conditions(order)).outcome.outputs["total"]) for order in (0, 1)}
    assert seen == {5, 7}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Cholesky(x)", "node 'y': the interpreter has no Cholesky"),
        ("z = Const() {value=int32[1](5)}\ny = Reshape(x, z)", "node 'y': this Reshape has no defined answer"),
        ("y = Neg(x) :: float32[3]", r"_output_shapes says \[3\], but it gave \[2\]"),
        ("p = Const() {value=bool[](true)}\ns = Switch(x, p)\ny = Neg(s)", "a branch that was not taken"),
        ("n = Neg(x)\ny = Merge(x, n)", "two of its inputs are live"),
        ('e = Enter(x) {frame_name="f"}\ny = AddV2(x, e)', "its inputs are in different loops"),
        ('e = Enter(x) {frame_name="f"}\nm = Merge(e, n)\nn = NextIteration(m)\ny = Exit(m)', "more than once"),
    ],
)
def test_a_run_that_is_not_defined_names_the_node(nodes, message):
    with pytest.raises(testing.RunError, match=message):
        testing.interpret(ir.parse(f"x = Placeholder() {{dtype=float32, shape=[2]}}\n{nodes}\nfetch y"))
