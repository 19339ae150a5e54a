"""Write ir/facts/*.gz from the installed TensorFlow wheel: message schemas, op signatures and kernel tables.

    python scripts/generate_facts.py [FOLDER]

Needs the full `tensorflow` wheel, which lists GPU kernels even on a machine with no GPU. No documentation text is kept.
"""

import gzip
import json
import sys
from collections import defaultdict
from pathlib import Path

import tensorflow as tf
from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import FileDescriptor
from tensorflow.core.example import example_pb2
from tensorflow.core.framework import attr_value_pb2, op_def_pb2
from tensorflow.core.protobuf import control_flow_pb2, queue_runner_pb2, saved_model_pb2, tensor_bundle_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels, op_def_registry

DEVICE_TYPES = {"CPU", "GPU", "DEFAULT", "XLA_CPU_JIT", "XLA_GPU_JIT"}


def schemas() -> bytes:
    """The files that describe a SavedModel, its collections, checkpoint and requests, each after its imports."""
    files: dict[str, descriptor_pb2.FileDescriptorProto] = {}

    def visit(file: FileDescriptor) -> None:
        if file.name not in files:
            for dependency in file.dependencies:
                visit(dependency)
            files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            files[file.name].ClearField("options")

    for module in (saved_model_pb2, queue_runner_pb2, control_flow_pb2, tensor_bundle_pb2, example_pb2):
        visit(module.DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString(deterministic=True)


def registered_ops() -> op_def_pb2.OpList:
    """The public list omits ops whose names start with an underscore, so those are found through their kernels."""
    listed = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    names = {op.name for op in listed.op} | {kernel.op for kernel in kernels.get_all_registered_kernels().kernel}
    ops = op_def_pb2.OpList(op=filter(None, map(op_def_registry.get, sorted(names))))
    for op in ops.op:
        op.summary = op.description = ""
        op.ClearField("deprecation")
        for part in (*op.input_arg, *op.output_arg, *op.attr):
            part.description = ""
    return ops


def allowed_values(listed: attr_value_pb2.AttrValue.ListValue) -> list[int] | dict[str, list[str | int]]:
    """Dtype codes, or for the few kernels that constrain a string, a number or a flag, {"values": [...]}."""
    values = [*(text.decode() for text in listed.s), *listed.i, *listed.b]
    return {"values": values} if values else sorted(set(listed.type))


def kernel_table() -> bytes:
    """For each op, rows of [device type, label, priority, host-memory arguments, {attribute: what it may be}]."""
    rows = defaultdict(set)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type in DEVICE_TYPES:
            allowed = {c.name: allowed_values(c.allowed_values.list) for c in kernel.constraint}
            row = [kernel.device_type, kernel.label, kernel.priority, sorted(kernel.host_memory_arg), allowed]
            rows[kernel.op].add(json.dumps(row, sort_keys=True))
    return json.dumps({op: [json.loads(row) for row in sorted(rows[op])] for op in sorted(rows)}).encode()


def main(folder: Path) -> None:
    tf.function(tf.negative, jit_compile=True)(1.0)  # XLA registers its kernels on first use
    facts = {
        "schemas.pb.gz": schemas(),
        "ops.pb.gz": registered_ops().SerializeToString(deterministic=True),
        "kernels.json.gz": kernel_table(),
    }
    for name, data in facts.items():
        (folder / name).write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "ir" / "facts")
