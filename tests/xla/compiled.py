"""Compile a small TensorFlow graph, and compare it with the original in a default session."""

import numpy as np
import pytest
from support import run

from passman import ir
from passman.passes.xla import must_compile

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

COMPILE = "mark-for-compilation{strict=true},encapsulate"
X = np.array([[0.5, -1.0, 2.0], [3.0, 0.25, -0.75]], np.float32)


def work(x):
    """Enough ops for an XLA cluster."""
    return tf.tanh(tf.sin(x) * x + tf.cos(x))


def placeholder(name="x", shape=(None, 3), dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def read(graph, feeds=(), fetches=()):
    module = ir.from_bytes(graph.as_graph_def().SerializeToString())
    return ir.with_step(module, dict.fromkeys(feeds, ir.Shape()), fetches) if fetches else module


def calls_in(module):
    return [node for body in module.bodies() for node in body if must_compile(node)]


def compiled_nodes(module):
    callees = ir.calls.reachable(module, (call.attrs["f"].name for call in calls_in(module)))
    return [node for name in callees for node in module.body(name)]


def compiled_ops(module):
    return {node.op for node in compiled_nodes(module)}


def session(module):
    """A session with every setting at its default, so Grappler runs."""
    with tf.Graph().as_default():
        tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(module, ir.Container.GRAPH_DEF)), name="")
        return v1.Session()


def check(module, *runs, pipeline=COMPILE):
    """Compile the module, and compare it with the original over these (fetches, feeds)."""
    result = run(pipeline, module, "CPU:0")
    assert calls_in(result.module)
    with session(result.module) as ours, session(module) as theirs:
        for each in runs:
            assert_close(ours.run(*each), theirs.run(*each))
    return result


def assert_close(found, expected):
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        if theirs is not None:
            assert np.shape(ours) == np.shape(theirs)
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def codes(result):
    return {remark.reason.code for remark in result.remarks()}
