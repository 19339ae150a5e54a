"""`freeze`, with TensorFlow's two loaders as the judges."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import run

from passman import ir
from passman.ir import variables
from passman.ir.checkpoints import Checkpoint
from passman.ir.traits.families import VARIABLES

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
SPEC = tf.TensorSpec([None, 4], name="x")


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def export(folder, state, spec=SPEC, **functions):
    model = tf.Module()
    model.state = state
    signatures = {name: tf.function(f, input_signature=[spec], autograph=False) for name, f in functions.items()}
    model.functions = signatures
    tf.saved_model.save(model, folder / "in", signatures=signatures)


def freeze(folder, pipeline="freeze", source="in", target="out", fetches=()):
    module = ir.read(folder / source)
    result = run(pipeline, ir.with_step(module, fetches=fetches) if fetches else module)
    ir.write(result.module, folder / target)
    return result


def answers(folder, x, calls=2):
    """What each signature gives, call after call, under the session loader and under tf.saved_model.load."""
    found, loaded = [], tf.saved_model.load(folder)
    with v1.Session(graph=tf.Graph()) as session:
        signatures = v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        names = sorted(name for name in signatures if not name.startswith("__")) * calls
        for signature in map(signatures.get, names):
            outputs = {key: info.name for key, info in signature.outputs.items()}
            found.append(session.run(outputs, {signature.inputs["x"].name: x}))
    return found + [{k: y.numpy() for k, y in loaded.signatures[name](x=tf.constant(x)).items()} for name in names]


def assert_same(folder, x=X):
    for want, got in zip(answers(folder / "in", x), answers(folder / "out", x), strict=True):
        assert want.keys() == got.keys()
        for key in want:
            np.testing.assert_allclose(got[key], want[key], rtol=1e-5, atol=1e-6)


def nodes(module, *ops):
    return [node for body in module.bodies() for node in body if node.op in ops]


def reasons(result):
    return [remark.reason.code for remark in result.remarks() if remark.reason.code.startswith(("variable", "frozen"))]


def test_weights_become_one_constant_each_beside_their_readers(tmp_path):
    w, slot = tf.Variable(weights(4, 2000)), tf.Variable(weights(4, 2000, seed=1))
    train = tf.function(lambda: w.assign_add(slot), input_signature=[])
    export(tmp_path, [w, slot, train], first=lambda x: tf.nn.silu(x @ w), second=lambda x: -(x @ w))
    result = freeze(tmp_path, "freeze, inline, forward-identities, prune")
    assert_same(tmp_path)
    module = ir.read(tmp_path / "out")
    assert sorted(reasons(result)) == ["frozen", "variable-dropped"]
    assert not module.functions
    assert [module.graph[node.inputs[1]].op for node in nodes(module, "MatMul")] == ["Const", "Const"]
    assert sum(path.stat().st_size for path in (tmp_path / "out").rglob("*.*")) < 1.2 * w.numpy().nbytes
    assert run("freeze", module).module is module

    ir.write(module, tmp_path / "one.pb")
    signature = module.graph.signatures["second"]
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString((tmp_path / "one.pb").read_bytes()), name="")
        y = session.run(str(signature.outputs["output_0"]), {str(signature.inputs["x"]): X})
    np.testing.assert_allclose(y, -(X @ w.numpy()), rtol=1e-5, atol=1e-6)


def test_handles_are_followed_through_branches_and_loops_to_every_kind_of_read(tmp_path):
    w, b, table = tf.Variable(weights(4, 4)), tf.Variable(weights(4)), tf.Variable(weights(2, 5, 4))

    def serve(x):
        x = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ w)), (0, x))[1]
        x = tf.cond(tf.reduce_sum(x) > 0, lambda: x + b, lambda: x @ w)
        x = tf.switch_case(tf.size(x) % 3, [lambda: x, lambda: x * b, lambda: x - b])
        ids = tf.cast(x > 0, tf.int32)
        return {
            "rows": tf.gather(w, ids),
            "batched": tf.raw_ops.ResourceGather(resource=table.handle, indices=ids, dtype=tf.float32, batch_dims=1),
            "cells": w.gather_nd(ids[:, :2]),
            "shape": tf.raw_ops.VariableShape(input=table.handle),
            "ready": tf.cast(b.is_initialized(), tf.int32),
        }

    export(tmp_path, [w, b, table], serve=serve)
    assert not nodes(freeze(tmp_path).module, *VARIABLES, "RestoreV2", "SaveV2")
    assert_same(tmp_path)


def test_state_that_serving_writes_stays_and_can_be_saved(tmp_path):
    w, count = tf.Variable(weights(4, 4)), tf.Variable(5.0)
    seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    seen.insert(np.int64(2), 7.0)
    export(tmp_path, [w, count, seen], serve=lambda x: x @ w + count.assign_add(1) + seen.lookup(np.int64(2)))
    assert sorted(reasons(freeze(tmp_path))) == ["frozen", "variable-written"]
    assert_same(tmp_path)
    assert not any(key.startswith("state/0") for key in Checkpoint.find(tmp_path / "out/variables/variables").keys)
    with v1.Session(graph=tf.Graph()) as session:
        meta = v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        saver, signature = v1.train.Saver(saver_def=meta.saver_def), meta.signature_def["serve"]
        step = session.make_callable(signature.outputs["output_0"].name, [signature.inputs["x"].name])
        path, expected = saver.save(session, str(tmp_path / "later"), write_meta_graph=False), step(X)
        saver.restore(session, path)
        np.testing.assert_array_equal(step(X), expected)


def test_tables_and_assets_keep_working(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\nc\n")
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    pairs = tf.lookup.KeyValueTensorInitializer(["c"], tf.constant([1], tf.int64))
    tables, w = [tf.lookup.StaticHashTable(source, 0) for source in (lines, pairs)], tf.Variable(weights(4, 3))
    spec = tf.TensorSpec([None], tf.string, "x")
    export(tmp_path, [tables, w], spec, serve=lambda x: tf.gather(w, tables[0].lookup(x) + tables[1].lookup(x)))
    (tmp_path / "words.txt").rename(tmp_path / "elsewhere.txt")
    assert "frozen" in reasons(freeze(tmp_path))
    assert_same(tmp_path, np.array([b"c", b"b", b"?"], object))


def test_the_largest_stay_variables_where_the_graph_would_grow_too_large(tmp_path):
    small, large = tf.Variable(weights(4, 4)), tf.Variable(weights(4, 50_000))
    export(tmp_path, [small, large], serve=lambda x: x @ small @ large)
    result = freeze(tmp_path, "freeze{max_bytes=500000}")
    assert sorted(reasons(result)) == ["frozen", "variable-too-large"]
    assert [variable.type.shape.dims for variable in variables.find(result.module).values()] == [(4, 50_000)]
    assert_same(tmp_path)


def test_a_parameter_that_also_gets_a_written_variable_stays_a_handle(tmp_path):
    fixed, moving = tf.Variable(2.0), tf.Variable(3.0)
    read = tf.function(lambda handle: tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32))
    read = read.get_concrete_function(tf.TensorSpec([], tf.resource))

    def serve(x):
        moving.assign_add(1)
        return x * read(fixed.handle) + read(moving.handle)

    export(tmp_path, [fixed, moving], serve=serve)
    assert sorted(reasons(freeze(tmp_path))) == ["variable-kept", "variable-written"]
    assert_same(tmp_path)


def trained_graph(folder, use_resource):
    """A TensorFlow 1 model with an optimizer, a partitioned embedding and a Switch/Merge loop, after one step."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session, v1.variable_scope("", use_resource=use_resource):
            x, w = v1.placeholder(tf.float32, [None, 4], "x"), v1.get_variable("w", [4, 4])
            table = v1.get_variable("table", [7, 4], partitioner=v1.fixed_size_partitioner(2))
            h = x + tf.nn.embedding_lookup(table, [6, 1])
            h = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.tanh(h @ w) + tf.gather(w, i)), (0, h))[1]
            y = tf.identity(tf.cond(tf.reduce_sum(h) > 0, lambda: h @ w, lambda: -h), "y")
            v1.add_to_collection("results", y)
            train = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y), v1.train.create_global_step())
            session.run(v1.global_variables_initializer())
            session.run(train, {x: X})
            v1.train.Saver(sharded=True).save(session, str(folder / "in"))
            return session.run(y, {x: X})
    finally:
        v1.enable_control_flow_v2()


