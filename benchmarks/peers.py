"""The referee, with ONNX Runtime and OpenVINO taking their turns too: in float32, with as many threads as TensorFlow.

    python peers.py MODEL [CANDIDATE ...]

Needs onnxruntime, openvino and tf2onnx. MODEL is a SavedModel, whose ONNX form is kept beside it. Both peers are told
the shapes of the inputs, as passman is. Prints one JSON line.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import openvino
import referee
import tensorflow as tf
import tf2onnx
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

THREADS = len(os.sched_getaffinity(0))


class Peer:
    """What the referee needs of a runner."""

    def __init__(self, run: Callable[[], list]) -> None:
        self.run, self.steps = run, []
        self.answer = self.step()
        self.warm_up = self.steps.pop()

    def step(self) -> list:
        start = time.perf_counter()
        answer = self.run()
        self.steps.append(time.perf_counter() - start)
        return answer


def by_key(interface: dict) -> dict:
    return {name.removeprefix("serving_default_")[:-2]: x for name, x in referee.sample_feeds(interface).items()}


def as_onnx(model: Path, feeds: dict) -> Path:
    if not (path := model.with_suffix(".onnx")).exists():
        loaded = tf.saved_model.load(str(model))
        specs = {key: tf.TensorSpec(x.shape, x.dtype, key) for key, x in feeds.items()}
        serve = tf.function(lambda given: loaded.signatures["serving_default"](**given)).get_concrete_function(specs)
        frozen = convert_variables_to_constants_v2(serve)
        inputs, outputs = ([tensor.name for tensor in side] for side in (frozen.inputs, frozen.outputs))
        graph = with_erf(frozen.graph.as_graph_def())
        weights = take_large_weights(graph)
        converted, _ = tf2onnx.convert.from_graph_def(
            graph, input_names=[*inputs, *weights], output_names=outputs, opset=17
        )
        del converted.graph.input[len(inputs) :]
        converted.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
        onnx.save(converted, path)
    return path


def take_large_weights(graph: tf.compat.v1.GraphDef) -> dict:
    """Leave placeholders for them. tf2onnx would copy them so often that distilgpt2 took over 17 GB."""
    weights = {}
    for node in [node for node in graph.node if node.op == "Const" and node.ByteSize() > 2**20]:
        weights[f"{node.name}:0"] = tf.make_ndarray(node.attr["value"].tensor)
        node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
        node.op = "Placeholder"
        del node.attr["value"]
    return weights


def with_erf(graph: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """ONNX has no Erfc. Write `erfc(-x * c)` as `1 + erf(x * c)`, which both peers know as part of a GELU."""
    nodes = {node.name: node for node in graph.node}
    for node in [node for node in graph.node if node.op == "Erfc"]:
        scaled = nodes[node.input[0]]
        [(slot, negation)] = [(n, nodes[name]) for n, name in enumerate(scaled.input) if nodes[name].op == "Neg"]
        scaled.input[slot] = negation.input[0]
        erf = graph.node.add(name=f"{node.name}/erf", op="Erf", input=node.input, attr=node.attr)
        one = graph.node.add(name=f"{node.name}/one", op="Const", attr={"dtype": node.attr["T"]})
        one.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1.0))
        node.op, node.input[:] = "AddV2", [erf.name, one.name]
    return graph


def in_onnx_runtime(path: Path, feeds: dict) -> Peer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it spins through the next one's turn
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    named = {f"{key}:0": x for key, x in feeds.items()}
    return Peer(lambda: session.run(None, named))


def in_openvino(path: Path, feeds: dict) -> Peer:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    named = {f"{key}:0": x for key, x in feeds.items()}
    return Peer(lambda: list(request.infer(named, share_inputs=True, share_outputs=True).values()))


def judge(model: Path, candidates: list[Path]) -> dict[str, dict]:
    interface = json.loads(model.with_suffix(".json").read_text())
    path = as_onnx(model, feeds := by_key(interface))
    runners = {"plain": referee.Runner(model, interface), "autojit": referee.Runner(model, interface, jit=True)}
    runners |= {str(candidate): referee.Runner(candidate, interface) for candidate in candidates}
    runners |= {"onnxruntime": in_onnx_runtime(path, feeds), "openvino": in_openvino(path, feeds)}
    return referee.compare(runners)


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    print(json.dumps(judge(Path(sys.argv[1]), [Path(arg) for arg in sys.argv[2:]])))
