"""Give a small TensorFlow function versions, and run it beside the original."""

import importlib
import sys

import numpy as np
import pytest

import passman
from passman import ir
from passman.ir import versions
from passman.passes.version import Version
from passman.patterns import op, rewrite

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

# Small models gain nothing, so these compile all that the default pipeline might.
XLA = "mark-for-compilation{strict, tensor_lists, min_size=1}, select-by-cost, prune, encapsulate{min_size=1}"
COMPILE_ALL = f"clean-up, raise-control-flow, simplify-loops, version(clean-up, {XLA})"


@rewrite(op("Softplus", "x"))
def drop_softplus(match, x):
    return match.add("Identity", x)


def telltale(*more):
    """A pipeline whose variants lose every Softplus, so that a negative result shows that one has run."""
    return Version(passes=["clean-up", drop_softplus, *more])


def optimised(module, pipeline=COMPILE_ALL):
    return passman.PassManager(pipeline, price=False).run(module).module


def variants(module):
    return [variant for each in versions.versions(module).values() for variant in each.variants]


def graph_of(function, *specs):
    """A GraphDef's module with the inputs x0, x1 and so on, and the output y."""
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(spec.dtype, spec.shape, f"x{n}") for n, spec in enumerate(specs)]
        tf.identity(function(*inputs), name="y")
    return ir.from_bytes(graph.as_graph_def().SerializeToString())


def saved(path, function, *specs, state=()):
    root = tf.Module()
    root.state, root.step = state, tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(root, str(path), signatures=root.step)
    return ir.read(path)


def session(module):
    with tf.Graph().as_default():
        tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(module, ir.Container.GRAPH_DEF)), name="")
        return v1.Session()


def outcome(opened, *inputs):
    """The output, or the class of the error."""
    try:
        return opened.run("y:0", {f"x{n}:0": value for n, value in enumerate(inputs)})
    except tf.errors.OpError as error:
        return type(error)


def served(path, *inputs):
    """The first output under the session loader, which is TensorFlow Serving's."""
    with v1.Session(graph=tf.Graph()) as opened:
        signature = v1.saved_model.load(opened, ["serve"], str(path)).signature_def["serving_default"]
        names = [signature.inputs[key].name for key in sorted(signature.inputs)]
        return opened.run(signature.outputs["output_0"].name, dict(zip(names, inputs, strict=True)))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def without_xla():
    if sys.platform != "linux":
        pytest.skip("the switch is found by its name in a Linux library")
    return importlib.import_module("serving").without_xla()