def run_meta_graph(prefix):
    with tf.Graph().as_default(), v1.Session() as session:
        if saver := v1.train.import_meta_graph(f"{prefix}.meta"):
            saver.restore(session, str(prefix))
            saver.restore(session, saver.save(session, f"{prefix}-again"))
        return session.run(v1.get_collection("results")[0], {"x:0": X})


@pytest.mark.parametrize("use_resource", [False, True])
def test_training_code_goes_from_a_meta_graph(use_resource, tmp_path):
    expected = trained_graph(tmp_path, use_resource)
    module = freeze(tmp_path, source="in.meta", target="out.meta", fetches=["y"]).module
    assert not nodes(module, *VARIABLES, "ApplyAdam", "ResourceApplyAdam", "RandomUniform")
    assert [path.name for path in tmp_path.glob("out*")] == ["out.meta"]
    np.testing.assert_allclose(run_meta_graph(tmp_path / "out"), expected, rtol=1e-5)

    limit = len(ir.to_bytes(run("freeze{max_bytes=0}", ir.with_step(ir.read(tmp_path / "in.meta"), {}, "y")).module))
    for room in range(0, 40_000, 10_000):
        freeze(tmp_path, f"freeze{{max_bytes={limit + room}}}", "in.meta", f"some{room}.meta", ["y"])
        np.testing.assert_allclose(run_meta_graph(tmp_path / f"some{room}"), expected, rtol=1e-5)

    undeclared = freeze(tmp_path, source="in.meta", target="all.meta")
    assert "nothing-declared" in {remark.reason.code for remark in undeclared.remarks()}
    assert set(reasons(undeclared)) == {"variable-written"}
    np.testing.assert_allclose(run_meta_graph(tmp_path / "all"), expected, rtol=1e-5)


