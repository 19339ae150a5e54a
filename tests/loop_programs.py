"""Programs with loops and branches, traced in either of TensorFlow's styles, and a way to compare their answers."""

import contextlib

import numpy as np
import pytest
from support import run

from passman import ir

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

RAISE = "raise-control-flow"
SIMPLIFY = f"{RAISE},simplify-loops"
UNROLL = f"{SIMPLIFY},unroll-loops"
CLEAN_UP = "inline,forward-identities,fold-constants,merge-duplicates,prune"
COMPILE = "mark-for-compilation{strict=true,tensor_lists=true},encapsulate"

# The batch size, the count and the flag all change from one run to the next.
RUNS = [
    {"x:0": np.random.default_rng(n).uniform(-1, 1, (4, batch, 3)), "n:0": n, "p:0": p}
    for batch, n, p in [(2, 3, True), (5, 0, False), (2, 1, False)]
]


@contextlib.contextmanager
def style(switches):
    """Trace control flow as Switch and Merge, or as While and If."""
    was_functional = v1.control_flow_v2_enabled()
    (v1.disable_control_flow_v2 if switches else v1.enable_control_flow_v2)()
    try:
        yield
    finally:
        (v1.enable_control_flow_v2 if was_functional else v1.disable_control_flow_v2)()


def traced(program, switches=False, batch=None):
    """The module in which `program(x, n, p)` computes `out_0`, `out_1` and so on."""
    with style(switches), tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [4, batch, 3], "x")
        results = tf.nest.flatten(program(x, v1.placeholder(tf.int32, [], "n"), v1.placeholder(tf.bool, [], "p")))
        names = [tf.identity(result, name=f"out_{k}").name for k, result in enumerate(results)]
        v1.global_variables_initializer()
    return ir.with_step(ir.from_bytes(graph.as_graph_def().SerializeToString()), fetches=names)


def answers(module, runs=RUNS, fetches=None):
    """What one session gives for each run in turn. A run that fails gives the type of its error."""
    fetches = fetches or [str(value) for value in ir.step(module).outputs.values()]
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(module)), name="")
        session.run("init")

        def answer(feeds):
            try:
                return session.run(
                    fetches, {key: feeds[key] for key in feeds if ir.Value.parse(key).node in module.graph}
                )
            except tf.errors.OpError as error:
                return type(error)

        return [answer(feeds) for feeds in runs]


def assert_same(ours, theirs):
    for our, their in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        if isinstance(our, type) or isinstance(their, type):
            assert our is their
        else:
            np.testing.assert_allclose(our, their, rtol=1e-4, atol=1e-5, strict=True)


def checked(passes, module, runs=RUNS, fetches=None):
    """The result of the passes, which must answer as `module` does."""
    result, expected = run(passes, module, "CPU:0"), answers(module, runs, fetches)
    assert not isinstance(expected[0], type), "the program itself is broken"
    assert_same(answers(result.module, runs, fetches), expected)
    return result


def ops(module, top_only=False):
    return [node.op for body in module.bodies()[: 1 if top_only else None] for node in body]


def weight(*shape):
    return tf.Variable(np.random.default_rng([7, *shape]).uniform(-1, 1, shape).astype(np.float32))


def repeat(count, step, *state):
    """`state` after `count` calls of `step(i, *state)`, one at a time."""

    def body(i, *state):
        following = tf.nest.flatten(step(i, *state))
        with tf.control_dependencies([value for value in following if tf.is_tensor(value)]):
            return (i + 1, *following)

    return tf.while_loop(lambda i, *_: i < count, body, (0, *state), parallel_iterations=1)[1:]


def recurrent(x, w, u, b):
    return tf.scan(lambda h, row: tf.tanh(tf.nn.bias_add(row @ w, b) + h @ u), x, tf.zeros_like(x[0]))
