"""TensorFlow Serving's `PredictionLog`, to and from the requests that it records."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from passman.ir.formats.records import MAX_RECORD_BYTES
from passman.ir.steps import SERVING_DEFAULT
from passman.ir.tensor import Tensor
from passman.ir.wire import attributes, schema
from passman.ir.wire.schema import Message
from passman.ir.workload import Array, Request

# The fields that passman uses, as (name, number, type). A star means repeated. TensorFlow's messages stay bytes.
_MESSAGES = {
    "PredictionLog": [
        ("classify_log", 2, "ExamplesLog"),
        ("regress_log", 3, "ExamplesLog"),
        ("multi_inference_log", 4, "MultiInferenceLog"),
        ("session_run_log", 5, "SessionRunLog"),
        ("predict_log", 6, "PredictLog"),
    ],
    "ModelSpec": [("signature_name", 3, "string")],
    "NamedTensor": [("name", 1, "string"), ("tensor", 2, "bytes")],  # also an entry of a map, on the wire
    "PredictLog": [("request", 1, "TensorsRequest")],
    "SessionRunLog": [("request", 1, "TensorsRequest")],
    "TensorsRequest": [("model_spec", 1, "ModelSpec"), ("inputs", 2, "*NamedTensor")],
    "ExamplesLog": [("request", 1, "ExamplesRequest")],
    "ExamplesRequest": [("model_spec", 1, "ModelSpec"), ("input", 2, "Input")],
    "MultiInferenceLog": [("request", 1, "MultiInferenceRequest")],
    "MultiInferenceRequest": [("tasks", 1, "*Task"), ("input", 2, "Input")],
    "Task": [("model_spec", 1, "ModelSpec")],
    "Input": [("example_list", 1, "Examples"), ("example_list_with_context", 2, "Examples")],
    "Examples": [("examples", 1, "*bytes"), ("context", 2, "bytes")],
}
_EXAMPLES_KEY = "inputs"  # of a signature for classification or regression


def decode_log(record: bytes) -> list[Request]:
    """The requests in a record. There are none in another kind of message, unless that raises `DecodeError`."""
    log = _log_class().FromString(record)
    found = [
        Request(_tensors(each.request.inputs), _signature(each.request))
        for each in (log.predict_log, log.session_run_log)
        if each.HasField("request")
    ]
    many = log.multi_inference_log.request
    tasks = [(each.request, each.request.input) for each in (log.classify_log, log.regress_log)]
    for task, given in [*tasks, *((task, many.input) for task in many.tasks)]:
        lists = given.example_list, given.example_list_with_context
        # Joining two messages merges them, which is how Serving gives each example its context.
        if examples := [each.context + example for each in lists for example in each.examples]:
            found.append(Request({_EXAMPLES_KEY: np.array(examples, object)}, _signature(task)))
    return found


def encode_log(signature: str, inputs: Mapping[str, Tensor]) -> bytes:
    """The record of one call of Serving's `Predict`."""
    log = _log_class()()
    log.predict_log.request.model_spec.signature_name = signature
    for key, tensor in sorted(inputs.items()):
        attributes.encode(tensor, holder := schema.message("AttrValue")())
        log.predict_log.request.inputs.add(name=key, tensor=holder.tensor.SerializeToString())
    return bytes(log.SerializeToString())


def _signature(request: Message) -> str:
    return str(request.model_spec.signature_name or SERVING_DEFAULT)


def _tensors(entries: Iterable[Message]) -> dict[str, Array]:
    arrays = {}
    for entry in entries:
        message = schema.message("TensorProto").FromString(entry.tensor)
        tensor = attributes.decode(schema.message("AttrValue")(tensor=message))
        if not isinstance(tensor, Tensor) or tensor.dtype.numpy is None:
            raise ValueError(f"{entry.name!r} is malformed, or of a type that NumPy lacks")
        if tensor.size * tensor.dtype.numpy.itemsize > MAX_RECORD_BYTES:
            raise ValueError(f"{entry.name!r} is larger than 1 GB, which is passman's limit")
        arrays[entry.name] = tensor.numpy()
    return arrays


@functools.cache
def _log_class() -> Message:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="prediction_log.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, spelling in fields:
            kind, label = spelling.lstrip("*"), field.LABEL_REPEATED if "*" in spelling else field.LABEL_OPTIONAL
            added = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = field.TYPE_STRING if kind == "string" else field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("PredictionLog"))