@pytest.mark.parametrize("case", ["constant", "restored", "beside a random one"])
def test_an_initial_value_is_frozen_only_if_no_other_can_come(case, tmp_path):
    with tf.Graph().as_default() as graph:
        y = v1.placeholder(tf.float32, name="x") * tf.Variable(3.0)
        tf.identity(y + tf.Variable(tf.random.normal([])) if case == "beside a random one" else y, "y")
        v1.global_variables_initializer()
        if case == "restored":
            v1.train.Saver()
    (tmp_path / "in.pb").write_bytes(graph.as_graph_def().SerializeToString())
    result = freeze(tmp_path, source="in.pb", target="out.pb")
    assert set(reasons(result)) == {"frozen" if case == "constant" else "variable-unknown"}
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString((tmp_path / "out.pb").read_bytes()), name="")
        session.run("init")
        assert np.diff(session.run("y:0", {"x:0": [0, 2]})) == pytest.approx(6)


LOAD_WITH_ONEDNN = """
import sys, numpy as np, tensorflow as tf
x = tf.constant(np.linspace(-0.01, 0.01, 8, dtype=np.float32).reshape(2, 4))
print(np.ptp([tf.saved_model.load(path).signatures["serve"](x=x)["output_0"] for path in sys.argv[1:]], 0).max())
"""


def test_a_layer_normalization_keeps_its_epsilon_with_onednn(tmp_path):
    """The switch is read once, so this needs a process of its own."""
    gamma, beta = tf.Variable(weights(4)), tf.Variable(weights(4, seed=1))

    def serve(x):
        return -tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), beta, gamma, 1e-12)

    export(tmp_path, [gamma, beta], serve=serve)
    freeze(tmp_path, "freeze, clean-up")
    command = [sys.executable, "-c", LOAD_WITH_ONEDNN, tmp_path / "in", tmp_path / "out"]
    said = subprocess.run(command, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}, capture_output=True, check=True)
    assert float(said.stdout) < 1e-5


def test_public_models_keep_their_signatures(public_graph):
    module = ir.read(public_graph)
    frozen = run("freeze", module).module
    assert ir.steps.public_signatures(frozen.graph) == ir.steps.public_signatures(module.graph)
