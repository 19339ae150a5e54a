"""Values that differentiation leaves behind cost the compiled step nothing, and can still be fetched."""

import numpy as np
import pytest
from versions.versioned import optimised, variants

from passman import ir

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def training():
    """Each product with a constant leaves a gradient for that constant, which the update waits for but never reads.

    That of the exponent takes a logarithm, which would amplify any rounding if it were used.
    """
    with tf.Graph().as_default() as graph:
        x, weights = v1.placeholder(tf.float32, [2, 3], "x"), tf.Variable(np.eye(3, dtype=np.float32))
        hidden = x
        for _ in range(20):
            hidden = tf.tanh(tf.matmul(hidden, weights) * tf.stop_gradient(x))
        with tf.control_dependencies([v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(hidden**2))]):
            tf.identity(hidden, "step")
        v1.global_variables_initializer()
    original = ir.with_step(ir.from_bytes(graph.as_graph_def().SerializeToString()), fetches=["step"])
    unused = [
        op.name for op in graph.get_operations() if "tuple/control_dep" in op.name and not op.outputs[0].consumers()
    ]
    return original, optimised(original), unused


def two_steps(module, fetches):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(module)), name="")
        session.run("init")
        return [session.run([f"{name}:0" for name in fetches], {"x:0": X}) for _ in range(2)]


def test_the_step_does_not_compute_them(training):
    _, result, unused = training
    [variant] = variants(result)
    assert len(unused) >= 20
    assert variant.needs_xla and len(result.functions[variant.function].results) < 5
    assert "Tanh" not in {node.op for node in result.graph}


@pytest.mark.parametrize("others", [[], ["step"]], ids=["alone", "with the update"])
def test_they_are_what_they_were(training, others):
    original, result, unused = training
    for expected, found in zip(*(two_steps(module, [*unused, *others]) for module in (original, result)), strict=True):
        for a, b in zip(expected, found, strict=True):
            np.testing.assert_allclose(b, a, rtol=1e-4, atol=1e-6)
