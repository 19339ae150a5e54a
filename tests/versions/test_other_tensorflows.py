"""Results under another release of TensorFlow: `pytest tests/versions --other-tensorflow PYTHON`."""

import json
import subprocess

import numpy as np
import pytest
from versions.versioned import XLA, noise, optimised, saved, telltale, tf, variants

from passman import ir

WEIGHTS = np.abs(noise(3, 64))
SCRIPT = """
import json, sys
import numpy as np, tensorflow as tf

def served(x):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
        return session.run(signature.outputs["output_0"].name, {signature.inputs["x"].name: x})

loaded, inputs = tf.saved_model.load(sys.argv[1]), [np.float32(x) for x in json.loads(sys.argv[2])]
print(json.dumps([[np.asarray(run(x)).tolist() for x in inputs] for run in (served, loaded.step)]))
"""


@pytest.mark.parametrize("make", [tf.Variable, tf.constant], ids=["variables", "constants"])
def test_both_loaders_choose_the_same_version(other_tensorflow, make, tmp_path):
    weights = make(WEIGHTS)
    step = lambda x: tf.nn.softplus(tf.tanh(x @ weights))  # noqa: E731
    module = saved(tmp_path / "in", step, tf.TensorSpec([None, 3]), state=weights)
    ir.write(result := optimised(ir.with_workload(module, feeds=[{"x": (2, 3)}]), telltale(XLA)), tmp_path / "out")
    assert [variant.needs_xla for variant in variants(result)] == [True]

    declared, undeclared, invalid = -np.ones((2, 3)), -np.ones((3, 3)), np.full((2, 3), -1e20)
    inputs = json.dumps([x.tolist() for x in (declared, undeclared, invalid)])
    done = subprocess.run([other_tensorflow, "-c", SCRIPT, tmp_path / "out", inputs], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    expected = [np.tanh(declared @ WEIGHTS), *(step(np.float32(x)) for x in (undeclared, invalid))]
    for answers in json.loads(done.stdout.splitlines()[-1]):
        for actual, wanted in zip(answers, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4)
