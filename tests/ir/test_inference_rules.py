"""Rules against TensorFlow: small programs and their gradients, traced with more and less known of their inputs.

No fact may contradict a real run, and whatever shape TensorFlow's own inference knows in full, passman must know too.
"""

import contextlib

import numpy as np
import pytest
from inference_programs import PROGRAMS

from passman import ir
from passman.ir.inference import infer

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

# What the placeholders declare of the shapes that are fed.
VIEWS = {
    "known": lambda shape: shape,
    "open batch": lambda shape: (None, *shape[1:])[: len(shape)],
    "rank only": lambda shape: (None,) * len(shape),
    "unknown": lambda shape: None,
}


def trace(program, shapes, view):
    inputs = [v1.placeholder(tf.float32, VIEWS[view](shape)) for shape in shapes]
    floats = [y for y in tf.nest.flatten(program(*inputs)) if y.dtype == tf.float32]
    for y in floats if view in ("known", "open batch") else ():
        # TensorFlow has no gradient for some ops, and for others none without a static shape.
        with contextlib.suppress(AssertionError, LookupError, NotImplementedError, TypeError, ValueError):
            tf.gradients(y, inputs)
    return inputs


def run_everything(graph, feeds):
    """Every tensor's value in one run, where it has one."""
    tensors = [t for op in graph.get_operations() for t in op.outputs if t.dtype not in (tf.resource, tf.variant)]
    tensors = [t for t in tensors if not t.op._get_control_flow_context()]  # those in an old loop cannot be fetched
    tensors = [t for t in tensors if graph.is_fetchable(t.op) and not t.name.endswith("BatchNormV3:5")]
    config = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with v1.Session(graph=graph, config=config) as session:
        if initializers := [v.initializer for v in v1.global_variables()] + graph.get_collection("table_initializer"):
            session.run(initializers)
        return dict(zip(tensors, session.run(tensors, feeds), strict=True))


def agrees(fact, tensor, value):
    value = np.asarray(value)
    entries = zip(fact.elements or (), value.ravel().tolist(), strict=False)
    return (
        str(fact.dtype) == tensor.dtype.base_dtype.name
        and fact.shape.is_compatible(ir.Shape(value.shape))
        and (fact.value is None or np.array_equal(fact.value.numpy(), value))
        and all(known in (None, real) for known, real in entries)
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_facts_hold_in_a_real_run_and_match_tensorflow(name):
    program, *shapes = PROGRAMS[name]
    random, faults, traced = np.random.default_rng(0), [], []
    for label in VIEWS:
        with tf.Graph().as_default() as graph:
            try:
                inputs = trace(program, shapes, label)
            except (TypeError, ValueError):
                if label == "known":
                    raise
                continue  # TensorFlow's Python wrapper needs to know more
            values = run_everything(
                graph, {x: random.uniform(0.5, 1.5, s) for x, s in zip(inputs, shapes, strict=True)}
            )
        graph_def = graph.as_graph_def()
        inference = infer(ir.from_bytes(graph_def.SerializeToString()).body())
        with tf.Graph().as_default() as imported:  # without the shapes that Python code set by hand
            tf.import_graph_def(graph_def, name="")
        for tensor, value in values.items():
            fact, theirs = inference.fact(ir.Value.parse(tensor.name)), imported.get_tensor_by_name(tensor.name).shape
            where = f"{label}: {tensor.op.type} {tensor.name} is {fact.type}"
            if not agrees(fact, tensor, value):
                faults.append(f"{where} {fact.elements}, but a run gives {np.shape(value)} {np.ravel(value)[:6]}")
            elif tensor.op.type.startswith("FusedBatchNormGrad") and tensor.value_index > 2:
                continue  # TensorFlow's claim does not hold on machines where it uses oneDNN
            elif theirs.is_fully_defined() and theirs == np.shape(value) and fact.shape.static is None:
                faults.append(f"{where}, but TensorFlow knows {theirs}")
        traced.append(label)
    assert len(traced) > 1
    assert not faults, "\n".join(faults[:8])


def test_strided_slices_with_random_masks():
    random, slices = np.random.default_rng(0), []
    masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]
    with tf.Graph().as_default() as graph:
        x = tf.constant(np.arange(60, dtype=np.int32).reshape(3, 4, 5))
        while len(slices) < 200:
            count = random.integers(1, 5)
            begin, end = random.integers(-6, 6, (2, count)).tolist()
            bits = {mask: int(random.integers(2**count) & random.integers(2**count)) for mask in masks}
            with contextlib.suppress(ValueError):  # an index out of range, two ellipses or too many subscripts
                slices.append(tf.strided_slice(x, begin, end, random.choice([-2, -1, 1, 1, 3], count).tolist(), **bits))
        values = run_everything(graph, {})
    inference = infer(ir.from_bytes(graph.as_graph_def().SerializeToString()).body())
    for tensor in slices:
        np.testing.assert_array_equal(inference.constant(ir.Value.parse(tensor.name)), values[tensor], strict=True)
