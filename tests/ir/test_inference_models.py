"""Inference on whole models, against TensorFlow's static shapes and real runs."""

import json

import numpy as np
import pytest

from passman import ir
from passman.ir import calls, index
from passman.ir.inference import infer, infer_step

tf = pytest.importorskip("tensorflow")
benchmark = pytest.importorskip("inference")
v1 = tf.compat.v1

MAX_NODES = 15_000  # TensorFlow imports larger graphs too slowly


def check_static_shapes(module):
    for body in module.bodies():
        inference = infer(body)
        for node in index.in_order(body.graph) if body.name else ():
            recorded = zip(inference.outputs(node), node.attrs.get("_output_shapes", ()), strict=False)
            assert all(fact.shape.is_compatible(shape) for fact, shape in recorded), (body.name, node.name)
    assert len(infer_step(module, unknown_dim=1).instances.ids) == len(module.graph)
    try:
        coverage = benchmark.coverage(module)
    except (tf.errors.OpError, ValueError):
        pytest.skip("TensorFlow cannot import it")
    assert (coverage.contradictions, coverage.missed) == ([], {})


def test_public_graphs_agree_with_tensorflow(public_graph):
    check_static_shapes(ir.read(public_graph))


def test_zoo_models_agree_with_tensorflow_and_with_a_run(zoo_model):
    if (zoo_model.is_file() and zoo_model.stem.startswith("deep_")) or len(
        (module := ir.read(zoo_model)).graph
    ) > MAX_NODES:
        pytest.skip("too large")
    check_static_shapes(module)
    spec = json.loads(zoo_model.with_suffix(".json").read_text())
    feeds = {name: np.zeros(feed["shape"], feed["dtype"]) for name, feed in spec["feeds"].items()}
    module = ir.with_step(module, {name: ir.Shape(feed.shape) for name, feed in feeds.items()}, spec["fetches"])
    inference = infer_step(module)
    assert all(inference.type(value).shape.static is not None for value in ir.step(module).outputs.values())

    needed = index.ancestors(module.graph, ir.step(module).roots)
    in_loops = index.descendants(module.graph, [node.name for node in module.graph if node.op == "Enter"])
    nodes = [module.graph.nodes[n] for n in np.flatnonzero(needed & ~in_loops)]
    config = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with v1.Session(graph=tf.Graph(), config=config) as session:
        if zoo_model.is_dir():
            v1.saved_model.load(session, ["serve"], str(zoo_model))
        else:
            tf.import_graph_def(v1.GraphDef.FromString(zoo_model.read_bytes()), name="")
            session.run(spec["init"] or [])
        tensors = [tensor for node in nodes for tensor in session.graph.get_operation_by_name(node.name).outputs[:5]]
        real = session.run({t.name: tf.raw_ops.Shape(input=t) for t in tensors if t.dtype != tf.variant}, feeds)
    wrong = [
        name
        for name, dims in real.items()
        if not inference.type(ir.Value.parse(name)).shape.is_compatible(ir.Shape(dims))
    ]
    assert real and not wrong


def test_a_recurrent_layer_and_its_gradient_are_known_in_the_step():
    keras = pytest.importorskip("tf_keras")
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, None, 3], name="x")
        y = keras.layers.RNN(keras.layers.GRUCell(4), return_sequences=True)(x)
        (gradient,) = tf.gradients(y, x)
    module = ir.from_bytes(graph.as_graph_def().SerializeToString())
    module = ir.with_step(module, {"x": ir.Shape([2, 7, 3])}, [gradient.name])
    loops = [node for node in module.graph if node.op in calls.WHILES]
    assert [infer(module.body()).trip_count(loop) for loop in loops] == [None, None]

    inference = infer_step(module)
    assert [inference.trip_count(loop) for loop in loops] == [7, 7]
    assert inference.type(ir.Value.parse(gradient.name)).shape == ir.Shape([2, 7, 3])
    for loop in loops:
        body = inference.callee(loop, loop.attrs["body"].name)
        facts = [fact for node in body.body for fact in body.outputs(node) if fact.parts != ()]  # but for blank lists
        assert [fact for fact in facts if (fact.content or fact.type).shape.static is None] == []
